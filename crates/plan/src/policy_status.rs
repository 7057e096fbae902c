//! The status of a policy, from how its sets and standalone claims stand.

use claimkeeper_api::model::Subject;
use claimkeeper_api::policy::{Condition, OperatorStatus, Policy, Status};
use claimkeeper_api::{Finding, Reason, State, keys};
use jiff::Timestamp;

/// One set or standalone claim that a policy governs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SetSummary {
    pub claims: usize,
    /// The object that is worst off, unless all are Ready.
    pub worst: Option<Box<(String, Finding)>>,
    pub progressing: bool,
    /// Why the usage of its claims cannot be read.
    pub usage_failure: Option<Box<Finding>>,
}

impl SetSummary {
    pub fn of<'a>(claims: usize, findings: impl Iterator<Item = (String, &'a Finding)>) -> Self {
        let mut summary = Self { claims, ..Self::default() };
        for (object, finding) in findings.filter(|(_, finding)| !finding.reason.is_warning()) {
            summary.progressing |= matches!(finding.state(), State::Progressing | State::Outdated);
            if finding.state() > summary.state() {
                summary.worst = Some(Box::new((object, finding.clone())));
            }
        }
        summary
    }

    pub fn state(&self) -> State {
        self.worst.as_deref().map_or(State::Ready, |(_, finding)| finding.state())
    }
}

/// The sum of the sets and standalone claims that a policy governs.
#[derive(Default)]
pub struct Governed {
    sets: usize,
    claims: usize,
    progressing: bool,
    /// The namespace, the object and the finding of the first that is worst off.
    worst: Option<(String, String, Finding)>,
    usage_failure: Option<String>,
}

impl Governed {
    pub fn add(&mut self, subject: &Subject, summary: &SetSummary) {
        self.sets += usize::from(matches!(subject, Subject::Set(_)));
        self.claims += summary.claims;
        self.progressing |= summary.progressing;
        if let Some((object, finding)) = summary.worst.as_deref()
            && self.worst.as_ref().is_none_or(|(.., worst)| finding.state() > worst.state())
        {
            self.worst = Some((subject.id().namespace.clone(), object.clone(), finding.clone()));
        }
        if self.usage_failure.is_none() {
            self.usage_failure = summary.usage_failure.as_ref().map(|failure| failure.sentence());
        }
    }
}

fn sum_up(policy: &Policy, governed: &Governed) -> OperatorStatus {
    let message = |(namespace, object, finding): &(String, String, Finding)| match policy.is_cluster_wide() {
        true => finding.about(&format!("{object} -n {namespace}")).sentence(),
        false => finding.about(object).sentence(),
    };
    OperatorStatus {
        name: String::new(),
        observed_generation: policy.generation,
        sets: governed.sets,
        claims: governed.claims,
        progressing: governed.progressing,
        reason: governed.worst.as_ref().map(|(.., finding)| finding.reason),
        message: governed.worst.as_ref().map(message).unwrap_or_default(),
        usage_failure: governed.usage_failure.clone(),
    }
}

fn combine(policy: &Policy, parts: &[OperatorStatus], now: Timestamp) -> Status {
    let (sets, claims) = (parts.iter().map(|it| it.sets).sum(), parts.iter().map(|it| it.claims).sum());
    let problems = parts.iter().filter_map(|it| Some(Finding::new(it.reason?, &it.message)));
    let finding = policy_fault(policy).or(problems.max_by_key(Finding::state)).unwrap_or_else(|| {
        match (sets, claims) {
            (0, 0) => Finding::new(Reason::NoSets, "it governs no set or claim at present"),
            _ => Finding::new(Reason::Settled, "every claim and template is as wanted"),
        }
    });
    let holds = [finding.state() == State::Ready, parts.iter().any(|it| it.progressing)];
    let (before, generation) = (&policy.status.conditions, policy.generation);
    let mut conditions = Condition::pair(before, holds, &finding, generation, now);
    if let Some(failure) = parts.iter().find_map(|it| it.usage_failure.as_ref()) {
        let failure = Finding::new(Reason::UsageUnknown, failure);
        conditions.push(Condition::new(before, "UsageRead", false, &failure, generation, now));
    }
    Status { observed_generation: policy.generation, sets, claims, conditions, operators: None }
}

/// Equal to the policy's present status when there is nothing new to say.
pub fn policy_status(policy: &Policy, governed: &Governed, now: Timestamp) -> Status {
    combine(policy, &[sum_up(policy, governed)], now)
}

/// Each shard's operator sees only its own namespaces, so it replaces its own part and sums up all of them. A part
/// that is about an earlier spec is dropped, which also ends that of an operator that has been removed.
/// `governed` is `None` if the operator has no part in the policy.
pub fn cluster_policy_status(
    policy: &Policy,
    operator: &str,
    governed: Option<&Governed>,
    now: Timestamp,
) -> Status {
    let stored = policy.status.operators.iter().flatten();
    if governed.is_none() && stored.clone().all(|it| it.name != operator) {
        return policy.status.clone();
    }
    let mut parts: Vec<_> = stored
        .filter(|it| it.name != operator && it.observed_generation == policy.generation)
        .cloned()
        .collect();
    parts.extend(
        governed.map(|governed| OperatorStatus { name: operator.to_owned(), ..sum_up(policy, governed) }),
    );
    parts.sort_by(|a, b| a.name.cmp(&b.name));
    let status = combine(policy, &parts, now);
    Status { operators: Some(parts), ..status }
}

/// What the schema cannot see is wrong with a policy.
pub fn policy_fault(policy: &Policy) -> Option<Finding> {
    let message = match &policy.spec {
        Err(cause) => format!("its spec cannot be read, so it selects nothing: {cause}"),
        Ok(spec) if let Some(fault) = spec.disruption.fault() => {
            format!("{fault}; it stops no running pod meanwhile")
        }
        Ok(spec) if let Err(fault) = spec.snapshots.schedule() => {
            format!("{fault}; it takes no scheduled snapshot meanwhile")
        }
        Ok(spec) => {
            let mut named =
                spec.claims.iter().flat_map(|rule| rule.labels.iter().chain(rule.annotations.iter()));
            let (key, _) = named.find(|(key, _)| !keys::is_copyable(key))?;
            format!("{key} belongs to Kubernetes, Claimkeeper or a deploy tool, and is never put on a claim")
        }
    };
    Some(Finding::new(Reason::PolicyInvalid, message))
}
