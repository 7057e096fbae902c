//! The model of the API server: versions, preconditions, finalizers, admission and dry runs.
//!
//! It has no RBAC, CEL, schemas or conflicts between field managers. The real control plane tests those.

mod admission;
mod field_owners;
mod objects;
mod reads;
mod selection;
pub mod store;
pub mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use claimkeeper_cluster::clock;
use claimkeeper_operator::Handle;
use claimkeeper_testbed::checker::Checker;
use claimkeeper_testbed::{ApiError, Object, Request};
use futures::FutureExt;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::sync::Notify;

pub use self::admission::AdmissionRule;
pub use self::field_owners::DEPLOYER;
use self::store::{CLAIMS, EVENTS, PODS, Store, Stored};
use crate::connection::deletes_an_object;
use crate::controllers::Outages;
use crate::disks::Disks;
use crate::{stop_rules, trace};

#[derive(Default)]
pub struct Model {
    pub store: Store,
    pub disks: Disks,
    /// The operators that serve the webhook, by name.
    pub webhooks: BTreeMap<String, Handle>,
    /// Once an operator has run, the webhook stays registered while it is down.
    pub has_webhook: bool,
    pub rule: Option<AdmissionRule>,
    /// Broken safety rules, and lost data.
    pub failures: Vec<String>,
    pub on_sent: Arc<Notify>,
    pub has_failed: Arc<Notify>,
    pub outages: Outages,
    /// How many writes Claimkeeper's programs have sent, but for those to Leases.
    pub program_writes: usize,
    /// The run fails beyond this many.
    pub write_limit: Option<usize>,
    /// How many of their writes delete a claim, a pod or a set.
    pub program_deletes: usize,
    /// The UIDs of the journals that someone other than Claimkeeper has deleted.
    pub deleted_by_users: BTreeSet<String>,
    /// How often every object was lost. A write that was decided on before does not reach the new cluster.
    pub losses: usize,
    holds: admission::Holds,
    uids: u64,
}

#[derive(Clone, Default)]
pub struct Server(Arc<Mutex<Model>>);

pub type Reply = Result<Arc<Stored>, ApiError>;

pub fn refusal(code: u16, message: impl ToString) -> ApiError {
    ApiError { code, message: message.to_string() }
}

/// The present time, as Kubernetes writes it.
pub fn now() -> String {
    format!("{:.0}", clock::now())
}

/// What a write does to the store.
enum Effect {
    Put(Value),
    Remove(Value),
}

impl Model {
    pub fn fail(&mut self, failure: String) {
        trace::line("FAILURE", format_args!("{failure}"));
        self.failures.push(failure);
        self.has_failed.notify_one();
    }

    pub fn count_sent(&mut self, write: &Request) {
        self.program_writes += usize::from(write.resource != "leases");
        self.program_deletes += usize::from(deletes_an_object(write));
        if let Some(limit) = self.write_limit.take_if(|limit| self.program_writes > *limit) {
            self.fail(format!("Claimkeeper keeps writing: it has sent more than {limit} writes"));
        }
        self.on_sent.notify_one();
        stop_rules::judge(&self.store, write).into_iter().for_each(|failure| self.fail(failure));
    }

    fn target(&self, request: &Request) -> Option<Arc<Stored>> {
        self.store.get(&request.resource, &request.namespace, &request.name).cloned()
    }
}

