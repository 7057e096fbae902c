//! Decides whether a claim is unused, and what happens to it. The operator and the commands both use this.

use std::collections::BTreeSet;
use std::sync::Arc;

use claimkeeper_api::model::{Claim, Idle, ObjectId, OwnerReference, Set, Volume, stem, template_in};
use claimkeeper_api::policy::{Action, Keep, Policy, Spec, UnusedCause, title_of};
use claimkeeper_api::snapshots::{Snapshots, Step};
use claimkeeper_api::{Finding, Reason, TemplateNames, keys};
use jiff::Timestamp;
use serde::Serialize;

use super::Users;
use super::record::selector_fingerprint;
use super::users::POD;
use crate::pool::{self, Enrolment};
use crate::{Classes, Inventory};

#[derive(Clone, Copy)]
pub struct ClaimContext<'a> {
    /// Only the inventory's sets and policies are read.
    pub inventory: &'a Inventory,
    /// The sets that have an operation open.
    pub open: &'a BTreeSet<String>,
    pub users: &'a Users,
    pub classes: Option<&'a Classes>,
    pub now: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Verdict {
    InUse,
    Keep,
    Delete,
    Pool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Disposal {
    SetAside(Keep),
    Pool(Enrolment),
}

#[derive(Clone, Debug, PartialEq)]
pub struct UnusedStatus {
    pub set: Option<String>,
    /// Nothing but its name suggests that it is a set's.
    pub is_guess: bool,
    /// Why no replica needs it.
    pub cause: String,
    pub verdict: Verdict,
    pub finding: Finding,
    /// What the claim's record should say.
    pub idle: Option<Idle>,
    /// What its policy does with the claim, and from when.
    pub disposal: Option<(Disposal, Timestamp)>,
    /// How long its volume is set aside if a person deletes it.
    pub set_aside_for: Keep,
    /// Set if its policy has a snapshot taken before it is deleted.
    pub snapshots: Option<Snapshots>,
    /// The pod whose end may change the verdict.
    pub awaited_pod: Option<String>,
}

impl Disposal {
    /// What there is to say once the claim is deleted.
    pub fn outcome(&self, volume: Option<&Volume>) -> Finding {
        match (self, volume.map(|volume| &volume.name)) {
            (_, None) => Finding::new(Reason::ClaimDeleted, "the unused claim is deleted; it had no volume"),
            (Self::Pool(Enrolment { pool, .. }), Some(name)) => Finding::new(
                Reason::ClaimPooled,
                format!("the unused claim is deleted, and volume {name} waits in pool {pool}"),
            ),
            (Self::SetAside(_), Some(name)) => Finding::new(
                Reason::ClaimDeleted,
                format!(
                    "the unused claim is deleted, and volume {name} is set aside; to get it back: claimkeeper restore pv/{name}"
                ),
            ),
        }
    }
}

impl UnusedStatus {
    pub fn due(&self) -> Option<&Disposal> {
        self.disposal
            .as_ref()
            .filter(|_| self.finding.reason == Reason::CleanupDue)
            .map(|(disposal, _)| disposal)
    }
}

/// A claim that no replica needs.
struct UnneededClaim<'a> {
    claim: &'a Claim,
    at: ClaimContext<'a>,
    /// The set that it is known to belong to, if that exists.
    live: Option<&'a Arc<Set>>,
    /// The name of that set or, if it does not exist, of the set that is recorded on the claim.
    set: Option<&'a str>,
    /// The set that it is known to belong to, if that exists and no longer has its template.
    former: Option<&'a Arc<Set>>,
    /// A set that would give a claim this name, though nothing shows that it made this one.
    set_by_name: Option<&'a str>,
}

