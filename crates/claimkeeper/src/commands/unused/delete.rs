//! `claimkeeper unused delete`

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use claimkeeper_api::model::{Claim, DeletedBy, ObjectId, ResizeStage, Volume};
use claimkeeper_api::snapshots::Snapshots;
use claimkeeper_api::{Finding, Reason, Size, Span};
use claimkeeper_cluster::{Error, Kind, ObservedNamespace, Query, clock};
use claimkeeper_plan::Right;
use claimkeeper_plan::pool::Enrolment;
use claimkeeper_plan::snapshot::limit_sentences;
use claimkeeper_plan::unused::{
    ClaimDeletion, Disposal, Pick, Selection, UnusedStatus, Verdict, why_not_unused,
};
use clap::{ArgGroup, Args};
use jiff::Timestamp;
use serde_json::json;

use crate::args::{ChangeFlags, claim_name, set_name};
use crate::change_command::{Attempt, ChangeCommand};
use crate::exit::{Exit, Failure};
use crate::install::Install;
use crate::session::Session;
use crate::terminal::{cell, count, optional_cell};

/// How many claims are deleted after one look at what uses claims in the namespace.
const BATCH: usize = 20;

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true).multiple(true))]
pub struct Delete {
    /// The claims, each as pvc/NAME
    #[arg(value_name = "CLAIM", value_parser = claim_name, group = "which", conflicts_with_all = ["set", "idle_for", "all"])]
    claims: Vec<String>,
    /// Every unused claim of this StatefulSet, which need not exist any more
    #[arg(long, value_name = "NAME", value_parser = set_name, group = "which")]
    set: Option<String>,
    /// Every claim that the operator has recorded as unused for this long, such as 30d
    #[arg(long, value_name = "TIME", group = "which")]
    idle_for: Option<Span>,
    /// Every unused claim of the namespace, but for those that are annotated to be kept, are only a guess, or are of a set that is scaled to zero
    #[arg(long, group = "which", conflicts_with_all = ["set", "idle_for"])]
    all: bool,
    #[command(flatten)]
    flags: ChangeFlags,
}

/// A claim that has passed its dry runs.
struct Planned {
    deletion: ClaimDeletion,
    volume: Option<Volume>,
    why: String,
    cause: String,
    /// Set if its policy has a snapshot taken first, with the time that names that snapshot.
    snapshot: Option<(Snapshots, Timestamp)>,
    /// What that snapshot's driver cannot do.
    limits: BTreeSet<String>,
}

/// The judgement of a claim that a person may delete.
fn consent(namespace: &ObservedNamespace, claim: &Claim) -> Result<UnusedStatus, Finding> {
    match namespace.judge(claim, None) {
        Some(unused) if unused.verdict == Verdict::InUse => Err(unused.finding),
        Some(unused) => Ok(unused),
        None => Err(why_not_unused(claim, &namespace.inventory)),
    }
}

impl Delete {
    pub async fn run(self, session: &Session) -> Result<Exit, Failure> {
        let cluster = &session.cluster;
        let object =
            if let [only] = &self.claims[..] { format!("pvc/{only}") } else { "unused claims".to_owned() };
        let mut command = ChangeCommand::new(session, self.flags, object);
        // The claims first, so that a set which is created meanwhile does not look absent.
        let mut claims = self.candidates(session).await?;
        let namespace = cluster.observe_namespace(&session.namespace).await?;
        let mut skipped =
            if self.claims.is_empty() { self.select(&mut claims, &namespace) } else { BTreeMap::new() };
        let mut volumes = cluster.volumes_of(&claims.iter().collect::<Vec<_>>()).await?;
        let mut rights = vec![Right::new("delete", "", "persistentvolumeclaims", &session.namespace)];
        rights.extend((!volumes.is_empty()).then(|| Right::new("patch", "", "persistentvolumes", "")));
        let lacking = cluster.lacking(rights).await?.pop();
        let mut planned = Vec::new();
        for claim in claims {
            let (name, uid) = (claim.id.name.clone(), claim.version.uid.clone());
            let checked = match (consent(&namespace, &claim), &lacking) {
                (Err(obstacle), _) => Err(obstacle),
                _ if claim.terminating => continue,
                (_, Some(right)) => {
                    return Ok(
                        command.refuse(&Finding::new(Reason::Forbidden, format!("you may not {right}")))
                    );
                }
                (Ok(unused), None) => {
                    let volume = volumes.remove(&uid).filter(|it| it.is_bound_to(&uid));
                    Planned::new(claim, volume, unused).checked(session).await?
                }
            };
            match (checked, self.claims.len()) {
                (Ok(plan), _) => planned.push(plan),
                (Err(obstacle), 0) => drop(skipped.insert(name, obstacle.sentence())),
                (Err(obstacle), 1) => return Ok(command.refuse(&obstacle)),
                (Err(obstacle), _) => return Ok(command.refuse(&obstacle.about(&format!("pvc/{name}")))),
            }
        }
        describe(&mut command, &planned, &skipped).await;
        if planned.is_empty() {
            if !skipped.is_empty() {
                command.show_plan();
            }
            let because = if self.claims.is_empty() {
                "no unused claim is selected"
            } else {
                "the claim is being deleted already"
            };
            return Ok(command.nothing_to_do(because));
        }
        let mut stayed = BTreeMap::new();
        command.run(async || delete_next(session, &mut planned, &mut stayed).await).await
    }

