//! What a restore does to one claim and its two volumes.
//!
//! Both are Retain from before the claim is deleted until the pods are back.

use claimkeeper_api::history::{Author, History};
use claimkeeper_api::json::{put, without_nulls};
use claimkeeper_api::model::{Claim, Moved, ObjectId, Phase, Role, SavedClaim, Shape, Volume, VolumeMark};
use claimkeeper_api::{Finding, Pairs, Reason, Size, keys};
use serde_json::{Value, json};

use super::observed::ObservedClaim;
use super::{NewVolume, Restore, RestoreStage, Scope};
use crate::dry_run::Resource;
use crate::operation::steps::{self, patch_claim, patch_volume};
use crate::operation::{Action, OrAction, Swap};
use crate::recover::{mark_for, retain, saving, set_aside};

pub(super) const PROVISION: &str = "have the new volume made";

impl<'a> ObservedClaim<'a> {
    /// The claim that the new volume is made for, in the order to try. The journal owns it, so that a restore which is
    /// called off leaves no volume.
    pub fn temporary_claims(&self) -> Vec<Value> {
        let NewVolume::FromSnapshot { spec, node } = &self.part.new else { return Vec::new() };
        let (journal, saved) = (self.journal, &self.part.saved);
        let mut claim = json!({"metadata": journal.temporary_claim(self.number), "spec": spec});
        claim["metadata"]["ownerReferences"] = json!([journal.header.owner_reference()]);
        // Some provisioners take their settings from the claim's annotations.
        claim["metadata"]["annotations"] = json!(saved.annotations.keeping(keys::is_copyable));
        put(&mut claim, &["metadata", "annotations", keys::SELECTED_NODE], json!(node));
        // A backup would take a claim with these labels for its own, so it gets them only if admission demands it.
        let mut choices = vec![Pairs::default(), saved.labels.keeping(keys::is_copyable)];
        choices.dedup();
        let labelled = |labels: Pairs| {
            claim["metadata"]["labels"] = json!(labels);
            put(&mut claim, &["metadata", "labels", keys::TRANSFER], journal.id.as_str().into());
            without_nulls(&claim)
        };
        choices.into_iter().map(labelled).collect()
    }

    /// Passes once the new volume is bound, or is safe from its deadline.
    pub fn provision(&self) -> OrAction {
        let (name, namespace) = (&self.part.name, &self.journal.header.set.namespace);
        let temporary = match (&self.part.new, self.temporary) {
            (NewVolume::Empty, _) => return Ok(()),
            (NewVolume::SetAside, _) => {
                return self.retain(self.new_volume().map_err(|gone| self.journal.fail(gone))?);
            }
            (_, None) => {
                return Err(steps::create(PROVISION, Resource::Claim, namespace, self.temporary_claims()));
            }
            (_, Some(temporary)) => temporary,
        };
        let Some(volume) = self.volume_of(temporary).filter(|_| temporary.phase == Phase::Bound) else {
            let events = format!(
                "kubectl get events -n {namespace} --field-selector involvedObject.name={}",
                temporary.id.name
            );
            let waiting =
                self.journal.says(format!("waiting for the new volume of {name} to be provisioned"));
            return Err(Action::wait(waiting.next(format!("see the provisioner's words: {events}"))));
        };
        // The binder takes no notice of a dataSource. A provisioner names each volume after the UID of its claim.
        if !volume.name.contains(&format!("{:.8}", temporary.version.uid)) {
            let message = format!(
                "the new claim for {name} was bound to the existing volume {}, which lacks the snapshot's data",
                volume.name
            );
            let next = "reserve or remove the Available volumes of its class, those of a shared pool too: kubectl get pv";
            self.keep_volume_of(temporary)?;
            return Err(self.journal.fail(Finding::new(Reason::CannotRestore, message).next(next)));
        }
        Ok(())
    }