/// `None` for a claim that a replica needs. One that is not named as the claims of sets are is judged only if Claimkeeper
/// has restored or cloned it, and nothing uses it.
pub fn judge(claim: &Claim, at: ClaimContext) -> Option<UnusedStatus> {
    let name = &claim.id.name;
    let is_of_no_set = !is_named_by_a_set(name);
    if (is_of_no_set && !claim.kept_until_used) || at.inventory.sets_naming(name).any(|set| set.needs(name)) {
        return None;
    }
    let live = at.inventory.sets_naming(name).find(|set| set.has_claim(claim));
    let set_by_name =
        at.inventory.sets_naming(name).next().filter(|_| live.is_none()).map(|set| set.id.name.as_str());
    // Release 0.1 put a record on any claim of the right name. A set's controller labels each claim that it makes.
    let record = (claim.membership.as_ref()).filter(|record| {
        !is_of_no_set && set_by_name.is_none() && (record.served || !claim.labels.is_empty())
    });
    let set = live.map(|set| set.id.name.as_str()).or(record.map(|record| &*record.set));
    let has_removed_it = |set: &&Arc<Set>| {
        let template = template_in(name, &set.id.name).unwrap_or_default();
        set.has_labelled(claim) && TemplateNames::undoing(set).is_some_and(|undo| undo.add.contains(template))
    };
    let named = stem(name)
        .unwrap_or_default()
        .match_indices('-')
        .filter_map(|(dash, _)| at.inventory.sets.get(stem(name)?.get(dash + 1..)?));
    let former = match set {
        _ if live.is_some() || set_by_name.is_some() => None,
        Some(set) => at.inventory.sets.get(set),
        None => named.into_iter().find(has_removed_it),
    };
    let set = set.or(former.map(|set| set.id.name.as_str()));
    let case = UnneededClaim { claim, at, live, former, set, set_by_name };
    let policy = case.policy();
    let mut unused = UnusedStatus {
        set: set.map(str::to_owned),
        is_guess: set.is_none() && !is_of_no_set,
        cause: case.cause(),
        verdict: Verdict::Keep,
        finding: Finding::new(Reason::ClaimTerminating, "the claim is being deleted"),
        idle: None,
        disposal: None,
        set_aside_for: policy
            .as_ref()
            .map_or_else(|_| Spec::default().set_aside_for, |(_, spec)| spec.set_aside_for),
        snapshots: policy.as_ref().ok().and_then(|(_, spec)| spec.snapshots.before(Step::Delete)).cloned(),
        awaited_pod: None,
    };
    if let Some((finding, awaited_pod)) = case.remaining_use() {
        return (!is_of_no_set).then_some(UnusedStatus {
            verdict: Verdict::InUse,
            finding,
            awaited_pod,
            ..unused
        });
    }
    if claim.terminating {
        let held = claim.held_by_finalizer().map(|held| Finding { reason: Reason::ClaimTerminating, ..held });
        return Some(UnusedStatus { finding: held.unwrap_or(unused.finding), ..unused });
    }
    if let Some(finding) = claim.obstacle().or_else(|| live.or(former)?.obstacle()) {
        return Some(UnusedStatus { finding, idle: claim.idle(), ..unused });
    }
    unused.idle = case.departure().map(|cause| {
        claim.idle().filter(|idle| idle.cause == cause).unwrap_or(Idle { cause, since: at.now })
    });
    Some(match policy.and_then(|(policy, spec)| case.disposal(policy, spec, unused.idle)) {
        Err(finding) => UnusedStatus { finding, ..unused },
        Ok((disposal, from)) => {
            let (verdict, outcome) = match &disposal {
                Disposal::SetAside(keep) => (Verdict::Delete, format!("its volume is set aside {keep}")),
                Disposal::Pool(enrolment) => {
                    (Verdict::Pool, format!("its volume goes to pool {}", enrolment.pool))
                }
            };
            let finding = match from <= at.now {
                true => Finding::new(
                    Reason::CleanupDue,
                    format!("{}; it is due to be deleted, and {outcome}", case.cause()),
                ),
                false => Finding::new(
                    Reason::UnusedWaiting,
                    format!("{}; it is deleted at {from:.0}, and {outcome}", case.cause()),
                )
                .next(format!(
                    "to keep it: kubectl annotate pvc {name} -n {} {}=true",
                    claim.id.namespace,
                    keys::KEEP
                )),
            };
            UnusedStatus { verdict, finding, disposal: Some((disposal, from)), ..unused }
        }
    })
}

fn is_named_by_a_set(claim: &str) -> bool {
    stem(claim).is_some_and(|stem| stem.contains('-'))
}

/// Why [`judge`] has no judgement of this claim.
pub fn why_not_unused(claim: &Claim, inventory: &Inventory) -> Finding {
    let ObjectId { namespace, name } = &claim.id;
    let needing = inventory.sets_naming(name).find(|set| set.needs(name));
    match needing.and_then(|set| Some((&set.id.name, set.place_of(name)?.1))) {
        Some((set, ordinal)) => Finding::new(Reason::ClaimNeeded, format!("replica {set}-{ordinal} of StatefulSet {set} needs it"))
            .next(format!("see which claims are unused: claimkeeper unused -n {namespace}")),
        None if claim.kept_until_used => Finding::new(Reason::StillNamed, "a pod or a workload names it, or something owns it")
    .next(format!("see its users: kubectl describe pvc {name} -n {namespace}")),
None => Finding::new( Reason::NotFromStatefulSet,
            "its name is not of the form TEMPLATE-SET-ORDINAL, and Claimkeeper deletes only the claims of StatefulSets",
        )
        .next(format!(
            "to delete it with no way back, which destroys its data if its volume's reclaim policy is Delete: kubectl delete pvc {name} -n {namespace}"
        )),
    }
}

