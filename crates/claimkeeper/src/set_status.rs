//! How sets and standalone claims stand at present, for the commands that only look.

use std::collections::BTreeMap;

use claimkeeper_api::model::{Manager, ObjectId, Set, Subject, template_in};
use claimkeeper_api::{Finding, Reason, State};
use claimkeeper_cluster::{Engine, Error, MissingRights, Survey, Tolerate, clock};
use claimkeeper_plan::migrate::offline_growth;
use claimkeeper_plan::operation::{Action, Journal, Options, StoredJournal};
use claimkeeper_plan::recover::assess;
use claimkeeper_plan::remount::{is_stalled, may_be_stalled};
use claimkeeper_plan::rewrite::{Rewrite, has_temporary_edits};
use claimkeeper_plan::{
    ClaimPlan, EffectivePolicy, Intent, ObservedSet, Remark, TemplateAction, TemplateChange, advise,
    grow_command, grow_with_template, missing_class, plan, warnings,
};
use serde::Serialize;

use crate::args::Choice;
use crate::commands::snapshot::add_overdue;
use crate::exit::Failure;
use crate::observe::{chosen, complete};
use crate::session::Session;
use crate::usage::Meter;

const OF_TRANSFERS: [Reason; 8] = [
    Reason::RestoreInProgress,
    Reason::HookFailed,
    Reason::HookMissing,
    Reason::RemountInProgress,
    Reason::MigrationInProgress,
    Reason::ReplicaHeld,
    Reason::OutsideWindow,
    Reason::HookRunning,
];
const NO_SAMPLE: &str = "no kubelet reports on the volume, as when no pod has it mounted or it is a hostPath";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SetStatus {
    #[serde(flatten)]
    pub set: ObjectId,
    pub managed_by: Manager,
    /// The worst state of the set and its claims.
    pub state: State,
    /// What there is to say of the set itself.
    #[serde(flatten)]
    pub finding: Option<Finding>,
    /// Whether the operator is to look after it, and under which policy.
    pub opted_in: bool,
    pub policy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy_kind: Option<&'static str>,
    /// The changes to its claim templates that a deploy has asked for.
    pub pending: Vec<TemplateChange>,
    pub claims: Vec<ClaimPlan>,
    /// What is worth knowing although nothing is outstanding.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Remark>,
    /// It stands for the one claim of its name.
    #[serde(skip)]
    pub standalone: bool,
}

pub struct Statuses {
    /// By namespace, with its standalone claims after its sets.
    pub sets: Vec<SetStatus>,
    pub survey: Survey,
    /// False if the caller may not list them, so that a set can be opted in unseen.
    pub saw_policies: bool,
}

impl SetStatus {
    fn new(set: ObjectId, managed_by: Manager, finding: Option<Finding>, claims: Vec<ClaimPlan>) -> Self {
        let mut status = Self {
            set,
            managed_by,
            state: State::Ready,
            finding,
            opted_in: false,
            policy: None,
            pending: Vec::new(),
            claims,
            warnings: Vec::new(),
            standalone: false,
            policy_kind: None,
        };
        status.update_state();
        status
    }

    fn update_state(&mut self) {
        self.state = self.findings().map(|(_, finding)| finding.state()).max().unwrap_or(State::Ready);
    }

    /// Such as `StatefulSet shop/db`.
    pub fn title(&self) -> String {
        format!("{} {}", if self.standalone { "claim" } else { "StatefulSet" }, self.set)
    }

    /// The operator cannot begin what the set is due if a quota or a rule refuses its journal. A refusal that is about
    /// the caller's own rights says nothing of that.
    async fn note_refused_journal(&mut self, session: &Session, set: &Set) {
        const DUE: [Reason; 3] = [Reason::TemplateDiffers, Reason::RecoveryDue, Reason::NeedsDetach];
        let is_callers = |refusal: &Finding| {
            ["\" cannot ", "Claimkeeper acts on this object"].iter().any(|it| refusal.message.contains(it))
        };
        if self.findings().any(|(_, finding)| DUE.contains(&finding.reason))
            && let Ok(Some(refusal)) =
                session.cluster.journal_refusal(Rewrite::for_undoing(set, &[]).into()).await
            && !is_callers(&refusal)
        {
            (self.state, self.finding) = (refusal.state(), Some(refusal));
        }
    }

