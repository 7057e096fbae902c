//! Gives a marked volume its own reclaim policy back, once it is in use again or its time is up.

use std::sync::Arc;

use claimkeeper_api::keys;
use claimkeeper_api::model::{Claim, ObjectId, Role, Set, Subject, Volume};
use claimkeeper_cluster::{Error, Kind, Note, clock};
use claimkeeper_plan::operation::journal_id;
use claimkeeper_plan::recover::{PolicyChange, settle, settle_without_journal};
use serde_json::{Value, json};

use super::report::tell;
use crate::queue::{Key, Retry};
use crate::state::Operator;

pub async fn volume(operator: &Operator, name: &str) -> Retry {
    let settling = || {
        let index = operator.index.read();
        let volume = index.volumes.get(name).filter(|_| !operator.config.dry_run)?;
        let ObjectId { namespace, name } =
            volume.claim.as_ref().filter(|id| index.owned.contains_key(&id.namespace))?;
        let inventory = index.inventory(namespace);
        let set = inventory.sets.get(&volume.mark.as_ref()?.set_id().name);
        let is_held = set
            .and_then(|set| inventory.effective_policy(set))
            .is_some_and(|effective| effective.paused || effective.dry_run);
        let claim = inventory.claims.get(name);
        let claim = claim.as_deref();
        let journal = journal_id(&ObjectId::new(namespace, volume.mark.as_ref()?.set_id().name));
        let is_in_journal = !volume.released && index.journals.contains_key(&journal);
        (!is_held).then(|| (volume.clone(), settle(volume, claim, clock::now()), is_in_journal))
    };
    let changed = match (settling(), left_by_journal(operator, name)) {
        (_, Some(volume)) => take_over(operator, &volume).await,
        // A recovery that is called off takes its volumes back itself, in an order that is safe.
        (Some((_, PolicyChange::Release(_), true)), _) => return Retry::Patiently,
        (Some((volume, PolicyChange::Release(patch), false)), _) => release(operator, &volume, patch).await,
        (Some((volume, PolicyChange::Reprieve(patch), _)), _) => {
            let news = "a volume is kept with no deadline, since a pod may still use its deleted claim";
            change(operator, &volume, patch, news).await
        }
        (Some((_, PolicyChange::NotBefore(at), _)), _) => {
            operator.queue.add_at(Key::Volume(name.to_owned()), at);
            return Retry::No;
        }
        (Some((_, PolicyChange::Leave, _)) | None, _) => return Retry::No,
    };
    changed.unwrap_or_else(|error| {
        if !error.is_stale() {
            tracing::warn!(%error, "a volume keeps the policy Retain for now");
        }
        Retry::Patiently
    })
}

/// A volume that only a journal would come back to, if the cache has no such journal or no such namespace.
fn left_by_journal(operator: &Operator, name: &str) -> Option<Arc<Volume>> {
    let (index, config) = (operator.index.read(), &operator.config);
    let volume = index.volumes.get(name).filter(|_| !config.dry_run)?;
    let (mark, namespace) = (volume.mark.as_ref()?, &volume.claim.as_ref()?.namespace);
    let is_left = match mark.role {
        Role::Migrating => !index.journals.contains_key(&journal_id(&mark.set_id())),
        Role::Rebinding => !index.owned.contains_key(namespace),
        _ => false,
    };
    (is_left && (config.namespaces.is_empty() || config.namespaces.contains(namespace)))
        .then(|| volume.clone())
}

