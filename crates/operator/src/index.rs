//! The cluster as the watches have shown it, in the planner's compact types.
//!
//! There are no pods here, and few volumes. A set's status changes when its pods do, and the few decisions that
//! depend on them read them live.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use claimkeeper_api::Pairs;
use claimkeeper_api::model::{
    Claim, ObjectId, PackedClaim, Phase, Role, Set, Volume, VolumeSnapshot, lock_of_claim, template_in,
};
use claimkeeper_api::policy::Policy;
use claimkeeper_cluster::clock;
use claimkeeper_plan::autoscale::OtherTools;
use claimkeeper_plan::operation::{StoredJournal, journal_subject};
use claimkeeper_plan::recover::{Nodes, Trouble, diagnose};
use claimkeeper_plan::{Classes, DriverEvent, EffectivePolicy, Inventory, LevelIndex, ObservedSet};
use tokio::time::Instant;

#[derive(Default)]
pub struct Index {
    namespaces: BTreeMap<String, Inventory>,
    /// The namespaces of this shard, with their UIDs.
    pub owned: BTreeMap<String, String>,
    /// The namespaces of other shards, whose objects are not held.
    pub foreign: BTreeSet<String>,
    /// The namespaces that were another shard's, while their objects are being listed.
    pub loading: BTreeSet<String>,
    /// Their labels, by which ClusterVolumePolicies select them.
    pub namespace_labels: BTreeMap<String, Pairs>,
    /// By name. Each is also in the inventory of every namespace that it selects, there with a status that may be old.
    pub cluster_policies: BTreeMap<String, Arc<Policy>>,
    pub other_tools: OtherTools,
    /// The claim templates that records on claims have named, by set, which may no longer exist.
    pub recorded: BTreeMap<ObjectId, Vec<String>>,
    /// Sets that were deleted before their claims could be recorded.
    pub departed: BTreeMap<ObjectId, Departed>,
    pub classes: Classes,
    pub nodes: Nodes,
    /// The host and port of each node's kubelet.
    pub kubelets: BTreeMap<String, String>,
    /// Only those that are pinned to a node, carry our mark or are being deleted.
    pub volumes: BTreeMap<String, Arc<Volume>>,
    /// The names of those that carry our mark, by the namespace that it names.
    marked: BTreeMap<String, BTreeSet<String>>,
    /// By the journal's own name.
    pub journals: BTreeMap<ObjectId, Arc<StoredJournal>>,
    /// Those that Claimkeeper has taken.
    snapshots: BTreeMap<ObjectId, Arc<VolumeSnapshot>>,
    /// Their names, by the set or standalone claim that they are of.
    snapshot_names: BTreeMap<ObjectId, BTreeSet<String>>,
    /// By the event's name, with the UID of its claim.
    pub driver_events: BTreeMap<ObjectId, (String, DriverEvent)>,
}

#[derive(Clone)]
pub struct Departed {
    pub set: Arc<Set>,
    /// A later claim of the same name is not that set's.
    pub claim_uids: Vec<String>,
    pub at: Instant,
}

/// The watches have listed quotas and LimitRanges, so a namespace starts with none rather than unknown.
fn empty() -> Inventory {
    Inventory { quotas: Some(Vec::new()), limit_ranges: Some(Vec::new()), ..Inventory::default() }
}

impl Index {
    pub fn new(other_tools: OtherTools) -> Self {
        Self { other_tools, ..Self::default() }
    }

    /// Gives the namespace the ClusterVolumePolicies that select it. Returns whether that changed anything.
    pub fn apply_cluster_policies(&mut self, namespace: &str) -> bool {
        let labels = self.namespace_labels.get(namespace);
        let selecting =
            self.cluster_policies.values().filter(|policy| labels.is_some_and(|it| policy.covers(it)));
        let selecting: Vec<_> = selecting.cloned().collect();
        let edition = |policy: &Arc<Policy>| (policy.version.uid.clone(), policy.generation);
        let held = self.inventory(namespace).policies.values().filter(|policy| policy.is_cluster_wide());
        if held.map(edition).eq(selecting.iter().map(edition)) {
            return false;
        }
        self.edit(namespace, |inventory| {
            inventory.policies.retain(|_, policy| !policy.is_cluster_wide());
            inventory.policies.extend(selecting.into_iter().map(|policy| (policy.key(), policy)));
            inventory.level_index = LevelIndex::default();
        });
        true
    }

    /// As [`Inventory::managed_alone`], but never for a claim whose set has an operation open, and so may be absent.
    pub fn managed_alone(&self, claim: &Claim) -> Option<(Arc<Set>, EffectivePolicy)> {
        let namespace = &claim.id.namespace;
        let inventory = self.owned.get(namespace).map(|_| self.inventory(namespace))?;
        // A migration deletes the claim in its swap, which is no cause for a warning.
        let is_swapped =
            claim.terminating && !inventory.active_migrations(&lock_of_claim(&claim.id.name)).is_empty();
        inventory
            .managed_alone(claim, Some(&self.classes))
            .filter(|_| !is_swapped && !self.is_under_a_journal(&claim.id))
    }