    pub fn is_bulk(&self) -> bool {
        self.claims.is_empty()
    }

    async fn candidates(&self, session: &Session) -> Result<Vec<Claim>, Failure> {
        let (cluster, namespace) = (&session.cluster, &session.namespace);
        if self.claims.is_empty() {
            return Ok(cluster.list(Kind::CLAIMS, &Query::namespace(namespace)).await?);
        }
        let mut named = BTreeMap::new();
        for name in &self.claims {
            let missing = || {
                Failure::bad_input(format!("there is no claim {name} in namespace {namespace}"))
                    .next(format!("claimkeeper unused -n {namespace}"))
            };
            named.insert(
                name,
                cluster.get::<Claim>(Kind::CLAIMS, &session.id(name)).await?.ok_or_else(missing)?,
            );
        }
        Ok(named.into_values().collect())
    }

    /// Keeps the claims that the flags select. Returns why each claim that may be meant is left out, by its name.
    fn select(&self, claims: &mut Vec<Claim>, namespace: &ObservedNamespace) -> BTreeMap<String, String> {
        let (selection, mut skipped) =
            (Selection { set: self.set.clone(), idle_for: self.idle_for }, BTreeMap::new());
        claims.retain(|claim| {
            let pick = namespace
                .judge(claim, None)
                .map(|unused| selection.pick(claim, &unused, &namespace.inventory, clock::now()));
            if let Some(Pick::Skip(cause)) = &pick {
                skipped.insert(claim.id.name.clone(), cause.clone());
            }
            pick == Some(Pick::Take)
        });
        skipped
    }
}

impl Planned {
    fn new(claim: Claim, volume: Option<Volume>, unused: UnusedStatus) -> Self {
        let pool = volume.as_ref().and_then(Volume::pool).filter(|_| unused.verdict == Verdict::Pool);
        let disposal = pool.map_or(Disposal::SetAside(unused.set_aside_for), |pool| {
            Disposal::Pool(Enrolment {
                pool: pool.name.clone(),
                scope: pool.scope,
                template: pool.template.clone(),
            })
        });
        let since = claim.idle().map_or_else(clock::now, |idle| idle.since);
        let snapshot = unused.snapshots.filter(|_| volume.is_some()).map(|settings| (settings, since));
        let set = ObjectId::new(&claim.id.namespace, unused.set.unwrap_or_default());
        let namespace_uid = pool.map(|pool| pool.namespace_uid.clone()).unwrap_or_default();
        let deletion =
            ClaimDeletion { claim: Arc::new(claim), set, disposal, by: DeletedBy::Person, namespace_uid };
        Self {
            deletion,
            volume,
            why: unused.finding.message,
            cause: unused.cause,
            snapshot,
            limits: BTreeSet::new(),
        }
    }

