//! The managed claims: on which node each is, and what has been read of it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use claimkeeper_api::model::{ObjectId, PackedClaim, Phase, Pod, Set};
use claimkeeper_api::usage::{NOT_MOUNTED, POD_NOT_STARTED, PackedReading, Reading, Readings, Sample};

use super::Subject;
use crate::index::Index;
use crate::queue::Key;

#[derive(Default)]
pub struct Ledger {
    /// By set. The claims of a namespace that are looked after by themselves share one entry, whose set has no name.
    entries: BTreeMap<ObjectId, Entry>,
    /// So that each node's name is stored once.
    nodes: BTreeSet<Arc<str>>,
}

struct Entry {
    set: Arc<Set>,
    /// The resourceVersion of the set when its pods were read. It changes when they do.
    placed_at: Option<String>,
    /// In the order of their names.
    claims: Vec<Tracked>,
}

struct Tracked {
    claim: PackedClaim,
    node: Option<Arc<str>>,
    /// The name of a standalone claim's pod, while that has not started.
    pod: Option<Box<str>>,
    reading: PackedReading,
}

/// A set, and its claims to sample.
pub(super) type Sampled = (Arc<Set>, Vec<PackedClaim>);

pub(super) fn managed_in(index: &Index, namespace: &str) -> Vec<Sampled> {
    let inventory = index.inventory(namespace);
    let managed = inventory.sets.values().filter(|set| inventory.effective_policy(set).is_some());
    let sets = managed.map(|set| {
        let observed = inventory.observed_set(set, None);
        let claims = observed.with_usage().map(|it| &it.claim).filter(|claim| !claim.has_opted_out());
        let mut claims: Vec<_> =
            claims.filter_map(|it| inventory.claims.packed(&it.id.name)).cloned().collect();
        claims.sort_by(|a, b| a.name().cmp(b.name()));
        (set.clone(), claims)
    });
    let alone = index.maybe_alone(namespace).filter(|packed| {
        let claim = packed.unpack();
        claim.phase == Phase::Bound
            && !claim.terminating
            && !claim.is_block
            && index.managed_alone(&claim).is_some()
    });
    let nameless = Arc::new(Set { id: ObjectId::new(namespace, ""), ..Set::default() });
    sets.chain([(nameless, alone.cloned().collect())]).filter(|(_, claims)| !claims.is_empty()).collect()
}

/// Whether these are the claims that are looked after by themselves.
pub(super) fn is_nameless(set: &Set) -> bool {
    set.id.name.is_empty()
}

impl Ledger {
    /// Of the claims that have been tried.
    pub fn of(&self, set: &ObjectId) -> Readings {
        self.entries.get(set).into_iter().flat_map(Entry::readings).collect()
    }

    /// With the name of its pod, if that has not started.
    pub fn of_claim(&self, claim: &ObjectId) -> (Readings, Option<String>) {
        let entry = self.entries.get(&ObjectId::new(&claim.namespace, ""));
        let tracked = entry.and_then(|entry| entry.claims.get(entry.position(&claim.name)?));
        (
            tracked.and_then(Tracked::tried).into_iter().collect(),
            tracked.and_then(|it| it.pod.as_deref()).map(str::to_owned),
        )
    }

    pub fn within(&self, namespace: &str) -> Readings {
        self.entries_in(namespace).flat_map(|(_, entry)| entry.readings()).collect()
    }

    fn entries_in(&self, namespace: &str) -> impl Iterator<Item = (&ObjectId, &Entry)> {
        self.entries
            .range(ObjectId::new(namespace, "")..)
            .take_while(move |(set, _)| set.namespace == namespace)
    }

    /// Forgets the other namespaces, and the nodes that have no claim.
    pub(super) fn keep_only(&mut self, namespaces: &BTreeSet<String>) {
        self.entries.retain(|set, _| namespaces.contains(&set.namespace));
        self.nodes.retain(|node| Arc::strong_count(node) > 1);
    }

    /// Keeps these of the namespace and no others. Returns the sets whose pods may have moved.
    pub(super) fn follow(&mut self, namespace: &str, sets: Vec<Sampled>) -> Vec<Arc<Set>> {
        let wanted: HashSet<_> = sets.iter().map(|(set, _)| &set.id).collect();
        let gone: Vec<_> =
            self.entries_in(namespace).map(|(id, _)| id).filter(|id| !wanted.contains(id)).cloned().collect();
        gone.iter().for_each(|id| drop(self.entries.remove(id)));
        let mut unplaced = Vec::new();
        for (set, claims) in sets {
            let entry = self.entries.entry(set.id.clone()).or_insert_with(|| Entry {
                set: set.clone(),
                placed_at: None,
                claims: Vec::new(),
            });
            if !entry.claims.iter().map(|it| &it.claim).eq(&claims) {
                let known = std::mem::take(&mut entry.claims).into_iter();
                let mut known: HashMap<_, _> =
                    known.map(|it| (it.claim.uid().to_owned(), (it.node, it.pod, it.reading))).collect();
                let track = |claim: &PackedClaim| {
                    let (node, pod, reading) = known.remove(claim.uid()).unwrap_or_default();
                    Tracked { claim: claim.clone(), node, pod, reading }
                };
                entry.claims = claims.iter().map(track).collect();
            }
            if entry.placed_at.as_ref() != Some(&set.version.resource_version)
                || entry.claims.iter().any(|it| it.node.is_none())
            {
                unplaced.push(set.clone());
            }
            entry.set = set;
        }
        unplaced
    }

