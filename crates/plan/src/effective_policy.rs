//! Whether a set or a standalone claim has opted in, and which policy the operator follows for it.

use std::borrow::Cow;
use std::sync::Arc;

use claimkeeper_api::migration::Migration;
use claimkeeper_api::model::Set;
use claimkeeper_api::policy::{ClaimRule, Policy, Spec};
use claimkeeper_api::{Finding, Pairs, Reason, State, keys};

use crate::autoscale::OtherTools;
use crate::intent::is_followable_label;
use crate::operation::StopRules;
use crate::plan::plan_scaled;
use crate::{
    Consent, Goal, Intent, Member, ObservedSet, Plan, TemplateAction, TemplateRule, autoscale, missing_class,
    pool, remount,
};

#[derive(Clone, Debug, Default)]
pub struct EffectivePolicy {
    /// The policies that select the set, with the one that governs first. Empty for the label alone.
    pub policies: Vec<Arc<Policy>>,
    /// How many of them share the highest rank.
    leaders: usize,
    pub paused: bool,
    pub dry_run: bool,
    /// The set has opted out, in the same update that asked for its pending change. Only that change is still made.
    pub opted_out: bool,
    /// The migration that other work on the set waits for.
    pub migration: Option<Arc<Migration>>,
    /// The autoscalers whose annotations are obeyed if there is no policy.
    pub other_tools: OtherTools,
    /// Those annotations are all that has opted the claim in, so it gets nothing but their growth.
    pub by_annotations: bool,
}

