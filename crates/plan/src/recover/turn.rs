//! The window and the hooks of a replacement.

use claimkeeper_api::{Finding, Reason, Span};

use super::{ObservedRecovery, Recovery};
use crate::operation::{
    Action, HookSubject, OrAction, RESTART_TIME, Read, Refusal, Stop, Turn, WAIT_LIMIT, with_after_start,
};

impl ObservedRecovery<'_> {
    /// The pod of a node that is gone goes on looking Ready for a while.
    fn is_ready(&self) -> Result<bool, Read> {
        let ready = self.pod.filter(|pod| pod.is_serving());
        let Some(node) = ready.and_then(|pod| pod.node.as_ref()) else { return Ok(false) };
        Ok(!self.observed.reads.node_is_gone.ok_or_else(|| Read::NodeIsGone(node.clone()))?)
    }

    /// A replica that is not Ready has nothing to hand over, and is recovered at any time.
    pub(super) fn turn(&self) -> Result<Turn<'_>, Read> {
        let (journal, is_ready) = (self.journal, self.is_ready()?);
        let empties = journal.claims.iter().any(|lost| lost.restores.is_none());
        let claims = journal.claims.iter().map(|lost| journal.claim(lost).name).collect();
        let operation = if empties { "Recovery" } else { "Restore" };
        let stop = Stop {
            subject: HookSubject { operation, ordinal: Some(journal.ordinal), claims },
            running: self.pod.filter(|_| is_ready),
            is_needed: self.set_that_needs_it().is_some(),
            empties,
            expected: RESTART_TIME,
            settle: Span::seconds(0),
            retries: journal.automatic && !self.observed.options.abandon,
        };
        Turn::new(journal.clone(), self.observed, stop)
    }

    /// Passes once the first claim may be deleted. The pod has to follow that, whatever the time is by then.
    pub(super) fn await_turn(&self) -> OrAction {
        let turn = self.turn()?;
        // A person's replacement must not stay ready to happen for days.
        let is_overdue = !self.journal.automatic
            && turn.not_yet_since().is_some_and(|at| WAIT_LIMIT.after(at) <= self.observed.now);
        if is_overdue && self.has_deleted_nothing() && turn.hooks().next().is_some() {
            let message =
                format!("hook check has not passed for {} within {WAIT_LIMIT}", self.journal.pod().name);
            return Err(Action::save(Recovery {
                refusal: Some(Finding::new(Reason::HookFailed, message)),
                ..self.journal.clone()
            }));
        }
        let conditions = || match turn.hooks().next() {
            Some(_) => self.dry_runs_pass(),
            None => Ok(()),
        };
        match turn.may_disrupt(conditions)? {
            Ok(()) => Ok(()),
            // A policy would open the next journal at once, so its recovery waits in this one.
            Err(Refusal::Hook(failure)) if self.journal.automatic => {
                Err(Action::wait(self.journal.header.with_way_past(failure)))
            }
            Err(Refusal::Hook(refusal) | Refusal::Closed(refusal)) if !self.has_deleted_nothing() => {
                Err(self.close(refusal)?)
            }
            Err(Refusal::Hook(refusal) | Refusal::Closed(refusal)) => {
                Err(Action::save(Recovery { refusal: Some(refusal), ..self.journal.clone() }))
            }
        }
    }

    /// The result of the recovery, once `afterStart` is not owed.
    pub(super) fn after_start(&self, result: Finding) -> OrAction<Finding> {
        if !Turn::is_outstanding(&self.journal.header) {
            return Ok(result);
        }
        let verdict = self.turn()?.after_start(self.is_ready()?)?;
        Ok(with_after_start(Some(result.clone()), verdict).unwrap_or(result))
    }
}
