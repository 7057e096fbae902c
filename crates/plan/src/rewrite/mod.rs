//! Rewrites a set's claim templates by deleting the set and creating it again around its running pods.
//!
//! ```text
//!  Planned    wait for the controller and any rollout -> dry runs -> volumes Retain
//!     |       -> temporary edits (whenDeleted: Retain) -> wait until the controller has read them
//!  Deleting   finalizer -> orphan delete -> wait for the garbage collector -> remove owner references
//!     |
//!  Sealed     seal on a revision -> newer volumes Retain -> remove the finalizer + create -> field owners back
//!     |       -> record that it is back -> wait for adoption -> reclaim policies back -> remove the seal
//!  (closed, or handed to a remount if templates are added, removed or renamed)
//! ```

mod closing;
mod copy;
mod dry_runs;
mod fields;
mod journal;
mod owners;
mod temporary_edits;
mod trust;
mod volumes;

use claimkeeper_api::model::{Meta, ObjectId, Set};
use claimkeeper_api::{Finding, Reason, State, keys};
use serde_json::{Value, json};

pub use copy::SetCopy;
pub use dry_runs::{RewriteAnswers, RewriteCheck, pods_of_spare, preparing_edit, under_spare_name};
pub(crate) use fields::{Path, owned_path};
pub use journal::{Phase, Rewrite, has_temporary_edits, missing_journal};
pub use owners::rival_writer;
pub(crate) use owners::without_others_fields;
pub(crate) use owners::{Owner, Owners};
pub(crate) use temporary_edits::only_undoes;

use crate::dry_run::{Request, Resource, Verb};
use crate::operation::steps::write_all;
use crate::operation::{Action, Check, Dependent, Exposure, LiveSet, Observed, OrAction, Read, Write};
use crate::remount::{self, Preparation};
use crate::{Intent, TemplateRule, rollout, template};

/// How often someone may put the old templates back before Claimkeeper stops and names them.
const MAX_SETBACKS: u32 = 3;

struct ObservedRewrite<'a> {
    journal: &'a Rewrite,
    observed: &'a Observed,
}

