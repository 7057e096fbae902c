//! Taking the replicas in turn.

use claimkeeper_api::model::{Claim, ObjectId, Phase, Pod, Set, template_in};
use claimkeeper_api::{Finding, Reason, Span, TemplateNames};

use super::journal::Move;
use super::names::would_start_empty;
use super::{Remount, refusal, undoes};
use crate::dry_run::{Request, Resource, replica_pod};
use crate::operation::{
    Action, HookSubject, LiveSet, Observed, OrAction, Outcome, Peers, RESTART_TIME, Read, Refusal, Replica,
    Stop, Turn, may_disrupt, steps,
};
use crate::rewrite::Rewrite;
use crate::{Consent, Intent, TemplateRule};

/// A controller that can roll these pods itself takes the next one within this time, and must not race with us.
const CONTROLLER_TIME: Span = Span::seconds(2);
/// How long a replica may be without a pod before the controller is taken not to create one.
const CREATION_TIME: Span = Span::seconds(10);

pub(super) struct ObservedRemount<'a> {
    pub journal: &'a Remount,
    pub observed: &'a Observed,
    /// Both are the namespace's.
    pub pods: &'a [Pod],
    pub claims: &'a [Claim],
}

pub(super) fn hooks_of<'a>(
    journal: &Remount,
    observed: &'a Observed,
    set: Option<&Set>,
    ordinal: u32,
    pod: Option<&'a Pod>,
) -> Result<Turn<'a>, Read> {
    let templates = set.into_iter().flat_map(|set| &set.templates);
    let claims = templates.map(|it| format!("{}-{}", it.name, journal.pod(ordinal))).collect();
    let stop = Stop {
        subject: HookSubject { operation: "TemplateChange", ordinal: Some(ordinal), claims },
        running: pod.filter(|pod| pod.is_running()),
        is_needed: set.is_some_and(|set| set.ordinals.contains(&ordinal)),
        empties: false,
        expected: RESTART_TIME,
        settle: journal.settle.unwrap_or(observed.rules()?.settle),
        // Closing the journal would leave the set's controller stalled.
        retries: !observed.options.abandon,
    };
    Turn::new(journal.clone(), observed, stop)
}

impl<'a> ObservedRemount<'a> {
    /// The pods are read before the claims, so that none is judged by claims that are older than it is.
    pub fn new(journal: &'a Remount, observed: &'a Observed) -> Result<Self, Read> {
        Ok(Self { journal, observed, pods: observed.namespace_pods()?, claims: observed.claims()? })
    }

    pub fn save(&self, edit: impl FnOnce(&mut Remount)) -> Action {
        let mut journal = self.journal.clone();
        edit(&mut journal);
        Action::save(journal)
    }

    pub fn wait(&self, ordinal: u32, message: impl std::fmt::Display) -> Action {
        Action::wait(Finding::new(
            Reason::RemountInProgress,
            format!("{}: {message}", self.journal.pod(ordinal)),
        ))
    }

    fn set(&self) -> Option<&Set> {
        self.observed.set().filter(|set| !set.terminating)
    }