    /// Whether the claim may be looked after by itself, as far as its name shows.
    pub fn may_be_alone(&self, namespace: &str, claim: &str) -> bool {
        self.other_tools.any() || self.inventory(namespace).sets_naming(claim).next().is_none()
    }

    pub fn maybe_alone<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a PackedClaim> {
        self.inventory(namespace)
            .claims
            .all_packed()
            .filter(|claim| self.may_be_alone(namespace, claim.name()))
    }

    /// By namespace.
    pub fn inventories(&self) -> impl Iterator<Item = (&String, &Inventory)> {
        self.namespaces.iter()
    }

    pub fn is_under_a_journal(&self, claim: &ObjectId) -> bool {
        self.sets_with_journals(&claim.namespace).any(|set| template_in(&claim.name, &set.name).is_some())
    }

    pub fn sets_with_journals<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = ObjectId> {
        let journals = self.journals.range(ObjectId::new(namespace, "")..).map(|(id, _)| id);
        journals.take_while(move |id| id.namespace == namespace).filter_map(journal_subject)
    }

    pub fn inventory(&self, namespace: &str) -> &Inventory {
        static EMPTY: LazyLock<Inventory> = LazyLock::new(empty);
        self.namespaces.get(namespace).unwrap_or(&EMPTY)
    }

    /// Namespaces come and go, so one that is left with nothing is dropped.
    pub fn edit<T>(&mut self, namespace: &str, edit: impl FnOnce(&mut Inventory) -> T) -> T {
        let inventory = self.namespaces.entry(namespace.to_owned()).or_insert_with(empty);
        inventory.other_tools = self.other_tools;
        let result = edit(inventory);
        let Inventory { sets, claims, policies, migrations, quotas, limit_ranges, .. } = &*inventory;
        let limits = quotas.iter().flatten().count() + limit_ranges.iter().flatten().count();
        if sets.len() + claims.len() + policies.len() + migrations.len() + limits == 0 {
            self.namespaces.remove(namespace);
        }
        result
    }

    /// Without the claims that have opted out.
    pub fn observed_set(&self, set: &Arc<Set>) -> ObservedSet {
        let mut observed = self.inventory(&set.id.namespace).observed_set(set, Some(self.classes.clone()));
        observed.now = clock::now();
        observed.members.retain(|member| !member.claim.has_opted_out());
        let is_waiting = |claim: &&Arc<Claim>| claim.is_resizing() || claim.phase == Phase::Pending;
        for claim in observed.members.iter().map(|member| &member.claim).filter(is_waiting) {
            // An event's name is its object's, a dot and a suffix; '/' follows '.'.
            let bound = |last: char| ObjectId::new(&claim.id.namespace, format!("{}{last}", claim.id.name));
            let events = self.driver_events.range(bound('.')..bound('/')).map(|(_, event)| event);
            let latest =
                events.filter(|(uid, _)| *uid == claim.version.uid).max_by_key(|(_, event)| event.at);
            observed.driver_events.extend(latest.cloned());
        }
        observed
    }

    /// The claims that a set of this name has or had.
    pub fn claims_of(&self, set: &ObjectId) -> Vec<Arc<Claim>> {
        let inventory = self.inventory(&set.namespace);
        let known = inventory.sets.get(&set.name).or(self.departed.get(set).map(|departed| &departed.set));
        let templates = known.into_iter().flat_map(|set| &set.templates).map(|template| &template.name);
        let templates: BTreeSet<_> = templates.chain(self.recorded.get(set).into_iter().flatten()).collect();
        templates.into_iter().flat_map(|template| inventory.claims_named(template, &set.name)).collect()
    }