impl ObservedRewrite<'_> {
    fn decide(&self) -> OrAction<Action> {
        let Some(live) = &self.observed.set else { return self.absent() };
        if let Some(unreadable) = live.set.obstacle() {
            Ok(Action::wait(unreadable))
        } else if live.set.version.uid != self.journal.uid {
            self.replaced(live)
        } else if live.set.terminating {
            self.terminating(live)
        } else {
            self.present(live)
        }
    }

    fn present(&self, live: &LiveSet) -> OrAction<Action> {
        let (LiveSet { set, raw }, journal) = (live, self.journal);
        let intent = &journal.intent;
        let outdated = journal.follows_pending()
            && !(journal.is_wanted_by(set)
                && (!self.observed.options.unattended || self.has_consent(set)?));
        if self.observed.options.abandon {
            // A run that goes on must then save the journal, which stops this one before it releases that run's volumes.
            self.undo_edits()?;
            self.save(|it| it.phase = Phase::Planned)?;
        }
        if self.observed.options.abandon || outdated || journal.only_undoes() {
            return self.close(None);
        }
        self.verify_intent(live)?;
        if journal.copy.is_none() {
            return self.close(None);
        }
        if *set.templates == *intent.templates {
            return self.fulfilled(set);
        }
        let refusal = template::left_alone(set, TemplateRule::Rewrite);
        if let Some(refusal) = refusal.or_else(|| remount::refusal(set, intent)) {
            return self.close(Some(refusal));
        }
        if let Some(finalizer) = template::foreign_finalizer(set) {
            return self.undo_and_wait(finalizer);
        }
        if !set.is_observed() {
            return Ok(wait_for_controller("has not read the set's latest change yet"));
        }
        if !intent.consent.during_rollout
            && !remount::undoes(set, intent)
            && let Some(rollout) = rollout::in_progress(set, self.observed.set_pods()?)
        {
            return self.undo_and_wait(rollout);
        }
        let copy = SetCopy::of(live, journal);
        match self.check(&copy)? {
            RewriteCheck::Impossible(obstacle) => return self.undo_and_wait(obstacle.clone()),
            RewriteCheck::Needless => return self.fulfilled(set),
            RewriteCheck::UpdateInPlace => {
                self.undo_edits()?;
                return Ok(edit(
                    "update the claim templates",
                    set,
                    temporary_edits::update_in_place(raw, intent),
                ));
            }
            RewriteCheck::Recreate => {}
        }
        self.prepare_remount(live, &copy)?;
        self.retain_volumes(set)?;
        if !temporary_edits::are_in_place(set, raw, intent) {
            return Ok(edit(
                "have its controller read whenDeleted: Retain before the set is deleted",
                set,
                temporary_edits::make(set, raw, intent),
            ));
        }
        self.save(|it| (it.phase, it.copy) = (Phase::Deleting, Some(copy)))?;
        if !set.has_finalizer(keys::REWRITE_FINALIZER) {
            let patch = json!({"metadata": {"finalizers": [keys::REWRITE_FINALIZER]}});
            return Ok(edit("keep the set readable once it is deleted", set, patch));
        }
        let delete = Request::new(Resource::Set, &set.id, Verb::Orphan(set.version.clone()));
        Ok(Write { exposure: Exposure::Terminating, ..Write::all("replace it and keep its pods", [delete]) }
            .into())
    }

    /// Passes once the set may get templates of other names.
    fn prepare_remount(&self, live: &LiveSet, copy: &SetCopy) -> OrAction {
        if self.journal.intent.names.is_empty() {
            return Ok(());
        }
        let preparation = Preparation::new(self.journal, self.observed, live)?;
        let mut obstacle = self.observed.obstacle_to(preparation.dry_runs(&copy.manifest)?)?;
        if obstacle.is_none() {
            obstacle = preparation.budget()?;
        }
        if obstacle.is_none() {
            obstacle = preparation.take_names()?;
        }
        let Some(obstacle) = obstacle else { return Ok(()) };
        if self.journal.is_handed_back && preparation.resize_awaits_pod() {
            return Err(self.close(None)?);
        }
        let is_closed = obstacle.reason == Reason::OutsideWindow;
        Err(match self.journal.follows_pending() && self.observed.options.unattended {
            // The set remembers its change, and the lock is not kept for days.
            true if is_closed => self.close(None)?,
            false if is_closed || obstacle.state() == State::Blocked => self.close(Some(obstacle))?,
            _ => self.undo_and_wait(obstacle)?,
        })
    }

    /// Our finalizer keeps the set readable, so every deploy until it is removed gets into the copy.
    fn terminating(&self, live: &LiveSet) -> OrAction<Action> {
        let set = &live.set;
        if !set.has_finalizer(keys::REWRITE_FINALIZER) {
            return match self.journal.phase {
                Phase::Planned => self.close(Some(deleted_by_another())),
                // Once it has gone, the revisions that it leaves show whether it is meant to stay away.
                Phase::Deleting | Phase::Sealed => Ok(wait("the set is terminating")),
            };
        }
        self.verify_intent(live)?;
        // Claimkeeper never deletes in the foreground.
        if set.has_finalizer("foregroundDeletion") {
            self.save(|it| it.phase = Phase::Planned)?;
            return Ok(Write::all("let someone else's delete finish", [remove_finalizer(set)]).into());
        }
        // An earlier journal deleted the set, and is gone. This one has no templates to give it, so it keeps its own.
        if self.journal.copy.is_none() {
            let intent = Intent { templates: set.templates.to_vec(), ..self.journal.intent.clone() };
            let again = Rewrite::for_templates(live, intent).superseding(self.journal);
            return Ok(Action::save(again.leaving_pending()));
        }
        if set.has_finalizer("orphan") {
            return Ok(wait("waiting for the garbage collector to let go of the pods"));
        }
        if let Some(finalizer) = template::foreign_finalizer(set) {
            return Ok(Action::wait(finalizer.next("have its owner remove it; the set is then re-created")));
        }
        // The garbage collector orphans only the dependents that it has seen.
        let dependents = self.observed.reads.dependents.as_ref().ok_or(Read::Dependents)?;
        let orphan = |Dependent { resource, meta }: &Dependent| {
            let kept: Vec<_> =
                meta.owner_references.iter().filter(|owner| owner["uid"] != *set.version.uid).collect();
            self.patch(*resource, meta, json!({"metadata": {"ownerReferences": kept}}))
        };
        let owned = dependents.iter().filter(|it| it.meta.is_owned_by(&set.version.uid));
        write_all("keep it from being deleted with the set", owned.map(orphan))?;
        let copy = SetCopy::of(live, self.journal);
        // Rights and admission may have changed since the delete, and a terminating set is better than an absent one.
        if let RewriteCheck::Impossible(obstacle) = self.check(&copy)?
            && obstacle.reason == Reason::CannotRecreate
        {
            return Ok(Action::wait(obstacle.clone().next("put that right, and resume")));
        }
        let manifest = copy.manifest.clone();
        self.save(|it| (it.phase, it.copy) = (Phase::Sealed, Some(copy)))?;
        self.add_seal()?;
        // A claim may have been bound, or a deploy have needed it again, since the delete.
        self.retain_volumes(set)?;
        Ok(self.create(Some(remove_finalizer(set)), manifest))
    }

    fn absent(&self) -> OrAction<Action> {
        let Some(copy) = self.journal.copy.as_ref().filter(|_| self.journal.explains_absence()) else {
            return self.close(Some(deleted_by_another()));
        };
        match self.verify_copy() {
            // A verified copy is created even when the operation is abandoned, since it may be the only one.
            Ok(()) => Ok(self.create(None, copy.manifest.clone())),
            Err(Action::Wait { .. }) if self.observed.options.abandon => self.close(None),
            Err(action) => Err(action),
        }
    }

    /// A set of this name exists again, by our create or someone else's.
    fn replaced(&self, live: &LiveSet) -> OrAction<Action> {
        let (LiveSet { set, raw }, journal, options) = (live, self.journal, &self.observed.options);
        // From then on no run creates the set, so a user's delete stands.
        let record_return = || self.save(|it| it.came_back = true);
        // Our own copy has no temporary edits, so this set was made from another, as from a backup. The work begins
        // again on it or, if the edits were made for another intent, is only undone.
        if has_temporary_edits(set) {
            self.remove_seal()?;
            let again = match temporary_edits::are_for(raw, &journal.intent) {
                true => Rewrite::for_templates(live, journal.intent.clone()),
                false => Rewrite::for_undoing(set, &[]),
            };
            return Ok(Action::save(again.superseding(journal)));
        }
        let Some(copy) = journal.copy.as_ref().filter(|_| journal.phase != Phase::Planned) else {
            return self.close(Some(deleted_by_another()));
        };
        if set.terminating {
            return record_return().and_then(|()| self.close(Some(deleted_by_another())));
        }
        let verify = || if options.unattended { self.verify_copy() } else { Ok(()) };
        if let Some(patch) = owners::restoring_patch(raw, &copy.owners) {
            return verify().map(|()| edit("give its fields back to their owners", set, patch));
        }
        if options.abandon {
            return self.close(None);
        }
        record_return()?;
        if !set.is_observed() {
            return Ok(wait_for_controller("has not read the re-created set yet"));
        }
        let mut own_pods =
            self.observed.set_pods()?.iter().filter(|pod| set.pod_ordinal(&pod.name).is_some());
        if own_pods.any(|pod| pod.controller_uid.is_none() && !pod.terminating) {
            return Ok(wait_for_controller("has not adopted every pod yet"));
        }
        // Any templates but the old ones are ours, or a deploy's that must not be undone.
        if *set.templates != *journal.previous_templates || journal.follows_pending() {
            return self.close(None);
        }
        if journal.setbacks >= MAX_SETBACKS {
            let message =
                format!("{} keeps creating the set with its old claim templates", Owners::of(raw).names());
            let next = format!("put the new size in {} first", set.source());
            return self.close(Some(Finding::new(Reason::Contested, message).next(next)));
        }
        verify()?;
        let mut again = Rewrite::for_templates(live, journal.intent.clone()).superseding(journal);
        again.setbacks = journal.setbacks + 1;
        Ok(Action::save(again))
    }

    fn check(&self, copy: &SetCopy) -> OrAction<&RewriteCheck> {
        match &self.observed.rewrite_check {
            Some((manifest, check)) if manifest["spec"] == copy.manifest["spec"] => Ok(check),
            _ => Err(Action::DryRun(Check::Rewrite(copy.manifest.clone()))),
        }
    }

    /// Passes once the journal has this change.
    fn save(&self, change: impl FnOnce(&mut Rewrite)) -> OrAction {
        let mut journal = self.journal.clone();
        change(&mut journal);
        if journal == *self.journal { Ok(()) } else { Err(Action::save(journal)) }
    }

    /// The set is absent between the two requests, so nothing is read in between.
    fn create(&self, remove_finalizer: Option<Request>, manifest: Value) -> Action {
        let create = Request::new(Resource::Set, &self.journal.header.set, Verb::Create(manifest));
        let write = Write::all(
            "replace the deleted set with one that has the new claim templates",
            remove_finalizer.into_iter().chain([create]),
        );
        Write { exposure: Exposure::Absent, ..write }.into()
    }

    fn patch(&self, resource: Resource, meta: &Meta, patch: Value) -> Request {
        let id = ObjectId::new(&self.journal.header.set.namespace, &meta.name);
        Request::new(resource, &id, Verb::Patch(meta.version(), patch))
    }
}

pub fn remove_finalizer(set: &Set) -> Request {
    Request::patch_set(set, without_our_finalizer(set))
}

fn without_our_finalizer(set: &Set) -> Value {
    let others: Vec<_> = set.finalizers.iter().filter(|name| *name != keys::REWRITE_FINALIZER).collect();
    json!({"metadata": {"finalizers": others}})
}

fn edit(why: &'static str, set: &Set, patch: Value) -> Action {
    Write { exposure: Exposure::Edited, ..Write::all(why, [Request::patch_set(set, patch)]) }.into()
}

fn deleted_by_another() -> Finding {
    Finding::new(Reason::SetDeleted, "someone else deleted the set, so the rest of the operation is dropped")
}

fn wait(message: &str) -> Action {
    Action::wait(Finding::new(Reason::RewriteInProgress, message))
}

fn wait_for_controller(what: &str) -> Action {
    Action::wait(Finding::new(Reason::ControllerBehind, format!("the StatefulSet controller {what}")))
}