    fn pod(&self, ordinal: u32) -> Option<&'a Pod> {
        let name = self.journal.pod(ordinal);
        self.pods.iter().find(|pod| pod.name == name)
    }

    fn is_needed(&self, ordinal: u32) -> bool {
        self.set().is_some_and(|set| set.ordinals.contains(&ordinal))
    }

    fn is_ready(&self, ordinal: u32) -> bool {
        self.pod(ordinal).is_some_and(|pod| pod.is_serving())
    }

    fn moves(&self, ordinal: u32) -> impl Iterator<Item = &Move> {
        self.journal.renames.moves.iter().filter(move |it| it.ordinal == ordinal)
    }

    /// Whether the claim of the old name is gone already. Only a journal that was deleted leaves this between turns.
    fn is_half_done(&self, it: &Move) -> bool {
        self.claim(&it.from).is_none() && self.claim(&it.to).is_some_and(Claim::awaits_rename)
    }

    /// The replica's pod, if it has to go. The controller does not replace one that is down on an earlier revision either.
    fn outdated(&self, ordinal: u32) -> Option<&'a Pod> {
        self.outdated_if(ordinal, self.journal.turn.is_some_and(|(own, _)| own == ordinal))
    }

    /// A pause does not keep a replica down that its own turn has stopped.
    fn is_paused_before(&self, ordinal: u32) -> bool {
        self.observed.options.paused && self.outdated_if(ordinal, false).is_some()
    }

    fn outdated_if(&self, ordinal: u32, is_its_turn: bool) -> Option<&'a Pod> {
        self.pod(ordinal).filter(|pod| {
            let has_old_claim =
                self.moves(ordinal).any(|it| it.from != it.to && pod.claims.contains(&it.from));
            let Some(set) = self.set().filter(|set| set.ordinals.contains(&ordinal)) else {
                return has_old_claim;
            };
            let is_removed = |claim: &String| {
                template_in(claim, &set.id.name).is_some_and(|name| set.template(name).is_none())
            };
            let is_stuck = pod.ready_since.is_none() && pod.revision != set.update_revision;
            let is_ours = is_its_turn || pod.claims.iter().any(is_removed);
            has_old_claim || !set.has_its_claims(pod) || (is_stuck && is_ours)
        })
    }

    /// Whether a lower pod stalls the controller, so that it never comes to this replica.
    fn is_out_of_reach(&self, ordinal: u32) -> bool {
        self.set().is_some_and(|set| {
            (set.ordinals.start..ordinal)
                .any(|lower| self.pod(lower).is_some_and(|pod| !set.has_its_claims(pod)))
        })
    }

    fn may_start(&self, ordinal: u32) -> bool {
        self.set().is_some_and(|set| {
            !set.ordered || (set.ordinals.start..ordinal).all(|lower| self.is_ready(lower))
        })
    }

    /// Those with no replica come first, then those that are down, since the others would wait for them.
    fn next(&self) -> Option<u32> {
        let present = self.set().map(|set| set.ordinals.clone()).unwrap_or_default();
        let is_missing = |ordinal: u32| {
            self.pod(ordinal).is_none_or(|pod| pod.terminating) && self.is_out_of_reach(ordinal)
        };
        let due = present.filter(|ordinal| self.outdated(*ordinal).is_some() || is_missing(*ordinal));
        due.chain(self.journal.renames.moves.iter().map(|it| it.ordinal)).min_by_key(|ordinal| {
            let rank = match self.is_needed(*ordinal) {
                _ if self.moves(*ordinal).any(|it| self.is_half_done(it)) => 0,
                false if self.pod(*ordinal).is_none() => 0,
                true if !self.is_ready(*ordinal) && self.may_start(*ordinal) => 1,
                true => 2,
                false => 3,
            };
            (rank, *ordinal)
        })
    }

    fn hooks(&self, ordinal: u32) -> Result<Turn<'a>, Read> {
        hooks_of(self.journal, self.observed, self.set(), ordinal, self.pod(ordinal))
    }

    pub fn decide(&self) -> OrAction<Action> {
        if let Some(set) = self.set() {
            set.obstacle().map_or(Ok(()), |unreadable| Err(Action::wait(unreadable)))?;
            if !set.is_observed() {
                return Ok(Action::wait(Finding::new(
                    Reason::ControllerBehind,
                    "the StatefulSet controller has not read the set's latest change yet",
                )));
            }
        }
        self.sort_moves()?;
        if let Some((ordinal, _)) = self.journal.turn {
            return self.take_turn(ordinal);
        }
        let next = self.next();
        let ending = self.ending(next.is_none())?;
        if let Some(hooked) = self
            .journal
            .hooked
            .filter(|hooked| ending.is_some() || self.observed.options.paused || Some(*hooked) != next)
        {
            return self.end_turn(hooked);
        }
        match (ending, next) {
            (Some(ending), _) => Ok(ending),
            (None, Some(ordinal)) => self.await_turn(ordinal),
            (None, None) => self.close(None),
        }
    }

    /// A deploy can create the set while it is absent, with a template renamed that no rewrite has prepared. And if the
    /// claim that keeps a new name is deleted, the set's controller makes an empty one.
    fn unprepared_rename(&self, set: &Set) -> Option<Finding> {
        let gets_volume = |name: &str| {
            let planned = self.journal.renames.moves.iter().find(|it| it.to == name);
            self.claim(name).map_or(planned.is_some(), |claim| {
                claim.awaits_rename() || planned.is_some_and(|it| claim.volume.as_ref() == Some(&it.volume))
            })
        };
        let is_bound = |name: &str| self.claim(name).is_some_and(|claim| claim.phase == Phase::Bound);
        let mut pods = set.ordinals.clone().filter_map(|ordinal| self.pod(ordinal));
        pods.find_map(|pod| would_start_empty(set, pod, gets_volume, is_bound))
    }

    /// How it ends early, if it does: for a deploy that goes back or would cost data, for a recovery, or because a person
    /// has said so.
    fn ending(&self, is_through: bool) -> OrAction<Option<Action>> {
        let Some(live) = self.observed.set.as_ref().filter(|live| !live.set.terminating && !is_through)
        else {
            return Ok(if self.observed.options.abandon && !is_through {
                Some(self.abandon()?)
            } else {
                None
            });
        };
        if self.observed.options.abandon {
            return self.abandon().map(Some);
        }
        // Without its old claim, a replica that goes back would start on an empty volume.
        let can_go_back = !self.journal.renames.moves.iter().any(|it| self.is_half_done(it));
        if let Some(rewrite) = self.going_back(live).filter(|_| can_go_back) {
            return Ok(Some(Action::save(rewrite)));
        }
        if let Some(danger) = self.unprepared_rename(&live.set) {
            return match self.journal.renames.held.is_empty() {
                true => self.close(Some(danger)).map(Some),
                false => Ok(Some(Action::wait(danger))),
            };
        }
        let lost = self.observed.reads.lost_claims.as_ref().ok_or(Read::LostClaims)?;
        let lost =
            lost.iter().find(|(ordinal, _)| self.is_needed(*ordinal) && self.journal.renames.held.is_empty());
        let give_way = |(_, claim): &(u32, String)| {
            let message = format!("{claim} has lost its volume, so the restarts stop until it is recovered");
            self.close(Some(Finding::new(Reason::ClaimLost, message).next(self.resume("afterwards"))))
        };
        lost.map(give_way).transpose()
    }

    fn resume(&self, when: &str) -> String {
        let ObjectId { namespace, name } = &self.journal.header.set;
        format!("{when}: claimkeeper resume {name} -n {namespace}")
    }

    fn abandon(&self) -> OrAction<Action> {
        let Some(held) =
            self.journal.renames.moves.iter().find(|it| self.journal.renames.held.contains(&it.to))
        else {
            let message = "the restarts are dropped, and the set's controller replaces no pod above the lowest that lacks its new claims";
            return self.close(Some(
                Finding::new(Reason::OperationOpen, message)
                    .next(self.resume("deploy the previous manifest, or to go on")),
            ));
        };
        let message = format!(
            "only this journal holds the name {}, and without it a pod would start on an empty volume",
            held.to
        );
        Ok(Action::wait(
            Finding::new(Reason::RequestDenied, message)
                .next(self.resume("deploy the previous manifest, or finish it")),
        ))
    }

    /// The rewrite for a deploy that undoes the change. It takes over the journal, so that no name is ever free.
    fn going_back(&self, live: &LiveSet) -> Option<Rewrite> {
        let (set, pending) = (
            &live.set,
            live.set.pending().filter(|_| !self.journal.tried_pending && !self.observed.options.paused)?,
        );
        let consent = Consent { template: TemplateRule::Rewrite, allow_large: true, ..Consent::default() };
        let intent = Intent { templates: pending.templates, consent, ..Intent::default() }.renaming(
            set,
            &TemplateNames::default(),
            pending.pods,
        );
        (undoes(set, &intent) && refusal(set, &intent).is_none())
            .then(|| Rewrite::for_templates(live, intent).taking_over(self.journal))
    }

    fn conditions(&self, ordinal: u32, pod: &Pod) -> OrAction {
        let Some(LiveSet { set, raw }) = self.observed.set.as_ref().filter(|_| self.is_needed(ordinal))
        else {
            return Err(self.wait(ordinal, "waiting for its pod to go, since the set has no such replica"));
        };
        let available = Span::seconds(
            raw["spec"]["minReadySeconds"].as_u64().unwrap_or(0).saturating_add(CONTROLLER_TIME.0.as_secs()),
        );
        let settle = self.journal.settle.unwrap_or(self.observed.rules()?.settle).max(available);
        let replica = Replica { ordinal, pods: self.pods, settle, now: self.observed.now };
        may_disrupt(set, None, "", &Peers::AllReadyInRollout(replica))
            .map_err(|delay| Action::wait(delay.finding))?;
        for it in self.moves(ordinal) {
            self.obstacle_to(it)?.map_or(Ok(()), |obstacle| Err(Action::wait(obstacle)))?;
        }
        match self.observed.answer_to(Request::evict(pod))? {
            Ok(_) => Ok(()),
            Err((404 | 409, _)) => Err(self.wait(ordinal, "its pod has just changed")),
            Err((_, refusal)) => Err(Action::wait(steps::eviction_refused(pod, refusal))),
        }
    }

    /// Passes once the replica's pod may be evicted, or needs no eviction.
    fn may_stop(&self, ordinal: u32) -> OrAction {
        let journal = self.journal;
        for it in self.moves(ordinal).filter(|it| !self.observed.is_authorised() && it.from != it.to) {
            if !self.has_consent(it)? {
                let message = "a journal asks for a claim to be renamed, and nothing shows that its writer had the rights for it";
                return Err(Action::wait(
                    Finding::new(Reason::JournalUnverified, message).next(self.resume("look at it")),
                ));
            }
        }
        let Some(pod) = self.outdated(ordinal).filter(|pod| !pod.terminating) else { return Ok(()) };
        if self.is_paused_before(ordinal) {
            return Err(Action::wait(Finding::new(
                Reason::Paused,
                format!("paused before {} is restarted", pod.name),
            )));
        }
        let hooks = self.hooks(ordinal)?;
        if journal.hooked.is_none() && hooks.hooks().next().is_some() {
            return Err(self.save(|it| it.hooked = Some(ordinal)));
        }
        match hooks.may_disrupt(|| self.conditions(ordinal, pod))? {
            Ok(()) => Ok(()),
            Err(Refusal::Closed(cause) | Refusal::Hook(cause)) => {
                Err(Action::wait(journal.header.with_way_past(cause)))
            }
        }
    }

    fn await_turn(&self, ordinal: u32) -> OrAction<Action> {
        self.may_stop(ordinal)?;
        Ok(self.save(|it| it.turn = Some((ordinal, self.observed.now))))
    }

    fn take_turn(&self, ordinal: u32) -> OrAction<Action> {
        let is_ending = || Ok::<_, Action>(self.ending(false)?.is_some());
        if let Some(pod) = self.outdated(ordinal) {
            if pod.terminating {
                return Ok(self.wait(
                    ordinal,
                    "waiting for its pod to stop; it stays DOWN until the operation goes on",
                ));
            }
            if self.is_paused_before(ordinal) || is_ending()? || self.next() != Some(ordinal) {
                return self.end_turn(ordinal);
            }
            self.may_stop(ordinal)?;
            return Ok(steps::write("restart it onto its new claims", Request::evict(pod)));
        }
        if let Some(it) = self.moves(ordinal).next() {
            self.may_stop(ordinal)?;
            return self.rename(it);
        }
        // Replicas that are all down may need each other to become Ready.
        let other_is_down =
            self.next().is_some_and(|next| next != ordinal && !self.is_ready(next) && self.may_start(next));
        let moves_on = other_is_down
            && self.pod(ordinal).is_some_and(|pod| pod.has_started)
            && !Turn::is_outstanding(&self.journal.header);
        let Some(live) = self
            .observed
            .set
            .as_ref()
            .filter(|_| self.is_needed(ordinal) && !self.is_ready(ordinal) && !moves_on)
        else {
            return self.end_turn(ordinal);
        };
        if is_ending()? {
            return self.end_turn(ordinal);
        }
        if self.pod(ordinal).is_none() {
            return self.bring_back(live, ordinal);
        }
        let ObjectId { namespace, .. } = &live.set.id;
        let pod = self.journal.pod(ordinal);
        let next = format!(
            "if it does not start, deploy a fix or the previous manifest; to see why: kubectl describe pod {pod} -n {namespace}"
        );
        Ok(Action::wait(
            Finding::new(Reason::RemountInProgress, format!("{pod}: waiting for its pod to be Ready"))
                .next(next),
        ))
    }

    /// A pod that is lost above the stalled controller would stay away, and the next restart would be a second one down.
    fn bring_back(&self, LiveSet { set, raw }: &LiveSet, ordinal: u32) -> OrAction<Action> {
        let (name, since) =
            (self.journal.pod(ordinal), self.journal.turn.map_or(self.observed.now, |(_, since)| since));
        if !self.is_out_of_reach(ordinal) {
            // Its controller has been refused by the hold, and is backing off. The hold lifts up to a second late.
            let waited = self.observed.now.duration_since(since).as_secs().max(1).ilog2();
            return Ok(
                self.wait(ordinal, steps::wake_controller(set, &format!("{since} {waited}"), "its pod")?)
            );
        }
        if !self.may_start(ordinal) {
            return self.end_turn(ordinal);
        }
        if self.observed.now < CREATION_TIME.after(since) {
            return Ok(self.wait(ordinal, "waiting to see whether the set creates its pod"));
        }
        let claims = set
            .templates
            .iter()
            .map(|it| (it, ObjectId::new(&set.id.namespace, format!("{}-{name}", it.name))));
        let lacking = claims.filter(|(_, id)| self.claim(&id.name).is_none());
        let create = |resource, object| Request::create(resource, &set.id.namespace, object);
        steps::write_all(
            "make the claim that the stalled controller would",
            lacking.map(|(it, id)| create(Resource::Claim, set.new_claim(&id, it, it.size))),
        )?;
        Ok(steps::write(
            "make the pod that the stalled controller would",
            create(Resource::Pod, replica_pod(set, raw, &name)),
        ))
    }

    fn end_turn(&self, ordinal: u32) -> OrAction<Action> {
        let failure = match Turn::is_outstanding(&self.journal.header) || self.journal.hooked.is_some() {
            true => self.hooks(ordinal)?.call_off()?.err(),
            false => None,
        };
        Ok(self.save(|it| {
            (it.turn, it.hooked) = (None, None);
            it.header.forget_hooks();
            it.warnings.extend(failure);
        }))
    }

    fn close(&self, failure: Option<Finding>) -> OrAction<Action> {
        let journal = self.journal;
        steps::remove_wake_token(self.set())?;
        let failure = failure.or(journal.failure.clone());
        let success = journal.success.clone().filter(|_| failure.is_none());
        let set_uid = self.observed.set().map(|set| set.version.uid.clone());
        Ok(Outcome { success, failure, warnings: journal.warnings.clone(), set_uid }.into())
    }
}
