//! `claimkeeper restore`

use std::collections::BTreeMap;

use claimkeeper_api::model::{Claim, ObjectId, Phase, Role, Set, Volume, VolumeMark, stem};
use claimkeeper_api::{Finding, Reason};
use claimkeeper_cluster::{Cluster, Error, Kind, Tolerate, clock};
use claimkeeper_plan::dry_run::DryRun;
use claimkeeper_plan::pool::{self, PoolState};
use claimkeeper_plan::recover::{
    PolicyChange, Recovery, bound_to_another, diagnose, former_claim, next_repair, out_of_reach, reserve,
    restored_claims, settle, unfinished_copy,
};
use clap::Args;
use serde_json::{Value, json};

use super::recover::{OwningSet, finish, replace};
use crate::args::{ChangeFlags, claim_name, volume_name};
use crate::change_command::{Attempt, ChangeCommand};
use crate::exit::{Exit, Failure};
use crate::session::Session;
use crate::stops::StopFlags;

#[derive(Args)]
pub struct Restore {
    /// The volume that was set aside, as pv/NAME
    #[arg(value_name = "VOLUME", value_parser = volume_name)]
    volume: String,
    /// The name of the claim to give it, in its former namespace [default: its former claim's]
    #[arg(long, value_name = "NAME", value_parser = claim_name)]
    claim: Option<String>,
    /// Put it under the replica that has this claim, and set aside the volume that is there. The pod restarts
    #[arg(long, value_name = "CLAIM", value_parser = claim_name, conflicts_with = "claim")]
    into: Option<String>,
    #[command(flatten)]
    stops: StopFlags,
    #[command(flatten)]
    flags: ChangeFlags,
}

/// The `RestoreDue` finding of each claim that stays Pending because it names a volume which Claimkeeper keeps.
pub async fn awaiting_restore<'a>(
    cluster: &Cluster,
    claims: impl IntoIterator<Item = &'a Claim>,
) -> Result<BTreeMap<ObjectId, Finding>, Error> {
    let pending: Vec<_> =
        claims.into_iter().filter(|claim| claim.phase == Phase::Pending && claim.volume.is_some()).collect();
    let volumes = cluster.volumes_of(&pending).await.unless(403)?.unwrap_or_default();
    let due = |claim: &&Claim| {
        let finding = diagnose(claim, volumes.get(&claim.version.uid), None)?.finding(claim);
        (finding.reason == Reason::RestoreDue).then(|| (claim.id.clone(), finding))
    };
    Ok(pending.iter().filter_map(due).collect())
}