    pub fn findings(&self) -> impl Iterator<Item = (String, &Finding)> {
        let subject = if self.standalone { Subject::Claim } else { Subject::Set };
        let own = self.finding.iter().map(move |finding| (subject(self.set.clone()).to_string(), finding));
        own.chain(self.claims.iter().map(|claim| (format!("pvc/{}", claim.name), &claim.finding)))
    }
}

impl Statuses {
    /// `amend` may raise what is wanted of a set. Without a `meter`, no reason is a warning.
    /// An empty namespace means all of them.
    pub async fn read(
        session: &Session,
        namespace: &str,
        choice: &Choice,
        mut meter: Option<&mut Meter>,
        amend: impl Fn(&Set, &mut Intent) -> Result<(), Failure>,
    ) -> Result<Self, Failure> {
        let cluster = &session.cluster;
        let (mut survey, mut journals) = futures::try_join!(
            cluster.survey(namespace, choice.set()),
            journals(session, namespace, choice)
        )?;
        let unseen = cluster.add_policies(namespace, &mut survey).await?;
        survey.read_annotations(choice.other_tools);
        let mut observed_sets = chosen(&survey, choice, &journals);
        complete(session, namespace, &survey, &mut observed_sets, meter.as_deref_mut()).await?;

        let mut sets = Vec::new();
        for mut observed in observed_sets {
            let set = observed.set.clone();
            // The status of its migration says more of a standalone claim than the journal of a transfer does.
            let is_shown = !set.standalone
                || journals
                    .get(&set.lock())
                    .is_some_and(|it| matches!(it, Ok(Journal::Snapshot(_) | Journal::Restore(_))));
            let journal = is_shown.then(|| journals.remove(&set.lock())).flatten();
            let followed = survey.followed(&set);
            let effective = followed.as_ref().filter(|it| set.standalone || !it.by_annotations);
            let mut intent = wanted(&set, followed.as_ref(), journal.as_ref());
            let has_journal = journal.is_some();
            let mut obstacle = match journal {
                Some(journal) => Some(open_operation(session, choice, journal, true).await),
                None if set.standalone => None,
                None if has_temporary_edits(&set) => Some(
                    Finding::new(
                        Reason::OperationOpen,
                        "the set has the temporary edits of a rewrite whose journal is gone",
                    )
                    .next(format!("to undo them: claimkeeper resume {}", set.argument())),
                ),
                None => {
                    cluster.missing_journal(&set).await.unless(403)?.flatten().map(|(_, finding)| finding)
                }
            };
            let mut stalled = None;
            if obstacle.is_none()
                && choice.named.is_some()
                && may_be_stalled(&observed)
                && let Some(inventory) = survey.namespaces.get(&set.id.namespace)
            {
                let pods = cluster.pods_of(&set).await.unless(403)?.unwrap_or_default();
                let message = "some pods lack a claim of the set's templates, and its controller replaces no pod until they are restarted";
                let finding = Finding::new(Reason::OperationOpen, message)
                    .next(format!("claimkeeper resume {}", set.argument()));
                match is_stalled(&observed, &pods, inventory) {
                    Ok(is_stalled) => stalled = is_stalled.then_some(finding),
                    // Data is at stake, so nothing else may hide it.
                    Err(danger) => obstacle = Some(danger),
                }
            }
            if let Some(effective) = effective.filter(|_| choice.named.is_some() && obstacle.is_none()) {
                obstacle = servers_objections(session, &mut observed, effective, &intent).await;
            }
            let obstacle = obstacle.or(stalled);
            let own = intent.goals.clone();
            amend(&set, &mut intent)?;
            let mut status = status(
                &observed,
                followed.as_ref(),
                &intent,
                own == intent.goals,
                obstacle,
                meter.as_deref(),
            );
            status.opted_in = effective.is_some();
            if effective.is_some() && !has_journal && !set.standalone {
                status.note_refused_journal(session, &set).await;
            }
            // Up to four reads for each set would make a listing slow.
            if let Some(spec) = effective
                .and_then(EffectivePolicy::spec)
                .filter(|_| choice.named.is_some() && !set.standalone)
            {
                let (namespace, object) = (&set.id.namespace, set.subject().to_string());
                let missing = cluster.missing_hooks(namespace, &spec.disruption.hooks).await?;
                status
                    .warnings
                    .extend(missing.into_iter().map(|it| Remark::new(namespace, object.clone(), it)));
            }
            let has_own_policy = effective.is_some_and(EffectivePolicy::has_own_policy);
            if let Some(resource) = unseen.filter(|_| choice.named.is_some() && !has_own_policy) {
                let skipped = Finding::new(
                    Reason::CheckSkipped,
                    format!("you may not list {resource}, so what policies ask for is left out"),
                );
                match set.standalone {
                    true => status.warnings.push(Remark::new(
                        &set.id.namespace,
                        set.subject().to_string(),
                        skipped,
                    )),
                    false => drop(status.finding.get_or_insert(skipped)),
                }
            }
            if let Some(name) = choice.claim().filter(|_| !choice.with_its_set) {
                status.claims.retain(|claim| claim.name == name);
                status.update_state();
            }
            sets.push(status);
        }
        // The set of a journal that is left over is absent, and so has no labels to be selected by.
        let absent = journals.into_iter().filter(|(id, _)| survey.observed_set(id).is_none());
        let is_of_release = |journal: &StoredJournal| {
            let copy = journal.as_ref().ok().and_then(|it| it.as_rewrite()?.copied_set());
            choice.release.is_none() || copy.is_some_and(|set| choice.picks_set(&set))
        };
        for (id, journal) in absent.filter(|(id, journal)| {
            choice.set().is_none_or(|name| name == id.name)
                && choice.claim().is_none_or(|claim| template_in(claim, &id.name).is_some())
                && is_of_release(journal)
        }) {
            let finding = open_operation(session, choice, journal, false).await;
            sets.push(SetStatus::new(id, Manager::Unknown, Some(finding), Vec::new()));
        }
        if meter.is_some() {
            add_overdue(session, namespace, &survey, &mut sets).await?;
        }
        Ok(Self { sets, survey, saw_policies: unseen.is_none() })
    }
}