impl EffectivePolicy {
    /// `None` for a set that has not opted in. `policies` are those of its namespace.
    pub fn of<'a>(set: &Set, policies: impl IntoIterator<Item = &'a Arc<Policy>>) -> Option<Self> {
        let label = set.labels.get(keys::MANAGED);
        let mut selecting: Vec<(&Arc<Policy>, &Spec)> = (policies.into_iter())
            .filter_map(|policy| Some((policy, policy.spec.as_ref().ok().filter(|spec| spec.selects(set))?)))
            .collect();
        if label == Some("false") || (label != Some("true") && selecting.is_empty()) {
            return set
                .pending()
                .filter(|pending| pending.opts_out)
                .map(|_| Self::for_last_change(set, false));
        }
        selecting.sort_by_key(|(policy, _)| (std::cmp::Reverse(policy.rank()), &policy.id.name));
        let highest = selecting.first().map(|(policy, _)| policy.rank());
        let leaders: Vec<_> = selecting.iter().filter(|(policy, _)| Some(policy.rank()) == highest).collect();
        Some(Self {
            // In a tie, the more careful of the policies is heeded.
            paused: set.is_paused()
                || set.unreadable.is_some()
                || leaders.iter().any(|(_, spec)| spec.paused),
            dry_run: leaders.iter().any(|(_, spec)| spec.dry_run),
            leaders: leaders.len(),
            policies: selecting.iter().map(|(policy, _)| Arc::clone(policy)).collect(),
            ..Self::default()
        })
    }

    pub(crate) fn by_annotations(other_tools: OtherTools, paused: bool) -> Self {
        Self { other_tools, paused, by_annotations: true, ..Self::default() }
    }

    pub(crate) fn for_last_change(set: &Set, dry_run: bool) -> Self {
        Self {
            paused: set.is_paused() || set.unreadable.is_some(),
            dry_run,
            opted_out: true,
            ..Self::default()
        }
    }

    pub fn spec(&self) -> Option<&Spec> {
        self.policies.first()?.spec.as_ref().ok()
    }

    /// A VolumePolicy beats every ClusterVolumePolicy, seen or not.
    pub fn has_own_policy(&self) -> bool {
        self.policies.first().is_some_and(|policy| !policy.is_cluster_wide())
    }

    /// Whether this policy governs the set, or ties for that.
    pub fn is_led_by(&self, policy: &Policy) -> bool {
        self.policies.iter().take(self.leaders).any(|leader| leader.id == policy.id)
    }

    /// The entry that a claim follows.
    pub fn rule(&self, member: &Member) -> Option<&ClaimRule> {
        self.spec().filter(|_| !member.claim.has_opted_out())?.rule_for(&member.template, &member.claim)
    }

    /// The entries that the claims of a template follow.
    pub fn rules<'a>(
        &'a self,
        observed: &'a ObservedSet,
        template: &'a str,
    ) -> impl Iterator<Item = &'a ClaimRule> {
        let members = observed.members.iter().filter(move |member| member.template == template);
        self.spec()
            .and_then(|spec| spec.rule_for_all(template))
            .into_iter()
            .chain(members.filter_map(|it| self.rule(it)))
    }

    /// How messages name the policy that governs.
    pub(crate) fn source(&self) -> String {
        let cluster_wide = self.policies.first().filter(|policy| policy.is_cluster_wide());
        cluster_wide.map_or("its VolumePolicy".to_owned(), |policy| policy.title())
    }

    /// Which policy governs, and why each other one that selects the object does not.
    pub fn choice(&self) -> Option<String> {
        let (winner, others) = self.policies.split_first()?;
        let lost = |other: &Arc<Policy>| {
            let ((is_own, priority), (other_is_own, other_priority)) = (winner.rank(), other.rank());
            let why = match () {
                () if is_own != other_is_own => "any VolumePolicy beats every ClusterVolumePolicy".to_owned(),
                () if priority != other_priority => format!("priority {priority} beats {other_priority}"),
                () => "their priorities tie and its name comes first".to_owned(),
            };
            let name = if is_own == other_is_own { other.id.name.clone() } else { other.title() };
            format!(", ahead of {name}, since {why}")
        };
        Some(winner.title() + &others.iter().map(lost).collect::<String>())
    }

    pub fn tie(&self) -> Option<Finding> {
        let names: Vec<_> =
            self.policies.iter().take(self.leaders).map(|policy| policy.id.name.as_str()).collect();
        let [first, _, ..] = names[..] else { return None };
        let message = format!(
            "{}VolumePolicies {} select it with the same priority; claims follow {first}, and no template is rewritten",
            if self.policies.iter().all(|policy| policy.is_cluster_wide()) { "Cluster" } else { "" },
            names.join(" and ")
        );
        let policy = self.policies.first()?;
        let target = match policy.is_cluster_wide() {
            true => "clustervolumepolicy NAME".to_owned(),
            false => format!("volumepolicy NAME -n {}", policy.id.namespace),
        };
        let patch = serde_json::json!({"spec": {"priority": policy.rank().1.saturating_add(1)}});
        let next = format!(
            "give the one that should govern a higher priority: kubectl patch {target} --type=merge -p '{patch}'"
        );
        Some(Finding::new(Reason::PolicyTie, message).next(next))
    }

    /// What the set's templates, a pending change to them, and its policy together ask for.
    pub fn intent(&self, set: &Set) -> Intent {
        let allow_large = set.annotations.get(keys::ALLOW_LARGE) == Some("true");
        let consent = Consent { template: TemplateRule::Rewrite, allow_large, ..Consent::default() };
        let mut intent = Intent::following(set, set.wanted_templates(), consent);
        if let Some(pending) = set.pending() {
            let allowed = self.spec().map(|spec| spec.templates.clone()).unwrap_or_default();
            intent = intent.renaming(set, &allowed, pending.pods);
        }
        if self.by_annotations {
            intent.goals.values_mut().for_each(|goal| goal.metadata = None);
        }
        let Some(spec) = self.spec() else { return intent };
        for (name, goal) in &mut intent.goals {
            let metadata = goal.metadata.get_or_insert_default();
            metadata.labels = metadata.labels.keeping(|key| spec.metadata.labels.matches(key));
            metadata.annotations = metadata.annotations.keeping(|key| spec.metadata.annotations.matches(key));
            spec.rule_for_all(name).inspect(|rule| add_rule(goal, rule, set));
        }
        intent
    }

    /// An intent has only the entries that hold for a whole template.
    fn own_goal<'a>(&self, set: &Set, member: &Member, goal: &'a Goal) -> Cow<'a, Goal> {
        if member.claim.has_opted_out() {
            return Cow::Owned(Goal::of_size(member.claim.settled_size()));
        }
        let mut goal = Cow::Borrowed(goal);
        let is_in_intent = self.spec().is_some_and(|spec| spec.rule_for_all(&member.template).is_some());
        self.rule(member).filter(|_| !is_in_intent).inspect(|rule| add_rule(goal.to_mut(), rule, set));
        goal
    }

    /// The plan for an intent, less what this policy forbids, and with advice that fits a managed set.
    pub fn plan(&self, observed: &ObservedSet, intent: &Intent) -> Plan {
        let scalings = autoscale::plan(observed, self);
        let mut plan = plan_scaled(observed, intent, &scalings, |member, goal| {
            self.own_goal(&observed.set, member, goal)
        });
        let migration = self.migration.as_ref().and_then(|it| it.status.finding.as_ref());
        let awaits_window = migration.is_some_and(|finding| finding.reason == Reason::OutsideWindow);
        for claim in &mut plan.claims {
            if claim.claim.has_opted_out() && claim.finding.state() == State::Ready {
                let message =
                    format!("it is labelled {}=false, so the operator leaves it alone", keys::MANAGED);
                claim.finding = Finding::new(Reason::OptedOut, message);
            }
            if let Some(size) =
                claim.change.as_ref().and_then(|change| change.size).filter(|size| *size < claim.requested)
            {
                let message =
                    format!("the rejected request for {} is to be lowered to {size}", claim.requested);
                claim.finding = Finding::new(Reason::CorrectionDue, message);
            }
            // A window may be days away, and a disk that is filling cannot wait for it.
            let is_filling = scalings.get(claim.name.as_str()).is_some_and(|scaling| scaling.takes_a_step());
            let delay = if is_filling && awaits_window { Self::pause_reason } else { Self::delay };
            if let Some(held) = claim
                .change
                .as_ref()
                .and_then(|change| delay(self, &observed.set, &change.items().join(", ")))
            {
                (claim.change, claim.finding) = (None, held);
            }
            // A request above the wanted size was made by hand, so there is nothing to lower in a manifest or a policy.
            if claim.wanted >= claim.requested {
                advise(&mut claim.finding, &observed.set);
            }
        }
        // A migration that has not begun may be waiting for this very rewrite.
        let has_begun = self.migration.as_ref().is_some_and(|it| it.status.target.is_some());
        let delay = if has_begun { Self::delay } else { Self::pause_reason };
        if plan.template.will_rewrite()
            && let Some(held) =
                delay(self, &observed.set, "new claim templates").or_else(|| self.tie()).or_else(|| {
                    // Once every pod is on its way back, that is finishing what has begun.
                    let is_midway = remount::undoes(&observed.set, intent) && !observed.set.is_rolled_out;
                    remount::closed(&observed.set, intent, &StopRules::of(Some(self)), observed.now)
                        .filter(|_| !is_midway)
                })
        {
            (plan.template.action, plan.template.finding) = (TemplateAction::RewriteLater, Some(held));
        }
        if observed.set.standalone {
            let at_rest = plan.claims.iter_mut().filter(|claim| claim.finding.state() == State::Ready);
            at_rest.zip(self.tie()).for_each(|(claim, tie)| claim.finding = tie);
            return plan;
        }
        plan.template.finding = plan
            .template
            .finding
            .take()
            .or_else(|| self.tie())
            .or_else(|| StopRules::of(Some(self)).fault)
            .or_else(|| pool::refusal_of_set(observed, self))
            .or_else(|| missing_class(observed, &intent.templates));
        plan.template.finding.iter_mut().for_each(|finding| advise(finding, &observed.set));
        plan
    }

    pub(crate) fn delay(&self, set: &Set, change: &str) -> Option<Finding> {
        self.pause_reason(set, change).or_else(|| {
            let name = &self.migration.as_ref()?.id.name;
            let abort =
                format!("if it cannot wait: claimkeeper migration abort {name} -n {}", set.id.namespace);
            Some(
                Finding::new(
                    Reason::MigrationOpen,
                    format!("it is due {change} once VolumeMigration {name} has ended"),
                )
                .next(abort)
                .since(self.migration.as_ref().map(|migration| migration.created)),
            )
        })
    }

    /// How its migration stands, for between two replicas.
    pub fn migration_finding(&self) -> Option<Finding> {
        let migration = self.migration.as_ref()?;
        let finding = migration.status.finding.clone().filter(|_| !migration.status.phase.is_final());
        let finding = finding.unwrap_or_else(|| {
            Finding::new(Reason::MigrationOpen, "the operator has not taken it up yet")
                .since(Some(migration.created))
                .next("see that one is running: claimkeeper doctor")
        });
        Some(Finding {
            message: format!("VolumeMigration {}: {}", migration.id.name, finding.message),
            ..finding
        })
    }

    /// A pause, a dry run, or a mark that this release cannot read.
    pub(crate) fn pause_reason(&self, set: &Set, change: &str) -> Option<Finding> {
        if let Some(unreadable) = set.obstacle() {
            return Some(unreadable);
        }
        if self.dry_run {
            return Some(Finding::new(Reason::DryRun, format!("this is a dry run; it would get {change}")));
        }
        self.paused.then(|| {
            Finding::new(Reason::Paused, format!("the {} is paused; it is due {change}", set.noun())).next(
                match set.paused_by() {
                    Some(verb) => format!("kubectl {verb} {} {}-", set.for_kubectl(), keys::PAUSED),
                    None if self.by_annotations => format!("remove {} from its StatefulSet", keys::PAUSED),
                    None => format!("set paused: false in {}", self.source()),
                },
            )
        })
    }
}

