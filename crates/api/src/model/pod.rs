//! A pod.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::meta::{ObjectId, Version, Wire};
use super::node::Conditions;
use super::run_as::{Container, Context, PodSecurity};
use crate::Pairs;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire<Spec, Status>")]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub version: Version,
    pub labels: Pairs,
    pub node: Option<String>,
    /// `None` unless it is Ready.
    pub ready_since: Option<Timestamp>,
    pub created: Option<Timestamp>,
    /// One of its containers, or init containers, has run. Ready or not, it may have written to its volumes.
    pub has_started: bool,
    pub controller_uid: Option<String>,
    /// Its kind and name.
    pub controller: Option<(String, String)>,
    pub revision: Option<String>,
    pub terminating: bool,
    /// On a node and not finished, so its volumes are mounted or about to be.
    pub placed: bool,
    pub pending: bool,
    pub unschedulable_since: Option<Timestamp>,
    /// The scheduler's words, while it finds no node.
    pub unschedulable: Option<String>,
    pub claims: Vec<String>,
    pub security: PodSecurity,
}

impl Pod {
    /// It is Ready, and is not being deleted.
    pub fn is_serving(&self) -> bool {
        self.ready_since.is_some() && !self.terminating
    }

    /// Ready or not, it may be serving.
    pub fn is_running(&self) -> bool {
        self.placed && self.has_started && !self.terminating
    }

    /// It has not finished.
    pub fn needs_volumes(&self) -> bool {
        self.placed || self.pending
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    node_name: String,
    volumes: Vec<Value>,
    security_context: Context,
    containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    #[serde(rename = "containerStatuses")]
    containers: Vec<Value>,
    #[serde(rename = "initContainerStatuses")]
    init_containers: Vec<Value>,
    #[serde(flatten)]
    conditions: Conditions,
}

impl From<Wire<Spec, Status>> for Pod {
    fn from(Wire { metadata, spec, status }: Wire<Spec, Status>) -> Self {
        // Kubernetes names the claim of an ephemeral volume after the pod and the volume.
        let claim_of = |volume: &Value| match volume["ephemeral"].is_object() {
            true => Some(format!("{}-{}", metadata.name, volume["name"].as_str()?)),
            false => volume["persistentVolumeClaim"]["claimName"].as_str().map(str::to_owned),
        };
        let has_run = |container: &Value| {
            container["restartCount"].as_u64() > Some(0)
                || ["/state/running", "/state/terminated", "/lastState/terminated"]
                    .iter()
                    .any(|it| container.pointer(it).is_some())
        };
        Self {
            created: metadata.creation_timestamp,
            has_started: status.phase != "Pending"
                || status.containers.iter().chain(&status.init_containers).any(has_run),
            version: metadata.version(),
            node: Some(spec.node_name.clone()).filter(|name| !name.is_empty()),
            // If the condition has no time, the pod does not count as having been Ready for any length of time.
            ready_since: status
                .conditions
                .ready()
                .map(|ready| Timestamp::deserialize(&ready["lastTransitionTime"]).unwrap_or(Timestamp::MAX)),
            controller_uid: metadata.controller().and_then(|owner| owner["uid"].as_str()).map(str::to_owned),
            controller: metadata
                .controller()
                .and_then(|it| Some((it["kind"].as_str()?.to_owned(), it["name"].as_str()?.to_owned()))),
            revision: metadata.labels.get("controller-revision-hash").map(str::to_owned),
            terminating: metadata.deletion_timestamp.is_some(),
            placed: !spec.node_name.is_empty() && !matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            pending: status.phase == "Pending",
            unschedulable_since: status
                .conditions
                .unschedulable()
                .and_then(|it| Timestamp::deserialize(&it["lastTransitionTime"]).ok()),
            unschedulable: status
                .conditions
                .unschedulable()
                .and_then(|it| it["message"].as_str())
                .map(str::to_owned),
            claims: spec.volumes.iter().filter_map(claim_of).collect(),
            security: PodSecurity { security_context: spec.security_context, containers: spec.containers },
            labels: metadata.labels,
            namespace: metadata.namespace,
            name: metadata.name,
        }
    }
}

/// The claims among these values of `dataSource` and `dataSourceRef`, which belong to an object in this namespace.
pub fn claim_sources<'a>(
    namespace: &'a str,
    sources: impl IntoIterator<Item = &'a Value>,
) -> impl Iterator<Item = ObjectId> {
    sources.into_iter().filter(|source| source["kind"] == "PersistentVolumeClaim").filter_map(move |source| {
        Some(ObjectId::new(source["namespace"].as_str().unwrap_or(namespace), source["name"].as_str()?))
    })
}
