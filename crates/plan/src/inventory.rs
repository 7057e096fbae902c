//! The objects of one namespace, and which set and policy each claim belongs to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use claimkeeper_api::migration::Migration;
use claimkeeper_api::model::{Claim, LimitRange, PackedClaim, Quota, Set, template_in};
use claimkeeper_api::policy::{ClaimRule, Policy};

use crate::autoscale::OtherTools;
use crate::{Claims, Classes, EffectivePolicy, Member, ObservedSet};

/// The names of the claims that have each value of each label that a `levelBy` names. It is made on first use.
/// Whoever then changes the policies, or the claims' names or labels, replaces it.
#[derive(Clone, Debug, Default)]
pub struct LevelIndex(OnceLock<BTreeMap<(String, String), Names>>);

type Names = Vec<Box<str>>;

/// The objects of one namespace, by name.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub sets: BTreeMap<String, Arc<Set>>,
    pub claims: Claims,
    /// By [`Policy::key`], with the ClusterVolumePolicies that select the namespace.
    pub policies: BTreeMap<String, Arc<Policy>>,
    pub migrations: BTreeMap<String, Arc<Migration>>,
    pub quotas: Option<Vec<Quota>>,
    pub limit_ranges: Option<Vec<LimitRange>>,
    /// The autoscalers whose annotations are obeyed.
    pub other_tools: OtherTools,
    pub level_index: LevelIndex,
}

impl Inventory {
    pub fn observed_set(&self, set: &Arc<Set>, classes: Option<Classes>) -> ObservedSet {
        let members = self.members(set);
        ObservedSet {
            set: set.clone(),
            peers: self.peers(set, &members),
            members,
            classes,
            quotas: self.quotas.clone(),
            limit_ranges: self.limit_ranges.clone(),
            ..ObservedSet::default()
        }
    }

    pub fn effective_policy(&self, set: &Set) -> Option<EffectivePolicy> {
        let mut effective = EffectivePolicy::of(set, self.policies.values())?;
        effective.migration =
            self.active_migrations(&set.lock().name).first().copied().filter(|it| !it.is_queued()).cloned();
        effective.other_tools = self.other_tools;
        Some(effective)
    }

    /// No set's template gives a claim its name, and it has no record of having been a set's. The caller must
    /// know that no set of that name is absent for a rewrite.
    pub fn is_standalone(&self, claim: &Claim) -> bool {
        !claim.is_temporary()
            && claim.membership.is_none()
            && self.sets_naming(&claim.id.name).next().is_none()
    }

    /// How the operator looks after this claim by itself, if it does: as a standalone claim that has opted in, or by
    /// the annotations of another autoscaler. Those also count on the claims of a set that has not opted in.
    pub fn managed_alone(
        &self,
        claim: &Claim,
        classes: Option<&Classes>,
    ) -> Option<(Arc<Set>, EffectivePolicy)> {
        if claim.is_temporary() || claim.has_opted_out() {
            return None;
        }
        let by_annotations = |paused: bool| {
            let alone = self.other_tools.rule(claim, classes).map(|_| Arc::new(Set::of_claim(claim)))?;
            let effective = EffectivePolicy::by_annotations(self.other_tools, paused || alone.is_paused());
            Some((alone, effective))
        };
        if self.is_standalone(claim) {
            let alone = Arc::new(Set::of_claim(claim));
            return self
                .effective_policy(&alone)
                .map(|effective| (alone, effective))
                .or_else(|| by_annotations(false));
        }
        let mut sets = self.sets_naming(&claim.id.name).peekable();
        let is_paused = sets.peek().is_some_and(|set| set.is_paused());
        let is_left = |set: &Arc<Set>| !set.has_opted_out() && self.effective_policy(set).is_none();
        (self.other_tools.any() && claim.membership.is_none() && sets.all(is_left))
            .then(|| by_annotations(is_paused))?
    }

    /// For a set that has not opted in, so that its plan shows what [`Self::managed_alone`] does to its claims.
    pub fn by_annotations(&self, set: &Set) -> Option<EffectivePolicy> {
        (self.other_tools.any() && !set.has_opted_out())
            .then(|| EffectivePolicy::by_annotations(self.other_tools, set.is_paused()))
    }

