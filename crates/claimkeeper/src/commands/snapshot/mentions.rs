//! What other commands say of snapshots.

use std::collections::BTreeMap;

use claimkeeper_api::model::{ObjectId, Phase, SnapshotCause};
use claimkeeper_api::snapshots::Step;
use claimkeeper_api::{Finding, Reason};
use claimkeeper_cluster::{Error, Survey, Tolerate, clock};
use claimkeeper_plan::operation::Options;
use claimkeeper_plan::snapshot::{
    Freshness, NamedSnapshot, SnapshotRequest, api_missing, limit_sentences, newest_of_claim,
};
use claimkeeper_plan::{EffectivePolicy, ObservedSet, Remark};
use serde_json::json;

use crate::change_command::ChangeCommand;
use crate::session::Session;
use crate::set_status::SetStatus;

/// The name of the claim's newest snapshot, and a sentence on it. Nothing depends on it, so a failure to read is not told.
pub async fn newest_of(session: &Session, claim: &ObjectId) -> Option<(String, String)> {
    newest_of_claim(&session.cluster.snapshots(&claim.namespace, None).await.ok()??, claim)
}

/// Warns of each schedule that has no good snapshot of its last run. An empty namespace means all of them.
pub async fn add_overdue(
    session: &Session,
    namespace: &str,
    survey: &Survey,
    statuses: &mut [SetStatus],
) -> Result<(), Error> {
    let schedule_of = |status: &SetStatus| {
        status.claims.iter().find(|it| it.claim.phase != Phase::Pending).filter(|_| status.opted_in)?;
        let set = match status.standalone {
            true => survey.observed_claim(&*survey.claim(&status.set)?)?.set,
            false => survey.namespaces.get(&status.set.namespace)?.sets.get(&status.set.name)?.clone(),
        };
        let effective = survey.effective_policy(&set)?;
        let settings = &effective.spec()?.snapshots;
        Some((settings.schedule().transpose()?, settings.timeout, effective.policies.first()?.created, set))
    };
    let scheduled: Vec<_> =
        statuses.iter_mut().filter_map(|status| Some((schedule_of(status)?, status))).collect();
    if scheduled.is_empty() {
        return Ok(());
    }
    let Some(all) = session.cluster.snapshots(namespace, None).await.unless(403)? else { return Ok(()) };
    let mut by_lock = BTreeMap::<_, Vec<_>>::new();
    for snapshot in NamedSnapshot::group(all.iter().flatten()) {
        by_lock.entry(ObjectId::new(snapshot.namespace, &snapshot.record.of)).or_default().push(snapshot);
    }
    for ((schedule, timeout, since, set), status) in scheduled {
        let own = by_lock.get(&set.lock()).map_or(&[][..], Vec::as_slice);
        let finding = match schedule {
            Err(fault) => Some(
                Finding::new(
                    Reason::PolicyInvalid,
                    format!("its policy takes no scheduled snapshot: {fault}"),
                )
                .next(format!(
                    "correct that policy; to see which it is: claimkeeper explain {}",
                    set.argument()
                )),
            ),
            Ok(_) if all.is_none() => Some(api_missing()),
            Ok(schedule) => {
                Freshness::of(own, &schedule, timeout, since).finding(&set.argument(), clock::now())
            }
        };
        status
            .warnings
            .extend(finding.map(|it| Remark::new(&set.id.namespace, set.subject().to_string(), it)));
    }
    Ok(())
}

/// Adds to a migration's plan the snapshot that comes first. Returns what would keep that from being taken.
pub async fn describe_before_migration(
    command: &mut ChangeCommand<'_>,
    observed: &ObservedSet,
    effective: Option<&EffectivePolicy>,
) -> Result<Option<Finding>, Error> {
    let Some(settings) =
        effective.and_then(EffectivePolicy::spec).and_then(|spec| spec.snapshots.before(Step::Migrate))
    else {
        return Ok(None);
    };
    command.plan("Snapshot:     one has to be ready first, as the policy's snapshots.before asks");
    command.add_details(json!({"snapshotFirst": true}));
    let claims = observed
        .members
        .iter()
        .filter(|it| !it.claim.has_opted_out())
        .map(|it| it.claim.id.name.clone())
        .collect();
    let request = SnapshotRequest {
        set: &observed.set,
        claims,
        is_of_one_claim: false,
        name: None,
        cause: SnapshotCause::BeforeMigrate,
        settings,
    };
    Ok(match command.session.cluster.plan_snapshot(&request, &Options::default()).await.unless(403)? {
        Some(Ok(snapshot)) => {
            limit_sentences(&snapshot.sources)
                .iter()
                .for_each(|limit| command.plan(format!("Warning:      {limit}")));
            None
        }
        // Any other refusal may be about the caller's rights, and the operator asks again for itself.
        Some(Err(refusal)) => Some(refusal).filter(|it| it.reason == Reason::SnapshotsUnavailable),
        None => None,
    })
}
