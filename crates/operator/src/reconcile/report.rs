//! Tells what a pass found, in events, the log, metrics and policy status. A finding is told only when it has changed.

use std::collections::BTreeMap;
use std::time::Duration;

use claimkeeper_api::model::{ObjectId, Subject};
use claimkeeper_api::policy::id_of;
use claimkeeper_api::{Finding, Reason, State};
use claimkeeper_cluster::Note;
use claimkeeper_plan::snapshot::Freshness;
use claimkeeper_plan::{ClaimPlan, Plan, SetSummary, advise};

use super::Pass;
use crate::queue::Key;
use crate::reports::Report;
use crate::state::Operator;

/// A burst of changes to a policy's sets becomes one write of its status.
const STATUS_DELAY: Duration = Duration::from_millis(200);
/// A ClusterVolumePolicy waits longer in a large cluster, so that summing up its status takes little of a core.
const STATUS_DELAY_PER_OBJECT: Duration = Duration::from_micros(50);

/// The last finding of each object that is not at rest.
pub type Said = BTreeMap<String, Finding>;

/// The driver has events of its own for progress, so ours tell only of progress that is late or failing.
fn is_worth_an_event(finding: &Finding) -> bool {
    match finding.state() {
        State::Progressing | State::Outdated => {
            let has_advice = finding.reason.usual_time().is_some() && finding.next.is_some();
            has_advice || matches!(finding.reason, Reason::ResizeRetrying | Reason::ReplicaHeld)
        }
        State::Ready | State::Waiting | State::Blocked => finding.reason != Reason::ControllerBehind,
    }
}

fn is_error(finding: &Finding) -> bool {
    finding.state() == State::Blocked || finding.reason == Reason::RequestFailed
}

impl Pass<'_> {
    /// With no plan, what was known of the claims stands.
    pub(super) fn report(&mut self, plan: Option<Plan>) {
        let Some(effective) = self.effective.clone() else {
            if let Some(obstacle) =
                self.obstacle.as_ref().filter(|obstacle| self.memory.is_midway() && is_error(obstacle))
            {
                tracing::warn!(set = %self.set.id, reason = %obstacle.reason, detail = obstacle.sentence());
            }
            return forget(self.operator, &self.set.subject());
        };
        let mut own = self.obstacle.take().or_else(|| plan.as_ref()?.template.finding.clone());
        own.iter_mut().for_each(|finding| advise(finding, &self.set));
        let midway = self.is_midway() || own.as_ref().is_some_and(|own| own.reason == Reason::JournalMissing);
        let before = std::mem::take(&mut self.memory.said);
        let uid = self.set.version.uid.clone();
        let (subject, object) = (self.set.subject(), self.set.subject().to_string());
        if let Some(finding) =
            own.as_ref().filter(|finding| before.get(&object) != Some(finding) && is_worth_an_event(finding))
        {
            if is_error(finding) {
                self.operator.metrics.rewrite_errors.count(finding.reason);
            }
            self.note_set(&uid, finding.clone());
        }
        let Some(mut plan) = plan else {
            self.memory.said = before;
            self.memory.said.extend(own.clone().map(|finding| (object.clone(), finding)));
            return publish(self.operator, &subject, |report| {
                report.midway = midway;
                let reason = own.as_ref().map(|finding| finding.reason);
                match reason {
                    Some(reason) if self.set.standalone => report.claims = [reason].into(),
                    reason => report.template = reason,
                }
                report.summary.worst =
                    own.map(|finding| Box::new((object, finding))).or(report.summary.worst.take());
            });
        };
        self.memory.said.extend(own.clone().map(|finding| (object, finding)));
        plan.template.finding = own;

        let mut told_on_set = self.set.standalone;
        for claim in &plan.claims {
            let (finding, last) = (&claim.finding, before.get(&claim.name));
            // Every new claim is unbound for a moment, which is news only if that holds something up.
            let at_rest =
                finding.state() == State::Ready || (finding.reason == Reason::ClaimNotBound && !claim.stuck);
            if last != Some(finding) && is_worth_an_event(finding) && (last.is_some() || !at_rest) {
                self.note_claim(claim, finding.clone());
                if is_error(finding) && !finding.reason.is_warning() {
                    self.operator.metrics.resize_errors.count(finding.reason);
                }
                if !at_rest && !std::mem::replace(&mut told_on_set, true) {
                    self.note_set(&uid, finding.about(&format!("pvc/{}", claim.name)));
                }
            }
            self.memory.said.extend((!at_rest).then(|| (claim.name.clone(), finding.clone())));
        }
        publish(self.operator, &subject, |report| {
            *report = Report {
                summary: SetSummary {
                    usage_failure: self.usage_failure.clone().map(Box::new),
                    ..SetSummary::of(plan.claims.len(), plan.findings())
                },
                unread: self.usage_unread,
                claims: plan.claims.iter().map(|claim| claim.finding.reason).collect(),
                template: plan.template.finding.as_ref().map(|finding| finding.reason),
                fullest: plan
                    .claims
                    .iter()
                    .filter_map(|claim| claim.usage.as_ref())
                    .filter(|usage| usage.doubt.is_none())
                    .map(|usage| usage.percent)
                    .max(),
                midway,
                freshness: report.freshness,
                policies: effective.policies.iter().map(|policy| (policy.key(), policy.generation)).collect(),
            };
        });
    }

    pub(super) fn note_set(&self, uid: &str, finding: Finding) {
        self.note(Note { subject: self.set.subject(), uid: uid.to_owned(), finding });
    }

    pub(super) fn note_claim(&self, claim: &ClaimPlan, finding: Finding) {
        let id = ObjectId::new(&self.set.id.namespace, &claim.name);
        self.note(Note { subject: Subject::Claim(id), uid: claim.claim.version.uid.clone(), finding });
    }

    pub(super) fn note(&self, note: Note) {
        if self.effective.is_none() {
            return;
        }
        tell(self.operator, note);
    }
}