    /// The entry of a policy that a claim follows, whether or not it is a set's.
    pub(crate) fn rule_of(&self, claim: &Claim) -> Option<&ClaimRule> {
        let owner = self.sets_naming(&claim.id.name).find(|set| set.needs(&claim.id.name));
        let (effective, template) = match owner {
            Some(set) => (self.effective_policy(set)?, set.place_of(&claim.id.name)?.0.name.as_str()),
            None => (self.is_standalone(claim).then(|| self.effective_policy(&Set::of_claim(claim)))??, ""),
        };
        let policy = self.policies.get(&effective.policies.first()?.key())?;
        // In the middle of a migration, claims are meant to differ.
        policy
            .spec
            .as_ref()
            .ok()
            .filter(|_| effective.migration.is_none() && !claim.has_opted_out())?
            .rule_for(template, claim)
    }

    /// By the name of each member, the other claims that `levelBy` keeps it level with and that differ from it.
    fn peers(&self, set: &Set, members: &[Member]) -> BTreeMap<String, Vec<Arc<Claim>>> {
        let rules = || self.policies.values().flat_map(|policy| &policy.spec).flat_map(|spec| &spec.claims);
        let labels = || rules().filter_map(|rule| rule.level_by.as_ref());
        if labels().next().is_none() || set.terminating {
            return BTreeMap::new();
        }
        let index = self.level_index.0.get_or_init(|| {
            let mut index = BTreeMap::<_, Vec<_>>::new();
            for label in labels().collect::<BTreeSet<_>>() {
                for claim in self.claims.values() {
                    let Some(value) = claim.labels.get(label) else { continue };
                    index
                        .entry((label.clone(), value.to_owned()))
                        .or_default()
                        .push(claim.id.name.as_str().into());
                }
            }
            index
        });
        let of = |Member { claim, .. }: &Member| {
            let rule = self.rule_of(claim)?;
            let label = rule.level_by.as_ref()?;
            let named = index.get(&(label.clone(), claim.labels.get(label)?.to_owned()))?;
            let others = named.iter().filter_map(|name| self.claims.packed(name));
            let peers = others
                .filter(|other| other.request() != claim.request)
                .map(PackedClaim::unpack)
                .filter(|other| other.capacity.is_some() && !other.terminating)
                .filter(|other| self.rule_of(other).is_some_and(|theirs| std::ptr::eq(theirs, rule)));
            Some((claim.id.name.clone(), peers.collect()))
        };
        members.iter().filter_map(of).collect()
    }

    /// In the order of their turns: one that has begun, and then by age.
    pub fn active_migrations(&self, set: &str) -> Vec<&Arc<Migration>> {
        let mut active: Vec<_> =
            self.migrations.values().filter(|it| it.is_active() && it.spec.subject() == set).collect();
        active.sort_by_key(|it| (it.status.phase.is_final() || it.status.target.is_none(), it.created));
        active
    }

    /// The sets that would give a claim this name.
    pub fn sets_naming<'a>(&'a self, claim: &'a str) -> impl Iterator<Item = &'a Arc<Set>> {
        let stem = claim.rsplit_once('-').map_or("", |(stem, _ordinal)| stem);
        stem.match_indices('-').filter_map(move |(dash, _)| {
            let set = self.sets.get(&stem[dash + 1..])?;
            set.template(&stem[..dash]).map(|_| set)
        })
    }

    /// The claims that a set of this name would have for this template.
    pub fn claims_named<'a>(&'a self, template: &'a str, set: &'a str) -> impl Iterator<Item = Arc<Claim>> {
        let near = self.claims.numbered(&format!("{template}-{set}-"));
        near.filter(move |claim| template_in(claim.name(), set) == Some(template)).map(PackedClaim::unpack)
    }

    fn members(&self, set: &Set) -> Vec<Member> {
        if set.standalone {
            let member = |claim| Member { claim, template: String::new(), ordinal: 0, shared_with: None };
            return self.claims.get(&set.id.name).map(member).into_iter().collect();
        }
        let mut members = Vec::new();
        for template in &set.templates {
            let first = members.len();
            for claim in self.claims_named(&template.name, &set.id.name).filter(|claim| set.has_claim(claim))
            {
                let name = &claim.id.name;
                let Some(ordinal) = set.claim_ordinal(&template.name, name) else { continue };
                let rival = self.sets_naming(name).find(|other| other.id != set.id);
                members.push(Member {
                    claim: claim.clone(),
                    template: template.name.clone(),
                    ordinal,
                    shared_with: rival.map(|other| other.id.name.clone()),
                });
            }
            members[first..].sort_by_key(|member| member.ordinal);
        }
        members
    }
}
