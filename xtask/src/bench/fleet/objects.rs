//! The fleet's objects, shaped as Helm, the controllers and a CSI driver leave them. The API server adds
//! defaults and managed fields.

use claimkeeper_testbed::{DRIVER, SetBuilder};
use serde_json::{Value, json};

use crate::policies::policy;

pub const REPLICAS: usize = 5;
/// A prime, so that every node is used, and the replicas of a set are far apart in a round of sampling.
pub const NODE_STRIDE: usize = 397;
const CLASS: &str = "standard";
const SIZE: &str = "10Gi";
pub const LARGER_SIZE: &str = "20Gi";

/// One Helm release: a set, or a cluster of a database operator, which makes the claims and pods itself.
pub struct Release<'a> {
    pub name: String,
    pub is_standalone: bool,
    namespace: &'a str,
    number: usize,
    nodes: usize,
}

impl<'a> Release<'a> {
    pub fn new(namespace: &'a str, number: usize, nodes: usize, is_standalone: bool) -> Self {
        Self { name: release_name(number), is_standalone, namespace, number, nodes }
    }

    pub fn set(&self) -> Value {
        let mut set = SetBuilder::new(&self.name).replicas(REPLICAS as u32).size(SIZE).class(CLASS).build();
        set["metadata"]["labels"] = self.labels();
        set["metadata"]["labels"]["claimkeeper.io/managed"] = "true".into();
        set["metadata"]["annotations"] =
            json!({"meta.helm.sh/release-name": self.name, "meta.helm.sh/release-namespace": self.namespace});
        set["spec"]["selector"]["matchLabels"] = self.selector();
        let annotations = json!({
            "checksum/config": format!("{:064x}", self.number),
            "prometheus.io/scrape": "true",
            "prometheus.io/port": "9187",
        });
        set["spec"]["template"] = json!({
            "metadata": {"labels": self.labels(), "annotations": annotations},
            "spec": self.pod_spec(),
        });
        set
    }

    pub fn set_status(&self) -> Value {
        json!({"status": {
            "observedGeneration": 1,
            "replicas": REPLICAS,
            "readyReplicas": REPLICAS,
            "availableReplicas": REPLICAS,
            "currentReplicas": REPLICAS,
            "updatedReplicas": REPLICAS,
            "currentRevision": self.revision(),
            "updateRevision": self.revision(),
            "collisionCount": 0,
        }})
    }

    pub fn claim_name(&self, ordinal: usize) -> String {
        format!("{}{}-{ordinal}", if self.is_standalone { "" } else { "data-" }, self.name)
    }

    pub fn claim(&self, ordinal: usize) -> Value {
        let annotations = json!({
            "pv.kubernetes.io/bind-completed": "yes",
            "pv.kubernetes.io/bound-by-controller": "yes",
            "volume.beta.kubernetes.io/storage-provisioner": DRIVER,
            "volume.kubernetes.io/storage-provisioner": DRIVER,
            "volume.kubernetes.io/selected-node": self.node(ordinal),
        });
        let mut metadata =
            json!({"name": self.claim_name(ordinal), "labels": self.selector(), "annotations": annotations});
        if self.is_standalone {
            metadata["labels"]["cnpg.io/cluster"] = self.name.as_str().into();
            metadata["ownerReferences"] = self.database_cluster();
        }
        json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": metadata,
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": CLASS,
                "resources": {"requests": {"storage": SIZE}},
                "volumeName": format!("pvc-{:08x}-5d1c-4e7a-9b3f-{ordinal:012x}", self.number),
            },
        })
    }

    fn database_cluster(&self) -> Value {
        let uid = format!("{:08x}-0c2f-4b1d-8e6a-5a9d7c3b1e42", self.number);
        json!([{"apiVersion": "postgresql.cnpg.io/v1", "kind": "Cluster", "name": self.name, "uid": uid, "controller": true}])
    }

    /// `set` is as the server stored it.
    pub fn pod(&self, set: Option<&Value>, ordinal: usize) -> Value {
        let name = format!("{}-{ordinal}", self.name);
        let mut metadata = json!({"labels": self.labels(), "ownerReferences": self.database_cluster()});
        if let Some(set) = set {
            metadata = set["spec"]["template"]["metadata"].clone();
            metadata["labels"]["controller-revision-hash"] = self.revision().into();
            metadata["labels"]["statefulset.kubernetes.io/pod-name"] = name.as_str().into();
            metadata["ownerReferences"] = json!([{
                "apiVersion": "apps/v1",
                "kind": "StatefulSet",
                "name": self.name,
                "uid": set["metadata"]["uid"],
                "controller": true,
            }]);
        }
        metadata["name"] = name.into();
        let mut spec = self.pod_spec();
        spec["nodeName"] = self.node(ordinal).into();
        spec["volumes"] =
            json!([{"name": "data", "persistentVolumeClaim": {"claimName": self.claim_name(ordinal)}}]);
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    }

    fn selector(&self) -> Value {
        json!({
            "app.kubernetes.io/name": "postgresql",
            "app.kubernetes.io/instance": self.name,
            "app.kubernetes.io/component": "primary",
        })
    }

    fn labels(&self) -> Value {
        let mut labels = self.selector();
        labels["app.kubernetes.io/managed-by"] = "Helm".into();
        labels["app.kubernetes.io/version"] = "17.2.0".into();
        labels["helm.sh/chart"] = "postgresql-16.3.5".into();
        labels
    }

    fn revision(&self) -> String {
        format!("{}-7c9f8d6b54", self.name)
    }

    pub fn node(&self, ordinal: usize) -> String {
        node_name((self.number * REPLICAS + ordinal) * NODE_STRIDE % self.nodes)
    }

    /// With its metadata, the pod template comes to about 2 KiB.
    fn pod_spec(&self) -> Value {
        let variables = ["HOST", "PORT", "USER", "DATABASE", "DATA_DIR", "LOG_PREFIX", "CLUSTER", "PRIMARY"];
        let env = variables
            .map(|name| json!({"name": format!("POSTGRES_{name}"), "value": format!("{}.{}", self.name, self.namespace)}));
        let probe = json!({
            "exec": {"command": ["/bin/sh", "-c", "exec pg_isready -U postgres -h 127.0.0.1 -p 5432"]},
            "initialDelaySeconds": 5,
            "timeoutSeconds": 5,
        });
        let apart = json!({"labelSelector": {"matchLabels": self.selector()}, "topologyKey": "kubernetes.io/hostname"});
        json!({
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
            "securityContext": {"fsGroup": 1001, "runAsUser": 1001, "runAsNonRoot": true},
            "containers": [{
                "name": "postgresql",
                "image": "postgresql:17.2.0",
                "env": env,
                "ports": [{"name": "postgresql", "containerPort": 5432}],
                "livenessProbe": probe,
                "readinessProbe": probe,
                "resources": {"requests": {"cpu": "250m", "memory": "512Mi"}, "limits": {"memory": "1Gi"}},
                "volumeMounts": [{"name": "data", "mountPath": "/var/lib/postgresql"}],
            }],
        })
    }
}

