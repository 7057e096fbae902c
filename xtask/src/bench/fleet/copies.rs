//! Fills a fleet's namespaces with copies of its first one, straight in etcd. Creating 100,000 claims with their pods
//! and volumes through the API server would take a quarter of an hour.

use anyhow::{Context, Result};
use claimkeeper_testbed::Cluster;
use regex::Regex;
use serde_json::Value;

use super::objects::{NODE_STRIDE, REPLICAS, node_name, release_name};
use super::patiently;
use super::population::{Fleet, SETS_PER_NAMESPACE, namespace_name};
use crate::parallel::in_parallel;

/// The API version, kind and resource of each kind that is copied.
const KINDS: [[&str; 3]; 4] = [
    ["apps/v1", "StatefulSet", "statefulsets"],
    ["v1", "PersistentVolumeClaim", "persistentvolumeclaims"],
    ["v1", "PersistentVolume", "persistentvolumes"],
    ["v1", "Pod", "pods"],
];
/// What differs between copies: the namespace, a release, a node, and the second group of digits in a UID.
const DIFFERENCES: &str =
    r"(team-0000)|postgresql-([0-9]{5})|node-([0-9]{4})\.zone-[0-9]\.example|([0-9a-f]{8}-)[0-9a-f]{4}";

/// A key or an object, split once so that each copy only has to be joined.
struct Pattern(Vec<Piece>);

enum Piece {
    Text(String),
    Namespace,
    Release(usize),
    Node(usize),
    CopyNumber,
}

impl Pattern {
    fn of(text: &str, differences: &Regex) -> Self {
        let (mut pieces, mut done) = (Vec::new(), 0);
        for found in differences.captures_iter(text) {
            let number = |group| found.get(group).and_then(|digits| digits.as_str().parse().ok());
            let (start, piece) = match (found.get(4), number(2), number(3)) {
                (Some(first_group), ..) => (first_group.end(), Piece::CopyNumber),
                (_, Some(release), _) => (found.get_match().start(), Piece::Release(release)),
                (.., Some(node)) => (found.get_match().start(), Piece::Node(node)),
                _ => (found.get_match().start(), Piece::Namespace),
            };
            pieces.extend([Piece::Text(text[done..start].to_owned()), piece]);
            done = found.get_match().end();
        }
        pieces.push(Piece::Text(text[done..].to_owned()));
        Self(pieces)
    }

    fn copy(&self, number: usize, nodes: usize) -> String {
        let (mut text, releases) = (String::new(), number * SETS_PER_NAMESPACE);
        for piece in &self.0 {
            match piece {
                Piece::Text(same) => text += same,
                Piece::Namespace => text += &namespace_name(number),
                Piece::Release(release) => text += &release_name(release + releases),
                Piece::Node(node) => text += &node_name((node + releases * REPLICAS * NODE_STRIDE) % nodes),
                Piece::CopyNumber => text += &format!("{number:04x}"),
            }
        }
        text
    }
}

pub fn copy_first_namespace(cluster: &Cluster, fleet: &Fleet) -> Result<()> {
    let (differences, last) = (Regex::new(DIFFERENCES)?, fleet.namespaces.len() - 1);
    for [version, kind, resource] in KINDS {
        let root = if version == "v1" { "/api/v1" } else { "/apis/apps/v1" };
        let entry = |mut object: Value| {
            (object["apiVersion"], object["kind"]) = (version.into(), kind.into());
            object["metadata"]["resourceVersion"].take();
            let id = ["namespace", "name"].iter().filter_map(|field| object["metadata"][field].as_str());
            let key = id.fold(resource.to_owned(), |key, part| format!("{key}/{part}"));
            [key, object.to_string()].map(|text| Pattern::of(&text, &differences))
        };
        let originals: Vec<_> = fleet.namespaces[0].list(resource).into_iter().map(entry).collect();
        let store = |number: usize| {
            let copy = |[key, object]: &[Pattern; 2]| {
                (key.copy(number, fleet.nodes), object.copy(number, fleet.nodes))
            };
            cluster.store(&originals.iter().map(copy).collect::<Vec<_>>()).expect("etcd stores the copies");
        };
        in_parallel(2, last - 1, |number| store(number + 1));
        store(last);
        // The API server's cache takes them in order, so it is full once it has the last one.
        let key = originals.last().context("there is nothing to copy")?[0].copy(last, fleet.nodes);
        let (place, name) = key.rsplit_once('/').context("a key has no name")?;
        let place = place
            .split_once('/')
            .map_or(resource.to_owned(), |(_, namespace)| format!("namespaces/{namespace}/{resource}"));
        let cached = format!("{root}/{place}?resourceVersion=0&fieldSelector=metadata.name={name}");
        patiently("the API server's cache", || cluster.fetch(&cached).contains(name))?;
    }
    Ok(())
}