async fn journals(
    session: &Session,
    namespace: &str,
    choice: &Choice,
) -> Result<BTreeMap<ObjectId, StoredJournal>, Error> {
    match choice.set().filter(|_| !namespace.is_empty()).map(|name| session.id(name)) {
        Some(id) => Ok(session.journal(&id).await?.map(|journal| (id, journal)).into_iter().collect()),
        None => session.journals(namespace).await,
    }
}

fn wanted(set: &Set, effective: Option<&EffectivePolicy>, journal: Option<&StoredJournal>) -> Intent {
    let mut intent = effective.map_or_else(|| Intent::as_is(set), |effective| effective.intent(set));
    if let Some(Ok(Journal::Rewrite(journal))) = journal {
        intent.absorb(&journal.intent);
    }
    intent
}

/// What the operator runs into only by asking the server, such as someone's admission policy, found here by the
/// same dry runs. Nothing depends on them, so a failure to make them is not reported.
async fn servers_objections(
    session: &Session,
    observed: &mut ObservedSet,
    effective: &EffectivePolicy,
    intent: &Intent,
) -> Option<Finding> {
    if observed.set.standalone {
        let plan = effective.plan(observed, intent);
        let _ = session.cluster.add_denials(observed, &plan, false).await;
        return None;
    }
    let (plan, _) = session.cluster.preflight(observed, intent, MissingRights::Warn).await.ok()?;
    let is_refused = plan.template.action == TemplateAction::Refuse;
    let mut finding = plan.template.finding.filter(|it| {
        // What the caller may not do says nothing of the operator.
        let is_of_names = !intent.names.is_empty() && is_refused && it.reason != Reason::Forbidden;
        is_of_names || matches!(it.reason, Reason::CannotRecreate | Reason::PodsWouldRestart)
    })?;
    advise(&mut finding, &observed.set);
    Some(finding)
}

