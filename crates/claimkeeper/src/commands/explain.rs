//! `claimkeeper explain`

use claimkeeper_api::model::{Claim, Pod, Set, stem};
use claimkeeper_api::{Finding, State, keys};
use claimkeeper_cluster::{Kind, Query, Survey, Tolerate, clock};
use claimkeeper_plan::snapshot::newest_of_claim;
use claimkeeper_plan::{ClaimPlan, EffectivePolicy, ObservedSet, Remark, standalone};
use clap::Args;
use serde::Serialize;
use serde_json::Value;

use super::restore::awaiting_restore;
use super::snapshot::newest_of;
use super::unused::leftovers;
use crate::args::{Annotations, Choice, Named, claim_name, object_name, pod_name, set_name};
use crate::exit::{Exit, Failure};
use crate::session::Session;
use crate::set_status::{SetStatus, Statuses};
use crate::terminal::{Text, Tone, age, count, rough, so_far};
use crate::usage::{self, Meter};

const EVENTS_SHOWN: usize = 3;

#[derive(Args)]
pub struct Explain {
    /// A StatefulSet, pvc/NAME or pod/NAME
    #[arg(value_name = "OBJECT", value_parser = subject)]
    subject: Subject,
    #[command(flatten)]
    meter: Meter,
    #[command(flatten)]
    annotations: Annotations,
}

#[derive(Clone)]
enum Subject {
    Set(String),
    Claim(String),
    Pod(String),
}

fn subject(text: &str) -> Result<Subject, &'static str> {
    object_name(text.split_once('/').map_or(text, |(_, name)| name))?;
    let named = set_name(text).map(Subject::Set).or_else(|_| claim_name(text).map(Subject::Claim));
    named
        .or_else(|_| pod_name(text).map(Subject::Pod))
        .map_err(|_| "name a StatefulSet, pvc/NAME or pod/NAME")
}

/// What there is to say of one object.
#[derive(Serialize)]
struct Account {
    object: String,
    state: State,
    #[serde(flatten)]
    finding: Option<Finding>,
    evidence: Vec<Fact>,
}

#[derive(Serialize)]
struct Fact {
    about: &'static str,
    says: String,
}

fn fact(about: &'static str, says: impl ToString) -> Fact {
    Fact { about, says: says.to_string() }
}

impl Explain {
    pub async fn run(mut self, session: &Session) -> Result<Exit, Failure> {
        self.meter.covers_unmanaged = true;
        let (mut leftover, mut accounts) = (self.leftover(session).await?, Vec::new());
        for named in self.named(session).await? {
            let choice =
                Choice { other_tools: self.annotations.tools(), with_its_set: true, ..Choice::of(named) };
            let Statuses { sets, survey, .. } =
                Statuses::read(session, &session.namespace, &choice, Some(&mut self.meter), |_, _| Ok(()))
                    .await?;
            match (sets.first(), leftover.take()) {
                (None, Some(leftover)) => accounts.push(leftover),
                (Some(status), Some(leftover)) if status.standalone && !status.opted_in => {
                    accounts.push(leftover)
                }
                (Some(status), _) if status.standalone => {
                    accounts.extend(of_standalone(session, status, &survey).await?)
                }
                (Some(status), leftover) => {
                    accounts.extend(self.of_set_and_claims(session, status, &survey, leftover).await?)
                }
                (None, None) => return Err(choice.not_found(&session.namespace, &survey)),
            }
        }
        Ok(show(session, &accounts))
    }

