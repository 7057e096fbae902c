//! Reserves an idle volume of its pool for a claim that is being created.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use claimkeeper_api::json::{put, remove};
use claimkeeper_api::keys;
use claimkeeper_api::model::{Miss, ObjectId, Phase, Set, Volume, WithMeta, stem};
use claimkeeper_api::policy::{Scope, Spec};
use claimkeeper_cluster::{Error, Kind, clock};
use claimkeeper_plan::admission::Ruling;
use claimkeeper_plan::pool::{Enrolment, PoolState, Request, choose, reserve, state};
use claimkeeper_plan::shares_storage;
use claimkeeper_plan::unused::membership;
use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::state::Operator;

/// Within the webhook's own timeout. After it, the claim goes on with whatever has been reserved.
const TIMEOUT: Duration = Duration::from_secs(4);
/// How many volumes are read again before a miss is believed.
const MAX_SECOND_LOOKS: usize = 16;

pub async fn review(operator: &Operator, id: &ObjectId, claim: &Value) -> Option<Ruling> {
    // A migration or a restore has reserved another volume for this name, and may not be allowed to name it.
    let metadata = &claim["metadata"];
    if metadata["labels"][keys::TRANSFER].is_string()
        || metadata["annotations"][keys::KEEP] == keys::UNTIL_USED
    {
        return None;
    }
    let outcome = timeout(TIMEOUT, assign(operator, id, claim)).await.ok()?;
    let miss = outcome
        .inspect_err(|error| tracing::warn!(claim = %id, %error, "a claim was not offered a pooled volume"))
        .ok()??;
    let (mut object, path) = (claim.clone(), ["metadata", "annotations", keys::POOL_MISS]);
    match miss {
        Err(miss) => put(&mut object, &path, json!(miss)),
        Ok(()) => drop(remove(&mut object, &path)),
    }
    Some(Ruling { object: Some(object), ..Ruling::default() })
}

/// `None` for a claim of no pool.
async fn assign(
    operator: &Operator,
    id: &ObjectId,
    claim: &Value,
) -> Result<Option<Result<(), Miss>>, Error> {
    let cluster = &operator.cluster;
    let (Some(config), Some(request)) = (&operator.config.cleanup, request(operator, id, claim).await?)
    else {
        return Ok(None);
    };
    let pod = ObjectId::new(
        &id.namespace,
        format!("{}-{}", request.set.name, id.name.rsplit('-').next().unwrap_or_default()),
    );
    // The volumes before the claim: one that names a claim which is then absent has surely lost it.
    let mut volumes = candidates(operator, &request);
    match futures::try_join!(
        cluster.get::<WithMeta>(Kind::CLAIMS, id),
        cluster.get::<WithMeta>(Kind::PODS, &pod)
    )? {
        (Some(_), _) => return Ok(None),
        (None, Some(_))
            if !volumes
                .values()
                .any(|it| state(it) == Some(PoolState::Reserved) && it.claim.as_ref() == Some(id)) =>
        {
            return Ok(Some(Err(Miss::PodWaiting)));
        }
        (None, _) => {}
    }
    let mut has_looked_again = false;
    loop {
        let now = clock::now();
        let chosen =
            choose(&request, volumes.values().map(|it| &**it), &operator.index.read().nodes, now).cloned();
        let stale = match chosen {
            Ok(volume) => {
                let Some(patch) = reserve(&request, &volume, now, config.reservation_timeout.after(now))
                else {
                    return Ok(None);
                };
                match cluster.patch_volume(&volume, patch).await {
                    Ok(reserved) => {
                        return await_available(operator, &volume, reserved).await.map(|()| Some(Ok(())));
                    }
                    Err(error) if error.is_stale() => vec![volume.name],
                    Err(error) => return Err(error),
                }
            }
            Err(miss) if std::mem::replace(&mut has_looked_again, true) => return Ok(Some(Err(miss))),
            Err(_) => likely_freed(operator, &id.namespace, &volumes),
        };
        let ids: Vec<_> = stale.iter().map(|name| ObjectId::new("", name)).collect();
        let fresh = try_join_all(ids.iter().map(|id| cluster.get::<Volume>(Kind::VOLUMES, id))).await?;
        volumes.retain(|name, _| !stale.contains(name));
        volumes.extend(fresh.into_iter().flatten().map(|it| (it.name.clone(), Arc::new(it))));
        // Another request for this name may have got through meanwhile, and its volume must stay its own.
        if cluster.get::<WithMeta>(Kind::CLAIMS, id).await?.is_some() {
            return Ok(None);
        }
    }
}

