//! Putting a volume under the claim's name, and leaving the other one set aside.
//!
//! Both volumes are Retain from before the first claim is deleted until the pod is back. The hold also keeps the
//! set's controller from making the claim, which it would do from a template that the volume may not fit.

use claimkeeper_api::model::{Claim, Moved, ObjectId, Phase, Restart, Role, Volume, VolumeMark};
use claimkeeper_api::{Finding, Reason, keys};
use serde_json::{Value, json};

use super::{ObservedTransfer, Purpose, Stage};
use crate::operation::steps::{self, patch_volume};
use crate::operation::{Action, OrAction, Outcome, Swap};
use crate::recover::{mark_for, retain, saving, set_aside};

fn annotate(why: &'static str, claim: &Claim, key: &str, value: impl ToString) -> Action {
    steps::patch_claim(why, claim, json!({"metadata": {"annotations": { key: value.to_string() }}}))
}

impl ObservedTransfer<'_> {
    pub(super) fn swap(&self) -> OrAction<Action> {
        let journal = self.journal;
        let (Some(to), Purpose::Copy { .. } | Purpose::Back { .. }) = (&journal.to, &journal.purpose) else {
            return Err(
                self.fail(Finding::new(Reason::JournalUnreadable, "the journal swaps without a volume"))
            );
        };
        self.remove_movers()?;
        let volume = self.volume(to)?;
        if self.named().is_some_and(|claim| claim.version.uid == journal.claim_uid) {
            self.users()?.first().map_or(Ok(()), |pod| Err(self.got_past_hold(pod)))?;
        }
        if let Some(obstacle) = self.held_by_finalizer().or_else(|| self.bound_elsewhere(volume)) {
            return Err(self.fail(obstacle));
        }
        self.install(volume, self.claims_on_target(&journal.saved_claim(), to, &volume.shape, Some(volume)))?;
        // The data is whole on the new volume, and a claim on the old one would be altered alike, so the pod starts here.
        let altered = self.named().and_then(|claim| self.not_as_asked(claim));
        let has_arrived = journal.is_at_last_part();
        Ok(self.advance(Stage::Starting, |it| {
            (it.arrived, it.failure) = (has_arrived, altered.or(it.failure.take()))
        }))
    }

    /// A claim that relies on the reservation alone gets an empty volume if the binder passes over the reserved one.
    fn bound_elsewhere(&self, volume: &Volume) -> Option<Finding> {
        let claim = self.named().filter(|claim| self.has_made(claim) && !claim.terminating)?;
        let other =
            claim.volume.as_ref().filter(|name| **name != volume.name && **name != self.journal.from)?;
        let message =
            format!("claim {} was bound to volume {other}, and not to {}", claim.id.name, volume.name);
        Some(Finding::new(Reason::ClaimCannotBind, message))
    }

    pub(super) fn revert(&self) -> OrAction<Action> {
        let journal = self.journal;
        let is_on = |volume: Option<&String>| {
            self.named().filter(|claim| !claim.terminating && claim.volume.as_ref() == volume)
        };
        // Judged again, since this stage may have been left alone for long.
        let is_overdue = journal.limit().after(journal.since) <= self.now;
        let may_have_served =
            self.pod().map_or(journal.arrived && is_overdue, |pod| self.may_have_written(pod));
        if may_have_served && journal.parts_done == 0 && is_on(journal.to.as_ref()).is_some() {
            return Ok(self.enter(Stage::Clearing, |it| it.arrived = true));
        }
        self.remove_movers()?;
        match is_on(Some(&journal.from)) {
            // Another run may be about to delete this version of the claim.
            Some(claim) if claim.version.uid == journal.claim_uid && !self.has_outdated_deletes() => {
                return Err(annotate(
                    "make a delete that is on its way fail",
                    claim,
                    keys::FENCE,
                    &journal.id,
                ));
            }
            None if self.named().is_some() => self.stop_pod(false)?,
            Some(_) | None => {}
        }
        match self.volume(&journal.from) {
            Ok(volume) => self.install(volume, self.claims_on_source(&journal.saved_claim(), volume))?,
            // The volume can no longer be set aside or reserved, but it still serves its claim.
            Err(_) if is_on(Some(&journal.from)).is_some_and(|claim| claim.phase == Phase::Bound) => {}
            // The old volume is gone, so the replica gets the copy.
            Err(_) => {
                let copy = journal.to.as_ref().and_then(|name| self.volume(name).ok());
                if let Some(volume) = copy {
                    self.install(
                        volume,
                        self.claims_on_target(
                            &journal.saved_claim(),
                            &volume.name,
                            &volume.shape,
                            Some(volume),
                        ),
                    )?;
                }
                return Ok(self.advance(Stage::Clearing, |it| it.arrived = copy.is_some()));
            }
        }
        Ok(self.advance(Stage::Clearing, |it| it.arrived = false))
    }

    fn has_outdated_deletes(&self) -> bool {
        self.claim.is_some_and(|(_, raw)| raw["metadata"]["annotations"][keys::FENCE] == *self.journal.id)
    }

    pub(super) fn clear(&self) -> OrAction<Action> {
        let journal = self.journal;
        self.remove_movers()?;
        if let Some(temporary) = self.temporary.filter(|claim| !claim.terminating) {
            self.keep_volume_of(temporary)?;
            self.remove(temporary)?;
        }
        if let Some(volume) = self
            .volumes
            .values()
            .find(|volume| volume.role() == Some(Role::Migrating) && self.is_ours(volume))
        {
            let in_use = self.named().is_some_and(|claim| {
                !claim.terminating && volume.bound && volume.is_bound_to(&claim.version.uid)
            });
            let is_named = self
                .named()
                .is_some_and(|claim| !claim.terminating && claim.volume.as_ref() == Some(&volume.name));
            if in_use {
                steps::release_volumes([volume])?;
            }
            // Both have come back from a backup, and are not bound to each other yet.
            return Err(if is_named {
                steps::rebind(volume, &journal.header.set)
            } else {
                self.set_aside(volume)
            });
        }
        self.restore_resizer_annotation()?;
        if let Some(claim) = self.named() {
            if claim.labels.has(keys::TRANSFER) || self.has_outdated_deletes() {
                let patch = json!({"metadata": {"labels": { keys::TRANSFER: null }, "annotations": { keys::FENCE: null }}});
                return Err(steps::patch_claim("leave no label of the transfer on it", claim, patch));
            }
            let was_tried = |failure: &Finding| match failure.reason {
                // Otherwise the policy would have the pod stopped again at once.
                Reason::MigrationAborted => true,
                // The driver has not had its time.
                Reason::SetDeleted => false,
                _ => journal.stopped_at.is_some() && claim.request == journal.request,
            };
            if journal.purpose == Purpose::Expand
                && journal.failure.as_ref().is_some_and(was_tried)
                && claim.is_resizing()
                && !claim.was_restarted
            {
                return Err(annotate(
                    "stop its pod only once for this size",
                    claim,
                    keys::RESTARTED,
                    json!(Restart::of(&claim.version.uid, claim.request)),
                ));
            }
        }
        if !journal.is_at_last_part() {
            return Ok(self.advance(Stage::Clearing, |_| ()));
        }
        if journal.node.is_some() && self.now < journal.limit().after(journal.since) {
            self.bring_pod_back()?;
        }
        steps::remove_wake_token(self.observed.set())?;
        self.wake_replica_sets(None)?;
        self.after_start()?;
        let grown =
            format!("{} was stopped while the disk of {} grew", journal.pod().name, journal.claim().name);
        let has_grown =
            journal.purpose == Purpose::Expand && journal.stopped_at.is_some() && journal.failure.is_none();
        let success = has_grown.then(|| Finding::new(Reason::GrownOffline, grown));
        Ok(Outcome { success, failure: journal.failure.clone(), ..Outcome::default() }.into())
    }

    /// What a rollback needs on this volume. It is written before the swap, since the journal may be deleted in that.
    fn moved(&self, volume: &Volume, is_replaced: bool) -> Option<Moved> {
        let journal = self.journal;
        if volume.name != journal.from || !matches!(journal.purpose, Purpose::Copy { .. }) {
            return volume.mark.as_ref()?.moved.clone();
        }
        Some(Moved {
            migration: journal.migration.as_ref().filter(|_| is_replaced)?.uid.clone(),
            ordinal: journal.ordinal,
            to: journal.to.clone()?,
            at: journal.stopped_at.unwrap_or(self.now),
            request: journal.request,
            together: None,
        })
    }

    pub(super) fn volume(&self, name: &str) -> OrAction<&Volume> {
        let gone = || {
            Finding::new(
                Reason::NotSetAside,
                format!("volume {name} is gone, or is no longer this replica's"),
            )
        };
        let volume =
            self.volumes.get(name).filter(|volume| self.is_ours(volume)).ok_or_else(|| self.fail(gone()))?;
        volume.obstacle().map_or(Ok(volume), |obstacle| Err(self.fail(obstacle)))
    }

    /// A journal is input, and must not reach a volume that is not this replica's.
    fn is_ours(&self, volume: &Volume) -> bool {
        let journal = self.journal;
        let is_named =
            [journal.claim(), journal.temporary_claim()].iter().any(|id| volume.claim.as_ref() == Some(id));
        let is_marked = volume.mark.as_ref().is_some_and(|mark| {
            mark.set_id() == journal.header.set && matches!(mark.role, Role::Migrating | Role::SetAside)
        });
        let is_bound = self
            .named()
            .into_iter()
            .chain(self.temporary)
            .any(|claim| volume.is_bound_to(&claim.version.uid));
        is_named && (is_marked || is_bound)
    }
}