    async fn of_set_and_claims(
        &self,
        session: &Session,
        status: &SetStatus,
        survey: &Survey,
        leftover: Option<Account>,
    ) -> Result<Vec<Account>, Failure> {
        let observed = survey.observed_set(&status.set);
        let mut accounts = vec![of_set(status, survey)];
        accounts[0].evidence.extend(status.warnings.iter().map(|Remark { object, finding, .. }| {
            fact("Warning", format!("{} ({})", finding.about(object).sentence(), finding.reason))
        }));
        accounts[0].evidence.extend(events(session, "StatefulSet", &status.set.name).await?);

        let concerns = |claim: &&ClaimPlan| match &self.subject {
            Subject::Set(_) => claim.finding.state() != State::Ready || claim.autoscale.is_some(),
            Subject::Claim(name) => claim.name == *name,
            Subject::Pod(name) => *name == claim.pod,
        };
        let snapshots = session
            .cluster
            .snapshots(&session.namespace, Some(&status.set.name))
            .await
            .unless(403)?
            .flatten()
            .unwrap_or_default();
        for claim in status.claims.iter().filter(concerns) {
            let mut account = of_claim(claim, observed.as_ref());
            account.evidence.extend(of_usage(claim));
            // The claims of a large set mostly have the same problem, so the events of one claim are enough.
            if accounts.last().is_none_or(|last| last.finding != account.finding) {
                account.evidence.extend(events(session, "PersistentVolumeClaim", &claim.name).await?);
                account.evidence.extend(of_pod(session, &claim.pod).await?);
            }
            if claim.finding.state() != State::Ready || !matches!(self.subject, Subject::Set(_)) {
                account.evidence.extend(
                    newest_of_claim(&snapshots, &claim.claim.id).map(|(_, words)| fact("Snapshot", words)),
                );
            }
            accounts.push(account);
        }
        if let (Some(account), Some(Account { finding: Some(finding), .. })) = (accounts.last_mut(), leftover)
            && account.finding.as_ref() != Some(&finding)
        {
            account.evidence.push(fact("Unused", format!("{} ({})", finding.sentence(), finding.reason)));
        }
        Ok(accounts)
    }

    /// What there is to say of a claim apart from its set: that it is unused, if the caller may read what that takes,
    /// or that it waits for `restore`.
    async fn leftover(&self, session: &Session) -> Result<Option<Account>, Failure> {
        let Subject::Claim(name) = &self.subject else { return Ok(None) };
        let all = leftovers(session, &session.namespace).await.unless(403)?.unwrap_or_default();
        let (finding, mut evidence) = match all.into_iter().find(|leftover| leftover.id.name == *name) {
            Some(leftover) => (leftover.finding, vec![fact("Verdict", format!("{:?}", leftover.verdict))]),
            None => {
                let claim = session.cluster.get::<Claim>(Kind::CLAIMS, &session.id(name)).await?;
                let Some((_, due)) = awaiting_restore(&session.cluster, &claim).await?.pop_first() else {
                    return Ok(None);
                };
                (due, Vec::new())
            }
        };
        evidence.extend(events(session, "PersistentVolumeClaim", name).await?);
        Ok(Some(Account {
            object: format!("pvc/{name}"),
            state: finding.state(),
            finding: Some(finding),
            evidence,
        }))
    }

    async fn named(&self, session: &Session) -> Result<Vec<Named>, Failure> {
        let name = match &self.subject {
            Subject::Set(name) => return Ok(vec![Named::Set(name.clone())]),
            Subject::Claim(name) => return Ok(vec![Named::Claim(name.clone())]),
            Subject::Pod(name) => name,
        };
        let pod = session.cluster.get::<Pod>(Kind::PODS, &session.id(name)).await.unless(403)?.flatten();
        let survey = session.cluster.survey(&session.namespace, Some(name)).await?;
        let is_alone = |name: &&String| {
            let inventory = survey.namespaces.get(&session.namespace);
            inventory.is_some_and(|it| it.claims.get(name).is_some_and(|claim| it.is_standalone(&claim)))
        };
        let alone: Vec<_> =
            pod.iter().flat_map(|pod| &pod.claims).filter(is_alone).cloned().map(Named::Claim).collect();
        // By name, since the pod may be missing or, in the middle of a rewrite, have no owner.
        let set =
            stem(name).filter(|set| alone.is_empty() || survey.observed_set(&session.id(set)).is_some());
        let named: Vec<_> = set.map(|set| Named::Set(set.to_owned())).into_iter().chain(alone).collect();
        let message =
            format!("pod {name} is not named as a StatefulSet's pods are, and uses no standalone claim");
        (!named.is_empty()).then_some(named).ok_or_else(|| {
            Failure::bad_input(message).next(format!("claimkeeper status -n {}", session.namespace))
        })
    }
}