    pub fn new_volume(&self) -> Result<&'a Volume, Finding> {
        let (name, claim) = (self.part.to.as_deref().unwrap_or_default(), &self.part.name);
        let gone = || {
            Finding::new(
                Reason::NotSetAside,
                format!("volume {name} is gone, or is no longer kept for {claim}"),
            )
        };
        let volume = self.volume(self.part.to.as_ref()).ok_or_else(gone)?;
        volume.obstacle().map_or(Ok(volume), Err)
    }

    /// The claim on its new volume, which has no `dataSource`, in the order to try.
    pub fn new_claims(&self, volume: &str, shape: &Shape) -> Vec<Value> {
        let journal = self.journal;
        let mut saved = self.part.saved.with_spec(shape.claim_spec(), shape.class.as_deref());
        let why = journal.snapshot.as_ref().map_or("a restore was undone".to_owned(), |name| {
            format!("it was restored from snapshot {name}")
        });
        let author = Author { by: journal.by.clone(), why };
        // Dated by the journal, so that each try makes the same claim.
        let change =
            journal.stopped_at.map(|at| author.change(at, "volume", self.part.from.as_deref(), Some(volume)));
        let history = History::of(&saved.annotations).adding(change);
        // No policy is to take it for a leftover before its replica has come.
        let is_awaited = journal.scope != Scope::Standalone
            && self.observed.set().is_none_or(|set| !set.needs(&self.part.name));
        let keep = is_awaited.then_some((keys::KEEP, keys::UNTIL_USED));
        saved.annotations =
            keep.into_iter().chain(saved.annotations.iter()).chain([(keys::HISTORY, &*history)]).collect();
        self.claims_on(&saved, volume, shape, self.part.size)
    }

    /// The claim as it was.
    pub fn former_claims(&self, volume: &Volume) -> Vec<Value> {
        self.claims_on(&self.part.saved, &volume.name, &volume.shape, self.part.request)
    }

    fn claims_on(&self, saved: &SavedClaim, volume: &str, shape: &Shape, size: Size) -> Vec<Value> {
        let mut claims = saved.claims_for(&self.id(), volume, shape, Some(size));
        claims
            .iter_mut()
            .for_each(|claim| put(claim, &["metadata", "labels", keys::TRANSFER], self.label().into()));
        claims
    }

    pub fn swap(&self) -> OrAction {
        let fail = |failure| self.journal.fail(failure);
        self.original()
            .into_iter()
            .chain(self.temporary)
            .find_map(Claim::held_by_finalizer)
            .map_or(Ok(()), |held| Err(fail(held)))?;
        if self.part.new == NewVolume::Empty {
            return self.named().map_or(Ok(()), |claim| self.keep_volume_of(claim).and(self.remove(claim)));
        }
        let volume = self.new_volume().map_err(fail)?;
        // A claim that relies on the reservation alone gets an empty volume if the binder passes over the reserved one.
        let made = self.named().filter(|claim| self.has_made(claim));
        if let Some(other) = made.and_then(|claim| claim.volume.as_ref()).filter(|name| **name != volume.name)
        {
            let message =
                format!("claim {} was bound to volume {other}, and not to {}", self.part.name, volume.name);
            return Err(fail(Finding::new(Reason::ClaimCannotBind, message)));
        }
        self.install(volume, self.new_claims(&volume.name, &volume.shape))
    }

    pub fn revert(&self) -> OrAction {
        match (self.original(), self.volume(self.part.from.as_ref())) {
            // Another run may be about to delete this version of the claim.
            (Some(claim), _) if !self.is_fenced() => {
                let patch = json!({"metadata": {"annotations": { keys::FENCE: self.label() }}});
                Err(patch_claim("make a delete that is on its way fail", claim, patch))
            }
            (Some(_), _) => Ok(()),
            (None, Some(volume)) => self.install(volume, self.former_claims(volume)),
            // It had no volume, and must not keep the snapshot's data beside replicas that have their own again.
            (None, None) => {
                self.named().map_or(Ok(()), |claim| self.keep_volume_of(claim).and(self.remove(claim)))
            }
        }
    }

    fn is_fenced(&self) -> bool {
        self.claim.is_some_and(|(_, raw)| raw["metadata"]["annotations"][keys::FENCE] == *self.label())
    }

    /// Passes once each volume has its own reclaim policy again, or is set aside and closed to claims.
    pub fn settle_volumes(&self) -> OrAction {
        let Some(volume) = self.own_volumes().find(|volume| volume.role() == Some(Role::Migrating)) else {
            return Ok(());
        };
        match self.named().filter(|claim| !claim.terminating && claim.volume.as_ref() == Some(&volume.name)) {
            Some(claim) if volume.bound && volume.is_bound_to(&claim.version.uid) => {
                steps::release_volumes([volume])
            }
            // Both have come back from a backup, and are not bound to each other yet.
            Some(_) => Err(steps::rebind(volume, &self.journal.header.set)),
            None => Err(self.set_aside(volume)),
        }
    }

    pub fn remove_labels(&self) -> OrAction {
        let Some(claim) = self.named().filter(|claim| self.has_made(claim) || self.is_fenced()) else {
            return Ok(());
        };
        let patch =
            json!({"metadata": {"labels": { keys::TRANSFER: null }, "annotations": { keys::FENCE: null }}});
        Err(patch_claim("leave no label of the restore on it", claim, patch))
    }

    /// What an undo needs on this volume. It is written before the swap, since the journal may be deleted in that.
    fn moved(&self, volume: &Volume) -> Option<Moved> {
        let (journal, part) = (self.journal, self.part);
        if part.from.as_ref() != Some(&volume.name) {
            return volume.mark.as_ref()?.moved.clone();
        }
        Some(Moved {
            migration: format!("{}{}", Restore::MARK, journal.id),
            ordinal: part.ordinal,
            to: part.to.clone().unwrap_or_default(),
            at: journal.stopped_at.unwrap_or(self.observed.now),
            request: part.request,
            together: (journal.scope == Scope::Set)
                .then(|| journal.claims.iter().filter(|it| it.from.is_some()).count()),
        })
    }
}

