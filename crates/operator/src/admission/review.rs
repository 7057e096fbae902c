//! Answers admission reviews. A dry run gets the same answer as the real request, but reserves no volume.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use claimkeeper_api::json::put;
use claimkeeper_api::keys;
use claimkeeper_api::model::{ObjectId, Set};
use claimkeeper_api::policy::Policy;
use claimkeeper_cluster::Engine;
use claimkeeper_plan::EffectivePolicy;
use claimkeeper_plan::admission::{
    Ruling, Update, being_recreated, review_policy_size, warn_of_new_replicas,
};
use claimkeeper_plan::operation::{Action, Exposure, LiveSet, Options};
use claimkeeper_plan::policy_fault;
use claimkeeper_plan::rewrite::Phase;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::claims;
use super::probe::IN_FORCE;
use crate::index::Index;
use crate::state::Operator;

/// Within the shortest timeout of the webhooks.
const TIME_TO_JOIN: Duration = Duration::from_millis(1500);

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Request {
    uid: String,
    resource: Value,
    operation: String,
    dry_run: bool,
    namespace: String,
    name: String,
    object: Value,
    old_object: Value,
    options: Value,
    user_info: Value,
}

impl Request {
    fn requester(&self) -> &str {
        self.options["fieldManager"].as_str().unwrap_or_default()
    }
}

pub async fn answer(
    State(operator): State<Arc<Operator>>,
    Json(mut review): Json<Value>,
) -> Result<Json<Value>, StatusCode> {
    let request = review.get_mut("request").ok_or(StatusCode::UNPROCESSABLE_ENTITY)?.take();
    let response = respond(&operator, request).await.ok_or(StatusCode::SERVICE_UNAVAILABLE)?;
    Ok(Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})))
}

pub async fn respond(operator: &Operator, request: Value) -> Option<Value> {
    // With empty caches, a set that a policy selects would look unmanaged. The webhook's failure policy decides instead.
    let mut request: Request =
        serde_json::from_value(request).ok().filter(|_| operator.phase().caches_full)?;
    let started = Instant::now();
    if request.resource["resource"] != "configmaps" {
        timeout(TIME_TO_JOIN, await_namespace(operator, &request.namespace)).await.ok()?;
    }
    let ruling = match (request.resource["resource"].as_str().unwrap_or_default(), request.operation.as_str())
    {
        ("statefulsets", "UPDATE") => update(operator, &mut request),
        ("statefulsets", "CREATE") => {
            create(operator, &request).await.or_else(|| warn_of_new_set(operator, &request))
        }
        ("persistentvolumeclaims", _) if !request.dry_run => {
            claims::review(operator, &ObjectId::new(&request.namespace, &request.name), &request.object).await
        }
        ("volumepolicies" | "clustervolumepolicies", _) => policy(operator, &request),
        ("configmaps", _) => Some(Ruling::deny(IN_FORCE)),
        _ => None,
    };
    let Ruling { object, warnings, denial } = ruling.unwrap_or_default();
    let mut response = json!({"uid": request.uid, "allowed": denial.is_none(), "warnings": warnings});
    if let Some(message) = denial {
        response["status"] = json!({"code": 403, "reason": "Forbidden", "message": message});
    }
    if let Some(object) = object {
        response["patchType"] = "JSONPatch".into();
        response["patch"] =
            BASE64_STANDARD.encode(json!(json_patch::diff(&request.object, &object)).to_string()).into();
    }
    operator.metrics.admission_seconds.observe(started.elapsed().as_secs_f64());
    Some(response)
}

/// The API server sends a namespace's requests here as soon as it has this shard's label, before its objects are held.
async fn await_namespace(operator: &Operator, namespace: &str) {
    let is_missing = |index: &Index| index.foreign.contains(namespace) || index.loading.contains(namespace);
    while is_missing(&operator.index.read()) {
        sleep(Duration::from_millis(20)).await;
    }
}