async fn of_standalone(
    session: &Session,
    status: &SetStatus,
    survey: &Survey,
) -> Result<Option<Account>, Failure> {
    let Some((plan, observed)) =
        status.claims.first().and_then(|it| Some((it, survey.observed_claim(&it.claim)?)))
    else {
        return Ok(None);
    };
    let mut account = of_claim(plan, Some(&observed));
    // Its migration, which may be holding its pods down.
    if let Some(finding) = status.finding.as_ref().filter(|it| it.state() > account.state) {
        (account.state, account.finding) = (finding.state(), Some(finding.clone()));
    }
    let size = plan.autoscale.and_then(|it| it.next_size).unwrap_or(plan.requested);
    let later = || Some(format!("once it has grown, {}", standalone::next_deploy(&plan.claim, size)?));
    let next_deploy = plan.next_deploy.clone().or_else(|| later().filter(|_| status.opted_in));
    account.evidence.push(fact("Deployed by", &status.managed_by));
    account.evidence.push(fact("Operator", opt_in(&observed.set, survey.followed(&observed.set).as_ref())));
    if !status.opted_in
        && [keys::AUTORESIZER_PREFIX, keys::VOLUME_AUTOSCALER_PREFIX]
            .iter()
            .any(|it| plan.claim.has_annotation_under(it))
    {
        let hint = "it has another autoscaler's; if the operator reads those, give this command the same --read-annotations";
        account.evidence.push(fact("Annotations", hint));
    }
    account.evidence.extend(of_usage(plan));
    account
        .evidence
        .extend(newest_of(session, &plan.claim.id).await.map(|(_, words)| fact("Snapshot", words)));
    account.evidence.extend(next_deploy.map(|words| fact("Next deploy", words)));
    account.evidence.extend(status.warnings.iter().map(|it| fact("Warning", it.finding.sentence())));
    account.evidence.extend(events(session, "PersistentVolumeClaim", &plan.name).await?);
    if !plan.pod.is_empty() {
        account.evidence.extend(of_pod(session, &plan.pod).await?);
    }
    Ok(Some(account))
}

fn show(session: &Session, accounts: &[Account]) -> Exit {
    let document = serde_json::json!({"namespace": session.namespace, "objects": accounts});
    Text::document(session.format, &document).unwrap_or_else(|| render(accounts)).to_stdout();
    Exit::Done
}

