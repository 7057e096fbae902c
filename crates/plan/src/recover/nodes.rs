//! Which nodes exist, and whether the one that a volume is pinned to is among them.

use std::collections::{BTreeMap, BTreeSet};

use claimkeeper_api::Pairs;
use claimkeeper_api::model::{Node, Volume};
use jiff::Timestamp;

/// The labels by which node-local drivers name one node. Any other key, such as a zone's, names a place that
/// may get nodes again.
pub const NODE_TOPOLOGY_KEYS: &str = "kubernetes.io/hostname,topology.topolvm.io/node,openebs.io/nodename,\
    openebs.io/nodeid,topology.hostpath.csi/node,topology.lvm.csi/node,directpv.min.io/node";

#[derive(Clone, Debug, Default)]
pub struct Nodes {
    keys: Vec<String>,
    /// By name: whether it is Ready, and its values of the keys.
    nodes: BTreeMap<String, (bool, Box<[String]>)>,
    /// The nodes that go by each value.
    aliases: BTreeMap<String, Vec<String>>,
    /// Those of the nodes that are Ready.
    labels: BTreeMap<String, Pairs>,
    not_ready_since: BTreeMap<String, Timestamp>,
}

pub(super) enum Whereabouts {
    Anywhere,
    NotReady(String, Option<Timestamp>),
    Gone(String),
}

impl Nodes {
    pub fn new(keys: &[String]) -> Self {
        Self { keys: keys.to_vec(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// A cluster with no nodes at all is being restored or rebuilt, and lacks none.
    pub fn lacks(&self, name: &str) -> bool {
        !self.nodes.is_empty() && !self.nodes.contains_key(name)
    }

    /// The name and the labels of each node that is Ready.
    pub fn ready(&self) -> impl Iterator<Item = (&str, &Pairs)> {
        self.labels.iter().map(|(name, labels)| (name.as_str(), labels))
    }

    /// Returns every name that the node goes or went by, if anything has changed.
    pub fn store(&mut self, name: &str, node: Option<&Node>) -> Vec<String> {
        self.labels.remove(name);
        self.labels.extend(node.filter(|node| node.ready).map(|node| (name.to_owned(), node.labels.clone())));
        self.not_ready_since.remove(name);
        self.not_ready_since
            .extend(node.filter(|node| !node.ready).and_then(|node| Some((name.to_owned(), node.since?))));
        let now = node.map(|node| {
            let labels = self.keys.iter().filter_map(|key| node.labels.get(key));
            // Its name counts under every key: a node that has just registered lacks a driver's label for a while.
            let aliases: BTreeSet<_> = labels.chain([name]).collect();
            (node.ready, aliases.into_iter().map(str::to_owned).collect::<Box<[_]>>())
        });
        if self.nodes.get(name) == now.as_ref() {
            return Vec::new();
        }
        let before = self.nodes.remove(name).map(|(_, aliases)| aliases).unwrap_or_default();
        for alias in &before {
            let mut bearers = self.aliases.remove(alias).unwrap_or_default();
            bearers.retain(|bearer| bearer != name);
            self.aliases.extend((!bearers.is_empty()).then(|| (alias.clone(), bearers)));
        }
        let after = now.as_ref().map(|(_, aliases)| aliases.clone()).unwrap_or_default();
        for alias in &after {
            // Nearly every value is one node's alone.
            self.aliases.entry(alias.clone()).or_insert_with(|| Vec::with_capacity(1)).push(name.to_owned());
        }
        self.nodes.extend(now.map(|now| (name.to_owned(), now)));
        [before, after].concat()
    }

    /// The nodes that a volume may be used on. Empty unless every term of its affinity names nodes.
    pub fn pins<'a>(&self, volume: &'a Volume) -> Vec<&'a str> {
        volume.affinity.named_nodes(&self.keys)
    }

    /// Gone only if no node at all goes by any name in the affinity, which then surely matches none.
    pub(super) fn locate(&self, volume: &Volume) -> Whereabouts {
        let pins = self.pins(volume);
        let bearers: Vec<_> = pins.iter().filter_map(|pin| self.aliases.get(*pin)).flatten().collect();
        let is_ready = |name: &&String| self.nodes.get(*name).is_some_and(|(ready, _)| *ready);
        match (pins.first(), bearers.first()) {
            // A cluster with no nodes at all is being restored or rebuilt.
            (Some(pin), None) if !self.nodes.is_empty() => Whereabouts::Gone((*pin).to_owned()),
            (_, Some(name)) if !bearers.iter().any(is_ready) => {
                Whereabouts::NotReady((*name).clone(), self.not_ready_since.get(*name).copied())
            }
            _ => Whereabouts::Anywhere,
        }
    }
}
