//! One pass over one set. It never sleeps: it is run again by a watch or, if it asks, after a backoff.

mod claims;
mod cleanup;
mod deletion;
mod migration;
mod migration_marks;
mod migration_queue;
mod offline;
mod operation;
mod policy;
mod pools;
mod recovery;
mod remount;
mod replace_unschedulable;
mod report;
mod snapshots;
mod standalone;
mod template;
mod volumes;
mod warnings;

use std::sync::Arc;

use claimkeeper_api::model::{ObjectId, Set, Subject};
use claimkeeper_api::{Finding, Reason, State, keys};
use claimkeeper_cluster::{Engine, Error};
use claimkeeper_plan::operation::{Exposure, Journal, Operation, StoredJournal, Work, journal_id};
use claimkeeper_plan::rewrite::{Phase, Rewrite, has_temporary_edits};
use claimkeeper_plan::{EffectivePolicy, ObservedSet, Plan};
use jiff::Timestamp;
use tokio::time::Instant;

pub use self::migration_queue::{Turns, next_in_queue};
pub use self::policy::policy;
pub use self::pools::pools;
pub use self::snapshots::SnapshotMemory;
pub use self::standalone::claim;
pub use self::volumes::volume;
use crate::admission::guard;
use crate::queue::{Cause, Retry};
use crate::state::Operator;

/// What one pass leaves for the next. Losing it costs some repeated reads, and nothing else.
#[derive(Default)]
pub struct Memory {
    /// For a rewrite or a recovery.
    engine: Option<Engine>,
    claims: claims::Memory,
    said: report::Said,
    /// Since when the set has lacked a Ready replica.
    unsteady_since: Option<Timestamp>,
    /// A fingerprint of the state in which a remount was last opened anew.
    reopened: Option<String>,
}

impl Memory {
    pub fn is_midway(&self) -> bool {
        self.engine.as_ref().is_some_and(|engine| engine.exposure() > Exposure::None)
    }
}

struct Pass<'a> {
    operator: &'a Operator,
    /// The set as cached or, while it is absent, as its journal has it.
    set: Arc<Set>,
    /// `None` for a set that has opted out, or was deleted, in the middle of an operation.
    effective: Option<EffectivePolicy>,
    journal: Option<Arc<StoredJournal>>,
    memory: Memory,
    /// What holds the template up, where the planner could not know.
    obstacle: Option<Finding>,
    /// The operations that the set is due, as far as this pass has got.
    due: Vec<Work>,
    usage_failure: Option<Finding>,
    /// How many of its claims have no current sample.
    usage_unread: usize,
    retry: bool,
}

pub async fn set(operator: &Arc<Operator>, id: &ObjectId, cause: Cause) -> Retry {
    if cause == Cause::Sample {
        return pass(operator, id).await;
    }
    let is_midway = operator.memories.lock().get(&Subject::Set(id.clone())).is_some_and(Memory::is_midway);
    // Records on claims come first: after a resize, the driver's writes would conflict with them. Only a set in the
    // middle of a rewrite cannot wait for that.
    let retry = match is_midway {
        true => pass(operator, id).await.max(cleanup::cleanup(operator, id).await),
        false => cleanup::cleanup(operator, id).await.max(pass(operator, id).await),
    };
    let retry = retry.max(Box::pin(snapshots::snapshots(operator, id)).await);
    retry.max(migration::migration(operator, id).await).max(let_namespace_go(operator, id).await)
}

/// Also for a set that has not opted in, since the finalizer is ours.
async fn let_namespace_go(operator: &Operator, id: &ObjectId) -> Retry {
    let set = {
        let index = operator.index.read();
        let may_act =
            index.owned.contains_key(&id.namespace) && !index.journals.contains_key(&journal_id(id));
        index
            .inventory(&id.namespace)
            .sets
            .get(&id.name)
            .filter(|_| may_act && !operator.config.dry_run)
            .cloned()
    };
    let Some(set) = set else { return Retry::No };
    operator.cluster.let_namespace_go(&set).await.map_or(Retry::Patiently, |()| Retry::No)
}

