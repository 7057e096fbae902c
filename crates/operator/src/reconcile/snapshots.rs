//! One pass over the snapshots of a set or a standalone claim: its open journal, its pruning and its schedule.

use std::sync::Arc;
use std::time::Duration;

use claimkeeper_api::model::{ObjectId, Phase, Set, SnapshotCause, Subject, VolumeSnapshot, claim_of_lock};
use claimkeeper_api::snapshots::{Schedule, Snapshots};
use claimkeeper_api::{Finding, Reason, Span};
use claimkeeper_cluster::{Engine, Error, Gate, Note, Progress, clock};
use claimkeeper_plan::operation::{Journal, Options, journal_id};
use claimkeeper_plan::snapshot::{
    Freshness, NamedSnapshot, Pruning, RestoreStage, SnapshotRequest, due_at, next_expiry, prune,
};
use claimkeeper_plan::{EffectivePolicy, ObservedSet};
use jiff::Timestamp;

use super::report::{publish_freshness, tell};
use crate::admission::guard;
use crate::queue::{Key, Retry};
use crate::state::Operator;

/// Jobs, pods and groups are not watched, so a journal is looked at again: soon after a step, and less often later.
const PAUSES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));
/// A command saves its journal at each step. One that has not for this long may have been killed.
const LEFT_TO_THE_COMMAND: Span = Span::seconds(30);
/// It doubles with each failure in a row. Each try may freeze the application, and some providers limit their number.
const FIRST_RETRY: Span = Span::minutes(10);

/// Losing it costs one more try of a run that has failed, and nothing else.
#[derive(Default)]
pub struct SnapshotMemory {
    engine: Option<Box<Engine>>,
    /// When the last scheduled run was begun, unless it has failed. The cache may not show it yet.
    begun: Option<Timestamp>,
    failures: u32,
    failed_at: Option<Timestamp>,
    /// The name and the failure of the last one that a migration was waiting for.
    migrations_failure: Option<Box<(String, Finding)>>,
}

struct SnapshotPass<'a> {
    operator: &'a Operator,
    lock: &'a ObjectId,
    /// `None` if it has gone or has not opted in.
    managed: Option<(Arc<Set>, EffectivePolicy)>,
    memory: SnapshotMemory,
}

pub async fn snapshots(operator: &Operator, lock: &ObjectId) -> Retry {
    let (managed, journal, cached) = {
        let index = operator.index.read();
        let inventory = index.inventory(&lock.namespace);
        let alone = claim_of_lock(&lock.name)
            .and_then(|name| inventory.claims.get(name))
            .filter(|it| inventory.is_standalone(it));
        let set = alone
            .map(|claim| Arc::new(Set::of_claim(&claim)))
            .or_else(|| inventory.sets.get(&lock.name).cloned());
        let managed = set.and_then(|set| Some((set.clone(), operator.effective_policy(inventory, &set)?)));
        if !index.owned.contains_key(&lock.namespace) || operator.config.dry_run || operator.phase().stopping
        {
            operator.snapshots.lock().remove(lock);
            return Retry::No;
        }
        (managed, index.journals.get(&journal_id(lock)).cloned(), index.snapshots_of(lock))
    };
    let memory = operator.snapshots.lock().remove(lock);
    let mut pass = SnapshotPass { operator, lock, managed, memory: memory.unwrap_or_default() };
    let named = NamedSnapshot::group(cached.iter().map(|it| &**it));
    let opened = pass.memory.engine.as_ref().map(|engine| engine.journal().clone());
    let result = match (opened, journal.as_deref()) {
        (Some(open), _) => pass.advance(open).await,
        (None, Some(Ok(open @ (Journal::Snapshot(_) | Journal::Restore(_))))) => {
            pass.advance(open.clone()).await
        }
        (None, other) => pass.tend(&named, other.is_some()).await,
    };
    let freshness = pass
        .schedule()
        .map(|(settings, schedule, since)| Freshness::of(&named, &schedule, settings.timeout, since));
    let of_claim = |name| Subject::Claim(ObjectId::new(&lock.namespace, name));
    publish_freshness(
        operator,
        &claim_of_lock(&lock.name).map_or(Subject::Set(lock.clone()), of_claim),
        freshness,
    );
    let SnapshotPass { memory, managed, .. } = pass;
    let is_open = memory.engine.is_some();
    let has_run = freshness.is_some() && memory.begun.or(memory.failed_at).is_some();
    if is_open || has_run || (managed.is_some() && memory.migrations_failure.is_some()) {
        operator.snapshots.lock().insert(lock.clone(), memory);
    }
    match result {
        Ok(()) => Retry::No,
        Err(error) => {
            if !error.is_stale() {
                tracing::warn!(set = %lock, %error, "the work on snapshots is held up");
            }
            if is_open { Retry::Soon } else { Retry::Patiently }
        }
    }
}