fn add_rule(goal: &mut Goal, rule: &ClaimRule, set: &Set) {
    goal.size = goal.size.max(rule.size.unwrap_or_default());
    goal.attributes_class = rule.volume_attributes_class_name.clone().or(goal.attributes_class.take());
    let metadata = goal.metadata.get_or_insert_default();
    let overlay = |followed: &Pairs, own: Pairs| followed.iter().chain(own.iter()).collect();
    metadata.labels = overlay(&metadata.labels, rule.labels.keeping(|key| is_followable_label(set, key)));
    metadata.annotations = overlay(&metadata.annotations, rule.annotations.keeping(keys::is_copyable));
}

/// The planner's advice names flags, which are no use where a manifest or a policy sets the size.
pub fn advise(finding: &mut Finding, set: &Set) {
    finding.next = match finding.reason {
        Reason::StepTooLarge => Some(format!(
            "check the unit; if it is meant: kubectl annotate {} {}=true",
            set.for_kubectl(),
            keys::ALLOW_LARGE
        )),
        Reason::ResizeRejected | Reason::ResizeRetrying
            if finding.next.as_ref().is_some_and(|next| next.contains("--to")) =>
        {
            let condition =
                if finding.reason == Reason::ResizeRetrying { "if the size is the cause, " } else { "" };
            let manifest = if set.standalone { String::new() } else { set.source() + " or " };
            Some(format!(
                "{condition}lower the size in {manifest}its policy, keeping it above the present capacity"
            ))
        }
        Reason::RolloutInProgress => finding.next.take().filter(|next| !next.contains("--during-rollout")),
        Reason::OwnedByController => None,
        Reason::TemplatesAddedOrRemoved => finding
            .next
            .take()
            .map(|next| next.split(remount::OR_FLAGS).next().unwrap_or_default().to_owned()),
        _ => finding.next.take().map(|next| next.replace(", or grow with --claims-only", "")),
    };
}