async fn pass(operator: &Operator, id: &ObjectId) -> Retry {
    let (started, subject) = (Instant::now(), Subject::Set(id.clone()));
    let memory = operator.memories.lock().remove(&subject).unwrap_or_default();
    let Some((mut pass, observed)) = Pass::begin(operator, id, memory) else {
        report::forget(operator, &subject);
        return Retry::No;
    };
    let plan = pass.run(observed).await.unwrap_or_else(|error| {
        pass.fail(&error);
        None
    });
    if pass.memory.engine.is_none() {
        operator.rewrites.lock().remove(id);
    }
    pass.end(plan, started)
}

impl<'a> Pass<'a> {
    fn new(
        operator: &'a Operator,
        set: Arc<Set>,
        effective: Option<EffectivePolicy>,
        memory: Memory,
    ) -> Self {
        let (journal, obstacle, due, usage_failure, usage_unread, retry) = Default::default();
        Self { operator, set, effective, journal, memory, obstacle, due, usage_failure, usage_unread, retry }
    }

    fn end(mut self, plan: Option<Plan>, started: Instant) -> Retry {
        self.report(plan);
        let Self { operator, memory, .. } = self;
        let pace = if memory.is_midway() { Retry::Soon } else { Retry::Patiently };
        if memory.engine.is_some()
            || !memory.claims.is_empty()
            || !memory.said.is_empty()
            || memory.unsteady_since.is_some()
            || memory.reopened.is_some()
        {
            operator.memories.lock().insert(self.set.subject(), memory);
        }
        operator.metrics.reconcile_seconds.observe(started.elapsed().as_secs_f64());
        if self.retry { pace } else { Retry::No }
    }

    /// Comes back when a wait becomes late, or a step becomes allowed.
    fn wake_when_due(&self, plan: &Plan, now: Timestamp) {
        let late = plan.findings().filter_map(|(_, finding)| finding.late_at()).filter(|at| *at > now);
        let steps = plan.claims.iter().filter_map(|claim| claim.autoscale?.next_step_at);
        steps
            .chain(late)
            .chain(plan.template.finding.as_ref().and_then(|it| it.until))
            .min()
            .inspect(|at| self.operator.queue.add_at(self.set.subject().into(), *at));
    }

    /// `None` for a set that is not ours to touch.
    fn begin(operator: &'a Operator, id: &ObjectId, memory: Memory) -> Option<(Self, Option<ObservedSet>)> {
        let index = operator.index.read();
        let inventory = index.inventory(&id.namespace);
        // A recovery that this operator has just opened may not be in the cache yet.
        let opened =
            memory.engine.as_ref().map(Engine::journal).filter(|journal| journal.as_recovery().is_some());
        let journal =
            index.journals.get(&journal_id(id)).cloned().or_else(|| Some(Arc::new(Ok(opened?.clone()))));
        let (readable, live) =
            (journal.as_deref().and_then(|it| it.as_ref().ok()), inventory.sets.get(&id.name));
        let was_ours = live.is_none() && (index.recorded.contains_key(id) || index.departed.contains_key(id));
        let is_owned = index.owned.contains_key(&id.namespace);
        // What we began is finished or undone, even if the set has opted out or gone.
        let began = memory.is_midway()
            || match readable.filter(|_| is_owned) {
                Some(Journal::Rewrite(rewrite)) => rewrite.follows_pending(),
                Some(Journal::Recovery(recovery)) => recovery.automatic || was_ours,
                Some(Journal::Remount(remount)) => remount.by_operator,
                _ => false,
            };
        let copied = || readable?.as_rewrite()?.copied_set().map(Arc::new);
        let unknown = || began.then(|| Arc::new(Set { id: id.clone(), ..Set::default() }));
        let set = live.cloned().or_else(copied).or_else(unknown)?;
        let effective = operator
            .effective_policy(inventory, &set)
            .filter(|_| is_owned && (live.is_some() || copied().is_some() || memory.is_midway()));
        let observed = live.filter(|_| effective.is_some()).map(|set| index.observed_set(set));
        (effective.is_some() || began)
            .then(|| (Self { journal, ..Self::new(operator, set, effective, memory) }, observed))
    }

    fn journal(&self) -> Option<&Journal> {
        self.journal.as_deref()?.as_ref().ok()
    }

    fn rewrite(&self) -> Option<&Rewrite> {
        self.journal()?.as_rewrite().filter(|_| self.remount().is_none())
    }