/// Opens the journal of a snapshot of the whole set, or returns what refuses that.
async fn open(
    operator: &Operator,
    observed: &ObservedSet,
    settings: &Snapshots,
    cause: SnapshotCause,
    name: Option<String>,
) -> Result<Result<Engine, Finding>, Error> {
    let members = observed.members.iter().filter(|member| !member.claim.has_opted_out());
    let claims = members.map(|member| member.claim.id.name.clone()).collect();
    let request =
        SnapshotRequest { set: &observed.set, claims, is_of_one_claim: false, name, cause, settings };
    let mut journal = match operator.cluster.plan_snapshot(&request, &operator.config.options()).await? {
        Ok(journal) => journal,
        Err(refusal) => return Ok(Err(refusal)),
    };
    journal.by_operator = true;
    let mut engine = Engine::new(&operator.cluster, journal, Options::default());
    engine.open().await.map(|()| Ok(engine))
}

/// What a migration has to wait for, or fails on, until the snapshot of this name is ready. It is taken once.
pub(super) async fn before_migration(
    operator: &Operator,
    observed: &ObservedSet,
    settings: &Snapshots,
    name: String,
) -> Result<Option<Finding>, Error> {
    let lock = observed.set.lock();
    let failure = operator.snapshots.lock().get(&lock).and_then(|memory| memory.migrations_failure.clone());
    if let Some(obstacle) =
        operator.config.lacks_snapshots().or(failure.filter(|it| it.0 == name).map(|it| it.1))
    {
        return Ok(Some(obstacle));
    }
    let begun = Finding::new(Reason::SnapshotInProgress, format!("snapshot {name} is being cut"));
    Ok(match operator.cluster.gate(&lock, &name).await? {
        Gate::Ready(_) => None,
        Gate::Closed(obstacle) => Some(obstacle),
        Gate::NotTaken => Some(
            open(operator, observed, settings, SnapshotCause::BeforeMigrate, Some(name))
                .await?
                .err()
                .unwrap_or(begun),
        ),
    })
}

