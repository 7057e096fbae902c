//! Putting another volume under a claim's name, while admission holds that name and no pod mounts it.

use claimkeeper_api::model::{Claim, ObjectId, Phase, ReclaimPolicy, Role, Shape, Volume};
use claimkeeper_api::{Finding, keys};
use serde_json::{Value, json};

use super::steps::{self, patch_volume};
use super::{Action, OrAction};
use crate::dry_run::Resource;

pub(crate) const CREATE_CLAIM: &str = "give the replica the reserved volume";

/// One claim's name, as an operation has read it.
pub(crate) trait Swap {
    /// The value of [`keys::TRANSFER`] on the claims that the operation makes.
    fn label(&self) -> &str;

    fn claim_id(&self) -> ObjectId;

    /// Whatever has the name now, and the claim that the new volume was made for.
    fn claims(&self) -> (Option<&Claim>, Option<&Claim>);

    /// The volumes that the operation may write to for this name.
    fn own_volumes(&self) -> impl Iterator<Item = &Volume>;

    fn waiting(&self, message: String) -> Action;

    /// The volume that the claim is bound to, if it was read.
    fn volume_of(&self, claim: &Claim) -> Option<&Volume>;

    /// Whether the journal names the volume, and so comes back to it.
    fn names(&self, volume: &Volume) -> bool;

    /// The failure of the operation for this obstacle, unless it is already on its way back.
    fn failing_the_swap(&self, obstacle: Finding) -> Option<Action>;

    /// The patch that makes the volume Retain and marks it as the operation's.
    fn retaining(&self, volume: &Volume) -> Value;

    fn set_aside(&self, volume: &Volume) -> Action;

    /// Passes once the claim can go and its disk stay.
    fn keep_volume_of(&self, claim: &Claim) -> OrAction {
        let Some(volume) = self.volume_of(claim) else { return Ok(()) };
        let obstacle = volume.obstacle().filter(|_| !claim.terminating);
        obstacle.and_then(|obstacle| self.failing_the_swap(obstacle)).map_or(Ok(()), Err)?;
        if self.names(volume) {
            return self.retain(volume);
        }
        if is_kept_as(volume, Role::SetAside) { Ok(()) } else { Err(self.set_aside(volume)) }
    }

    /// Passes once the volume is Retain, and marked as the operation's.
    fn retain(&self, volume: &Volume) -> OrAction {
        if is_kept_as(volume, Role::Migrating) {
            return Ok(());
        }
        Err(patch_volume("keep its disk whatever becomes of its claim", volume, self.retaining(volume)))
    }

    fn has_made(&self, claim: &Claim) -> bool {
        claim.labels.get(keys::TRANSFER) == Some(self.label())
    }

    /// Passes once the volume and a claim of the replica's name are bound to each other. `claims` are the ones to try.
    fn install(&self, volume: &Volume, claims: Vec<Value>) -> OrAction {
        let (id, (named, temporary)) = (self.claim_id(), self.claims());
        let is_for_it = |claim: &Claim| match &claim.volume {
            Some(name) => *name == volume.name,
            None => {
                self.has_made(claim)
                    && claims.first().map(Shape::of_claim).is_some_and(|it| {
                        (it.class.as_deref(), it.size) == (claim.class.as_deref(), claim.request)
                    })
            }
        };
        let own = named.filter(|claim| !claim.terminating && is_for_it(claim));
        if own.is_some_and(|claim| {
            claim.phase == Phase::Bound && volume.bound && volume.is_bound_to(&claim.version.uid)
        }) {
            return Ok(());
        }
        self.retain(volume)?;
        // With both volumes reserved for the name, a claim that names neither could be bound to either.
        let is_open_to_it = |other: &&Volume| {
            other.name != volume.name && other.claim.as_ref() == Some(&id) && other.claim_uid.is_none()
        };
        if let Some(other) = self.own_volumes().find(is_open_to_it) {
            return Err(patch_volume(
                "close it to the claim's name",
                other,
                json!({"spec": {"claimRef": {"uid": self.label()}}}),
            ));
        }
        let displaced = named.filter(|_| own.is_none());
        displaced.map_or(Ok(()), |claim| self.keep_volume_of(claim))?;
        for holder in
            [temporary, displaced].into_iter().flatten().filter(|it| volume.is_bound_to(&it.version.uid))
        {
            self.remove(holder)?;
        }
        if volume.claim.as_ref() != Some(&id)
            || (volume.claim_uid.is_some() && own.is_none_or(|claim| !volume.is_bound_to(&claim.version.uid)))
        {
            // In one patch, so that it is never open to another claim.
            let reserved = json!({"name": id.name, "uid": null, "resourceVersion": null});
            return Err(patch_volume(
                "reserve it for the claim's name",
                volume,
                json!({"spec": {"claimRef": reserved}}),
            ));
        }
        if own.is_some() {
            return Err(self.waiting(format!("waiting for {} to be bound to {}", id.name, volume.name)));
        }
        if volume.bound || volume.released {
            return Err(self.waiting(format!("waiting for {} to be Available", volume.name)));
        }
        displaced.map_or(Ok(()), |claim| self.remove(claim))?;

        Err(steps::create(CREATE_CLAIM, Resource::Claim, &id.namespace, claims))
    }

    /// Never passes: once the claim has gone, it is not read and this is not called.
    fn remove(&self, claim: &Claim) -> OrAction {
        Err(match claim.terminating {
            true => claim.held_by_finalizer().map_or_else(
                || self.waiting(format!("waiting for claim {} to go", claim.id.name)),
                Action::wait,
            ),
            false => steps::delete_claim("free its volume, which is Retain", claim),
        })
    }
}

fn is_kept_as(volume: &Volume, role: Role) -> bool {
    volume.role() == Some(role) && volume.reclaim_policy == ReclaimPolicy::Retain
}
