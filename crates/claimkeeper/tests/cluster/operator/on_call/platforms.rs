//! Managed platforms, and drivers with rules of their own.

use claimkeeper_testbed::{Admission, AdmissionRequest};

use super::*;

const USER: i64 = 1_000_680_000;
const LEVEL: &str = "s0:c26,c15";

/// As OpenShift's restricted-v2 constraint: the namespace's user, group and SELinux level, and no other.
fn assign_users(request: &mut AdmissionRequest) -> Admission {
    if request.action != "CREATE pods" {
        return Admission::Allow;
    }
    let spec = &mut request.object["spec"];
    for container in spec["containers"].as_array_mut().unwrap() {
        let context = &mut container["securityContext"];
        if context["runAsUser"].as_i64().is_some_and(|user| user != USER)
            || context["capabilities"]["add"].is_array()
        {
            return Admission::Deny(
                "unable to validate against any security context constraint: runAsUser must be in the range",
            );
        }
        context["runAsUser"] = USER.into();
    }
    spec["securityContext"]["fsGroup"] = USER.into();
    spec["securityContext"]["seLinuxOptions"]["level"] = LEVEL.into();
    Admission::Allow
}

#[test]
fn as_on_openshift_the_chart_is_admitted_and_its_rights_suffice_for_a_rewrite_and_a_migration() {
    let cluster = Cluster::start_enforcing_owner_references().unwrap();
    let ns = cluster.namespace("openshift");
    let webhook = ns.webhook();
    webhook.enforce(assign_users);
    let own = format!("shard={0},namespaces={{{0}}},usage.source=none", ns.name());
    ns.helm(Helm::V4, &["install", "claimkeeper", CHART, "--set", &own]).expect_code(0);
    ns.wait_for("the operator's pods to be admitted", || ns.list("pods").len() == 2);
    start(&ns, one());

    // As when the garbage collector has missed them, the dependents name the set again once it has let go.
    let inner = ns.clone();
    let own_again = move |_, write: &Request| {
        if is(write, "DELETE", SETS) && write.succeeded() {
            inner.wait_for("the garbage collector", || !inner.get(SETS, "db").to_string().contains("orphan"));
            let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": write.body["preconditions"]["uid"]});
            let revision = text(&inner.list("controllerrevisions")[0]["metadata"]["name"]);
            for (kind, name) in [("pods", "db-0"), (CLAIMS, CLAIM), ("controllerrevisions", &revision)] {
                inner.patch(kind, name, json!({"metadata": {"ownerReferences": [owner]}}));
            }
        }
    };
    let operator = ns.installed_operator().with(|run| run.on_write(own_again)).start();
    ns.create(migration(json!({"storageClassName": "late"})));
    await_phase(&ns, "Succeeded");
    assert_whole(&ns);

    let writes: Vec<_> = operator.writes().into_iter().filter(Request::succeeded).collect();
    let mut orphaned: Vec<_> = writes
        .iter()
        .filter(|it| it.body["metadata"]["ownerReferences"] == json!([]))
        .map(|it| &it.resource)
        .collect();
    orphaned.sort();
    assert_eq!(orphaned, ["controllerrevisions", CLAIMS, "pods"]);
    let identity = |mover: &Request| {
        let spec = &mover.body["spec"];
        json!([
            spec["containers"][0]["securityContext"]["runAsUser"],
            spec["securityContext"]["fsGroup"],
            spec["securityContext"]["seLinuxOptions"]["level"]
        ])
    };
    let movers: Vec<_> = writes
        .iter()
        .filter(|it| is(it, "POST", "pods") && it.subresource.is_empty())
        .map(identity)
        .collect();
    assert_eq!(
        movers,
        [json!([USER, USER, LEVEL]), json!([USER, USER, LEVEL])],
        "the first pass, and the last with the pod down"
    );
}

#[test]
fn the_chart_serves_on_the_port_or_the_network_that_a_control_plane_can_reach() {
    let ns = namespace("network");
    let render = |values: &str| {
        ns.helm(Helm::V4, &["template", "ck", CHART, "-s", "templates/deployment.yaml", "--set", values])
    };
    let pod = |values: &str| {
        let deployment = serde_saphyr::from_multiple::<Value>(&render(values).expect_code(0).stdout)
            .unwrap()
            .into_iter()
            .find(|it| it["kind"] == "Deployment")
            .unwrap();
        ns.kubectl_with_input(&["create", "--dry-run=server", "-f", "-"], &deployment.to_string())
            .expect_code(0);
        deployment["spec"]["template"]["spec"].clone()
    };
    let gke = pod("webhook.port=10250");
    assert!(
        gke.to_string().contains("--webhook-addr=:10250")
            && gke["containers"][0]["ports"][1]["containerPort"] == 10250
    );
    let eks = pod("hostNetwork=true,httpPort=18080");
    let container = &eks["containers"][0];
    assert_eq!(
        json!([eks["hostNetwork"], container["ports"][0]["containerPort"], container["env"][1]["name"]]),
        json!([true, 18080, "HOSTNAME"])
    );
    assert!(container["args"].to_string().contains("--http-addr=:18080"));
    render("hostNetwork=true,webhook.port=10250").expect_code(1).expect_text("the kubelet's");
}