    /// The volumes whose mark names this namespace.
    pub fn kept_in<'a>(&'a self, namespace: &str) -> impl Iterator<Item = &'a Arc<Volume>> + use<'a> {
        let names = self.marked.get(namespace).into_iter().flatten();
        names.filter_map(|name| self.volumes.get(name))
    }

    pub fn set_aside_in(&self, namespace: &str) -> impl Iterator<Item = &Arc<Volume>> {
        self.kept_in(namespace).filter(|volume| volume.role() == Some(Role::SetAside))
    }

    pub fn namespaces_with_marks(&self) -> impl Iterator<Item = &String> {
        self.marked.keys()
    }

    /// Returns whether that changed anything.
    pub fn store_volume(&mut self, name: &str, volume: Option<Volume>) -> bool {
        let volume = volume.filter(|volume| {
            volume.mark.is_some() || volume.obstacle().is_some() || !self.nodes.pins(volume).is_empty()
        });
        if self.volumes.get(name).map(|held| &**held) == volume.as_ref() {
            return false;
        }
        let home = |volume: &Volume| volume.mark.as_ref().map(|mark| mark.set_id().namespace);
        if let Some(namespace) = self.volumes.remove(name).and_then(|held| home(&held)) {
            let mut names = self.marked.remove(&namespace).unwrap_or_default();
            names.remove(name);
            self.marked.extend((!names.is_empty()).then_some((namespace, names)));
        }
        if let Some(volume) = volume {
            home(&volume).map(|namespace| self.marked.entry(namespace).or_default().insert(name.to_owned()));
            self.volumes.insert(name.to_owned(), Arc::new(volume));
        }
        true
    }

    pub fn snapshots_of(&self, lock: &ObjectId) -> Vec<Arc<VolumeSnapshot>> {
        let names = self.snapshot_names.get(lock).into_iter().flatten();
        names.filter_map(|name| self.snapshots.get(&ObjectId::new(&lock.namespace, name))).cloned().collect()
    }

    /// Returns what it is or was taken of.
    pub fn store_snapshot(
        &mut self,
        id: &ObjectId,
        mut snapshot: Option<VolumeSnapshot>,
    ) -> Option<ObjectId> {
        let lock_of = |it: &VolumeSnapshot| Some(ObjectId::new(&id.namespace, &it.record.as_ref()?.of));
        let former = self.snapshots.remove(id).and_then(|held| lock_of(&held));
        if let Some(lock) = &former {
            let mut names = self.snapshot_names.remove(lock).unwrap_or_default();
            names.remove(&id.name);
            self.snapshot_names.extend((!names.is_empty()).then(|| (lock.clone(), names)));
        }
        snapshot.iter_mut().flat_map(|it| &mut it.record).for_each(|record| record.source = None);
        let Some((lock, snapshot)) = snapshot.and_then(|it| Some((lock_of(&it)?, it))) else { return former };
        self.snapshot_names.entry(lock.clone()).or_default().insert(id.name.clone());
        self.snapshots.insert(id.clone(), Arc::new(snapshot));
        Some(lock)
    }

    /// As [`Self::advance_claim`].
    pub fn advance_volume(&mut self, before: &Volume, after: Volume) {
        if self.volumes.get(&before.name).is_some_and(|held| held.version == before.version) {
            self.store_volume(&before.name, Some(after));
        }
    }

    /// For a claim that is not Lost, whose volume matters only if it is here.
    pub fn diagnose_cached(&self, claim: &Claim) -> Option<Trouble> {
        let volume = self.volumes.get(claim.volume.as_ref().filter(|_| claim.phase != Phase::Lost)?)?;
        diagnose(claim, Some(volume), Some(&self.nodes))
    }

    /// The claims in any namespace that name one of these volumes.
    pub fn claims_naming(&self, volumes: &[&Volume]) -> Vec<Claim> {
        let names: BTreeSet<_> = volumes.iter().map(|volume| volume.name.as_str()).collect();
        let claims = self.namespaces.values().flat_map(|inventory| inventory.claims.all_packed());
        claims
            .filter(|claim| claim.volume().is_some_and(|name| names.contains(name)))
            .map(|claim| Arc::unwrap_or_clone(claim.unpack()))
            .collect()
    }

    /// Counted from the index and not from reports, so that a loss of many at once is seen by the first of them.
    pub fn has_more_lost_than(&self, limit: usize) -> bool {
        let inventories = self.owned.keys().map(|namespace| self.inventory(namespace));
        let mut lost = inventories.flat_map(|inventory| {
            let may_be_lost = |claim: &&PackedClaim| {
                claim.unbound().is_some()
                    || claim.volume().is_some_and(|name| self.volumes.contains_key(name))
            };
            let is_lost = |claim: &Arc<Claim>| {
                claim.phase == Phase::Lost || self.diagnose_cached(claim).is_some_and(|t| t.is_loss())
            };
            let is_managed = move |claim: &Arc<Claim>| {
                inventory.sets_naming(&claim.id.name).any(|set| inventory.effective_policy(set).is_some())
            };
            let claims = inventory.claims.all_packed().filter(may_be_lost).map(PackedClaim::unpack);
            claims.filter(is_lost).filter(is_managed)
        });
        lost.nth(limit).is_some()
    }

    /// Takes in our own write before the watch shows it, so that it is not planned and sent again.
    pub fn advance_claim(&mut self, patched_version: &str, claim: &Arc<Claim>) {
        self.edit(&claim.id.namespace, |inventory| {
            let cached = inventory.claims.get(&claim.id.name);
            if cached.is_some_and(|cached| cached.version.resource_version == patched_version) {
                inventory.claims.insert(PackedClaim::pack(claim.clone()));
            }
        });
    }
}