pub fn release_name(number: usize) -> String {
    format!("postgresql-{number:05}")
}

pub fn node_name(number: usize) -> String {
    format!("node-{number:04}.zone-{}.example", number % 3)
}

pub fn node(number: usize) -> Value {
    let name = node_name(number);
    let labels = json!({
        "kubernetes.io/hostname": name,
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": "general-8",
        "topology.kubernetes.io/region": "region-1",
        "topology.kubernetes.io/zone": format!("zone-{}", number % 3),
    });
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status})
}

/// Switches on every feature that watches a settled set.
pub fn fleet_policy() -> Value {
    let claims = json!([{"template": "data", "autoscale": {"max": "1Ti"}}]);
    policy(
        "fleet",
        json!({"claims": claims, "recovery": {"mode": "Automatic"}, "unused": {"action": "Delete"}}),
    )
}

/// Switches on every feature for every set and claim. No snapshot is due for half a day.
pub fn cluster_policy() -> Value {
    let hour = (jiff::Timestamp::now().as_second() / 3600 + 12) % 24;
    let entry = json!({"autoscale": {"max": "1Ti"}, "labels": {"backup": "daily"}});
    let (mut of_clusters, mut of_sets) = (entry.clone(), entry);
    of_clusters["selector"] = json!({"matchExpressions": [{"key": "cnpg.io/cluster", "operator": "Exists"}]});
    (of_clusters["levelBy"], of_sets["level"]) = ("cnpg.io/cluster".into(), true.into());
    of_sets["offlineExpansion"] = "Restart".into();
    let mut policy = policy(
        "fleet",
        json!({
            "namespaceSelector": {},
            "claimSelector": {},
            "claims": [of_clusters, of_sets],
            "templates": {"add": ["wal"]},
            "recovery": {"mode": "Automatic"},
            "unused": {"action": "Delete"},
            "disruption": {"windows": [{"start": "02:00", "duration": "4h"}], "hooks": {"check": "caught-up"}},
            "snapshots": {"before": ["Delete", "Migrate"], "schedule": format!("0 {hour} * * *"), "keep": {"count": 7}},
        }),
    );
    policy["kind"] = "ClusterVolumePolicy".into();
    policy
}

pub fn running_status() -> Value {
    json!({"status": {"phase": "Running"}})
}

pub fn storage_class() -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": CLASS},
        "provisioner": DRIVER,
        "allowVolumeExpansion": true,
        "volumeBindingMode": "WaitForFirstConsumer",
    })
}

pub fn bound_status() -> Value {
    json!({"status": {"phase": "Bound", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": SIZE}}})
}

/// `claim` is as the server stored it.
pub fn volume(claim: &Value) -> Value {
    let (name, owner) = (&claim["spec"]["volumeName"], &claim["metadata"]);
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": DRIVER}},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": SIZE},
            "storageClassName": CLASS,
            "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": {"namespace": owner["namespace"], "name": owner["name"], "uid": owner["uid"]},
            "csi": {"driver": DRIVER, "volumeHandle": name, "fsType": "ext4"},
        },
    })
}

/// A pod that belongs to no set.
pub fn other_pod(number: usize) -> Value {
    let labels = json!({"app.kubernetes.io/name": "web", "pod-template-hash": "5f7b9c8d64"});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": format!("web-5f7b9c8d64-{number:05}"), "labels": labels},
        "spec": {"containers": [{"name": "web", "image": "web:1", "ports": [{"containerPort": 8080}]}]},
    })
}