#[test]
fn doctor_and_the_policy_give_the_cure_for_kubelets_that_cannot_be_verified_and_for_a_webhook_out_of_reach() {
    // doctor has the operator ask the first Ready node, so the cluster has only this test's.
    let cluster = Cluster::start_with(claimkeeper_testbed::Components::ApiServer).unwrap();
    let ns = cluster.namespace("kubeadm");
    ns.helm(
        Helm::V4,
        &["install", "claimkeeper", CHART, "--set", &format!("shard={0},namespaces={{{0}}}", ns.name())],
    )
    .expect_code(0);
    let _kubelets = Kubelets::new(&ns, 1);
    let operator = ns.installed_operator().start();
    let doctor = ask_operator(&ns, &operator, "doctor")
        .expect_text("a full disk goes unseen")
        .expect_text("--set usage.source=api-proxy");
    assert!(doctor.contains("it answered a dry run"), "{}", *doctor);
    drop(operator);
    ns.claimkeeper("doctor")
        .expect_code(1)
        .expect_text("--set webhook.port=10250")
        .expect_text("--set hostNetwork=true");
    let trusting = sampling(ns.installed_operator(), &ns).start();
    ask_operator(&ns, &trusting, "doctor").expect_text("the operator can read the kubelet of");

    let ns = namespace("kind");
    install_crds();
    let _kubelets = Kubelets::new(&ns, 1);
    ns.create(policy("plain", json!({"statefulSets": ["db"]})));
    start(&ns, db().replicas(1).on_private_nodes(&ns));
    let operator = ns.installed_operator().args(["--usage-interval=200ms"]).start();
    let condition = || ns.get("volumepolicies", "plain")["status"]["conditions"][2].clone();
    ns.wait_for("the policy to say so", || condition()["type"] == "UsageRead");
    assert!(text(&condition()["message"]).contains("--set usage.source=api-proxy"));
    ns.await_policy("plain", "True", "Settled");
    assert_eq!(sample(&operator, "claimkeeper_usage_unread_claims{"), Some(1.0));
}

#[test]
fn a_driver_that_refuses_a_second_mount_migrates_with_no_first_pass_and_each_step_is_printed_once() {
    let (ns, operator) = operated("one-mount");
    start(&ns, one().class(&ns.add_class("lvm", json!({"parameters": {"mounts": "one"}}))));
    let passes = || {
        let movers =
            operator.writes().into_iter().filter(|it| is(it, "POST", "pods") && it.subresource.is_empty());
        movers.map(|mover| text(&mover.body["spec"]["containers"][0]["args"][1])).collect::<Vec<_>>()
    };
    let other = ns.add_class("zfs", json!({"parameters": {"mounts": "one"}}));
    let migrated = ns.claimkeeper(&format!("migrate db --class {other} --yes")).expect_code(0);
    assert_eq!(passes(), ["first", "measure", "last"]);
    let steps: Vec<_> =
        migrated.stderr.lines().filter_map(|line| Some(line.split_once("sts/db: ")?.1)).collect();
    assert!(
        steps.len() > 2 && steps.iter().collect::<std::collections::BTreeSet<_>>().len() == steps.len(),
        "{steps:#?}"
    );

    ns.claimkeeper("migrate db --class standard --first-pass never --yes")
        .expect_code(0)
        .expect_text("First pass:   none");
    assert_eq!(passes()[3..], ["measure", "last"]);
    assert_whole(&ns);
}

#[test]
fn a_class_that_names_a_secret_after_the_claim_is_refused_before_anything_changes() {
    let (ns, _operator) = operating("secret", one());
    let class = ns.add_class(
        "encrypted",
        json!({"parameters": {"csi.storage.k8s.io/node-stage-secret-name": "${pvc.name}"}}),
    );
    let refused = ns.claimkeeper(&format!("migrate db --class {class} --yes")).expect_code(3);
    assert!(refused.contains("names a Secret after the claim") && refused.writes.is_empty(), "{}", *refused);
    ns.create(migration(json!({ "storageClassName": class })));
    await_phase(&ns, "Failed");
    assert_eq!(ns.get(SETS, "db")["spec"]["volumeClaimTemplates"][0]["spec"]["storageClassName"], "standard");
}

#[test]
fn a_pooled_volume_is_reused_in_a_zone_that_gets_a_node_only_for_a_pending_pod() {
    use crate::operator::pool::{launch, pooling, retire};
    let ns = pooling("zonal", json!({}));
    let _operator = ns.installed_operator().start();
    let volume = launch(&ns, single("runner-a"));
    retire(&ns, "runner-a", &volume);
    let zone = json!({"key": "topology.kubernetes.io/zone", "operator": "In", "values": [ns.name()]});
    ns.patch(VOLUMES, &volume, json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}}}}));
    ns.let_operator_catch_up();

    let tolerant =
        |set: &mut Value| set["spec"]["template"]["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    ns.create(single("runner-b").edit(tolerant).build());
    ns.wait_for("a Pending pod", || ns.try_get("pods", "runner-b-0").is_some());
    ns.patch(
        "nodes",
        &ns.add_node("late"),
        json!({"metadata": {"labels": {"topology.kubernetes.io/zone": ns.name()}}}),
    );
    ns.wait_ready("runner-b");
    assert_eq!(volume_of(&ns, "data-runner-b-0"), volume);
}