fn of_set(status: &SetStatus, survey: &Survey) -> Account {
    let mut evidence = Vec::new();
    let inventory = survey.namespaces.get(&status.set.namespace);
    if let Some((inventory, set)) =
        inventory.and_then(|inventory| Some((inventory, inventory.sets.get(&status.set.name)?)))
    {
        let effective = inventory.effective_policy(set);
        evidence.push(fact("Deployed by", &set.manager));
        evidence.push(fact("Operator", opt_in(set, effective.as_ref())));
        let (wanted, observed) = (set.wanted_templates(), inventory.observed_set(set, None));
        for template in &set.templates {
            let mut sizes = vec![format!("{} is {}", template.name, template.size)];
            let pending = wanted.iter().find(|wanted| wanted.name == template.name && *wanted != template);
            sizes.extend(
                pending.map(|pending| format!("a deploy's change to it ({}) is pending", pending.size)),
            );
            let floor = (effective.iter().flat_map(|it| it.rules(&observed, &template.name)))
                .filter_map(|rule| rule.size)
                .max();
            sizes.extend(floor.map(|floor| format!("the policy's floor is {floor}")));
            evidence.push(fact("Template", sizes.join("; ")));
        }
        let ready = status.claims.iter().filter(|claim| claim.finding.state() == State::Ready).count();
        evidence.push(fact("Claims", format!("{ready} of {} are Ready", status.claims.len())));
        if let Some(fullest) = status
            .claims
            .iter()
            .filter(|claim| claim.usage.is_some())
            .max_by_key(|claim| usage::fullness(claim))
        {
            evidence.push(fact("Fullest", format!("{} {}", fullest.name, usage::bar(fullest).1)));
        }
        let unread: Vec<_> = status.claims.iter().filter_map(|claim| claim.usage_not_read.as_ref()).collect();
        evidence.extend(unread.first().map(|cause| {
            fact("Usage", format!("not read for {}, because {cause}", count(unread.len(), "claim")))
        }));
    }
    Account {
        object: format!("sts/{}", status.set.name),
        state: status.state,
        finding: status.finding.clone(),
        evidence,
    }
}

fn opt_in(set: &Set, effective: Option<&EffectivePolicy>) -> String {
    let Some(effective) = effective else {
        return match set.has_opted_out() {
            true => format!("leaves it alone, since it is labelled {}=false", keys::MANAGED),
            false => format!(
                "leaves it alone; to opt in: kubectl label --overwrite {} {}=true",
                set.for_kubectl(),
                keys::MANAGED
            ),
        };
    };
    let how = match effective.choice() {
        Some(choice) => format!("by {choice}"),
        None if effective.opted_out => "only until its pending change is made".to_owned(),
        None if effective.by_annotations => {
            "by another autoscaler's annotations, for growth alone".to_owned()
        }
        None => format!("by the label {}", keys::MANAGED),
    };
    format!(
        "the {} is opted in {how}{}{}",
        set.noun(),
        if effective.paused { "; paused" } else { "" },
        if effective.dry_run { "; dry run" } else { "" }
    )
}

fn of_claim(claim: &ClaimPlan, observed: Option<&ObservedSet>) -> Account {
    let capacity = claim.capacity.map_or("none".to_owned(), |size| size.to_string());
    let mut evidence = vec![fact(
        "Size",
        format!("wanted {}, requested {}, capacity {capacity}", claim.wanted, claim.requested),
    )];
    evidence.extend(claim.volume.as_ref().map(|volume| fact("Volume", volume)));
    evidence.extend(claim.storage_class_name.as_ref().map(|name| {
        let expands =
            match observed.and_then(|observed| observed.classes.as_ref()).map(|classes| classes.get(name)) {
                None => "which you may not read",
                Some(None) => "which does not exist",
                Some(Some(class)) if class.expandable => "which allows expansion",
                Some(Some(_)) => "which does not allow expansion",
            };
        fact("Class", format!("{name}, {expands}"))
    }));
    Account {
        object: format!("pvc/{}", claim.name),
        state: claim.finding.state(),
        finding: Some(claim.finding.clone()),
        evidence,
    }
}

/// Where the replica's pod stands and, unless it is Ready, what the scheduler and the kubelet say of it.
async fn of_pod(session: &Session, name: &str) -> Result<Vec<Fact>, Failure> {
    let Some(pod) = session.cluster.get::<Pod>(Kind::PODS, &session.id(name)).await.unless(403)? else {
        return Ok(Vec::new());
    };
    let Some(pod) = pod else { return Ok(vec![fact("Pod", format!("{name} does not exist"))]) };
    let state = match (&pod.node, &pod.unschedulable) {
        (Some(node), _) if pod.terminating => format!("is terminating on node {node}"),
        (Some(node), _) if pod.ready_since.is_some() => {
            return Ok(vec![fact(
                "Pod",
                format!("{name} is Ready on node {node}, as its kubelet last reported"),
            )]);
        }
        (Some(node), _) if pod.has_started => format!("is not Ready on node {node}"),
        (Some(node), _) => format!("has not started on node {node}"),
        (None, Some(words)) => format!("cannot be scheduled: {words}"),
        (None, None) => "is not scheduled yet".to_owned(),
    };
    Ok([fact("Pod", format!("{name} {state}"))]
        .into_iter()
        .chain(events(session, "Pod", name).await?)
        .collect())
}

