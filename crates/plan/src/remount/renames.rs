//! Giving a volume the claim of its template's new name, with no copy.
//!
//! ```text
//! volume Retain -> old claim deleted -> volume reserved -> new claim made, or woken -> bound -> own policy back
//! ```

use claimkeeper_api::model::{
    Claim, ObjectId, Phase, ReclaimPolicy, Retention, Role, SavedClaim, Volume, template_in,
};
use claimkeeper_api::{Finding, Reason, TemplateNames, keys};
use serde_json::json;

use super::journal::Move;
use super::prepare::{other_user, renamed_claims};
use super::steps::ObservedRemount;
use crate::dry_run::Resource;
use crate::operation::steps::{self, patch_claim, patch_volume};
use crate::operation::{Action, OrAction, Read};
use crate::recover::{mark_for, retain_as, saving, set_aside};

impl ObservedRemount<'_> {
    pub(super) fn claim(&self, name: &str) -> Option<&Claim> {
        self.claims.iter().find(|claim| claim.id.name == name)
    }

    fn template_of<'a>(&self, claim: &'a str) -> &'a str {
        template_in(claim, &self.journal.header.set.name).unwrap_or_default()
    }

    fn counts(&self, it: &Move) -> bool {
        let template = self.template_of(&it.to);
        self.observed.set().map_or(self.journal.templates.iter().any(|name| name == template), |set| {
            set.template(template).is_some()
        })
    }

    /// The claims of a rename that is on its way, or lost with its journal, which are not yet in this one.
    fn strays(&self) -> impl Iterator<Item = (u32, &Claim)> {
        let is_stray = |claim: &&Claim| {
            claim.awaits_rename() && self.journal.renames.moves.iter().all(|it| it.to != claim.id.name)
        };
        self.claims
            .iter()
            .filter(is_stray)
            .filter_map(|claim| Some((self.observed.set()?.place_of(&claim.id.name)?.1, claim)))
    }

    fn volume(&self, name: &str) -> Result<Option<&Volume>, Read> {
        let volumes = self.observed.reads.volumes.as_ref().ok_or_else(|| {
            let named = self.journal.renames.moves.iter().map(|it| it.volume.clone());
            Read::Volumes(named.chain(self.strays().filter_map(|(_, claim)| claim.volume.clone())).collect())
        })?;
        Ok(volumes.get(name))
    }

    /// A journal and a claim are input, so with no person at hand the set's policy or its last change must name the rename.
    pub(super) fn has_consent(&self, it: &Move) -> Result<bool, Read> {
        let (from, to) = (self.template_of(&it.from), self.template_of(&it.to));
        let undo = self.observed.set().and_then(TemplateNames::undoing).unwrap_or_default();
        Ok(undo.renames(from, to) || self.observed.rules()?.templates.renames(from, to))
    }

    fn drop_move(&self, it: &Move, warning: Option<Finding>) -> Action {
        self.save(|journal| {
            journal.renames.moves.retain(|other| other != it);
            journal.renames.held.retain(|name| *name != it.to);
            journal.warnings.extend(warning);
        })
    }

    /// Passes once the journal has each rename that is outstanding, and no other.
    pub(super) fn sort_moves(&self) -> OrAction {
        if let Some(it) = self.journal.renames.moves.iter().find(|it| !self.counts(it)) {
            return Err(
                match self.claim(&it.to).filter(|claim| claim.awaits_rename() && !claim.terminating) {
                    Some(claim) => {
                        steps::delete_claim("give up a name that the set does not have after all", claim)
                    }
                    None => self.drop_move(it, None),
                },
            );
        }
        for (ordinal, claim) in self.strays() {
            let volume = claim.volume.as_deref().map(|name| self.volume(name)).transpose()?.flatten();
            let Some((volume, holder)) = volume.and_then(|it| Some((it, it.claim.as_ref()?))) else {
                continue;
            };
            let it = Move {
                ordinal,
                volume: volume.name.clone(),
                from: holder.name.clone(),
                to: claim.id.name.clone(),
            };
            let is_reserved = *holder == claim.id;
            if holder.namespace == claim.id.namespace
                && (is_reserved || !self.observed.options.unattended || self.has_consent(&it)?)
            {
                return Err(self.save(|journal| journal.renames.moves.push(it)));
            }
        }
        Ok(())
    }

    /// What would keep the old claim from going once its pod has stopped.
    pub(super) fn obstacle_to(&self, it: &Move) -> Result<Option<Finding>, Read> {
        let held =
            self.claim(&it.from).and_then(|claim| claim.obstacle().or_else(|| claim.held_by_finalizer()));
        let volume = self.volume(&it.volume)?.and_then(Volume::obstacle);
        Ok(held.or(volume).or_else(|| other_user(self.pods, &it.from, &self.journal.pod(it.ordinal))))
    }

    /// The next step of a rename whose pod has stopped. The last one takes it out of the journal.
    pub(super) fn rename(&self, it: &Move) -> OrAction<Action> {
        let set = &self.journal.header.set;
        let (old, new) = (self.claim(&it.from).filter(|_| it.from != it.to), self.claim(&it.to));
        let id = ObjectId::new(&set.namespace, &it.to);
        // A journal must not reach a volume that is not this replica's.
        let is_replicas = |name: &str| name.ends_with(&format!("-{}", self.journal.pod(it.ordinal)));
        let is_ours = |volume: &&Volume| {
            volume.claim.as_ref().is_some_and(|claim| {
                claim.namespace == set.namespace && [&it.from, &it.to].contains(&&claim.name)
            }) && is_replicas(&it.from)
                && (volume.mark.as_ref().is_some_and(|mark| mark.set_id() == *set)
                    || old.into_iter().chain(new).any(|claim| claim.volume.as_ref() == Some(&volume.name)))
        };
        let Some(volume) = self.volume(&it.volume)?.filter(is_ours) else {
            return Ok(self.without_volume(it, new));
        };
        let is_marked =
            volume.role() == Some(Role::Migrating) && volume.reclaim_policy == ReclaimPolicy::Retain;
        if let Some(new) = new
            .filter(|new| new.phase == Phase::Bound && volume.bound && volume.is_bound_to(&new.version.uid))
        {
            steps::release_volumes([volume].into_iter().filter(|_| is_marked && !new.terminating))?;
            if new.labels.has(keys::TRANSFER) {
                let patch = json!({"metadata": {"labels": { keys::TRANSFER: null }, "annotations": { keys::FENCE: null }}});
                return Ok(patch_claim("leave no label of the rename on it", new, patch));
            }
            return Ok(self.drop_move(it, None));
        }
        let is_for_it =
            |claim: &Claim| claim.volume.as_ref().map_or(claim.awaits_rename(), |name| *name == volume.name);
        if new.is_some_and(|new| !new.terminating && !is_for_it(new)) {
            if is_marked && old.is_none_or(|old| old.terminating) {
                return Ok(patch_volume(
                    "set it aside",
                    volume,
                    set_aside(volume, mark_for(volume, set, Role::SetAside, None)),
                ));
            }
            steps::release_volumes([volume].into_iter().filter(|_| is_marked && volume.bound))?;
            let message = format!(
                "claim {} was made on another volume, so the data of {} stays on {}",
                it.to, it.from, volume.name
            );
            let next = format!("claimkeeper unused -n {}", set.namespace);
            return Ok(self.drop_move(it, Some(Finding::new(Reason::NameTaken, message).next(next))));
        }
        let old = old.filter(|old| old.volume.as_ref() == Some(&volume.name));
        if !is_marked {
            let whole = self
                .observed
                .reads
                .named_claims
                .as_ref()
                .ok_or_else(|| Read::NamedClaims(vec![it.from.clone()]))?;
            let saved = whole
                .get(&it.from)
                .map(|(_, raw)| SavedClaim::of(raw))
                .or(volume.saved_claim.as_deref().cloned());
            let patch = saving(retain_as(volume, set, Role::Migrating, None), saved.as_ref());
            return Ok(patch_volume("keep its disk while it has no claim", volume, patch));
        }
        if let Some(old) = old {
            self.obstacle_to(it)?.map_or(Ok(()), |obstacle| Err(Action::wait(obstacle)))?;
            return Ok(match old.terminating {
                true => self.wait(it.ordinal, format!("waiting for claim {} to go", it.from)),
                false => steps::delete_claim("free its volume, which is Retain", old),
            });
        }
        if volume.claim.as_ref() != Some(&id)
            || volume.claim_uid.as_ref().is_some_and(|uid| new.is_none_or(|new| new.version.uid != *uid))
        {
            // In one patch, so that it is never open to another claim.
            let reserved = json!({"name": it.to, "uid": null, "resourceVersion": null});
            return Ok(patch_volume(
                "reserve it for the claim's new name",
                volume,
                json!({"spec": {"claimRef": reserved}}),
            ));
        }
        let binding = self.wait(it.ordinal, format!("waiting for {} to be bound to {}", it.to, volume.name));
        let Some(new) = new else {
            let claims =
                renamed_claims(&volume.saved_claim.as_deref().cloned().unwrap_or_default(), &id, volume);
            return Ok(match volume.bound || volume.released {
                true => binding,
                false => steps::create(
                    "give the replica its volume under the new name",
                    Resource::Claim,
                    &id.namespace,
                    claims,
                ),
            });
        };
        // The binder looks at a claim again only when that changes, or after 15 s.
        let whole = self
            .observed
            .reads
            .named_claims
            .as_ref()
            .ok_or_else(|| Read::NamedClaims(vec![it.to.clone()]))?;
        let edition = &volume.version.resource_version;
        let is_woken =
            whole.get(&it.to).is_none_or(|(_, raw)| raw["metadata"]["annotations"][keys::FENCE] == **edition);
        Ok(match is_woken || volume.claim_uid.is_some() || new.terminating {
            true => binding,
            false => patch_claim(
                "have it bound now",
                new,
                json!({"metadata": {"annotations": { keys::FENCE: edition }}}),
            ),
        })
    }

    /// The replica must not start empty unasked, so its new name stays taken or held.
    fn without_volume(&self, it: &Move, new: Option<&Claim>) -> Action {
        // Under `whenScaled: Delete`, the volume of a replica that was scaled down is meant to go.
        if self
            .observed
            .set()
            .is_some_and(|set| set.when_scaled == Retention::Delete && !set.ordinals.contains(&it.ordinal))
        {
            return match new.filter(|claim| claim.awaits_rename() && !claim.terminating) {
                Some(claim) => {
                    steps::delete_claim("give up the name of a replica that was scaled down", claim)
                }
                None => self.drop_move(it, None),
            };
        }
        let ObjectId { namespace, name } = &self.journal.header.set;
        let message =
            format!("volume {} of claim {} is gone, or is no longer this replica's", it.volume, it.from);
        let is_held = self.journal.renames.held.contains(&it.to);
        let way_on = match new.filter(|claim| claim.awaits_rename()) {
            Some(_) => format!("kubectl delete pvc {} -n {namespace}", it.to),
            None if is_held && !self.observed.options.abandon => {
                format!("claimkeeper resume {name} -n {namespace} --abandon")
            }
            None => return self.drop_move(it, Some(Finding::new(Reason::ClaimLost, message))),
        };
        let next = format!(
            "bring the volume back; or, to start {} on an EMPTY one: {way_on}",
            self.journal.pod(it.ordinal)
        );
        Action::wait(Finding::new(Reason::ClaimLost, message).next(next))
    }
}
