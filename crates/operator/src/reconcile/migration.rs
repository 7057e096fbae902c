//! One pass over a set's transfer and its migrations. Both are read live, since a stale view could move a replica twice.

use std::sync::Arc;
use std::time::Duration;

use claimkeeper_api::disruption::Overrides;
use claimkeeper_api::migration::{Migration, Phase, Status};
use claimkeeper_api::model::{ObjectId, Set, Subject, Volume, claim_of_lock};
use claimkeeper_api::snapshots::Step;
use claimkeeper_api::{Finding, Reason, Size, State};
use claimkeeper_cluster::{Engine, Error, Gate, Kind, Note, Progress, Query, clock};
use claimkeeper_plan::migrate::{
    self, Admission, Decision, NextStep, ObservedMigration, Purpose, Stage, Transfer, conclude, next_step,
};
use claimkeeper_plan::operation::{
    Journal, Next, Operation, Options, StoredJournal, Work, journal_id, schedule,
};
use claimkeeper_plan::snapshot::name_before;
use claimkeeper_plan::{EffectivePolicy, ObservedSet};

use super::migration_marks::{mark_claims, mark_ended, take_up};
use super::migration_queue::{admit, leave_node, next_in_queue, take_node};
use super::report::tell;
use super::snapshots::before_migration;
use crate::admission::guard;
use crate::queue::{Key, Retry};
use crate::state::Operator;

/// Pods are not watched, so a transfer is looked at again: soon at first, and less often as a stage goes on.
const PAUSES: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(2));
/// The end of another migration wakes one that is queued. These are in case that is missed.
const NODE_PAUSE: Duration = Duration::from_secs(15);

const QUEUE_PAUSE: Duration = Duration::from_mins(5);

struct MigrationPass<'a> {
    operator: &'a Operator,
    set: &'a ObjectId,
    set_uid: Option<String>,
    effective: Option<EffectivePolicy>,
    /// For the offline growth that is open, if one is.
    waived: Overrides,
}

pub async fn migration(operator: &Operator, id: &ObjectId) -> Retry {
    let marked = Box::pin(mark_ended(operator, id)).await.map_or(Retry::Patiently, |()| Retry::No);
    marked.max(go_on(operator, id).await)
}

async fn go_on(operator: &Operator, id: &ObjectId) -> Retry {
    let (pass, active, is_open) = {
        let index = operator.index.read();
        let inventory = index.inventory(&id.namespace);
        let journal = index.journals.get(&journal_id(id));
        let is_open = journal.is_some_and(|journal| matches!(**journal, Ok(Journal::Transfer(_))));
        let active: Vec<_> = inventory.active_migrations(&id.name).into_iter().cloned().collect();
        if (!is_open && active.is_empty())
            || !index.owned.contains_key(&id.namespace)
            || operator.config.dry_run
            || operator.phase().stopping
        {
            return Retry::No;
        }
        let alone = claim_of_lock(&id.name)
            .and_then(|name| inventory.claims.get(name))
            .map(|it| Arc::new(Set::of_claim(&it)));
        let set = inventory.sets.get(&id.name).or(alone.as_ref());
        let effective = set.and_then(|set| operator.effective_policy(inventory, set));
        let growing =
            journal.and_then(|it| inventory.claims.get(&(**it).as_ref().ok()?.as_transfer()?.claim().name));
        let waived = set.zip(growing).map(|(set, claim)| migrate::waived(set, &claim)).unwrap_or_default();
        (
            MigrationPass {
                operator,
                set: id,
                set_uid: set.map(|set| set.version.uid.clone()),
                effective,
                waived,
            },
            active,
            is_open,
        )
    };
    if let [only] = &active[..]
        && only.is_queued()
        && !is_open
        && matches!(admit(operator, only), Admission::Wait(_))
    {
        pass.return_in(QUEUE_PAUSE);
        return Retry::No;
    }
    match Box::pin(pass.go_on(&active)).await {
        Ok(()) => Retry::No,
        Err(error) => {
            if !error.is_stale() {
                tracing::warn!(set = %id, %error, "a migration is held up");
            }
            Retry::Soon
        }
    }
}