impl SnapshotPass<'_> {
    fn settings(&self) -> Option<&Snapshots> {
        Some(&self.managed.as_ref()?.1.spec()?.snapshots)
    }

    /// With the time that its policy was created. A set with no bound claim has nothing to take a snapshot of.
    fn schedule(&self) -> Option<(Snapshots, Arc<Schedule>, Timestamp)> {
        let ((set, effective), settings) = self.managed.as_ref().zip(self.settings())?;
        let schedule = effective.policies.first()?.schedule.clone()?;
        let has_data = self
            .operator
            .index
            .read()
            .observed_set(set)
            .members
            .iter()
            .any(|it| it.claim.phase != Phase::Pending);
        has_data.then(|| Some((settings.clone(), schedule, effective.policies.first()?.created)))?
    }

    fn is_paused(&self) -> bool {
        self.managed.as_ref().is_some_and(|(_, effective)| effective.paused || effective.dry_run)
    }

    fn return_at(&self, time: Timestamp) {
        self.operator.queue.add_at(Key::Set(self.lock.clone()), time);
    }

    fn tell(&self, finding: Finding) {
        if let Some((set, _)) = &self.managed {
            tell(self.operator, Note { subject: set.subject(), uid: set.version.uid.clone(), finding });
        }
    }

    fn note_failure(&mut self, cause: SnapshotCause, name: &str, failure: Finding) {
        let memory = &mut self.memory;
        match cause {
            SnapshotCause::Schedule => {
                (memory.begun, memory.failures, memory.failed_at) =
                    (None, memory.failures.saturating_add(1), Some(clock::now()))
            }
            SnapshotCause::BeforeMigrate => {
                memory.migrations_failure = Some((name.to_owned(), failure.clone()).into())
            }
            SnapshotCause::Manual | SnapshotCause::BeforeDelete | SnapshotCause::BeforeRestore => {}
        }
        self.operator.metrics.snapshots.count(Reason::SnapshotFailed);
        self.tell(failure);
    }

    async fn advance(&mut self, journal: Journal) -> Result<(), Error> {
        let (operator, header) = (self.operator, journal.header());
        let (is_ours, is_own_work) = match &journal {
            Journal::Snapshot(it) => {
                (operator.config.snapshots && (it.by_operator || self.managed.is_some()), it.by_operator)
            }
            Journal::Restore(it) => {
                let is_held_back = self.is_paused() && it.stage < RestoreStage::Stopping;
                (
                    operator.config.mover.is_some()
                        && (it.opted_in || self.managed.is_some())
                        && !is_held_back,
                    false,
                )
            }
            _ => (false, false),
        };
        let left_at = header
            .saved
            .map(|saved| LEFT_TO_THE_COMMAND.after(saved))
            .filter(|_| !is_own_work && self.memory.engine.is_none());
        if !is_ours || left_at.is_some_and(|at| clock::now() < at) {
            self.memory.engine = None;
            left_at.filter(|_| is_ours).inspect(|at| self.return_at(*at));
            return Ok(());
        }
        let is_asked_for = is_own_work && self.settings().is_some_and(Snapshots::takes_any);
        let authorised = is_asked_for || guard::covers(operator, header.created).await?;
        let engine = self.memory.engine.get_or_insert_with(|| {
            Engine::new(&operator.cluster, journal.clone(), Options::default()).into()
        });
        *engine.options() = Options { unattended: true, authorised, ..operator.config.options() };
        match engine.advance().await? {
            Progress::Waiting { reason, .. } if reason.reason == Reason::JournalUnverified => {
                self.memory.engine = None;
                tracing::warn!(set = %self.lock, reason = %reason.reason, detail = reason.sentence());
                return Ok(());
            }
            Progress::Waiting { .. } => {
                let waited = clock::now()
                    .duration_since(engine.journal().header().saved.unwrap_or_default())
                    .unsigned_abs();
                operator.queue.add_after(Key::Set(self.lock.clone()), (waited / 4).clamp(PAUSES.0, PAUSES.1));
                return Ok(());
            }
            Progress::NotOpen => {}
            Progress::Done(outcome) => {
                outcome.warnings.into_iter().for_each(|warning| self.tell(warning));
                match (journal.as_snapshot().map(|it| &it.record), outcome.failure) {
                    (Some(record), Some(failure)) => self.note_failure(record.cause, &record.name, failure),
                    (Some(record), None) => {
                        tracing::info!(set = %self.lock, snapshot = record.name, "a snapshot is cut")
                    }
                    (None, failure) => {
                        failure.or(outcome.success).into_iter().for_each(|result| self.tell(result))
                    }
                }
            }
        }
        self.memory.engine = None;
        self.return_at(Span::seconds(1).after(clock::now()));
        Ok(())
    }

    /// `is_locked` is whether the set has another operation open.
    async fn tend(&mut self, cached: &[NamedSnapshot<'_>], is_locked: bool) -> Result<(), Error> {
        if self.managed.is_none() || self.is_paused() || !self.operator.config.snapshots {
            return Ok(());
        }
        let keep = self.settings().map(|settings| settings.keep).unwrap_or_default();
        next_expiry(cached, keep, clock::now()).inspect(|at| self.return_at(*at));
        let pruned = if prune(cached, keep, clock::now()).is_empty() { Ok(()) } else { self.prune().await };
        if !is_locked {
            self.take_if_due(cached).await?;
        }
        pruned
    }

    /// On a live list, since the cache may still show a good snapshot that someone has deleted.
    async fn prune(&mut self) -> Result<(), Error> {
        let (cluster, keep) =
            (&self.operator.cluster, self.settings().map(|settings| settings.keep).unwrap_or_default());
        let live: Vec<VolumeSnapshot> =
            cluster.snapshots(&self.lock.namespace, Some(&self.lock.name)).await?.unwrap_or_default();
        // A snapshot that looks good may yet be dropped by its journal, and a restore may be about to name any.
        if cluster
            .journal(self.lock)
            .await?
            .is_some_and(|it| matches!(it, Ok(Journal::Snapshot(_) | Journal::Restore(_))))
        {
            return Ok(());
        }
        for Pruning { snapshot, finding } in prune(&NamedSnapshot::group(&live), keep, clock::now()) {
            if finding.reason == Reason::SnapshotFailed {
                cluster.delete_snapshot(&snapshot).await?;
                self.note_failure(snapshot.record.cause, &snapshot.record.name, finding);
            } else if cluster.snapshot_user(&snapshot).await?.is_none() {
                cluster.delete_snapshot(&snapshot).await?;
                self.operator.metrics.snapshots.count(finding.reason);
                self.tell(finding);
            } else {
                // The claim that needs it is another set's, whose changes do not wake this one.
                self.return_at(FIRST_RETRY.after(clock::now()));
            }
        }
        Ok(())
    }

    async fn take_if_due(&mut self, cached: &[NamedSnapshot<'_>]) -> Result<(), Error> {
        let Some(((settings, schedule, since), (set, _))) = self.schedule().zip(self.managed.clone()) else {
            return Ok(());
        };
        let (memory, now) = (&mut self.memory, clock::now());
        if cached.iter().any(|it| it.is_good() && Some(it.record.begun) > memory.failed_at) {
            (memory.failures, memory.failed_at) = (0, None);
        }
        let pause = Span(FIRST_RETRY.0.saturating_mul(1 << memory.failures.saturating_sub(1).min(16)));
        let retry_at =
            memory.failed_at.map(|at| pause.after(at).min(schedule.next_after(at).unwrap_or(Timestamp::MAX)));
        let Some(due) = due_at(cached, &schedule, since, now) else { return Ok(()) };
        let due = [memory.begun.and_then(|begun| schedule.next_after(begun)), retry_at]
            .into_iter()
            .flatten()
            .fold(due, Timestamp::max);
        if now < due && retry_at.is_none() {
            self.operator.queue.add_at(Key::Schedules(self.lock.namespace.clone()), due);
            return Ok(());
        }
        if now < due || set.terminating {
            self.return_at(due.max(Span::seconds(1).after(now)));
            return Ok(());
        }
        let observed = self.operator.index.read().observed_set(&set);
        match open(self.operator, &observed, &settings, SnapshotCause::Schedule, None).await? {
            Ok(engine) => {
                (self.memory.begun, self.memory.engine) = (Some(now), Some(engine.into()));
                self.operator.metrics.snapshots.count(Reason::SnapshotInProgress);
            }
            Err(refusal) => {
                let message = format!("the scheduled snapshot was not taken: {}", refusal.message);
                self.note_failure(SnapshotCause::Schedule, "", Finding { message, ..refusal });
            }
        }
        self.return_at(now);
        Ok(())
    }
}
