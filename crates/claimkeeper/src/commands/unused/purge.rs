//! `claimkeeper unused purge`

use claimkeeper_api::model::{Claim, ReclaimPolicy, Role, Volume};
use claimkeeper_api::{Finding, Reason};
use claimkeeper_cluster::{Cluster, Error, Kind, Tolerate, clock};
use claimkeeper_plan::dry_run::DryRun;
use claimkeeper_plan::recover::{PolicyChange, end_time, settle};
use clap::Args;
use serde_json::json;

use crate::args::{ChangeFlags, volume_name};
use crate::change_command::{Attempt, ChangeCommand};
use crate::exit::{Exit, Failure};
use crate::session::Session;

#[derive(Args)]
pub struct Purge {
    /// The volume that was set aside, as pv/NAME
    #[arg(value_name = "VOLUME", value_parser = volume_name)]
    volume: String,
    #[command(flatten)]
    flags: ChangeFlags,
}

impl Purge {
    pub async fn run(self, session: &Session) -> Result<Exit, Failure> {
        let (cluster, name) = (&session.cluster, &self.volume);
        let mut command = ChangeCommand::new(session, self.flags, format!("pv/{name}"));
        let missing = || {
            Failure::bad_input(format!("there is no volume {name}"))
                .next("see those that are kept: claimkeeper unused -A")
        };
        let volume = cluster.volume(name).await?.ok_or_else(missing)?;
        let runs = match (obstacle(cluster, &volume).await?, end_time(&volume, clock::now())) {
            (Some(obstacle), _) => Err(obstacle),
            (None, patch) => Ok(Vec::from_iter(
                patch.map(|it| DryRun::patch_volume(format!("end the time of volume {name}"), &volume, it)),
            )),
        };
        if let Some(obstacle) = cluster.first_obstacle(runs).await? {
            return Ok(command.refuse(&obstacle));
        }
        let policy = volume.mark.as_ref().map(|mark| mark.reclaim_policy).unwrap_or_default();
        let destroys = policy == ReclaimPolicy::Delete && volume.has_provisioner;
        let (size, former) = (volume.shape.size, volume.claim.clone().unwrap_or_default());
        command.plan(format!("It has {size}, and held the data of claim {former}. It gets its own reclaim policy back, which is {policy:?}."));
        command.plan(match policy {
            ReclaimPolicy::Retain => "Its disk and its object STAY, and are yours to remove. Claimkeeper no longer lists or restores it.",
            ReclaimPolicy::Delete if !destroys => "It has no provisioner to destroy its disk, so that may stay. Claimkeeper no longer restores it.",
            ReclaimPolicy::Delete | ReclaimPolicy::Recycle => "Its data is then DESTROYED, and there is NO WAY BACK.",
        });
        if let Some(moved) = volume.mark.as_ref().and_then(|mark| mark.moved.as_ref()) {
            command.plan(format!(
                "A migration copied it to volume {} at {:.0}. After this, that migration cannot be rolled back.",
                moved.to, moved.at
            ));
        }
        let successor = cluster.get::<Claim>(Kind::CLAIMS, &former).await.unless(403)?;
        command.plan(match successor.map(|claim| claim.and_then(|claim| claim.volume)) {
            Some(Some(other)) if volume.mark.as_ref().is_some_and(|mark| mark.moved.is_none()) => format!(
                "What survives: claim {former} is on volume {other} now, and is not touched. That is NO COPY of this volume, and may have begun empty."
            ),
            Some(Some(other)) => {
                format!("What survives: claim {former} is on volume {other} now, and is not touched.")
            }
            Some(None) => {
                "What survives: no claim of that name has a volume now, so this may be the only copy."
                    .to_owned()
            }
            None => "What survives is unknown, since you may not read that claim.".to_owned(),
        });
        command.add_details(
            json!({"volume": name, "claim": former, "reclaimPolicy": policy, "destroysDisk": destroys}),
        );
        command.run(async || step(cluster, &volume, destroys).await).await
    }
}

async fn obstacle(cluster: &Cluster, volume: &Volume) -> Result<Option<Finding>, Error> {
    let not_set_aside = |why: &str, next: String| Ok(Some(Finding::new(Reason::NotSetAside, why).next(next)));
    let (namespace, list) = (
        volume.claim.as_ref().map_or("", |id| &id.namespace),
        "see those that are set aside: claimkeeper unused -A",
    );
    let set = match &volume.mark {
        _ if volume.obstacle().is_some() => return Ok(volume.obstacle()),
        _ if volume.bound => return not_set_aside("the volume is bound to a claim", list.to_owned()),
        Some(_) if volume.pool().is_some() => {
            return not_set_aside(
                "the volume is in a pool",
                format!("claimkeeper pool status -n {namespace}"),
            );
        }
        Some(mark) if mark.role == Role::SetAside && volume.released => mark.set_id(),
        _ => return not_set_aside("Claimkeeper has not set this volume aside", list.to_owned()),
    };
    if !set.name.is_empty() && cluster.journal(&set).await?.is_some() {
        let finding = Finding::new(
            Reason::OperationOpen,
            format!("StatefulSet {set} has an operation open, which may need the volume"),
        );
        return Ok(Some(finding.next(format!("claimkeeper explain {} -n {}", set.name, set.namespace))));
    }
    Ok(cluster.visible_users_of(&[volume], namespace).await?.of(volume))
}

/// The deadline is stored first, so that an operator finishes what an interrupted run has begun.
async fn step(cluster: &Cluster, planned: &Volume, destroys: bool) -> Result<Attempt, Error> {
    let (name, ended) =
        (&planned.name, |message: String| Ok(Attempt::Ended(Finding::new(Reason::VolumePurged, message))));
    let Some(volume) = cluster.volume(name).await?.filter(|it| it.version.uid == planned.version.uid) else {
        return ended(format!("volume {name} is gone"));
    };
    if (&volume.claim, &volume.claim_uid) != (&planned.claim, &planned.claim_uid) {
        return Ok(Attempt::Ended(Finding::new(
            Reason::NotSetAside,
            "the volume has been given to a claim meanwhile",
        )));
    }
    if volume.mark.is_none() || volume.terminating {
        if !destroys {
            return ended(format!(
                "volume {name} has its own reclaim policy again, and is no longer set aside"
            ));
        }
        let waiting =
            Finding::new(Reason::VolumeTerminating, "waiting for the provisioner to destroy the disk");
        return Ok(Attempt::Waiting(
            waiting.next(format!("see the provisioner's words: kubectl describe pv {name}")),
        ));
    }
    if let Some(obstacle) = obstacle(cluster, &volume).await? {
        return Ok(Attempt::Ended(obstacle));
    }
    let patch = match settle(&volume, None, clock::now()) {
        PolicyChange::Release(patch) => Some(patch),
        _ => end_time(&volume, clock::now()),
    };
    if let Some(patch) = patch {
        cluster.patch_volume(&volume, patch).await?;
    }
    Ok(Attempt::Again)
}
