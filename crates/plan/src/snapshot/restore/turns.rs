//! The window and the hooks of a restore. Each replica's hooks run in turn, before any pod stops and after all have started.

use std::collections::BTreeSet;

use claimkeeper_api::disruption::HookPoint;
use claimkeeper_api::model::Pod;
use claimkeeper_api::{Finding, State};

use super::{NewVolume, ObservedRestore, RestoreStage, Scope};
use crate::dry_run::Request;
use crate::operation::{
    Action, HookSubject, OrAction, Peers, RESTART_TIME, Read, Refusal, Replica, Stop, StopRules, Turn,
    may_disrupt, steps, with_after_start,
};

impl<'a> ObservedRestore<'a> {
    pub(super) fn ordinals(&self) -> BTreeSet<u32> {
        self.journal.claims.iter().map(|part| part.ordinal).collect()
    }

    pub(super) fn is_needed(&self, ordinal: u32) -> bool {
        match self.journal.scope {
            Scope::Standalone => !self.journal.controllers.is_empty() || !self.users().is_empty(),
            Scope::Set | Scope::Replica => {
                self.set.is_some_and(|set| !set.terminating && set.ordinals.contains(&ordinal))
            }
        }
    }

    /// Of a standalone claim's pods, one that is Ready comes first.
    pub(super) fn pod(&self, ordinal: u32) -> Option<&'a Pod> {
        match self.journal.scope {
            Scope::Standalone => self.users().into_iter().min_by_key(|pod| !pod.is_serving()),
            Scope::Set | Scope::Replica => {
                let name = format!("{}-{ordinal}", self.journal.header.set.name);
                self.pods.iter().find(|pod| pod.name == name)
            }
        }
    }

    fn rules(&self) -> Result<StopRules, Read> {
        Ok(self.observed.rules()?.clone().with(self.journal.header.overrides))
    }

    pub(super) fn turn(&self, ordinal: u32) -> Result<Turn<'a>, Read> {
        let journal = self.journal;
        let parts = || journal.claims.iter().filter(|part| part.ordinal == ordinal);
        let subject = HookSubject {
            operation: "SnapshotRestore",
            ordinal: (journal.scope != Scope::Standalone).then_some(ordinal),
            claims: parts().map(|part| part.name.clone()).collect(),
        };
        let stop = Stop {
            subject,
            running: self.pod(ordinal).filter(|pod| pod.is_running()),
            is_needed: self.is_needed(ordinal),
            // What `beforeReplace` tells the other replicas of a whole set would be undone by their own restore.
            empties: journal.scope == Scope::Replica && parts().any(|part| part.new == NewVolume::Empty),
            expected: RESTART_TIME,
            settle: journal.settle,
            retries: false,
        };
        Turn::new(journal.clone(), self.observed, stop)
    }

    /// Why the running pods may not stop at this time. A restore that began days later would surprise, so it does not wait.
    pub(super) fn window(&self) -> Result<Option<Finding>, Read> {
        let (rules, running) = (self.rules()?, self.users().into_iter().find(|pod| pod.is_running()));
        let closed = running.and_then(|pod| rules.closed(&pod.name, RESTART_TIME, self.observed.now));
        Ok(closed.map(|it| Finding {
            next: it.next.clone().or(Some("run this command again then, or add --ignore-window".to_owned())),
            ..it
        }))
    }

    pub(super) fn peers_allow(&self) -> OrAction {
        let one = self.journal.claims.first().filter(|_| self.journal.scope == Scope::Replica);
        let Some((set, part)) = self.set.zip(one) else { return Ok(()) };
        let replica = Replica {
            ordinal: part.ordinal,
            pods: self.observed.set_pods()?,
            settle: self.journal.settle,
            now: self.observed.now,
        };
        may_disrupt(set, None, "", &Peers::AllReady(replica)).map_err(|delay| Action::wait(delay.finding))
    }

    fn conditions(&self) -> OrAction {
        self.unplanned_claim()?.map_or(Ok(()), |failure| Err(self.journal.fail(failure)))?;
        // Most such finalizers go by themselves, as when a snapshot is ready.
        let held = self.parts().find_map(|part| part.original()?.held_by_finalizer());
        held.or_else(|| self.stranger()).map_or(Ok(()), |obstacle| Err(Action::wait(obstacle)))?;
        self.peers_allow()?;
        // Asked before the hold, which would otherwise keep the pod from being replaced for as long as this takes.
        for pod in self.users().into_iter().filter(|_| self.journal.scope == Scope::Replica) {
            if let Err((code, words)) = self.observed.answer_to(Request::evict(pod))?
                && ![404, 409].contains(code)
            {
                let (refused, set) = (steps::eviction_refused(pod, words), &self.journal.header.set);
                let abandon = format!(
                    "to call the restore off: claimkeeper resume {} -n {} --abandon",
                    set.name, set.namespace
                );
                return Err(Action::wait(Finding {
                    next: refused.next.clone().map(|next| format!("{next}; {abandon}")),
                    ..refused
                }));
            }
        }
        match self.observed.obstacle_to(self.dry_runs()?)? {
            Some(obstacle) if obstacle.state() == State::Blocked => Err(self.journal.fail(obstacle)),
            passing => passing.map_or(Ok(()), |passing| Err(Action::wait(passing))),
        }
    }

    pub(super) fn await_turn(&self) -> OrAction<Action> {
        let journal = self.journal;
        self.window()?.map_or(Ok(()), |closed| Err(journal.fail(closed)))?;
        if let Some(ordinal) = journal.turn {
            let conditions = || if journal.prepared.is_empty() { self.conditions() } else { Ok(()) };
            return Ok(match self.turn(ordinal)?.may_disrupt(conditions)? {
                Err(Refusal::Closed(refusal) | Refusal::Hook(refusal)) => journal.fail(refusal),
                Ok(()) => journal.enter(journal.stage, |it| {
                    it.prepared.extend(it.turn.take());
                    it.header.forget_hooks();
                }),
            });
        }
        let rules = self.rules()?;
        let has_hooks = rules.disruption.hooks.named().any(|(point, _)| point < HookPoint::BeforeSnapshot);
        let due = self
            .ordinals()
            .into_iter()
            .filter(|it| has_hooks && self.is_needed(*it) && !journal.prepared.contains(it));
        if let Some(next) =
            due.min_by_key(|ordinal| self.pod(*ordinal).is_some_and(|pod| rules.disruption.goes_last(pod)))
        {
            return Ok(journal.enter(journal.stage, |it| it.turn = Some(next)));
        }
        self.conditions()?;
        let controllers = self
            .users()
            .into_iter()
            .filter(|_| journal.scope == Scope::Standalone)
            .filter_map(|pod| pod.controller.clone());
        Ok(journal.enter(RestoreStage::Stopping, |it| it.controllers.extend(controllers)))
    }

    /// Passes once no replica is owed `afterStart`, or its failure is in the journal.
    pub(super) fn after_start(&self) -> OrAction {
        let journal = self.journal;
        let Some(ordinal) = journal.turn else {
            let Some((next, rest)) = journal.prepared.split_first() else { return Ok(()) };
            let rules = self.rules()?;
            return Err(journal.enter(journal.stage, |it| {
                (it.turn, it.prepared) = (Some(*next), rest.to_vec());
                it.header.owe_hook(rules.disruption.hooks.at(HookPoint::AfterStart));
            }));
        };
        let verdict = self.turn(ordinal)?.after_start(self.pod(ordinal).is_some_and(Pod::is_serving))?;
        Err(journal.enter(journal.stage, |it| {
            (it.turn, it.failure) = (None, with_after_start(it.failure.take(), verdict));
            it.header.forget_hooks();
        }))
    }
}