/// `is_own` is false when the command wants more than the set itself asks for.
fn status(
    observed: &ObservedSet,
    effective: Option<&EffectivePolicy>,
    intent: &Intent,
    is_own: bool,
    obstacle: Option<Finding>,
    meter: Option<&Meter>,
) -> SetStatus {
    let set = &observed.set;
    let mut plan =
        effective.map_or_else(|| plan(observed, intent), |effective| effective.plan(observed, intent));
    // Only the operator knows its limit on lost claims, and says so in an event.
    plan.overlay(
        effective
            .filter(|effective| !set.standalone && !effective.by_annotations)
            .map(|effective| assess(observed, effective, clock::now(), || None).awaited)
            .unwrap_or_default(),
    );
    let restarts =
        effective.filter(|_| !set.standalone).into_iter().flat_map(|it| offline_growth(observed, it, &plan));
    let outside_window = restarts.filter_map(|(claim, due)| Some((claim.to_owned(), due.err()?)));
    plan.overlay(outside_window.filter(|(_, cause)| cause.reason == Reason::OutsideWindow).collect());
    obstacle
        .as_ref()
        .filter(|held| OF_TRANSFERS.contains(&held.reason))
        .inspect(|transfer| plan.excuse(transfer));
    if let Some(meter) = meter {
        warnings::add(&mut plan, observed, effective);
        let unread = warnings::unread(observed).filter(|_| effective.is_some() || meter.covers_unmanaged);
        let causes: BTreeMap<_, _> =
            unread.map(|(claim, cause)| (&claim.id.name, cause.or(meter.trouble.as_deref()))).collect();
        for claim in &mut plan.claims {
            claim.usage_not_read = causes.get(&claim.name).map(|cause| cause.unwrap_or(NO_SAMPLE).to_owned());
        }
    }
    let by_hand = |command: String| match effective.filter(|_| is_own) {
        Some(_) => format!("the operator does this; if it stays, see that one is running, or: {command}"),
        None => command,
    };
    for claim in &mut plan.claims {
        claim.wanted =
            claim.wanted.max(claim.change.as_ref().and_then(|change| change.size).unwrap_or_default());
        if claim.change.take().is_some()
            && matches!(claim.finding.reason, Reason::BelowWanted | Reason::GrowthDue)
        {
            let grow = if effective.is_some() { grow_command } else { grow_with_template };
            claim.finding.next = Some(by_hand(grow(set, &claim.template, claim.wanted)));
        }
    }
    let own = plan.template.finding.or_else(|| effective?.migration_finding());
    let mut own = own.or_else(|| missing_class(observed, &intent.templates));
    if let Some(finding) = own.as_mut().filter(|finding| finding.reason == Reason::TemplateDiffers) {
        finding.next = Some(by_hand(format!("claimkeeper apply -f FILE -n {}", set.id.namespace)));
    }
    let mut status = SetStatus::new(set.id.clone(), set.manager.clone(), obstacle.or(own), plan.claims);
    let policy = effective.and_then(|effective| effective.policies.first());
    (status.policy, status.policy_kind) =
        policy.map(|policy| (policy.id.name.clone(), policy.kind())).unzip();
    status.standalone = set.standalone;
    status.pending = plan.template.changes;
    status.warnings = warnings::uneven_sizes(observed, effective);
    status
}

async fn open_operation(
    session: &Session,
    choice: &Choice,
    journal: StoredJournal,
    set_exists: bool,
) -> Finding {
    let journal = match journal {
        Ok(journal) => journal,
        Err(unreadable) => return unreadable,
    };
    // A transfer's next step depends on the operator's settings, and its migration's status shows it.
    let options = Options { node_keys: session.node_keys.clone(), ..Options::default() };
    if choice.named.is_some()
        && journal.as_transfer().is_none()
        && let Ok(Some(Action::Wait { reason, .. })) =
            Engine::new(&session.cluster, journal.clone(), options).peek().await
        && (reason.state() == State::Blocked || reason.reason == Reason::EvictionRefused)
        && reason.reason != Reason::Forbidden
    {
        return reason;
    }
    let finding =
        journal.as_rewrite().filter(|_| !set_exists).map_or_else(|| journal.finding(), Rewrite::absence);
    Finding { since: finding.since.or(journal.header().saved), ..finding }
}