    async fn checked(mut self, session: &Session) -> Result<Result<Self, Finding>, Error> {
        let (cluster, ClaimDeletion { claim, set, .. }) = (&session.cluster, &self.deletion);
        if let Some((settings, _)) = &self.snapshot {
            match cluster.plan_before_deletion(claim, set, settings).await? {
                Ok(snapshot) => self.limits = limit_sentences(&snapshot.sources),
                Err(refusal) => {
                    let message = format!(
                        "its policy has a snapshot taken before it is deleted, and {}",
                        refusal.message
                    );
                    return Ok(Err(Finding { message, ..refusal }));
                }
            }
        }
        Ok(cluster.check_deletion(&self.deletion).await?.map_or(Ok(self), Err))
    }

    fn name(&self) -> &str {
        &self.deletion.claim.id.name
    }

    fn pool(&self) -> Option<&str> {
        if let Disposal::Pool(enrolment) = &self.deletion.disposal { Some(&enrolment.pool) } else { None }
    }
}

async fn describe(command: &mut ChangeCommand<'_>, planned: &[Planned], skipped: &BTreeMap<String, String>) {
    let install = Install::in_namespace(command.session, &command.namespace, None).await;
    for Planned { deletion, .. } in
        planned.iter().filter(|it| it.deletion.claim.stage() == Some(ResizeStage::FileSystem))
    {
        command.plan(format!(
            "Warning: the filesystem of {} has yet to grow at its next mount, and only the claim records that. If you restore the volume, check its size with df.",
            deletion.claim.id.name
        ));
    }
    match planned {
        [] => {}
        [only] => {
            let name = only.name();
            command.plan(format!("{}.", only.why));
            command.plan(match (&only.volume, &only.deletion.disposal) {
                (None, _) => format!("Claim {name} is deleted. It has no volume to set aside."),
                (Some(volume), Disposal::Pool(to)) => {
                    format!("Claim {name} is deleted, and volume {} goes to pool {}.", volume.name, to.pool)
                }
                (Some(volume), Disposal::SetAside(keep)) => {
                    let subject = format!(
                        "Claim {name} is deleted, and volume {} ({}) is",
                        volume.name, volume.shape.size
                    );
                    install.setting_aside(&subject, &volume.name, *keep).await
                }
            });
        }
        several => {
            let row = |it: &Planned| {
                let fate = it
                    .volume
                    .as_ref()
                    .map(|_| it.pool().map_or("set aside".to_owned(), |pool| format!("pool {pool}")));
                let size = it.volume.as_ref().map(|volume| volume.shape.size);
                vec![
                    cell(it.name()),
                    optional_cell(size),
                    optional_cell(it.volume.as_ref().map(|it| &it.name)),
                    optional_cell(fate),
                    cell(&it.cause),
                ]
            };
            command.plan_table(
                &["CLAIM", "SIZE", "VOLUME", "WHICH GOES TO", "UNUSED BECAUSE"],
                several.iter().map(row),
            );
            let size = several
                .iter()
                .filter_map(|it| Some(it.volume.as_ref()?.shape.size))
                .fold(Size::ZERO, Size::saturating_add);
            command.plan(format!(
                "{} of {size} in all are deleted. No disk is destroyed now.",
                count(several.len(), "claim")
            ));
            let mut times = Vec::new();
            for it in several {
                if let Disposal::SetAside(keep) = it.deletion.disposal
                    && !times.contains(&keep)
                {
                    times.push(keep);
                    let subject =
                        if times.len() == 1 { "The volumes are" } else { "Under another policy, some are" };
                    command.plan(install.setting_aside(subject, "NAME", keep).await);
                }
            }
        }
    }
    if planned.iter().any(|it| it.snapshot.is_some()) {
        command.plan("A snapshot of each is ready first, where its policy's snapshots.before asks for that.");
    }
    planned
        .iter()
        .flat_map(|it| &it.limits)
        .collect::<BTreeSet<_>>()
        .iter()
        .for_each(|limit| command.plan(format!("Warning: {limit}.")));
    skipped.iter().for_each(|(name, cause)| command.plan(format!("Left alone: {name}, because {cause}.")));
    let claim = |it: &Planned| json!({"name": it.name(), "volume": it.volume.as_ref().map(|it| &it.name), "pool": it.pool()});
    let skipped: Vec<_> =
        skipped.iter().map(|(name, cause)| json!({"name": name, "message": cause})).collect();
    command.add_details(json!({"claims": planned.iter().map(claim).collect::<Vec<_>>(), "skipped": skipped}));
}

