//! The stages of a restore, over all of its claims.

use claimkeeper_api::model::{ObjectId, Pod, SavedClaim};
use claimkeeper_api::{Finding, Reason, Span, State};
use serde_json::{Value, json};

use super::observed::ObservedClaim;
use super::swap::PROVISION;
use super::{NewVolume, ObservedRestore, Restore, RestoreStage, Scope};
use crate::dry_run::{Request, Resource, Verb};
use crate::migrate::hold_probe;
use crate::operation::{Action, CREATE_CLAIM, OrAction, Outcome, Read, Swap, steps};

const STOP: &str = "take the pods off their claims";
const GROW: &str = "give the claim the size that it had before the restore";
/// A restore that an operator found much later than this would surprise whoever has asked for it.
const BEGUN_WITHIN: Span = Span::minutes(60);

impl ObservedRestore<'_> {
    pub(super) fn decide(&self) -> OrAction<Action> {
        self.interruption()?;
        let journal = self.journal;
        match journal.stage {
            RestoreStage::Provisioning => {
                self.for_each(|claim| claim.provision())?;
                Ok(journal.enter(RestoreStage::Waiting, |it| {
                    for (part, temporary) in
                        it.claims.iter_mut().zip(self.parts().map(|claim| claim.temporary))
                    {
                        part.to = temporary.and_then(|claim| claim.volume.clone()).or(part.to.take());
                    }
                }))
            }
            RestoreStage::Waiting => self.await_turn(),
            RestoreStage::Stopping => self.stop(),
            RestoreStage::Swapping => {
                if let Some(pod) = self.users().first() {
                    let message = format!("pod {} got past the hold", pod.name);
                    return Ok(
                        journal.fail(Finding::new(Reason::CannotRestore, message).next("claimkeeper doctor"))
                    );
                }
                self.for_each(|claim| claim.swap())?;
                Ok(journal.enter(RestoreStage::Starting, |it| it.arrived = true))
            }
            RestoreStage::Reverting => {
                if self.parts().any(|claim| claim.original().is_none()) {
                    self.stop_pods()?;
                }
                self.for_each(|claim| claim.revert())?;
                // Before the hold is lifted, or a claim that the set's controller makes could get a reserved volume.
                self.for_each(|claim| claim.settle_volumes())?;
                Ok(journal.enter(RestoreStage::Starting, |_| ()))
            }
            RestoreStage::Starting => self.start(),
            RestoreStage::Clearing => self.clear(),
        }
    }

    /// Passes unless something has happened that ends the restore early.
    fn interruption(&self) -> OrAction {
        let (journal, observed) = (self.journal, self.observed);
        let (ObjectId { namespace, name }, stage) = (&journal.header.set, journal.stage);
        if journal.header.is_restored() && stage != RestoreStage::Clearing {
            let failure = Finding::new(
                Reason::RestoredFromBackup,
                "the journal came back from a backup, so the claims stay as they are",
            );
            return Err(journal.enter(RestoreStage::Clearing, |it| {
                (it.failure, it.turn, it.prepared) = (Some(failure), None, Vec::new())
            }));
        }
        if !observed.is_authorised() {
            let message = "a journal asks for claims to be replaced, and nothing shows that its writer had the rights for it";
            let next =
                format!("if it is meant: claimkeeper resume {name} -n {namespace}; if not, add --abandon");
            return Err(Action::Wait {
                reason: Finding::new(Reason::JournalUnverified, message).next(next),
                deadline: Some(jiff::Timestamp::MAX),
            });
        }
        let is_stale = journal
            .header
            .saved
            .is_some_and(|at| BEGUN_WITHIN.after(journal.provision_within.after(at)) < observed.now);
        // A quota goes on counting a deleted claim for a moment, and the first choice of a new claim has a second.
        let is_final = |(why, words): &(&&str, &String)| match stage {
            RestoreStage::Swapping if words.contains("quota") => false,
            _ => ![PROVISION, CREATE_CLAIM].contains(why),
        };
        let failure = match stage {
            _ if stage > RestoreStage::Swapping => return Ok(()),
            _ if observed.options.abandon => {
                Finding::new(Reason::RestoreCalledOff, "the restore was called off")
            }
            _ if let Some((why, words)) =
                observed.refusals.iter().find(is_final).filter(|_| stage != RestoreStage::Waiting) =>
            {
                let message = format!("Claimkeeper could not {why}: {words}");
                match words.contains("exceeded quota") {
                    true => Finding::new(Reason::QuotaExceeded, message)
                        .next(format!("raise it: kubectl edit resourcequota -n {namespace}")),
                    false => Finding::denied(message),
                }
            }
            RestoreStage::Swapping => return Ok(()),
            RestoreStage::Provisioning | RestoreStage::Waiting if is_stale && observed.options.unattended => {
                Finding::new(
                    Reason::DeadlinePassed,
                    "the restore was left unfinished for too long to stop pods with nobody at hand",
                )
            }
            _ if let Some(changed) = self.parts().find_map(|claim| claim.change()) => changed,
            _ => return Ok(()),
        };
        Err(journal.fail(failure))
    }

    pub(super) fn hold_probe(&self) -> Result<Value, Read> {
        let ranges = self.observed.reads.limit_ranges.as_deref().ok_or(Read::LimitRanges)?;
        let claim = self.journal.claims.first().map_or("", |part| &part.name);
        Ok(hold_probe(&self.journal.id, claim, &self.observed.options, ranges))
    }

    /// One version of the journal holds all of its claims, so a test of one shows it for each.
    fn is_held(&self) -> OrAction<bool> {
        steps::is_held(self.observed, &self.journal.header.set, self.hold_probe()?)
    }

    pub(super) fn stop_request(&self, pod: &Pod) -> Request {
        match self.journal.scope {
            Scope::Replica => Request::evict(pod),
            Scope::Set | Scope::Standalone => Request::new(
                Resource::Pod,
                &ObjectId::new(&pod.namespace, &pod.name),
                Verb::Delete(pod.version.clone()),
            ),
        }
    }

    /// Passes once the hold is in force and no pod names a claim.
    fn stop_pods(&self) -> OrAction {
        if !self.is_held()? {
            return Err(self.wait(steps::AWAITING_HOLD));
        }
        self.stranger().map_or(Ok(()), |stranger| Err(Action::wait(stranger)))?;
        let users = self.users();
        steps::write_all(
            STOP,
            users.iter().filter(|pod| !pod.terminating).map(|pod| self.stop_request(pod)),
        )?;
        if users.is_empty() { Ok(()) } else { Err(self.wait("waiting for the pods to stop")) }
    }

    fn stop(&self) -> OrAction<Action> {
        let (journal, users) = (self.journal, self.users());
        // The run that allowed the stop may have been killed long ago.
        if !users.is_empty() && users.iter().all(|pod| !pod.terminating) {
            self.window()?.map_or(Ok(()), |closed| Err(journal.fail(closed)))?;
            self.peers_allow()?;
        }
        self.stop_pods()?;
        self.unplanned_claim()?.map_or(Ok(()), |failure| Err(journal.fail(failure)))?;
        match self.observed.obstacle_to(self.dry_runs()?)? {
            Some(obstacle) if obstacle.state() == State::Blocked => return Ok(journal.fail(obstacle)),
            Some(passing) => return Ok(Action::wait(passing)),
            None => {}
        }
        Ok(journal.enter(RestoreStage::Swapping, |it| {
            it.stopped_at = Some(self.observed.now);
            for (part, observed) in it.claims.iter_mut().zip(self.parts()) {
                let Some((claim, raw)) = observed.claim else { continue };
                part.from = observed.volume_of(claim).map(|volume| volume.name.clone());
                (part.saved, part.request, part.size) =
                    (SavedClaim::of(raw), claim.request, part.size.max(claim.request));
            }
        }))
    }

    /// A driver that restores only at the old size, and an undo, can leave a claim smaller than it was.
    fn grow(&self) -> OrAction {
        let journal = self.journal;
        let is_short = |it: &ObservedClaim| {
            it.part.new != NewVolume::Empty && it.named().is_some_and(|claim| claim.request < it.part.size)
        };
        let Some(first) =
            self.parts().find(is_short).filter(|_| journal.arrived && journal.warnings.is_empty())
        else {
            return Ok(());
        };
        if let Some(words) = self.observed.refusals.get(GROW) {
            let message = format!(
                "claim {} could not be grown to the {} that it had: {words}",
                first.part.name, first.part.size
            );
            return Err(journal
                .enter(journal.stage, |it| it.warnings.push(Finding::new(Reason::BelowWanted, message))));
        }
        self.for_each(|it| match it.named().filter(|_| is_short(&it)) {
            Some(claim) => Err(steps::patch_claim(
                GROW,
                claim,
                json!({"spec": {"resources": {"requests": {"storage": it.part.size}}}}),
            )),
            None => Ok(()),
        })
    }

    fn start(&self) -> OrAction<Action> {
        let journal = self.journal;
        let pods: Vec<_> =
            self.ordinals().into_iter().filter(|it| self.is_needed(*it)).map(|it| self.pod(it)).collect();
        if pods.contains(&None) {
            if self.is_held()? {
                return Ok(self.wait(Restore::LIFTING));
            }
            // The controller has been refused, and is backing off.
            steps::wake_replica_sets(self.observed, &journal.controllers, Some(&journal.id))?;
            self.set.map(|set| steps::wake_controller(set, &journal.id, "")).transpose()?;
        }
        self.grow()?;
        if self.observed.options.abandon
            || pods.iter().flatten().filter(|pod| pod.is_serving()).count() == pods.len()
        {
            return Ok(journal.enter(RestoreStage::Clearing, |_| ()));
        }
        let ObjectId { namespace, name } = &journal.header.set;
        let next = format!(
            "the set has no other work until this ends; to go on waiting: claimkeeper resume {name} -n {namespace}; to end it now, add --abandon; see why: claimkeeper explain {} -n {namespace}",
            journal.subject()
        );
        Ok(Action::wait(journal.says("waiting for the pods to be Ready").next(next)))
    }

    fn clear(&self) -> OrAction<Action> {
        let journal = self.journal;
        self.for_each(|claim| claim.settle_volumes())?;
        self.for_each(|claim| claim.remove_labels())?;
        steps::remove_wake_token(self.set)?;
        steps::wake_replica_sets(self.observed, &journal.controllers, None)?;
        self.after_start()?;
        steps::leave_to_the_command(
            self.observed,
            &journal.header,
            journal.failure.as_ref().or(journal.warnings.first()),
        )?;
        let success = journal.arrived.then(|| journal.success());
        let failure = journal.failure.clone().map(|failure| match &success {
            Some(success) => Finding {
                message: format!("{}; {}", failure.message, success.message),
                next: Some(format!(
                    "see why: claimkeeper explain {} -n {}; to go back: {}",
                    journal.subject(),
                    journal.header.set.namespace,
                    journal.undo_command()
                )),
                ..failure
            },
            None if failure.reason == Reason::RestoredFromBackup => failure,
            None => Finding {
                message: format!("{}; every claim is on the volume that it had", failure.message),
                ..failure
            },
        });
        Ok(Outcome { success, failure, warnings: journal.warnings.clone(), set_uid: None }.into())
    }
}