fn of_usage(claim: &ClaimPlan) -> Vec<Fact> {
    let mut facts = Vec::from_iter(claim.usage.as_ref().map(|usage| fact("Usage", usage::describe(usage))));
    facts.extend(
        claim.usage_not_read.as_ref().map(|cause| fact("Usage", format!("not read, because {cause}"))),
    );
    let Some(status) = claim.autoscale else { return facts };
    let last =
        status.last_step_at.map_or("no step yet".to_owned(), |at| format!("last step {} ago", age(at)));
    let tool = status.annotations_of.map(|tool| format!("as {tool} would: ")).unwrap_or_default();
    facts.push(fact("Autoscale", format!("{tool}above {}, up to {}; {last}", status.above, status.max)));
    let left = |at: jiff::Timestamp| rough(at.duration_since(clock::now()).as_secs());
    let next = match (status.next_size, status.next_step_at) {
        (None, _) => "none; it is at its ceiling".to_owned(),
        (Some(size), Some(at)) => format!("to {size}, allowed in {}, at {at:.0}", left(at)),
        (Some(size), None) if claim.capacity < Some(claim.requested) => {
            format!("to {size}, allowed once this resize is done")
        }
        (Some(size), None) => format!("to {size}, allowed now"),
    };
    facts.push(fact("Next step", next));
    facts
}

/// The latest warnings, and the latest of what the operator has said.
async fn events(session: &Session, kind: &str, name: &str) -> Result<Vec<Fact>, Failure> {
    let query = Query::namespace(&session.namespace)
        .fields(format!("involvedObject.kind={kind},involvedObject.name={name}"));
    let mut events: Vec<Value> =
        session.cluster.list(Kind::EVENTS, &query).await.unless(403)?.unwrap_or_default();
    // The controller says this at length of each pod that has yet to be restarted onto a new claim template.
    events.retain(|it| {
        it["reason"] != "FailedUpdate"
            || !it["message"].as_str().is_some_and(|it| it.contains("pod updates may not change fields"))
    });
    events.retain(|event| event["type"] == "Warning" || event["source"]["component"] == "claimkeeper");
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let time = |event: &Value| text(&event["lastTimestamp"]).max(text(&event["eventTime"]));
    events.sort_by_key(time);
    let latest = &events[events.len().saturating_sub(EVENTS_SHOWN)..];
    Ok(latest
        .iter()
        .map(|event| {
            fact("Event", format!("{} {}: {}", time(event), text(&event["reason"]), text(&event["message"])))
        })
        .collect())
}

fn render(accounts: &[Account]) -> Text {
    let mut text = Text::default();
    for (index, Account { object, state, finding, evidence }) in accounts.iter().enumerate() {
        if index > 0 {
            text.line("");
        }
        text.labelled(Tone::from(*state), format!("{object}:"), state);
        let why = finding.iter().map(|finding| {
            fact("Why", format!("{} ({}){}", finding.message, finding.reason, so_far(finding)))
        });
        for Fact { about, says } in why.collect::<Vec<_>>().iter().chain(evidence) {
            text.line(format!("  {:<13}{says}", format!("{about}:")));
        }
        if let Some(next) = finding.as_ref().and_then(|finding| finding.next.as_ref()) {
            text.labelled(Tone::Strong, "  Next:       ", next);
        }
    }
    text
}