impl<'a> UnneededClaim<'a> {
    fn departure(&self) -> Option<UnusedCause> {
        match self.live {
            // Scaling to zero is how a set is switched off for a while.
            Some(set) => (!set.ordinals.is_empty() && !set.terminating).then_some(UnusedCause::ScaledDown),
            None if let Some(set) = self.former => {
                let template = template_in(&self.claim.id.name, &set.id.name)?;
                let spec =
                    self.at.inventory.effective_policy(set).and_then(|it| Some(it.spec()?.templates.clone()));
                // The claim of a template's old name has a replica's data until its rename is through.
                let is_renamed = spec
                    .into_iter()
                    .chain(TemplateNames::undoing(set))
                    .any(|names| names.rename.iter().any(|(old, new)| old == template || new == template));
                let is_wanted = set.wanted_templates().iter().any(|it| it.name == template);
                (!is_renamed && !is_wanted && !set.terminating).then_some(UnusedCause::TemplateRemoved)
            }
            None => (self.set_by_name.is_none()
                && self.set.is_none_or(|set| !self.at.inventory.sets.contains_key(set)))
            .then_some(UnusedCause::SetDeleted),
        }
    }

    fn cause(&self) -> String {
        let Some(set) = self.set else {
            return match self.set_by_name {
                Some(set) => format!(
                    "it is named as a claim of StatefulSet {set}, but that is only a guess, since it lacks \
                     the set's labels and no replica is known to have used it"
                ),
                None if !is_named_by_a_set(&self.claim.id.name) => {
                    "Claimkeeper has restored or cloned it, and no pod or workload names it".to_owned()
                }
                None => "no StatefulSet has a claim of this name, and it is only a guess from the name \
                         that one had"
                    .to_owned(),
            };
        };
        match (self.departure(), self.live) {
            (Some(UnusedCause::SetDeleted), _) => format!("StatefulSet {set} is deleted"),
            (Some(UnusedCause::ScaledDown), _) => format!("StatefulSet {set} has no such replica"),
            (Some(UnusedCause::TemplateRemoved), _) => {
                format!("StatefulSet {set} no longer has its claim template")
            }
            (None, Some(live)) if live.terminating => format!("StatefulSet {set} is terminating"),
            (None, Some(_)) => format!("StatefulSet {set} is scaled to zero"),
            (None, None) => format!("StatefulSet {set} exists, with other claim templates"),
        }
    }

    fn kept(&self, reason: Reason, why: impl std::fmt::Display) -> Finding {
        let (id, message) = (&self.claim.id, format!("{}; {why}", self.cause()));
        match self.claim.held_by_finalizer() {
            // Only a person deletes a claim of no known set, so the finalizer is all that keeps it.
            Some(held) if self.set.is_none() => {
                Finding { message: format!("{}; {}", self.cause(), held.message), ..held }
            }
            Some(held) => Finding { reason, message: format!("{message}; {}", held.message), ..held },
            None => Finding::new(reason, message)
                .next(format!("if it can go: claimkeeper unused delete pvc/{} -n {}", id.name, id.namespace)),
        }
    }

    /// Why the claim is still in use, if it is, and the pod whose end may change that.
    fn remaining_use(&self) -> Option<(Finding, Option<String>)> {
        let (name, users) = (&self.claim.id.name, self.at.users);
        if let Some(set) = self.at.open.iter().find(|set| template_in(name, set).is_some()) {
            return Some((
                Finding::new(Reason::OperationOpen, format!("StatefulSet {set} has an operation open")),
                None,
            ));
        }
        let named = |why: String| Finding::new(Reason::StillNamed, format!("{}, but {why}", self.cause()));
        if let Some((kind, user)) = users.of(name) {
            return Some((
                named(format!("{kind} {user} names the claim")),
                (*kind == POD).then(|| user.clone()),
            ));
        }
        // A set removes no surplus pod in the middle of a rename. Scaled up again, it would give that pod an empty claim.
        if let Some(pod) = users.replica_of(name).filter(|_| self.claim.awaits_rename()) {
            return Some((
                named(format!("it waits for the volume that pod {pod} runs on")),
                Some(pod.clone()),
            ));
        }
        // Under a retention policy of Delete, the set or the replica's pod owns the claim.
        let is_its_set_or_pod = |owner: &&OwnerReference| match &*owner.kind {
            "StatefulSet" => template_in(name, &owner.name).is_some(),
            "Pod" => name.strip_suffix(&*owner.name).is_some_and(|template| template.ends_with('-')),
            _ => false,
        };
        if let Some(owner) = self.claim.owners.iter().find(|owner| !is_its_set_or_pod(owner)) {
            return Some((named(format!("{} {} owns the claim", owner.kind, owner.name)), None));
        }
        let orphan = users.orphan_beside(name).filter(|_| self.live.is_none())?;
        Some((named(format!("its pod {orphan} runs on without it")), Some(orphan.clone())))
    }