impl Server {
    pub fn model(&self) -> MutexGuard<'_, Model> {
        self.0.lock()
    }

    pub fn check_not_lost_since(&self, losses: usize) -> Result<(), ApiError> {
        (self.model().losses == losses).then_some(()).ok_or_else(|| refusal(503, "the cluster is lost"))
    }

    /// `who` is the field manager, unless the request names one. The checker sees the store as the write meets it.
    pub async fn write(&self, who: &str, mut request: Request, checker: Option<&Checker>) -> Reply {
        let manager = Some(selection::parameter(&request, "fieldManager")).filter(|name| !name.is_empty());
        let manager = manager.as_deref().unwrap_or(who);
        let losses = self.model().losses;
        let (before, effect) = loop {
            let before = self.model().target(&request);
            let effect = self.admit(&request, before.as_deref().map(|it| &**it), manager).await;
            // A write that names no version is made again on the object as it is after admission.
            if self.model().target(&request).map(|it| Arc::as_ptr(&it)) == before.as_ref().map(Arc::as_ptr) {
                break (before, effect);
            }
        };
        self.check_not_lost_since(losses)?;
        if request.dry_run {
            return effect.map(|(Effect::Put(object) | Effect::Remove(object))| Stored::new(object));
        }
        let evidence =
            checker.map(|it| it.gather(&request).now_or_never().expect("the model answers at once"));
        let mut model = self.model();
        let reply = effect.map(|effect| model.commit(before, effect));
        request.status = Some(reply.as_ref().map_or_else(|error| error.code, |_| 200));
        if request.resource != "leases" && (request.resource != EVENTS || reply.is_ok()) {
            trace::line(who, format_args!("{request} {}", Summary(&request, &reply)));
        }
        if checker.is_none() && request.method == "DELETE" && request.resource == store::CONFIG_MAPS {
            model.deleted_by_users.extend(reply.iter().map(|journal| journal.uid().to_owned()));
        }
        if let Some((checker, evidence)) = checker.zip(evidence) {
            checker.check_effect(&request, evidence);
            checker.take_violations().iter().for_each(|violation| model.fail(format!("{who}: {violation}")));
        }
        reply
    }

    async fn admit(
        &self,
        request: &Request,
        before: Option<&Value>,
        manager: &str,
    ) -> Result<Effect, ApiError> {
        let named = format!("{} {:?}", request.resource, request.name);
        let existing = || before.ok_or_else(|| refusal(404, format!("{named} not found")));
        let check = |conditions: &Value, object: &Value| {
            let holds = |key: &&str| conditions[key].is_null() || conditions[key] == object["metadata"][key];
            let conflict = || {
                refusal(
                    409,
                    format!("Operation cannot be fulfilled on {named}: the object has been modified"),
                )
            };
            ["uid", "resourceVersion"].iter().all(holds).then_some(()).ok_or_else(conflict)
        };
        match (request.method.as_str(), request.subresource.as_str()) {
            ("POST", "") => {
                let mut object = objects::created(request, manager);
                self.run_admission(request, None, &mut object, manager).await?;
                if before.is_some() {
                    return Err(refusal(409, format!("{named} already exists")));
                }
                let mut model = self.model();
                model.uids += 1;
                object["metadata"]["uid"] = format!("{:08x}-{:04x}", fastrand::u32(..), model.uids).into();
                Ok(Effect::Put(object))
            }
            ("PUT" | "PATCH", _) => {
                let before = existing()?;
                check(&request.body["metadata"], before)?;
                let mut object = objects::updated(request, before, manager);
                if request.subresource.is_empty() {
                    self.run_admission(request, Some(before), &mut object, manager).await?;
                    objects::validate_update(&self.model().store, before, &mut object)?;
                }
                Ok(objects::finalized(object))
            }
            (_, subresource) => {
                let before = existing()?;
                let options =
                    if subresource == "eviction" { &request.body["deleteOptions"] } else { &request.body };
                check(&options["preconditions"], before)?;
                self.run_admission(request, Some(before), &mut before.clone(), manager).await?;
                Ok(objects::finalized(objects::deleted(before, options)))
            }
        }
    }
}

impl Model {
    /// With no admission and no defaults, and at the version that it has.
    pub fn put_now(&mut self, object: Value) {
        let stored = self.store.load(object);
        self.holds.note_in_force(&stored);
    }

    pub fn note_loss(&mut self) {
        (self.losses, self.holds) = (self.losses + 1, Default::default());
    }

    pub fn remove_now(&mut self, object: Value) {
        self.commit(None, Effect::Remove(object));
    }

    fn commit(&mut self, before: Option<Arc<Stored>>, effect: Effect) -> Arc<Stored> {
        let (stored, exists) = match (effect, before) {
            (Effect::Put(object), Some(before)) if object == **before => return before,
            (Effect::Put(object), _) => (self.store.put(object), true),
            (Effect::Remove(object), _) => (self.store.remove(object), false),
        };
        self.holds.note(&stored, exists);
        if !exists && stored["kind"] == "Pod" {
            self.disks.forget_pod(&stored);
        }
        stored
    }
}

/// The part of a write that a reader of the trace needs.
struct Summary<'a>(&'a Request, &'a Reply);

impl std::fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self(Request { method, resource, body, .. }, reply) = self;
        match (reply, method.as_str(), resource.as_str()) {
            (Err(error), ..) => f.write_str(&error.message),
            (_, _, EVENTS) => write!(f, "{}: {}", body.text("/reason"), body.text("/message")),
            (_, "PATCH", _) => write!(f, "{:.600}", body.to_string()),
            (Ok(stored), "POST", CLAIMS | PODS) => {
                write!(f, "{}", json!([stored.uid(), stored.at("/spec/volumeName")]))
            }
            _ => Ok(()),
        }
    }
}
