//! Filling a cluster that has no controllers with what they would have made.

use claimkeeper_testbed::{Cluster, Namespace};

use super::objects::{self, REPLICAS, Release};
use crate::parallel::in_parallel;

const SETS_PER_NODE: usize = 2;
pub const SETS_PER_NAMESPACE: usize = 20;
/// Enough to keep the API server busy while etcd commits.
pub const WRITERS: usize = 16;

pub struct Fleet {
    pub namespaces: Vec<Namespace>,
    /// Each has five claims.
    releases: usize,
    pub nodes: usize,
    /// Whether every second release is a database operator's, with standalone claims in place of a set.
    is_half_standalone: bool,
}

impl Fleet {
    /// Sets alone, with a policy in each namespace.
    pub fn create(cluster: &Cluster, sets: usize) -> Self {
        let fleet = Self::empty(cluster, sets, sets.div_ceil(SETS_PER_NODE), false);
        fleet.spread(fleet.namespaces.len(), |ns, _| drop(ns.create(objects::fleet_policy())));
        fleet.create_releases(sets);
        fleet
    }

    /// With its namespaces, nodes and class, and nothing else.
    pub fn empty(cluster: &Cluster, releases: usize, nodes: usize, is_half_standalone: bool) -> Self {
        let namespaces = (0..releases.div_ceil(SETS_PER_NAMESPACE))
            .map(|number| cluster.namespace_named(&namespace_name(number)));
        let fleet = Self { namespaces: namespaces.collect(), releases, nodes, is_half_standalone };
        fleet.namespaces[0].create(objects::storage_class());
        fleet.spread(nodes, |ns, number| drop(ns.create(objects::node(number))));
        fleet
    }

    pub fn create_releases(&self, count: usize) {
        self.spread(count, |_, number| create_release(self.release(number)));
    }

    pub fn releases(&self) -> impl Iterator<Item = (&Namespace, Release<'_>)> {
        (0..self.releases).map(|number| self.release(number))
    }

    fn release(&self, number: usize) -> (&Namespace, Release<'_>) {
        let ns = &self.namespaces[number / SETS_PER_NAMESPACE];
        (ns, Release::new(ns.name(), number, self.nodes, self.is_half_standalone && number % 2 == 1))
    }

    pub fn claims(&self) -> usize {
        self.releases * REPLICAS
    }

    /// The namespaces of the tenth with this number.
    pub fn tenth(&self, number: usize) -> &[Namespace] {
        let size = self.namespaces.len().div_ceil(10);
        &self.namespaces[number * size..][..size]
    }

    pub fn releases_in<'a>(&'a self, part: &[Namespace]) -> Vec<(&'a Namespace, Release<'a>)> {
        self.releases().filter(|(ns, _)| part.iter().any(|it| it.name() == ns.name())).collect()
    }

    /// Half as many as the sets have.
    pub fn add_other_pods(&self) {
        self.spread(self.claims() / 2, |ns, number| {
            ns.create(objects::other_pod(number));
        });
    }

    /// Does `count` numbered jobs at once, dealt evenly over the namespaces.
    fn spread(&self, count: usize, job: impl Fn(&Namespace, usize) + Sync) {
        in_parallel(WRITERS, count, |number| job(&self.namespaces[number % self.namespaces.len()], number));
    }
}

pub fn namespace_name(number: usize) -> String {
    format!("team-{number:04}")
}

/// Volumes and the pods of sets get no status: the operator needs none, and it would take half as long again.
fn create_release((ns, release): (&Namespace, Release)) {
    let set = (!release.is_standalone).then(|| {
        let set = ns.create(release.set());
        ns.patch("statefulsets", &format!("{}/status", release.name), release.set_status());
        set
    });
    for ordinal in 0..REPLICAS {
        let claim = ns.create(release.claim(ordinal));
        let status = format!("{}/status", release.claim_name(ordinal));
        ns.patch("persistentvolumeclaims", &status, objects::bound_status());
        ns.create(objects::volume(&claim));
        ns.create(release.pod(set.as_ref(), ordinal));
        if release.is_standalone {
            ns.patch("pods", &format!("{}-{ordinal}/status", release.name), objects::running_status());
        }
    }
}