async fn take_over(operator: &Operator, volume: &Volume) -> Result<Retry, Error> {
    let (cluster, Some((mark, id))) = (&operator.cluster, volume.mark.as_ref().zip(volume.claim.as_ref()))
    else {
        return Ok(Retry::No);
    };
    let is_going = cluster.namespace_is_going(&id.namespace).await?;
    // A namespace that is neither ours nor being deleted is another shard's.
    if !(is_going || operator.index.read().owned.contains_key(&id.namespace))
        || cluster.journal(&mark.set_id()).await?.is_some()
    {
        return Ok(Retry::No);
    }
    let set =
        cluster.get::<Set>(Kind::SETS, &mark.set_id()).await?.filter(|set| !is_going && !set.terminating);
    let claim = cluster.get::<Claim>(Kind::CLAIMS, id).await?;
    match settle_without_journal(volume, claim.as_ref(), set.as_ref()) {
        Some(patch) => {
            if let Some(claim) = claim.filter(|it| !it.terminating && volume.is_bound_to(&it.version.uid)) {
                // The operation's delete of this claim may still be on its way, and must now fail.
                let fence = |value: Value| json!({"metadata": {"annotations": { keys::FENCE: value }}});
                let fenced = cluster.mark_claim(&claim, fence(clock::now().to_string().into())).await?;
                cluster.mark_claim(&fenced, fence(Value::Null)).await?;
            }
            change(operator, volume, patch, "a volume is kept, since the journal of its operation is gone")
                .await
        }
        // Nothing that is watched wakes it if the set stops needing that claim.
        None => Ok(if volume.is_restored || volume.terminating { Retry::No } else { Retry::Patiently }),
    }
}

async fn release(operator: &Operator, volume: &Volume, patch: Value) -> Result<Retry, Error> {
    let namespace = volume.claim.as_ref().map_or("", |claim| &claim.namespace);
    // A journal that the cache does not show yet may rely on the volume being Retain.
    let set = volume
        .mark
        .as_ref()
        .map(|mark| ObjectId::new(namespace, mark.set_id().name))
        .filter(|set| !set.name.is_empty());
    if let Some(set) = set.filter(|_| volume.bound)
        && operator.cluster.journal(&set).await?.is_some()
    {
        return Ok(Retry::Patiently);
    }
    match volume.bound || still_needed(operator, &[volume], namespace).await?.is_empty() {
        true => change(operator, volume, patch, "a volume has its own reclaim policy again").await,
        // The other volume that shares its storage is not watched.
        false => Ok(Retry::Patiently),
    }
}

async fn change(operator: &Operator, volume: &Volume, patch: Value, news: &str) -> Result<Retry, Error> {
    operator.cluster.patch_volume(volume, patch).await?;
    tracing::info!(volume = volume.name, released = volume.released, "{news}");
    Ok(Retry::No)
}

/// The names of those of a namespace's volumes whose disks must not be destroyed. It says why, once for each.
pub(super) async fn still_needed(
    operator: &Operator,
    volumes: &[&Volume],
    namespace: &str,
) -> Result<Vec<String>, Error> {
    if volumes.is_empty() {
        return Ok(Vec::new());
    }
    let mut users = operator.cluster.users_of(volumes, namespace).await?;
    let index = operator.index.read();
    users
        .claims
        .extend(index.claims_naming(volumes).into_iter().filter(|claim| claim.id.namespace != namespace));

    let mut said = operator.kept_volumes.lock();
    said.retain(|name, _| index.volumes.get(name).is_some_and(|volume| volume.mark.is_some()));
    let mut needed = Vec::new();
    for (volume, finding) in volumes.iter().filter_map(|volume| Some((volume, users.of(volume)?))) {
        needed.push(volume.name.clone());
        if said.insert(volume.name.clone(), finding.clone()).as_ref() == Some(&finding) {
            continue;
        }
        let inventory = index.inventory(namespace);
        let set =
            volume.mark.as_ref().and_then(|mark| inventory.sets.get(&mark.set_id().name)).or_else(|| {
                let claim = volume.claim.as_ref()?;
                inventory.sets.values().find(|set| set.needs(&claim.name))
            });
        match set.filter(|set| inventory.effective_policy(set).is_some()) {
            Some(set) => tell(
                operator,
                Note { subject: Subject::Set(set.id.clone()), uid: set.version.uid.clone(), finding },
            ),
            None => tracing::warn!(namespace, reason = %finding.reason, detail = finding.sentence()),
        }
    }
    Ok(needed)
}
