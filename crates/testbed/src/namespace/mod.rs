//! One test's part of the cluster.

mod admission;
mod backup;
mod dump;
mod kubelet_ca;
mod losses;
mod objects;
mod programs;
mod servers;
mod sets;
mod watch;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use serde_json::{Value, json};

pub use self::admission::{Admission, AdmissionRequest, Webhook};
pub use self::backup::Backup;
pub use self::kubelet_ca::KubeletCa;
pub(crate) use self::losses::PRIVATE_NODE;
pub use self::servers::{Server, volume_stats};
pub use self::watch::{Action, Change, Watch};
use crate::checker::Ledger;
use crate::cluster::Shared;
use crate::simulator::{Hold, Stage};
use crate::{operator, wait};

/// A handle on a namespace. Dropping the last one fails the test if a safety violation is unreported.
#[derive(Clone)]
pub struct Namespace(Arc<Inner>);

struct Inner {
    name: String,
    cluster: Arc<Shared>,
    kubeconfig: PathBuf,
    ledger: Arc<Ledger>,
    is_shard: AtomicBool,
    has_nodes: AtomicBool,
}

impl Namespace {
    #[track_caller]
    pub(crate) fn create_in(cluster: Arc<Shared>, hint: &str) -> Self {
        let hint = hint.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        Self::create_named(cluster, unique(&format!("{hint:.50}")))
    }

    #[track_caller]
    pub(crate) fn create_named(cluster: Arc<Shared>, name: String) -> Self {
        let kubeconfig = cluster.sandbox.dir().join(format!("{name}.kubeconfig"));
        cluster.admin.write_kubeconfig(&kubeconfig, &name).expect("writing a kubeconfig");
        let inner = Inner {
            name,
            cluster,
            kubeconfig,
            ledger: Arc::default(),
            is_shard: false.into(),
            has_nodes: false.into(),
        };
        let namespace = Self(Arc::new(inner));

        namespace
            .create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace.name()}}));
        // Pods are refused until this exists. Its controller may get there first, or not be running.
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}});
        if let Err(error) = namespace.try_create(account) {
            assert!(error.code == 409, "creating the default service account: {error}");
        }
        namespace
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Polls until `condition` holds.
    #[track_caller]
    pub fn wait_for(&self, what: &str, condition: impl FnMut() -> bool) {
        let in_time = wait::until(condition);
        assert!(in_time, "timed out in namespace {} waiting for {what}\n{}", self.name(), self.dump());
    }

    /// Stops one stage of every resize or copy in this namespace until the guard is dropped.
    pub fn hold(&self, stage: Stage) -> Hold {
        self.cluster().simulator.hold(self.name(), stage)
    }

    /// The volumes, by name, that the driver ever made for a claim here.
    pub fn provisioned_disks(&self) -> Vec<String> {
        self.cluster().simulator.provisioned_disks(self.name())
    }

    /// The volumes, by name, whose disks the driver destroyed after they served a claim here.
    pub fn destroyed_disks(&self) -> Vec<String> {
        self.cluster().simulator.destroyed_disks(self.name())
    }

    /// Those of the destroyed disks that a simulated pod had written to.
    pub fn destroyed_data(&self) -> Vec<String> {
        self.destroyed_disks()
            .into_iter()
            .filter(|volume| self.cluster().simulator.holds_data(volume))
            .collect()
    }

    /// The simulated pods that started on a disk which lacked their claim's last write.
    pub fn lost_writes(&self) -> Vec<String> {
        self.cluster().simulator.lost_writes(self.name())
    }

    /// Adds a class of the simulated driver, with these differences from `standard`, and returns its name.
    #[track_caller]
    pub fn add_class(&self, suffix: &str, differences: Value) -> String {
        let name = format!("{}-{suffix}", self.name());
        let mut class = json!({
            "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name},
            "provisioner": crate::DRIVER, "allowVolumeExpansion": true,
        });
        json_patch::merge(&mut class, &differences);
        self.create(class);
        name
    }

    /// A new user, for `--as`, who has these RBAC rules in this namespace.
    #[track_caller]
    pub fn user(&self, mut rules: Value) -> String {
        const RBAC: &str = "rbac.authorization.k8s.io";
        const PROBE: &str = "probe.testbed.claimkeeper.io";
        let user = unique("user");
        // A right to nothing real, which shows when the authorizer has seen both role and binding.
        let probe = json!({"apiGroups": [PROBE], "resources": ["probes"], "verbs": ["get"]});
        rules.as_array_mut().expect("RBAC rules are an array").push(probe);
        let version = format!("{RBAC}/v1");
        self.create(
            json!({"apiVersion": version, "kind": "Role", "metadata": {"name": user}, "rules": rules}),
        );
        self.create(json!({
            "apiVersion": version,
            "kind": "RoleBinding",
            "metadata": {"name": user},
            "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": user},
            "subjects": [{"apiGroup": RBAC, "kind": "User", "name": user}],
        }));
        let access = json!({"namespace": self.name(), "group": PROBE, "resource": "probes", "verb": "get"});
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "spec": {"user": user, "resourceAttributes": access},
        });
        self.wait_for("the role to take effect", || self.create(review.clone())["status"]["allowed"] == true);
        user
    }

    /// Gives the namespace to the operators whose shard is its name.
    #[track_caller]
    pub(crate) fn become_shard(&self) {
        if !self.0.is_shard.swap(true, Ordering::SeqCst) {
            let labels = json!({"claimkeeper.io/shard": self.name()});
            self.patch("namespaces", self.name(), json!({"metadata": {"labels": labels}}));
        }
    }

    pub(crate) fn cluster(&self) -> &Shared {
        &self.0.cluster
    }

    pub(crate) fn ledger(&self) -> &Arc<Ledger> {
        &self.0.ledger
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // Objects at rest cost nothing, whereas deleting a namespace takes a hundred requests.
        self.cluster.simulator.retire(&self.name);
        if *self.is_shard.get_mut() {
            self.cluster.runtime.block_on(operator::remove_admission(&self.cluster.api, &self.name));
        }
        if *self.has_nodes.get_mut() {
            self.cluster.runtime.block_on(losses::remove_private_nodes(&self.cluster.api, &self.name));
        }
        if !std::thread::panicking() {
            self.ledger.assert_clean();
        }
    }
}

fn unique(prefix: &str) -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    format!("{prefix}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}