pub(super) fn tell(operator: &Operator, note: Note) {
    let (object, namespace) = (note.subject.to_string(), &note.subject.id().namespace);
    let (reason, detail) = (note.finding.reason, note.finding.sentence());
    match is_error(&note.finding) {
        true => tracing::warn!(namespace, object, %reason, detail),
        false => tracing::info!(namespace, object, %reason, detail),
    }
    if !operator.config.dry_run {
        // If the channel is full, the log has it.
        let _ = operator.notes.try_send(note);
    }
}

fn publish(operator: &Operator, subject: &Subject, edit: impl FnOnce(&mut Report)) {
    let mut reports = operator.reports.lock();
    let nothing = Report::default();
    let before = reports.get(subject).unwrap_or(&nothing);
    let mut report = before.clone();
    edit(&mut report);
    // Every round of sampling comes by here, and a policy's status costs as much as all that it governs.
    if (&before.summary, &before.policies) != (&report.summary, &report.policies) {
        wake_policies(operator, subject, before, reports.count());
        wake_policies(operator, subject, &report, reports.count());
    }
    reports.insert(subject, report);
}

/// An object with no report is not managed, and so has no freshness to show.
pub(super) fn publish_freshness(operator: &Operator, subject: &Subject, freshness: Option<Freshness>) {
    let mut reports = operator.reports.lock();
    if let Some(report) = reports.get(subject).filter(|report| report.freshness != freshness).cloned() {
        reports.insert(subject, Report { freshness, ..report });
    }
}

pub(super) fn forget(operator: &Operator, subject: &Subject) {
    let mut reports = operator.reports.lock();
    if let Some(report) = reports.remove(subject) {
        wake_policies(operator, subject, &report, reports.count());
    }
}

fn wake_policies(operator: &Operator, subject: &Subject, report: &Report, managed: usize) {
    for (key, _) in &report.policies {
        let id = id_of(key, &subject.id().namespace);
        let summed = if id.namespace.is_empty() { managed.try_into().unwrap_or(u32::MAX) } else { 0 };
        operator.queue.add_after(Key::Policy(id), STATUS_DELAY + STATUS_DELAY_PER_OBJECT * summed);
    }
}