/// Deletes one batch. `stayed` has the claims that could not go after all, by name.
async fn delete_next(
    session: &Session,
    planned: &mut [Planned],
    stayed: &mut BTreeMap<String, Finding>,
) -> Result<Attempt, Error> {
    let cluster = &session.cluster;
    let listed = cluster.list::<Claim>(Kind::CLAIMS, &Query::namespace(&session.namespace)).await?;
    // Consent is for the claim with this UID, and never for a later claim of the same name.
    let mut live: BTreeMap<_, _> =
        listed.into_iter().map(|claim| (claim.version.uid.clone(), claim)).collect();
    let (mut left, mut terminating) = (Vec::new(), 0);
    for plan in planned.iter_mut().filter(|plan| !stayed.contains_key(plan.name())) {
        match live.remove(&plan.deletion.claim.version.uid) {
            Some(claim) if claim.terminating => terminating += 1,
            Some(claim) => {
                plan.deletion.claim = Arc::new(claim);
                left.push(&*plan);
            }
            None => {}
        }
    }
    if left.is_empty() {
        return Ok(match terminating {
            0 => Attempt::Ended(outcome(planned, stayed)),
            _ => {
                Attempt::Waiting(Finding::new(Reason::ClaimTerminating, "waiting for the claim's finalizers"))
            }
        });
    }
    let (mut secured, mut awaited) = (Vec::new(), None);
    for Planned { deletion, snapshot, .. } in left.iter().take(BATCH) {
        if let Some((settings, since)) = snapshot {
            match cluster.snapshot_before_deletion((&deletion.claim, &deletion.set), settings, *since).await?
            {
                Err(obstacle) if obstacle.reason != Reason::SnapshotInProgress => {
                    stayed.insert(deletion.claim.id.name.clone(), obstacle);
                    continue;
                }
                Ok(_) if !deletion.claim.is_snapshot_source() => {}
                // The snapshot controller lifts its finalizer a moment after the snapshot is ready.
                unready => {
                    awaited = unready.err().or(deletion.claim.held_by_finalizer());
                    continue;
                }
            }
        }
        match cluster.secure(deletion).await? {
            Ok(volume) => secured.push((deletion, volume)),
            Err(obstacle) => drop(stayed.insert(deletion.claim.id.name.clone(), obstacle)),
        }
    }
    let namespace = cluster.observe_namespace(&session.namespace).await?;
    for (ClaimDeletion { claim, set, .. }, volume) in secured {
        let obstacle = match consent(&namespace, claim) {
            Ok(_) if cluster.delete_unless_needed(claim, set).await? => continue,
            Ok(_) => Finding::new(
                Reason::ClaimNeeded,
                format!("StatefulSet {} has just come to need it, or has begun an operation", set.name),
            ),
            Err(obstacle) => Finding { reason: Reason::ClaimNeeded, ..obstacle },
        };
        cluster.spare(&claim.id, volume).await?;
        stayed.insert(claim.id.name.clone(), obstacle);
    }
    if let Some(snapshot) = awaited {
        return Ok(Attempt::Waiting(snapshot));
    }
    Ok(match left.len().saturating_sub(BATCH) {
        0 => Attempt::Again,
        more => Attempt::Advanced(Finding::new(
            Reason::CleanupDue,
            format!("{} still to delete", count(more, "claim")),
        )),
    })
}

fn outcome(planned: &[Planned], stayed: &BTreeMap<String, Finding>) -> Finding {
    match (planned, stayed.first_key_value()) {
        ([_], Some((_, obstacle))) => obstacle.clone(),
        ([only], None) => only.deletion.disposal.outcome(only.volume.as_ref()),
        (_, Some((name, obstacle))) => {
            let (first, deleted) = (obstacle.about(&format!("pvc/{name}")), planned.len() - stayed.len());
            Finding {
                message: format!("{deleted} of {} claims are deleted; {}", planned.len(), first.message),
                ..first
            }
        }
        (_, None) => {
            let namespace = planned.first().map_or("", |plan| &plan.deletion.claim.id.namespace);
            Finding::new(
                Reason::ClaimDeleted,
                format!("{} unused claims are deleted, and their volumes are kept", planned.len()),
            )
            .next(format!("to list those, for restore or purge: claimkeeper unused -n {namespace}"))
        }
    }
}