impl Swap for ObservedTransfer<'_> {
    fn label(&self) -> &str {
        &self.journal.id
    }

    fn claim_id(&self) -> ObjectId {
        self.journal.claim()
    }

    fn claims(&self) -> (Option<&Claim>, Option<&Claim>) {
        (self.named(), self.temporary)
    }

    fn own_volumes(&self) -> impl Iterator<Item = &Volume> {
        self.volumes.values().filter(|volume| self.is_ours(volume))
    }

    fn waiting(&self, message: String) -> Action {
        self.wait(message)
    }

    fn volume_of(&self, claim: &Claim) -> Option<&Volume> {
        self.volumes.get(claim.volume.as_ref()?).filter(|volume| volume.is_bound_to(&claim.version.uid))
    }

    fn names(&self, volume: &Volume) -> bool {
        volume.name == self.journal.from || self.journal.to.as_ref() == Some(&volume.name)
    }

    fn failing_the_swap(&self, obstacle: Finding) -> Option<Action> {
        (self.journal.stage == Stage::Swapping).then(|| self.fail(obstacle))
    }

    fn set_aside(&self, volume: &Volume) -> Action {
        let journal = self.journal;
        let mark =
            mark_for(volume, &journal.header.set, Role::SetAside, journal.set_aside_for.until(self.now));
        let mut patch = set_aside(volume, VolumeMark { moved: self.moved(volume, journal.arrived), ..mark });
        if volume.name == journal.from && journal.metadata.is_object() {
            patch = saving(patch, Some(&journal.saved_claim()));
        }
        patch_volume("set it aside", volume, patch)
    }

    fn retaining(&self, volume: &Volume) -> Value {
        let moved = self.moved(volume, true);
        retain(VolumeMark { moved, ..mark_for(volume, &self.journal.header.set, Role::Migrating, None) })
    }
}
