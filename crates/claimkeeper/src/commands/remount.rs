//! Finishing or dropping the restarts that follow a change of a set's templates.

use claimkeeper_api::model::{ObjectId, Template};
use claimkeeper_api::{Finding, Reason, TemplateNames};
use claimkeeper_cluster::{Engine, Progress, Tolerate};
use claimkeeper_plan::operation::{Journal, Operation, Options};
use claimkeeper_plan::remount::{Remount, is_stalled, may_be_stalled};

use crate::args::ChangeFlags;
use crate::change_command::{Attempt, ChangeCommand};
use crate::exit::{Exit, Failure};
use crate::session::Session;
use crate::stops::{StopFlags, Stops};

/// A journal for a set that has none, and whose controller is stalled by pods that lack a claim.
pub async fn stalled(session: &Session, id: &ObjectId) -> Result<Option<Remount>, Failure> {
    let survey = session.cluster.survey(&id.namespace, Some(&id.name)).await.unless(403)?;
    let found = survey
        .as_ref()
        .and_then(|it| it.observed_set(id).filter(may_be_stalled).zip(it.namespaces.get(&id.namespace)));
    let Some((observed, inventory)) = found else {
        return Ok(None);
    };
    let pods = session.cluster.pods_of(&observed.set).await.unless(403)?.unwrap_or_default();
    let is_stalled = is_stalled(&observed, &pods, inventory)
        .map_err(|danger| Failure::of(Exit::Refused, format!("StatefulSet {id}"), danger))?;
    Ok(is_stalled.then(|| Remount::of(&observed.set, false)))
}

/// The journal is opened first if it is not stored.
pub async fn finish(
    session: &Session,
    journal: &Remount,
    flags: ChangeFlags,
    options: &Options,
) -> Result<Exit, Failure> {
    let (cluster, id) = (&session.cluster, &journal.header.set);
    let mut command = ChangeCommand::new(session, flags, format!("sts/{}", id.name));
    command.namespace.clone_from(&id.namespace);
    if options.abandon {
        command.plan("No further pod is restarted. A replica that has been stopped gets its volumes first.");
    } else if let Some(live) = cluster.live_set(id).await? {
        command.plan("Each pod that lacks a claim of the set's templates is restarted, one at a time. Renamed claims keep their volumes.");
        let overrides = journal.header.overrides.or(options.overrides);
        let mut stops = Stops::from_lowest(&live.set, cluster.stop_rules(&live.set).await?, overrides);
        stops.rules.disruption.windows.clear();
        stops.describe(&mut command);
    }
    let (mut engine, mut is_open) =
        (Engine::new(cluster, journal.clone(), options.clone()), journal.header.stored.is_some());
    let done = || Finding::new(Reason::TemplateRewritten, "every pod has the claims of the set's templates");
    let turn = async || {
        if !is_open {
            is_open = engine.open().await.unless(409).map(|_| true)?;
        }
        Ok(match engine.advance().await? {
            Progress::Waiting { reason, .. } if reason.reason == Reason::RequestDenied && options.abandon => {
                Attempt::Refused(reason)
            }
            Progress::Waiting { reason, .. } => {
                Attempt::Waiting(Finding { next: reason.next.or(journal.finding().next), ..reason })
            }
            Progress::Done(outcome) => {
                Attempt::Ended(match outcome.failure.or(outcome.warnings.into_iter().next()) {
                    Some(dropped) if dropped.reason == Reason::OperationOpen => {
                        Finding { reason: Reason::Settled, ..dropped }
                    }
                    other => other.unwrap_or_else(done),
                })
            }
            Progress::NotOpen => Attempt::Ended(done()),
        })
    };
    command.run(turn).await
}

/// Restarts that an earlier `apply` has left are finished, or dropped if `wanted` goes back. Returns the command's
/// exit if it cannot go on.
pub async fn settle_before(
    session: &Session,
    id: &ObjectId,
    wanted: &[Template],
    flags: ChangeFlags,
    stops: StopFlags,
) -> Result<Option<Exit>, Failure> {
    let Some(Ok(Journal::Remount(journal))) = session.journal(id).await? else { return Ok(None) };
    let Some(live) = session.cluster.live_set(id).await? else { return Ok(None) };
    let goes_back = TemplateNames::undoing(&live.set)
        .is_some_and(|undo| undo.without_renames() == TemplateNames::between(&live.set.templates, wanted));
    let exit =
        finish(session, &journal, flags, &Options { abandon: goes_back, ..session.options(stops) }).await?;
    Ok((exit != Exit::Done || flags.dry_run).then_some(exit))
}