impl Restore {
    pub async fn run(self, session: &Session) -> Result<Exit, Failure> {
        let (cluster, name) = (&session.cluster, &self.volume);
        let mut command = ChangeCommand::new(session, self.flags, format!("pv/{name}"));
        let missing = || {
            Failure::bad_input(format!("there is no volume {name}"))
                .next("see those that are kept: claimkeeper unused -A")
        };
        let volume = cluster.volume(name).await?.ok_or_else(missing)?;
        if let Some((claim, former)) = self.into.as_ref().zip(volume.claim.as_ref()) {
            return self.restore_into(command, &volume, &ObjectId::new(&former.namespace, claim)).await;
        }
        if let Some(obstacle) = volume.obstacle().or_else(|| bound_to_another(&volume, self.claim.as_ref()?))
        {
            return Ok(command.refuse(&obstacle));
        }
        // A volume that a rewrite kept is Released too, if its replica was removed meanwhile.
        let is_ours = volume.mark.is_some()
            && (!volume.bound || volume.role() == Some(Role::Rebinding))
            && pool::state(&volume).is_none_or(|state| state == PoolState::Idle);
        let Some(former) = volume.claim.as_ref().filter(|_| is_ours) else {
            return Ok(match volume.claim.as_ref().filter(|_| volume.bound) {
                Some(old) if volume.role() == Some(Role::SetAside) => command.refuse(
                    &Finding::new(
                        Reason::RecoveryInProgress,
                        format!("its old claim {old} has not gone yet"),
                    )
                    .next("run this again once it has"),
                ),
                Some(claim) => command.nothing_to_do(&format!("the volume has a claim, {claim}")),
                None => command.refuse(
                    &Finding::new(Reason::NotSetAside, "Claimkeeper has not set this volume aside")
                        .next("see those that are kept: claimkeeper unused -A"),
                ),
            });
        };
        let id = ObjectId::new(&former.namespace, self.claim.as_ref().unwrap_or(&former.name));
        command.add_details(json!({"volume": name, "claim": id}));
        let set_id = volume
            .mark
            .as_deref()
            .map(VolumeMark::set_id)
            .filter(|set| !set.name.is_empty() && volume.saved_claim.is_none());
        let set = match set_id {
            Some(set) => cluster.get::<Set>(Kind::SETS, &set).await.unless(403)?.flatten(),
            None => None,
        };
        let claims = restored_claims(&volume, &former_claim(&volume, set.as_ref()), &id, id != *former);
        let reservation = reserve(&volume, &id).filter(|_| !volume.bound);
        let mut runs = Vec::from_iter(
            reservation.map(|patch| DryRun::patch_volume(format!("reserve volume {name}"), &volume, patch)),
        );
        match cluster.get::<Claim>(Kind::CLAIMS, &id).await? {
            // An interrupted restore may have made a claim that names no volume, and relies on the reservation.
            Some(claim)
                if claim.terminating
                    || claim
                        .volume
                        .as_ref()
                        .map_or(!(claim.kept && volume.role() == Some(Role::Rebinding)), |other| {
                            other != name
                        }) =>
            {
                let set = volume.mark.as_deref().map(VolumeMark::set_id).unwrap_or_default();
                let set = match set.name.as_str() {
                    "" => None,
                    _ => cluster
                        .get::<Set>(Kind::SETS, &set)
                        .await
                        .unless(403)?
                        .flatten()
                        .filter(|set| set.needs(&id.name)),
                };
                let into = set.map(|_| {
                    format!(
                        "to put it under that replica: claimkeeper restore pv/{name} --into pvc/{}; or ",
                        id.name
                    )
                });
                let next = into.unwrap_or_default() + &under_another_name(name, &id);
                return Ok(command.refuse(
                    &Finding::new(Reason::NameTaken, format!("another claim is named {id} now")).next(next),
                ));
            }
            Some(claim) => {
                if let Some(unreadable) = claim.obstacle() {
                    return Ok(command.refuse(&unreadable));
                }
            }
            None => runs.push(DryRun::create_claim(
                format!("create claim {}", id.name),
                &id.namespace,
                claims.clone(),
            )),
        }
        if let Some(obstacle) = cluster.first_obstacle(Ok(runs)).await? {
            // Release 0.1 gave this reason for any refusal here.
            let reason = if obstacle.reason == Reason::RequestAltered {
                obstacle.reason
            } else {
                Reason::RequestDenied
            };
            return Ok(command.refuse(&Finding { reason, ..obstacle }));
        }
        command.plan(format!(
            "The volume gets the claim {id}, with its data, and then its own reclaim policy again."
        ));
        command.plan(format!("No policy deletes that claim until a replica has used it. To delete it yourself: claimkeeper unused delete pvc/{} -n {}", id.name, id.namespace));
        if let Some(warning) = unfinished_copy(&volume) {
            command.plan(format!("Warning: {warning}."));
        }
        command.run(async || step(cluster, &volume, &id, &claims).await).await
    }

    async fn restore_into(
        &self,
        mut command: ChangeCommand<'_>,
        volume: &Volume,
        id: &ObjectId,
    ) -> Result<Exit, Failure> {
        let (session, name) = (command.session, &volume.name);
        if session.namespace_was_given && session.namespace != id.namespace {
            let message =
                format!("volume {name} is of namespace {}, and is restored only there", id.namespace);
            return Err(
                Failure::bad_input(message).next(format!("claimkeeper unused -n {}", session.namespace))
            );
        }
        command.add_details(json!({"volume": name, "claim": id}));
        let owner = OwningSet::read(session, id).await?;
        if let Some(open) =
            owner.open.as_ref().filter(|open| open.claims.iter().any(|it| it.restores.as_ref() == Some(name)))
        {
            return finish(session, open, self.flags, &session.options(self.stops)).await;
        }
        let (observed, member) = (&owner.observed, owner.member(id)?);
        if volume.bound && volume.is_bound_to(&member.claim.version.uid) {
            return Ok(command.nothing_to_do(&format!("claim {id} has this volume")));
        }
        if !observed.set.needs(&id.name) {
            let finding = Finding::new(Reason::NameTaken, format!("claim {id} has no replica at present"));
            let delete = format!("claimkeeper unused delete pvc/{} -n {}", id.name, id.namespace);
            return Ok(command.refuse(
                &finding.next(format!("{delete} && claimkeeper restore pv/{name} --claim {}", id.name)),
            ));
        }
        let former = volume.claim.as_ref().map_or("", |former| &former.name);
        if !volume.bound && stem(former) != stem(&id.name) {
            let message =
                format!("it held claim {former}, which is of another set or claim template than {}", id.name);
            let next = format!(
                "check the volume's name; to look at its data under a claim of its own: claimkeeper restore pv/{name} --claim {former}-restored"
            );
            return Ok(command.refuse(&Finding::new(Reason::ClaimCannotBind, message).next(next)));
        }
        if former != id.name {
            command.plan(format!(
                "Warning: the volume held claim {former}, of ANOTHER replica than {}.",
                id.name
            ));
        }
        if let Some(unreachable) = out_of_reach(volume, &session.cluster.nodes(&session.node_keys).await?) {
            return Ok(command.refuse(&unreachable));
        }
        if let Some(warning) = unfinished_copy(volume) {
            command.plan(format!("Warning: {warning}."));
        }
        replace(
            command,
            &owner,
            &[member],
            Recovery::on_request(observed, member, owner.set_aside_for, Some(name)),
            self.stops,
        )
        .await
    }
}