/// The pool's volumes, less those that a Pending claim waits for or whose storage another volume shares.
fn candidates(operator: &Operator, request: &Request) -> BTreeMap<String, Arc<Volume>> {
    let (index, namespace) = (operator.index.read(), &request.claim.namespace);
    let pending = index.inventory(namespace).claims.unbound().filter(|claim| claim.phase == Phase::Pending);
    let awaited: BTreeSet<_> = pending.filter_map(|claim| claim.volume.as_ref()).collect();
    let is_free = |volume: &Volume| {
        !awaited.contains(&volume.name)
            && (volume.bound || !index.kept_in(namespace).any(|other| shares_storage(volume, other)))
    };
    let served = index.kept_in(namespace).filter(|volume| request.is_served_by(volume) && is_free(volume));
    served.map(|volume| (volume.name.clone(), volume.clone())).collect()
}

/// The volumes that the cache has in use, although no set needs their claim.
fn likely_freed(
    operator: &Operator,
    namespace: &str,
    volumes: &BTreeMap<String, Arc<Volume>>,
) -> Vec<String> {
    let index = operator.index.read();
    let inventory = index.inventory(namespace);
    let is_needed = |claim: &ObjectId| inventory.sets_naming(&claim.name).any(|set| set.needs(&claim.name));
    let freed = volumes
        .values()
        .filter(|it| state(it) == Some(PoolState::InUse) && !it.claim.as_ref().is_some_and(is_needed));
    freed.take(MAX_SECOND_LOOKS).map(|it| it.name.clone()).collect()
}

/// A claim that reaches the binder before the reservation does would get a new volume.
async fn await_available(operator: &Operator, before: &Volume, mut volume: Volume) -> Result<(), Error> {
    operator.index.write().advance_volume(before, volume.clone());
    let mut pause = Duration::from_millis(2);
    while (volume.released || volume.bound) && volume.claim_uid.is_none() {
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(100));
        let Some(fresh) = operator.cluster.get(Kind::VOLUMES, &ObjectId::new("", &volume.name)).await? else {
            break;
        };
        volume = fresh;
    }
    Ok(())
}

/// The set is read live, since its controller makes the claim before a watch could show the set.
async fn request(operator: &Operator, id: &ObjectId, claim: &Value) -> Result<Option<Request>, Error> {
    let candidates: Vec<(String, String)> = {
        let index = operator.index.read();
        let specs =
            index.inventory(&id.namespace).policies.values().filter_map(|policy| policy.spec.as_ref().ok());
        let named =
            specs.flat_map(|spec| spec.unused.pooled_templates().map(move |template| (spec, template)));
        let split = |(spec, template): (&Spec, &str)| {
            let set = stem(&id.name)?.strip_prefix(template)?.strip_prefix('-')?;
            spec.may_select(set).then(|| (template.to_owned(), set.to_owned()))
        };
        named.filter_map(split).collect()
    };
    for (template, set) in candidates {
        let Some(raw) = operator.cluster.get::<Value>(Kind::SETS, &ObjectId::new(&id.namespace, set)).await?
        else {
            continue;
        };
        let Some(set) = Set::deserialize(&raw).ok().filter(|set| set.template(&template).is_some()) else {
            continue;
        };
        let index = operator.index.read();
        let effective = operator.effective_policy(index.inventory(&id.namespace), &set);
        // What would not be recorded as the pool's must not be given its data.
        let effective =
            effective.filter(|effective| membership(&Default::default(), &set, Some(effective)).is_some());
        let enrolment =
            effective.and_then(|effective| Enrolment::under(effective.policies.first()?, &template));
        if let (Some(enrolment), Some(uid)) = (enrolment, index.owned.get(&id.namespace)) {
            return Ok((enrolment.scope == Scope::Namespace)
                .then(|| Request::new(id.clone(), claim, &raw, enrolment, uid.clone())));
        }
    }
    Ok(None)
}