fn update(operator: &Operator, request: &mut Request) -> Option<Ruling> {
    let (old, new) = (
        LiveSet::from_json(request.old_object.take()).ok()?,
        LiveSet::from_json(request.object.clone()).ok()?,
    );
    let (observed, [old_policy, new_policy]) = {
        let index = operator.index.read();
        let effective =
            |live: &LiveSet| operator.effective_policy(index.inventory(&request.namespace), &live.set);
        (index.observed_set(&Arc::new(old.set.clone())), [&old, &new].map(effective))
    };
    let user = request.user_info["username"].as_str().unwrap_or_default();
    let update = Update { old: &old, new: &new, requester: request.requester(), user };
    Some(update.review(observed, old_policy.as_ref(), new_policy.as_ref()))
}

/// While a rewrite has a set away, only its own create is let in, and that gets the set's old field owners.
async fn create(operator: &Operator, request: &Request) -> Option<Ruling> {
    // Read live: the gap is over before a watch could show the journal.
    let id = ObjectId::new(&request.namespace, &request.name);
    let stored = operator.cluster.journal(&id).await.ok()??.ok()?;
    let journal = stored.as_rewrite().filter(|journal| journal.phase != Phase::Planned)?;
    let copied = journal.copied_set()?;
    let is_last_change = journal.pending.as_ref().is_some_and(|pending| pending.opts_out);
    if !is_last_change {
        operator.effective_policy(operator.index.read().inventory(&id.namespace), &copied)?;
    }
    if request.requester() == keys::FIELD_MANAGER {
        let mut object = request.object.clone();
        put(&mut object, &["metadata", "managedFields"], journal.copy.as_ref()?.owners.clone());
        return Some(Ruling { object: Some(object), ..Ruling::default() });
    }
    // A journal that nobody will act on must not keep the set from being deployed.
    let is_coming_back = match operator.cluster.live_set(&id).await.ok()? {
        Some(live) => live.set.terminating && live.set.has_finalizer(keys::REWRITE_FINALIZER),
        None => {
            let next = Engine::new(&operator.cluster, stored, Options::default()).peek().await.ok()??;
            matches!(next, Action::Write(write) if write.exposure == Exposure::Absent)
        }
    };
    is_coming_back.then(|| Ruling::deny(being_recreated(&id.name)))
}

fn warn_of_new_set(operator: &Operator, request: &Request) -> Option<Ruling> {
    let set = Arc::new(
        Set::deserialize(&request.object).ok().filter(|_| request.requester() != keys::FIELD_MANAGER)?,
    );
    let index = operator.index.read();
    let effective = operator.effective_policy(index.inventory(&request.namespace), &set)?;
    Some(Ruling {
        warnings: warn_of_new_replicas(&index.observed_set(&set), &set, &effective),
        ..Ruling::default()
    })
}

fn policy(operator: &Operator, request: &Request) -> Option<Ruling> {
    let policy = Arc::new(Policy::deserialize(&request.object).ok()?);
    // What the schema refuses, it explains better. And a policy must stay easy to pause.
    let spec = policy
        .spec
        .as_ref()
        .ok()
        .filter(|_| request.object["spec"]["claims"] != request.old_object["spec"]["claims"])?;
    if let Some(fault) = policy_fault(&policy) {
        return Some(Ruling::deny(fault.message));
    }
    let index = operator.index.read();
    let selected =
        index.namespace_labels.iter().filter(|(_, labels)| policy.covers(labels)).map(|(name, _)| name);
    selected.chain([&request.namespace]).map(|namespace| index.inventory(namespace)).find_map(|inventory| {
        let others = inventory.policies.values().filter(|other| other.id != policy.id);
        let policies: Vec<_> = others.chain([&policy]).collect();
        inventory.sets.values().filter(|set| spec.selects(set)).find_map(|set| {
            let effective =
                EffectivePolicy::of(set, policies.iter().copied()).filter(|it| it.is_led_by(&policy))?;
            review_policy_size(&index.observed_set(set), &effective)
        })
    })
}