fn under_another_name(volume: &str, taken: &ObjectId) -> String {
    format!("choose another name: claimkeeper restore pv/{volume} --claim {}-restored", taken.name)
}

/// The mark on the volume records how far this has come, so running the command again finishes it.
async fn step(
    cluster: &Cluster,
    planned: &Volume,
    id: &ObjectId,
    claims: &[Value],
) -> Result<Attempt, Error> {
    let name = &planned.name;
    let gone = || {
        Attempt::Ended(Finding::new(Reason::NotSetAside, "the volume's time ran out before it was reserved"))
    };
    let Some(volume) = cluster.volume(name).await? else { return Ok(gone()) };
    if let Some(obstacle) = volume.obstacle() {
        return Ok(Attempt::Ended(obstacle));
    }
    let is_as_planned = (&volume.claim, &volume.claim_uid) == (&planned.claim, &planned.claim_uid);
    if !is_as_planned && volume.claim.as_ref() != Some(id) {
        return Ok(Attempt::Ended(Finding::new(
            Reason::NotSetAside,
            "the volume has been given to another claim meanwhile",
        )));
    }
    let claim = cluster.get::<Claim>(Kind::CLAIMS, id).await?;
    if let Some(other) = claim.as_ref().and_then(|claim| claim.volume.as_ref()).filter(|other| *other != name)
    {
        let message =
            format!("claim {id} has been bound to volume {other} instead; the data stays on {name}");
        return Ok(Attempt::Ended(
            Finding::new(Reason::NameTaken, message).next(under_another_name(name, id)),
        ));
    }
    let is_bound = claim
        .as_ref()
        .is_some_and(|claim| claim.phase == Phase::Bound && volume.is_bound_to(&claim.version.uid));
    let set = volume.mark.as_deref().map(VolumeMark::set_id).unwrap_or_default();
    // A claim that was there all along is Lost, and a reservation alone does not heal that.
    if let Some(claim) = claim.as_ref().filter(|_| volume.role() == Some(Role::Rebinding))
        && let Some(repair) =
            next_repair(&set, claim, diagnose(claim, Some(&volume), None).as_ref(), clock::now())
    {
        return cluster.make_repair(claim, repair).await.map(|_| Attempt::Again);
    }
    if is_bound && volume.bound {
        if let PolicyChange::Release(patch) = settle(&volume, claim.as_ref(), clock::now()) {
            cluster.patch_volume(&volume, patch).await?;
        }
        return Ok(Attempt::Ended(Finding::new(
            Reason::VolumeRestored,
            format!("its data is in the claim {id}"),
        )));
    }
    // Kubernetes binds no Pending claim to a volume that has the UID of an earlier one, as after a restore from a backup.
    let can_bind = |claim: &Claim| {
        claim.phase != Phase::Pending || volume.claim_uid.as_ref() == Some(&claim.version.uid)
    };
    let is_reserved = volume.role() == Some(Role::Rebinding)
        && volume.claim.as_ref() == Some(id)
        && (claim.as_ref().is_some_and(can_bind) || volume.claim_uid.is_none());
    match (is_reserved, claim) {
        (false, _) => match reserve(&volume, id) {
            Some(patch) => cluster.patch_volume(&volume, patch).await.map(|_| Attempt::Again),
            None => Ok(gone()),
        },
        // A claim that comes while the volume is still Released waits for the binder's next resync.
        (true, None) if !volume.released => {
            cluster.create_claim(id, claims.to_vec()).await.map(|()| Attempt::Again)
        }
        (true, _) => Ok(Attempt::Waiting(Finding::new(
            Reason::RecoveryInProgress,
            "waiting for Kubernetes to bind the two",
        ))),
    }
}
