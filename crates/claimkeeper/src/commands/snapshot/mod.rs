//! `claimkeeper snapshot`

mod clone;
mod create;
mod delete;
mod list;
mod mentions;
mod restore;
mod restore_plan;
mod restoring;
mod taking;

use claimkeeper_api::model::{ObjectId, VolumeSnapshot};
use claimkeeper_api::policy::Spec;
use claimkeeper_api::{Finding, Reason};
use claimkeeper_cluster::{Error, Survey};
use claimkeeper_plan::operation::{Journal, Options};
use claimkeeper_plan::snapshot::{NamedSnapshot, api_missing};
use claimkeeper_plan::{EffectivePolicy, ObservedSet};
use clap::Subcommand;

pub use self::mentions::{add_overdue, describe_before_migration, newest_of};
use crate::args::{ChangeFlags, Choice, Named};
use crate::exit::{Exit, Failure};
use crate::session::Session;

#[derive(Subcommand)]
pub enum SnapshotCommand {
    /// Take a snapshot of every claim of a set, or of one claim
    Create(create::Create),
    /// Show each snapshot's age, size and cause, whether it is ready, and whether it is from one instant
    List(list::List),
    /// Delete a snapshot that Claimkeeper has taken
    Delete(delete::Delete),
    /// Give a set or a claim the data of a snapshot, in place, and set aside the volumes that it had
    Restore(restore::Restore),
    /// Put a set or a claim back on the volumes that its last restore has set aside
    Undo(restore::Undo),
    /// Make the claims that a set of another name will pick up, from a snapshot
    Clone(clone::CloneSet),
}

impl SnapshotCommand {
    pub async fn run(self, session: &Session) -> Result<Exit, Failure> {
        match self {
            Self::Create(create) => Box::pin(create.run(session)).await,
            Self::List(list) => Box::pin(list.run(session)).await,
            Self::Delete(delete) => Box::pin(delete.run(session)).await,
            Self::Restore(restore) => Box::pin(restore.run(session)).await,
            Self::Undo(undo) => Box::pin(undo.run(session)).await,
            Self::Clone(clone) => Box::pin(clone.run(session)).await,
        }
    }
}

/// Takes up a snapshot or a restore whose journal is open. `None` for any other journal.
pub async fn finish(
    session: &Session,
    journal: &Journal,
    flags: ChangeFlags,
    options: &Options,
) -> Result<Option<Exit>, Failure> {
    Ok(match journal {
        Journal::Snapshot(snapshot) => Some(taking::finish(session, snapshot, flags, options).await?),
        Journal::Restore(restore) => Some(restoring::finish(session, restore, flags, options).await?),
        _ => None,
    })
}

/// As kubectl takes it, such as `sts/db`.
fn object_of(named: &Named) -> String {
    match named {
        Named::Set(name) => format!("sts/{name}"),
        Named::Claim(name) => format!("pvc/{name}"),
    }
}

/// The namespace as just read, and in it the set or the standalone claim that a command is about.
struct Subject {
    survey: Survey,
    /// `None` if there is none.
    observed: Option<ObservedSet>,
    effective: Option<EffectivePolicy>,
    /// The kind of policy that the caller may not list.
    unseen: Option<&'static str>,
}

impl Subject {
    async fn read(session: &Session, named: &Named) -> Result<Self, Error> {
        let choice = Choice::of(named.clone());
        let mut survey = session.cluster.survey(&session.namespace, choice.set()).await?;
        let unseen = session.cluster.add_policies(&session.namespace, &mut survey).await?;
        let observed = match named {
            Named::Set(name) => survey.observed_set(&session.id(name)),
            Named::Claim(name) => {
                let set = survey
                    .namespaces
                    .get(&session.namespace)
                    .and_then(|it| it.sets_naming(name).find(|set| set.needs(name)));
                match set.or(survey.set_with(&session.id(name))) {
                    Some(set) => survey.observed_set(&set.id),
                    None => survey.claim(&session.id(name)).and_then(|claim| survey.observed_claim(&claim)),
                }
            }
        };
        let effective = observed.as_ref().and_then(|it| survey.effective_policy(&it.set));
        let unseen = unseen.filter(|_| !effective.as_ref().is_some_and(EffectivePolicy::has_own_policy));
        Ok(Self { survey, observed, effective, unseen })
    }

    fn policy(&self) -> Spec {
        self.effective.as_ref().and_then(EffectivePolicy::spec).cloned().unwrap_or_default()
    }
}

/// Those of a namespace, or with an empty one of all. Without the API the command is refused.
async fn all_snapshots(session: &Session, namespace: &str) -> Result<Vec<VolumeSnapshot>, Failure> {
    session
        .cluster
        .snapshots(namespace, None)
        .await?
        .ok_or_else(|| Failure::of(Exit::Refused, "snapshots", api_missing()))
}

/// The newest of that name.
fn find<'a>(
    all: &'a [VolumeSnapshot],
    ObjectId { namespace, name }: &ObjectId,
) -> Result<NamedSnapshot<'a>, Failure> {
    NamedSnapshot::group(all).into_iter().find(|snapshot| snapshot.record.name == *name).ok_or_else(|| {
        Failure::bad_input(format!("Claimkeeper has taken no snapshot {name} in namespace {namespace}"))
            .next(format!("claimkeeper snapshot list -n {namespace}"))
    })
}

/// Why nothing can begin while this is open.
fn busy(journal: &Journal) -> Finding {
    let open = journal.finding();
    Finding {
        reason: Reason::OperationOpen,
        message: format!("another operation is open: {}", open.message),
        ..open
    }
}