    /// Whether a rewrite has touched the set. From there on it is finished whatever the set's policy says.
    fn is_midway(&self) -> bool {
        let has_begun =
            |it: &Rewrite| it.phase != Phase::Planned || self.set.annotations.has(keys::DISPLACED);
        self.memory.is_midway() || self.rewrite().is_some_and(has_begun) || self.has_edits_to_undo()
    }

    fn has_edits_to_undo(&self) -> bool {
        self.journal.is_none() && has_temporary_edits(&self.set)
    }

    async fn run(&mut self, observed: Option<ObservedSet>) -> Result<Option<Plan>, Error> {
        let guarded = match self.rewrite().filter(|journal| !journal.follows_pending()) {
            // After an error the journal counts as unauthorised. The error must not keep a set absent.
            Some(journal) => guard::covers(self.operator, journal.header.created)
                .await
                .inspect_err(|_| self.retry = true)
                .unwrap_or(false),
            None => false,
        };
        let midway = self.is_midway();
        if let Some(Err(unreadable)) = self.journal.as_deref() {
            self.obstacle = Some(unreadable.clone());
        }
        if midway || observed.is_none() {
            self.advance_rewrite(guarded).await;
        }
        if observed.is_none() {
            self.advance_remount().await;
            self.close_recovery().await?;
        }
        let (Some(mut observed), Some(effective)) = (observed, self.effective.clone()) else {
            return Ok(None);
        };
        if self.operator.phase().stopping {
            return Ok(None);
        }

        if self.journal.is_none() && !effective.paused && !effective.dry_run {
            self.operator
                .cluster
                .remove_stale_wake_token(&self.set)
                .await
                .unwrap_or_else(|error| self.fail(&error));
        }
        observed.readings = self.operator.usage.lock().of(&self.set.id);
        let mut intent = effective.intent(&self.set);
        let adopted = self.rewrite().filter(|journal| guarded && journal.uid == self.set.version.uid);
        adopted.inspect(|journal| intent.absorb(&journal.intent));
        let has_adopted = adopted.is_some();
        if observed.depends_on_mounts() {
            observed.pods = Some(self.operator.cluster.pods_of(&self.set).await?);
        }
        let awaited = self
            .recover(&mut observed, &effective)
            .await
            .inspect_err(|error| self.fail(error))
            .unwrap_or_default();
        let mut plan = self.converge_claims(&mut observed, &effective, &intent).await;
        plan.overlay(awaited);
        self.add_warnings(&mut observed, &effective, &mut plan).await;
        self.wake_when_due(&plan, observed.now);
        plan.template.finding =
            plan.template.finding.take().or_else(|| self.operator.config.lacks(effective.spec()?));
        // These have passes of their own.
        let holding = self.journal().filter(|it| matches!(it, Journal::Transfer(_) | Journal::Restore(_)));
        if let Some(transfer) = holding.map(|journal| journal.finding()) {
            plan.excuse(&transfer);
            plan.template.finding = Some(transfer);
            return Ok(Some(plan));
        }
        if let Some(remount) = self.remount().map(Operation::finding) {
            plan.excuse(&remount);
            self.advance_remount().await;
            // How long a replica waits for its peers is no news.
            self.obstacle.take_if(|it| it.state() < State::Blocked && it.reason != Reason::Paused);
            plan.template.finding = self.remount().map(Operation::finding);
            return Ok(Some(plan));
        }
        // A closed journal no longer remembers what its claims should be.
        let claims_are_owed = has_adopted && plan.changes_claims();
        if !midway && !claims_are_owed && !effective.paused {
            if self.obstacle.is_none() && self.may_start(Work::Rewrite) {
                self.open_rewrite(&mut plan, &intent).await.unwrap_or_else(|error| self.fail(&error));
            }
            self.advance_rewrite(guarded).await;
        }
        self.reopen_remount(&observed, &effective).await.unwrap_or_else(|error| self.fail(&error));
        self.grow_offline(&mut observed, &effective, &mut plan)
            .await
            .unwrap_or_else(|error| self.fail(&error));
        Ok(Some(plan))
    }

    fn fail(&mut self, error: &Error) {
        self.retry = true;
        // A conflict only means that the cache was behind.
        if !error.is_stale() {
            self.obstacle = Some(error.finding());
        }
    }
}