impl Swap for ObservedClaim<'_> {
    fn label(&self) -> &str {
        &self.journal.id
    }

    fn claim_id(&self) -> ObjectId {
        self.id()
    }

    fn claims(&self) -> (Option<&Claim>, Option<&Claim>) {
        (self.named(), self.temporary)
    }

    fn own_volumes(&self) -> impl Iterator<Item = &Volume> {
        [&self.part.from, &self.part.to].into_iter().filter_map(|name| self.volume(name.as_ref()))
    }

    fn waiting(&self, message: String) -> Action {
        Action::wait(self.journal.says(message))
    }

    fn volume_of(&self, claim: &Claim) -> Option<&Volume> {
        self.volume(claim.volume.as_ref()).filter(|volume| volume.is_bound_to(&claim.version.uid))
    }

    fn names(&self, volume: &Volume) -> bool {
        self.own_volumes().any(|own| own.name == volume.name)
    }

    fn failing_the_swap(&self, obstacle: Finding) -> Option<Action> {
        (self.journal.stage == RestoreStage::Swapping).then(|| self.journal.fail(obstacle))
    }

    fn set_aside(&self, volume: &Volume) -> Action {
        let journal = self.journal;
        let mark = mark_for(
            volume,
            &journal.header.set,
            Role::SetAside,
            journal.set_aside_for.until(self.observed.now),
        );
        patch_volume(
            "set it aside",
            volume,
            set_aside(volume, VolumeMark { moved: self.moved(volume), ..mark }),
        )
    }

    fn retaining(&self, volume: &Volume) -> Value {
        let mark = mark_for(volume, &self.journal.header.set, Role::Migrating, None);
        let patch = retain(VolumeMark { moved: self.moved(volume), ..mark });
        if self.part.from.as_ref() == Some(&volume.name) {
            saving(patch, Some(&self.part.saved))
        } else {
            patch
        }
    }
}
