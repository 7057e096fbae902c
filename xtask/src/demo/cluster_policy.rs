//! One policy for the cluster grows the claims of a set and a claim of no set.

use anyhow::Result;
use claimkeeper_testbed::SetBuilder;
use serde_json::json;

use super::terminal::Terminal;
use crate::policies::policy;

pub fn play(terminal: &Terminal) -> Result<()> {
    let namespace = &terminal.namespace;
    terminal.say(
        "One policy can cover every claim, also those of no StatefulSet. This one asks for at least 20Gi.",
    );
    terminal.start_operator()?;
    namespace.create(SetBuilder::new("db").replicas(2).build());
    namespace.wait_ready("db");
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}});
    namespace.create(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "uploads"}, "spec": spec}));
    namespace.wait_for("its volume", || {
        namespace.get("persistentvolumeclaims", "uploads")["status"]["phase"] == "Bound"
    });
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": namespace.name()}});
    let mut policy = policy(
        "default",
        json!({"namespaceSelector": here, "claimSelector": {}, "claims": [{"size": "20Gi"}]}),
    );
    policy["kind"] = "ClusterVolumePolicy".into();
    let file = namespace.kubeconfig().with_file_name("policy.json");
    std::fs::write(&file, policy.to_string())?;

    terminal.run(&format!("claimkeeper plan --policy {}", file.display()))?;
    terminal.run(&format!("kubectl apply -f {}", file.display()))?;
    namespace.wait_for("every claim to ask for 20Gi", || {
        let claims = namespace.list("persistentvolumeclaims");
        claims.iter().all(|claim| claim["spec"]["resources"]["requests"]["storage"] == "20Gi")
    });
    terminal.run("claimkeeper wait db")?;
    terminal.run("claimkeeper history pvc/uploads")?;
    terminal.run("claimkeeper report --price standard=0.08")
}
