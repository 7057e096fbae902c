//! Which objects refer to which claims.

use std::collections::{BTreeMap, BTreeSet};

use claimkeeper_api::json::items;
use claimkeeper_api::keys;
use claimkeeper_api::model::{Meta, ObjectId, Pod, claim_sources, stem, template_in};
use serde::Deserialize;
use serde_json::Value;

/// Any object with a pod template, or a VolumeSnapshot.
#[derive(Debug, Deserialize)]
#[serde(from = "Value")]
pub struct Workload {
    pub id: ObjectId,
    /// The claims that it names. Empty for a workload that will start no pod again, and for a snapshot that is ready.
    claims: Vec<String>,
}

impl From<Value> for Workload {
    fn from(object: Value) -> Self {
        let meta = Meta::deserialize(&object["metadata"]).unwrap_or_default();
        // A PodTemplate has no spec around its template.
        let spec = object.pointer("/spec/jobTemplate/spec").or(object.get("spec")).unwrap_or(&object);
        let is_finished = items(&object["status"]["conditions"])
            .iter()
            .any(|it| (it["type"] == "Complete" || it["type"] == "Failed") && it["status"] == "True");
        // A Deployment keeps its old ReplicaSets with zero replicas. They are ignored, since the Deployment's own
        // template is read.
        let is_history =
            spec["replicas"] == 0 && meta.controller().is_some_and(|owner| owner["kind"] == "Deployment");
        let volumes =
            if is_finished || is_history { &[] } else { items(&spec["template"]["spec"]["volumes"]) };
        let mounted =
            volumes.iter().filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
        let snapshotted = spec["source"]["persistentVolumeClaimName"]
            .as_str()
            // One of Claimkeeper's is no use of the claim, or it would start the claim's time as unused anew.
            .filter(|_| object["status"]["readyToUse"] != true && !meta.labels.has(keys::SNAPSHOT));
        let ephemeral = volumes.iter().map(|volume| &volume["ephemeral"]["volumeClaimTemplate"]);
        let templates = items(&spec["volumeClaimTemplates"]).iter().chain(ephemeral);
        let sources = templates.flat_map(|it| [&it["spec"]["dataSourceRef"], &it["spec"]["dataSource"]]);
        let cloned =
            claim_sources(&meta.namespace, sources).filter(|source| source.namespace == meta.namespace);
        let claims = mounted.chain(snapshotted).map(str::to_owned).chain(cloned.map(|source| source.name));
        Self { id: meta.id(), claims: claims.collect() }
    }
}

/// The objects of one namespace that refer to claims.
#[derive(Debug, Default)]
pub struct Users {
    /// By the claim's name: the kind and the name of one user.
    of_claim: BTreeMap<String, (&'static str, String)>,
    /// Pods with no controller, by the name of the set that they would belong to.
    orphans: BTreeMap<String, String>,
    /// The names of the pods that StatefulSets have made.
    replicas: BTreeSet<String>,
}

pub(super) const POD: &str = "pod";

impl Users {
    pub fn add_workload(&mut self, kind: &'static str, Workload { id, claims }: Workload) {
        self.of_claim.extend(claims.into_iter().map(|claim| (claim, (kind, id.name.clone()))));
    }

    /// For a claim that is not bound yet, and is to be cloned from `source`.
    pub fn add_clone(&mut self, clone: &ObjectId, source: &str) {
        self.of_claim.insert(source.to_owned(), ("the dataSource of claim", clone.to_string()));
    }

    pub fn add_pod(&mut self, pod: Pod) {
        if let Some(set) = stem(&pod.name).filter(|_| pod.controller_uid.is_none() && pod.revision.is_some())
        {
            self.orphans.insert(set.to_owned(), pod.name.clone());
        }
        self.replicas.extend(pod.revision.is_some().then(|| pod.name.clone()));
        self.add_workload(POD, Workload { id: ObjectId::new(pod.namespace, pod.name), claims: pod.claims });
    }

    pub fn of(&self, claim: &str) -> Option<&(&'static str, String)> {
        self.of_claim.get(claim)
    }

    /// The pod that this claim is named after, whether it mounts the claim or not.
    pub(super) fn replica_of(&self, claim: &str) -> Option<&String> {
        claim.match_indices('-').find_map(|(dash, _)| self.replicas.get(claim.get(dash + 1..)?))
    }

    /// A pod that runs on without the set that this claim is named after, which is then likely to come back.
    pub(super) fn orphan_beside(&self, claim: &str) -> Option<&String> {
        self.orphans.iter().find(|(set, _)| template_in(claim, set).is_some()).map(|(_, pod)| pod)
    }
}
