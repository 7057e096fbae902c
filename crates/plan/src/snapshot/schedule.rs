//! When the next snapshot is due, and which are pruned. Each function takes the snapshots of one set, newest first.

use claimkeeper_api::model::{SnapshotCause, VolumeSnapshot};
use claimkeeper_api::snapshots::{Limits, Schedule};
use claimkeeper_api::{Finding, Reason, Span};
use jiff::Timestamp;

use super::{NamedSnapshot, SnapshotState};

/// A member that is unready later than this after its deadline may have been ready once, so the others stay.
const FAILED_AS_A_WHOLE: Span = Span::minutes(24 * 60);

/// What is deleted of one snapshot, and why.
#[derive(Debug)]
pub struct Pruning<'a> {
    pub snapshot: NamedSnapshot<'a>,
    pub finding: Finding,
}

/// How old the last good snapshot of a whole set is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Freshness {
    /// When it was begun, or with none when the policy was created.
    pub since: Timestamp,
    has_any: bool,
    /// When the run after it will have had its time to become ready.
    pub overdue_at: Option<Timestamp>,
}

/// However many runs were missed, one is due. `since` is when the policy was created.
pub fn due_at(
    all: &[NamedSnapshot],
    schedule: &Schedule,
    since: Timestamp,
    now: Timestamp,
) -> Option<Timestamp> {
    let counts = |snapshot: &&NamedSnapshot| {
        snapshot.record.cause == SnapshotCause::Schedule
            && [SnapshotState::Ready, SnapshotState::InProgress].contains(&snapshot.state(now))
    };
    schedule.next_after(all.iter().find(counts).map_or(since, |last| last.record.begun))
}

impl Freshness {
    pub fn of(all: &[NamedSnapshot], schedule: &Schedule, timeout: Span, policy_created: Timestamp) -> Self {
        let last = all.iter().find(|snapshot| snapshot.is_good() && snapshot.record.only.is_none());
        let since = last.map_or(policy_created, |last| last.record.begun);
        Self {
            since,
            has_any: last.is_some(),
            overdue_at: schedule.next_after(since).map(|run| timeout.after(run)),
        }
    }

    /// `argument` is the set and its namespace, as a command takes them.
    pub fn finding(&self, argument: &str, now: Timestamp) -> Option<Finding> {
        let message = match self.has_any {
            true => format!("a scheduled snapshot is overdue; the last good one is of {:.0}", self.since),
            false => "a scheduled snapshot is overdue, and there is no good one".to_owned(),
        };
        let next = format!("take one, and see why if that fails: claimkeeper snapshot create {argument}");
        let overdue_at = self.overdue_at.filter(|at| *at <= now)?;
        Some(Finding::new(Reason::SnapshotOverdue, message).next(next).since(Some(overdue_at)))
    }
}

/// A copy from a backup names its content and not a claim. It may be the only way to that backup's data.
fn is_original(snapshot: &NamedSnapshot) -> bool {
    snapshot.members.iter().all(|member| member.claim.is_some())
}

/// How many good snapshots of the same claims are newer: of any cause, and of the schedule.
fn newer_than(all: &[NamedSnapshot], index: usize) -> (usize, usize) {
    let newer = || all[..index].iter().filter(|it| it.is_good() && it.record.only == all[index].record.only);
    (newer().count(), newer().filter(|it| it.record.cause == SnapshotCause::Schedule).count())
}

/// Whether limits apply to it. They never do to a person's, to the newest good one, or to the newest of the schedule.
fn is_limited(all: &[NamedSnapshot], index: usize) -> bool {
    let (newer, scheduled) = newer_than(all, index);
    is_original(&all[index])
        && match all[index].record.cause {
            SnapshotCause::Manual => false,
            SnapshotCause::Schedule => scheduled > 0,
            SnapshotCause::BeforeDelete | SnapshotCause::BeforeMigrate | SnapshotCause::BeforeRestore => {
                newer > 0
            }
        }
}

/// The caller has to leave out those that a restore or a claim needs.
pub fn prune<'a>(all: &[NamedSnapshot<'a>], keep: Limits, now: Timestamp) -> Vec<Pruning<'a>> {
    let judge = |(index, snapshot): (usize, &NamedSnapshot<'a>)| {
        let (mut snapshot, record) = (snapshot.clone(), snapshot.record);
        let pruned = |why: String| {
            Finding::new(Reason::SnapshotDeleted, format!("snapshot {} is pruned, since {why}", record.name))
        };
        let finding = match (snapshot.state(now), keep) {
            (SnapshotState::Failed, _) if is_original(&snapshot) => {
                let failure = snapshot.finding(now);
                if FAILED_AS_A_WHOLE.after(record.deadline) < now {
                    snapshot.members.retain(|member: &&VolumeSnapshot| !member.is_ready);
                }
                let message = format!(
                    "{}. It is deleted, since it would keep its claims from being deleted",
                    failure.message
                );
                Finding::new(Reason::SnapshotFailed, message)
            }
            _ if keep == Limits::default() || !is_limited(all, index) => return None,
            (SnapshotState::Incomplete, _) => pruned("it is not whole, and a newer one is".to_owned()),
            (SnapshotState::Ready, Limits { age: Some(age), .. }) if age.after(record.begun) <= now => {
                pruned(format!("it is older than {age}"))
            }
            (SnapshotState::Ready, Limits { count: Some(count), .. })
                if record.cause == SnapshotCause::Schedule && newer_than(all, index).1 >= count =>
            {
                pruned(format!("keep.count is {count}"))
            }
            _ => return None,
        };
        Some(Pruning { snapshot, finding })
    };
    all.iter().enumerate().filter_map(judge).collect()
}

/// When time alone next gives [`prune`] something to do.
pub fn next_expiry(all: &[NamedSnapshot], keep: Limits, now: Timestamp) -> Option<Timestamp> {
    let expiry = |(index, snapshot): (usize, &NamedSnapshot)| match snapshot.state(now) {
        SnapshotState::InProgress => Some(snapshot.record.deadline),
        SnapshotState::Ready if is_limited(all, index) => Some(keep.age?.after(snapshot.record.begun)),
        _ => None,
    };
    all.iter().enumerate().filter_map(expiry).filter(|at| *at > now).min()
}