    /// Returns what is to be reconciled, since it gets no sample.
    pub(super) fn place(&mut self, sets: &[Arc<Set>], pods: &Result<Vec<Pod>, String>) -> Vec<Key> {
        let mut live: Vec<_> = pods.iter().flatten().filter(|pod| pod.needs_volumes()).collect();
        // Of the pods that share a claim, the last one counts.
        live.sort_by_key(|pod| (pod.has_started, pod.placed));
        let pod_of: HashMap<_, _> = live
            .into_iter()
            .flat_map(|pod| pod.claims.iter().map(move |claim| (claim.as_str(), pod)))
            .collect();
        let mut keys = Vec::new();
        for set in sets {
            let Some(entry) = self.entries.get_mut(&set.id) else { continue };
            entry.placed_at = pods.is_ok().then(|| set.version.resource_version.clone());
            let are_alone = is_nameless(set);
            keys.extend((!are_alone).then(|| Key::Set(set.id.clone())));
            for claim in &mut entry.claims {
                let pod = pod_of.get(claim.claim.name());
                // While pods cannot be read, the node where the claim was last seen is still asked.
                if pods.is_ok() {
                    let mounting = pod.filter(|pod| pod.placed && (pod.has_started || !are_alone));
                    claim.node = mounting.and_then(|pod| pod.node.as_deref()).map(|name| {
                        let node = self.nodes.get(name).cloned().unwrap_or_else(|| name.into());
                        self.nodes.insert(node.clone());
                        node
                    });
                    claim.pod =
                        pod.filter(|pod| are_alone && !pod.has_started).map(|pod| pod.name.as_str().into());
                }
                let cause = match (pods, pod) {
                    _ if claim.node.is_some() => continue,
                    (Err(cause), _) => cause,
                    _ if !are_alone => "no running pod mounts it",
                    (_, Some(_)) => POD_NOT_STARTED,
                    (_, None) => NOT_MOUNTED,
                };
                // The time with no pod does not count against the next one.
                let mut reading = claim.reading.unpack();
                if reading.is_unmounted() || cause == NOT_MOUNTED {
                    reading = Reading::default();
                }
                reading.take(Err(cause.to_owned()));
                claim.reading = PackedReading::pack(&reading);
                keys.extend(
                    are_alone.then(|| Key::Claim(ObjectId::new(&set.id.namespace, claim.claim.name()))),
                );
            }
        }
        keys
    }

    pub(super) fn has_node(&self, name: &str) -> bool {
        self.nodes.contains(name)
    }

    /// Each with its node, if that is known.
    pub(super) fn subjects(&self, namespace: &str) -> impl Iterator<Item = (Subject, Option<&Arc<str>>)> {
        self.entries_in(namespace).flat_map(|(_, entry)| {
            let round = Arc::new(());
            entry.claims.iter().map(move |it| {
                let subject =
                    Subject { set: entry.set.clone(), round: round.clone(), claim: it.claim.clone() };
                (subject, it.node.as_ref())
            })
        })
    }

    pub(super) fn take(&mut self, subject: &Subject, sample: Result<Sample, String>, may_have_moved: bool) {
        let Some(entry) = self.entries.get_mut(&subject.set.id) else { return };
        // Nothing but a failed sample shows that the pod of a standalone claim has moved.
        entry.placed_at.take_if(|_| may_have_moved || (sample.is_err() && is_nameless(&subject.set)));
        let claim = entry.position(subject.claim.name()).and_then(|position| entry.claims.get_mut(position));
        if let Some(claim) = claim.filter(|it| it.claim.uid() == subject.claim.uid()) {
            let mut reading = claim.reading.unpack();
            reading.take(sample);
            claim.reading = PackedReading::pack(&reading);
        }
    }
}

impl Entry {
    fn position(&self, claim: &str) -> Option<usize> {
        self.claims.binary_search_by(|it| it.claim.name().cmp(claim)).ok()
    }

    fn readings(&self) -> impl Iterator<Item = (String, Reading)> {
        self.claims.iter().filter_map(Tracked::tried)
    }
}

impl Tracked {
    fn tried(&self) -> Option<(String, Reading)> {
        let reading = self.reading.unpack();
        (reading != Reading::default()).then(|| (self.claim.uid().to_owned(), reading))
    }
}