impl MigrationPass<'_> {
    async fn go_on(&self, active: &[Arc<Migration>]) -> Result<(), Error> {
        let cluster = &self.operator.cluster;
        let journal = cluster.journal(self.set).await?;
        let transfer = journal.as_ref().and_then(|it| it.as_ref().ok()?.as_transfer()).cloned();
        let owner = transfer.as_ref().and_then(|transfer| transfer.migration.clone());
        let name = if transfer.is_some() {
            owner.as_ref().map(|it| &it.name)
        } else {
            active.first().map(|it| &it.id.name)
        };
        let mut migration: Option<Migration> = match name {
            Some(name) => cluster.get(Kind::MIGRATIONS, &ObjectId::new(&self.set.namespace, name)).await?,
            None => None,
        };
        migration.take_if(|it| {
            it.spec.subject() != self.set.name
                || owner.as_ref().is_some_and(|owner| owner.uid != it.version.uid)
        });
        match (transfer, migration) {
            (Some(transfer), migration) => self.advance(transfer, migration).await?,
            (None, Some(migration)) if migration.is_active() => {
                self.take_next_step(migration, journal.as_ref()).await?
            }
            (None, _) => {}
        }
        for other in active.iter().filter(|other| Some(&other.id.name) != name) {
            let mut status = other.status.clone();
            let (finding, ended) = match other.is_stopping() {
                true => {
                    (Finding::new(Reason::MigrationAborted, "aborted before its turn"), Some(Phase::Aborted))
                }
                false if other.status.phase.is_final() => continue,
                false => {
                    (Finding::new(Reason::MigrationOpen, "other work on the set's volumes comes first"), None)
                }
            };
            self.publish(other, &mut status, finding, ended).await?;
        }
        Ok(())
    }

    async fn advance(&self, transfer: Transfer, migration: Option<Migration>) -> Result<(), Error> {
        let (operator, cluster) = (self.operator, &self.operator.cluster);
        let is_unverified = migration.is_none() && !guard::covers(operator, transfer.header.created).await?;
        // Calling it off only releases the replica, unless a claim has to be replaced for that.
        if is_unverified && matches!(transfer.stage, Stage::Swapping | Stage::Reverting) {
            let ObjectId { namespace, name } = self.set;
            let message = "a journal asks for a claim to be replaced, and nothing shows that its writer had the rights for it";
            self.tell(
                Finding::new(Reason::JournalUnverified, message)
                    .next(format!("claimkeeper resume {name} -n {namespace} --abandon")),
            );
            return Ok(());
        }
        // A set that the cache does not show yet has not opted out. Its watch brings the next pass.
        if self.set_uid.is_none() && !transfer.is_standalone() && cluster.live_set(self.set).await?.is_some()
        {
            self.return_in(PAUSES.1);
            return Ok(());
        }
        let is_called_off = |it: &Migration| {
            it.wants_abort()
                || it.status.phase.is_final()
                || (it.wants_rollback() && !matches!(transfer.purpose, Purpose::Back { .. }))
        };
        // A standalone claim is absent in the middle of its swap. Growth ends by itself without its set, and calling it
        // off would use up the one restart of a set that has just returned.
        let may_be_absent = transfer.is_standalone() || transfer.purpose == Purpose::Expand;
        let options = Options {
            unattended: true,
            authorised: !is_unverified,
            overrides: migration.as_ref().map_or(self.waived, |it| it.spec.overrides),
            abandon: is_unverified
                || (self.effective.is_none() && (self.set_uid.is_some() || !may_be_absent))
                || (transfer.migration.is_some() && migration.as_ref().is_none_or(is_called_off)),
            paused: migration.as_ref().is_some_and(|it| it.paused)
                || self.effective.as_ref().is_some_and(|it| it.paused || it.dry_run),
            ..operator.config.options()
        };
        let mut status = migration.as_ref().map(|it| it.status.clone()).unwrap_or_default();
        let migration = migration.filter(|it| !it.status.phase.is_final());
        let mut engine = Engine::new(cluster, transfer.clone(), options);
        let progress = match engine.advance_without_closing().await {
            // The migration's status is where its user looks for the cause.
            Err(error) if !error.is_stale() && migration.is_some() => {
                Progress::Waiting { reason: error.finding(), deadline: None }
            }
            progress => progress?,
        };
        let transfer = engine.journal().as_transfer().cloned().unwrap_or(transfer);
        match progress {
            Progress::NotOpen => self.return_in(Duration::ZERO),
            Progress::Waiting { reason, .. } => {
                let waited = clock::now().duration_since(transfer.since).unsigned_abs();
                if transfer.header.closed.as_ref() == Some(&reason) {
                    // A change to the policy, the migration or a claim brings a pass of its own.
                    reason.until.inspect(|at| operator.queue.add_at(Key::Set(self.set.clone()), *at));
                } else if reason.reason != Reason::Paused {
                    // A late look costs more while the replica is down.
                    let share = if transfer.stage.holds() { 8 } else { 2 };
                    self.return_in((waited / share).clamp(PAUSES.0, PAUSES.1));
                }
                if let Some(migration) = migration {
                    status.progress = cluster.mover_progress(&transfer).await;
                    self.publish(&migration, &mut status, reason, None).await?;
                }
            }
            Progress::Done(outcome) => {
                // Before the journal goes, or a failure could be forgotten and tried again.
                if let Some(migration) = migration {
                    let failure = conclude(&migration, &mut status, &transfer);
                    let ended = failure.as_ref().map(|it| {
                        if it.reason == Reason::MigrationAborted { Phase::Aborted } else { Phase::Failed }
                    });
                    status.progress = None;
                    let result = match transfer.purpose {
                        Purpose::Measure => "measured",
                        _ if transfer.arrived => "done",
                        _ if transfer.gave_way => "its turn comes later",
                        _ => "stays on the volume that it had",
                    };
                    let done = Finding::new(
                        Reason::MigrationInProgress,
                        format!("{}: {result}", transfer.pod().name),
                    );
                    self.publish(&migration, &mut status, failure.unwrap_or(done), ended).await?;
                } else if transfer.purpose == Purpose::Expand {
                    outcome.failure.or(outcome.success).into_iter().for_each(|result| self.tell(result));
                }
                engine.close().await?;
                leave_node(operator, self.set);

                self.return_in(Duration::ZERO);
            }
        }
        Ok(())
    }

    async fn take_next_step(&self, migration: Migration, open: Option<&StoredJournal>) -> Result<(), Error> {
        let migration = take_up(self.operator, migration).await?;
        let (cluster, now) = (&self.operator.cluster, clock::now());
        let mut status = Status { progress: None, ..migration.status.clone() };
        let next = if self.operator.config.mover.is_none() {
            let finding = Finding::new(Reason::FeatureOff, "this operator is not set up for migrations");
            status.handled = migration.requests.clone();
            NextStep::End(Phase::Failed, finding.next("have the chart's migration.enabled set"))
        } else if !migration.wants_abort()
            && !migration.wants_rollback()
            && schedule(open, &[Work::Migration]) == Next::Continue
        {
            let waiting =
                || Finding::new(Reason::OperationOpen, "waiting for another operation on the set to end");
            NextStep::Wait(open.and_then(|it| it.clone().err()).unwrap_or_else(waiting))
        } else {
            leave_node(self.operator, self.set);
            match admit(self.operator, &migration) {
                Admission::Begin => self.decide(&migration, &mut status).await?,
                Admission::Stop(cause) => NextStep::End(Phase::Aborted, cause),
                Admission::Wait(cause) => {
                    self.return_in(QUEUE_PAUSE);
                    NextStep::Wait(cause)
                }
            }
        };
        let busy = if let NextStep::Open(transfer) = &next {
            take_node(self.operator, &migration, transfer)
        } else {
            None
        };
        let next = busy.inspect(|_| self.return_in(NODE_PAUSE)).map_or(next, NextStep::Wait);
        let is_waiting = matches!(&next, NextStep::Wait(cause) if !matches!(cause.reason, Reason::Paused | Reason::DryRun | Reason::MarkUnreadable | Reason::MigrationQueued | Reason::SnapshotInProgress));
        if matches!(next, NextStep::End(Phase::Succeeded, _)) {
            mark_claims(self.operator, &migration, &status).await?;
        }
        status.waiting_since = is_waiting.then(|| status.waiting_since.unwrap_or(now));
        let (limit, deadline) = (
            migration.spec.timeouts.turn,
            status.waiting_since.map(|since| migration.spec.timeouts.turn.after(since)),
        );
        let (finding, ended) = match &next {
            NextStep::Wait(cause) if deadline.is_some_and(|at| at <= now) => (
                Finding {
                    reason: Reason::DeadlinePassed,
                    message: format!("after {limit}, still: {}", cause.message),
                    ..cause.clone()
                },
                Some(Phase::Failed),
            ),
            NextStep::Wait(cause) => (cause.clone(), None),
            NextStep::End(phase, finding) => (finding.clone(), Some(*phase)),
            NextStep::AskForTemplate(..) => {
                (Finding::new(Reason::TemplateDiffers, "changing the set's claim template"), None)
            }
            NextStep::Open(transfer) => (Finding { next: None, ..transfer.finding() }, None),
        };
        // First, and on the condition of the version that was read: an abort or a deletion since makes it fail.
        self.publish(&migration, &mut status, finding, ended).await?;
        deadline.inspect(|at| self.operator.queue.add_at(Key::Set(self.set.clone()), *at));
        match next {
            NextStep::Open(transfer) => Engine::new(cluster, *transfer, Options::default()).open().await,
            NextStep::AskForTemplate(set, patch) => cluster.annotate_set(&set, patch).await,
            NextStep::Wait(_) | NextStep::End(..) => Ok(()),
        }
    }

    async fn decide(&self, migration: &Migration, status: &mut Status) -> Result<NextStep, Error> {
        let (operator, cluster) = (self.operator, &self.operator.cluster);
        let mut observed =
            cluster.survey(&self.set.namespace, Some(&self.set.name)).await?.observed_set(self.set);
        if let Some(observed) = &mut observed {
            cluster.add_workload(observed).await?;
            if migration.spec.is_evacuation() {
                observed.topology = Some(cluster.topology().await?);
            }

            cluster.add_attributes_drivers(observed).await?;
            if status.target.is_some() {
                cluster.examine(std::slice::from_mut(observed), &operator.config.node_keys).await?;
            }
            if status.target.is_none() && status.replicas.is_empty() {
                self.sample(migration, observed, status).await;
            }
        }
        let mut kept: Vec<Volume> = match status.reversed || migration.wants_rollback() {
            true => cluster.list(Kind::VOLUMES, &Query::default()).await?,
            false => operator
                .index
                .read()
                .set_aside_in(&self.set.namespace)
                .map(|volume| (**volume).clone())
                .collect(),
        };
        kept.retain(|volume| {
            volume.mark.as_ref().is_some_and(|mark| mark.set_id().namespace == self.set.namespace)
        });
        let taken = kept.iter().map(|volume| volume.shape.size).fold(Size::ZERO, Size::saturating_add);
        let room = operator.config.cleanup.as_ref().map(|cleanup| cleanup.max_kept.saturating_sub(taken));
        let effective = observed.as_ref().and_then(|it| {
            operator.effective_policy(operator.index.read().inventory(&self.set.namespace), &it.set)
        });
        let state = ObservedMigration {
            observed: observed.as_ref(),
            effective: effective.as_ref(),
            kept: &kept,
            room,
        };
        let Decision { next, checks } = next_step(migration, status, &state);
        if let NextStep::Open(transfer) = &next
            && let Some(refusal) = cluster.journal_refusal((**transfer).clone().into()).await?
        {
            // A migration that has begun waits, so that it can still move the other replicas.
            if migration.status.target.is_none() {
                status.target = None;
                return Ok(NextStep::End(Phase::Failed, refusal));
            }
            self.return_in(PAUSES.1);
            return Ok(NextStep::Wait(refusal));
        }
        let is_held =
            matches!(&next, NextStep::End(Phase::Failed, cause) if cause.reason == Reason::ForeignFinalizer);
        let settings = effective.as_ref().and_then(EffectivePolicy::spec).map(|spec| &spec.snapshots);
        let gate = settings
            .filter(|_| !status.reversed)
            .and_then(|it| it.before(Step::Migrate))
            .zip(observed.as_ref());
        let name = name_before("migrate", &migration.version.uid);
        // The finalizer of a snapshot that is on its way would fail the checks, and goes by itself.
        let claims = observed.iter().flat_map(|it| &it.members).map(|member| &member.claim);
        let source = claims
            .filter(|_| (is_held || checks.is_some()) && settings.is_some_and(|it| it.takes_any()))
            .find(|claim| claim.is_snapshot_source());
        if let Some(held) = source.and_then(|claim| claim.held_by_finalizer()) {
            status.target.clone_from(&migration.status.target);
            self.return_in(NODE_PAUSE);
            return Ok(match cluster.gate(self.set, &name).await? {
                Gate::Closed(own) if own.reason == Reason::SnapshotInProgress => NextStep::Wait(own),
                Gate::Closed(own) => NextStep::End(Phase::Failed, own),
                Gate::Ready(_) | Gate::NotTaken => NextStep::Wait(held),
            });
        }
        let Some(checks) = checks else { return Ok(next) };
        let obstacles = cluster.check_migration(&checks, &operator.config.options()).await?;
        let obstacle = match (obstacles.into_iter().min_by_key(|it| it.state() != State::Blocked), gate) {
            (None, Some((settings, observed))) => {
                before_migration(operator, observed, settings, name).await?
            }
            (obstacle, _) => obstacle,
        };
        let Some(obstacle) = obstacle else { return Ok(next) };
        status.target.clone_from(&migration.status.target);
        Ok(match obstacle.state() {
            State::Blocked => NextStep::End(Phase::Failed, obstacle),
            _ => {
                self.return_in(PAUSES.1);
                NextStep::Wait(obstacle)
            }
        })
    }

    /// A claim that the source of usage has a sample of needs no mover to measure it.
    async fn sample(&self, migration: &Migration, observed: &ObservedSet, status: &mut Status) {
        let Some(source) = self.operator.source.get() else { return };
        let samples = source.samples_of(self.operator, observed).await;
        for member in observed
            .members
            .iter()
            .filter(|it| migration.spec.template.as_ref().is_none_or(|name| *name == it.template))
        {
            let sample = samples.get(&member.claim.id).and_then(|sample| sample.as_ref().ok());
            if let Some(measure) =
                sample.and_then(|sample| migrate::measure_of(&member.claim, sample, observed.now))
            {
                status.replica(member.ordinal, |replica| {
                    replica.measured = Some(measure.fuller(replica.measured))
                });
            }
        }
    }

    async fn publish(
        &self,
        migration: &Migration,
        status: &mut Status,
        finding: Finding,
        ended: Option<Phase>,
    ) -> Result<(), Error> {
        migrate::report(migration, status, finding.clone(), ended, clock::now());
        if *status == migration.status {
            return Ok(());
        }
        let stored = Arc::new(self.operator.cluster.set_migration_status(migration, status).await?);
        // So that the set's next pass knows whether its other work waits.
        self.operator.index.write().edit(&self.set.namespace, |inventory| {
            let held = inventory
                .migrations
                .get_mut(&stored.id.name)
                .filter(|held| held.version == migration.version);
            held.into_iter().for_each(|held| held.clone_from(&stored));
        });
        if ended.is_some() {
            self.return_in(Duration::ZERO);
        }
        // A standalone claim has a pass of its own, whose growth may have waited.
        if let Some(claim) = migration.spec.claim.as_ref().filter(|_| status.phase != migration.status.phase)
        {
            self.operator.queue.add(Key::Claim(ObjectId::new(&self.set.namespace, claim)));
        }
        if ended.is_some() || status.phase == Phase::Paused || (migration.is_queued() && !stored.is_queued())
        {
            next_in_queue(&self.operator.index.read())
                .into_iter()
                .for_each(|key| self.operator.queue.add(key));
        }
        if ended.is_some()
            || (finding.state() == State::Blocked && migration.status.finding.as_ref() != Some(&finding))
        {
            self.tell(Finding {
                message: format!("VolumeMigration {}: {}", migration.id.name, finding.message),
                ..finding
            });
        }
        Ok(())
    }

    fn tell(&self, finding: Finding) {
        if let Some(uid) = self.set_uid.clone().filter(|_| self.effective.is_some()) {
            let claim = claim_of_lock(&self.set.name).map(|name| ObjectId::new(&self.set.namespace, name));
            tell(
                self.operator,
                Note {
                    subject: claim.map_or_else(|| Subject::Set(self.set.clone()), Subject::Claim),
                    uid,
                    finding,
                },
            );
        }
    }

    fn return_in(&self, pause: Duration) {
        self.operator.queue.add_after(Key::Set(self.set.clone()), pause);
    }
}