    fn policy(&self) -> Result<(&'a Policy, &'a Spec), Finding> {
        let inventory = self.at.inventory;
        let none = |why: &str| self.kept(Reason::NoPolicy, why);
        if self.former.is_some() && self.claim.membership.is_none() {
            return Err(none("no policy is recorded on it"));
        }
        let name = match self.live.or(self.former) {
            Some(set) => {
                let effective = inventory.effective_policy(set).unwrap_or_default();
                if let Some(tie) = effective.tie() {
                    return Err(tie);
                }
                effective.policies.first().ok_or_else(|| none("no policy governs the set"))?.key()
            }
            None => self
                .claim
                .membership
                .as_ref()
                .filter(|_| self.set.is_some())
                .ok_or_else(|| none("no policy is recorded on it"))?
                .policy
                .to_string(),
        };
        let title = title_of(&name);
        let gone = if title.starts_with("Cluster") {
            "is deleted, or no longer selects the namespace"
        } else {
            "is deleted"
        };
        let policy = inventory.policies.get(&name).ok_or_else(|| none(&format!("{title} {gone}")))?;
        let spec = policy.spec.as_ref().map_err(|_| none(&format!("{title} cannot be read")))?;
        let Some(record) = self.claim.membership.as_ref().filter(|_| self.live.or(self.former).is_none())
        else {
            return Ok((policy, spec));
        };
        if !spec.selects_sets()
            || !spec.may_select(&record.set)
            || selector_fingerprint(spec) != record.selector
        {
            return Err(none(&format!("{title} selects other sets than it did")));
        }
        // The deleted set's labels are unknown, so another policy is sure to apply only if it selects by name alone.
        let selects_it = |other: &Spec| {
            other.selects_sets()
                && other.selector.as_ref().is_none_or(|it| *it == Default::default())
                && other.may_select(&record.set)
        };
        match inventory.policies.values().find(|other| {
            other.id != policy.id
                && other.rank() >= policy.rank()
                && other.spec.as_ref().is_ok_and(selects_it)
        }) {
            Some(other) => Err(none(&format!("{} has come to select that set too", other.title()))),
            None => Ok((policy, spec)),
        }
    }

    fn disposal(
        &self,
        policy: &Policy,
        spec: &Spec,
        idle: Option<Idle>,
    ) -> Result<(Disposal, Timestamp), Finding> {
        let (claim, name, unused) = (self.claim, policy.title(), &spec.unused);
        if claim.has_opted_out() {
            return Err(self.kept(Reason::OptedOut, format!("it is labelled {}=false", keys::MANAGED)));
        }
        if claim.kept {
            return Err(self.kept(Reason::MarkedKeep, format!("it is annotated {}", keys::KEEP)));
        }
        let template = self.set.and_then(|set| template_in(&claim.id.name, set));
        let action = template.map_or(Action::Keep, |template| unused.action_for(template));
        let Some(idle) = idle.filter(|idle| action != Action::Keep && unused.when.contains(&idle.cause))
        else {
            return Err(self.kept(Reason::PolicyKeeps, format!("{name} keeps it")));
        };
        if self.at.inventory.sets_naming(&claim.id.name).nth(1).is_some() {
            return Err(self.kept(Reason::NameShared, "another set gives its claims the same names"));
        }
        if spec.dry_run {
            return Err(self.kept(
                Reason::DryRun,
                format!("{name} would delete it after {}, but is a dry run", unused.after()),
            ));
        }
        if spec.paused || self.live.or(self.former).is_some_and(|set| set.is_paused()) {
            return Err(self.kept(Reason::Paused, "the set or its policy is paused"));
        }
        claim.held_by_finalizer().map_or(Ok(()), Err)?;
        let disposal = match Enrolment::under(policy, template.unwrap_or_default()) {
            None => Disposal::SetAside(spec.set_aside_for),
            Some(enrolment) => match pool::refusal(self.live.map(|set| &**set), spec, claim, self.at.classes)
            {
                Some(refusal) => return Err(refusal),
                None => Disposal::Pool(enrolment),
            },
        };
        Ok((disposal, unused.after().after(idle.since)))
    }
}
