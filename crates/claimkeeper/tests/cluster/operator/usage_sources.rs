//! Whom the operator asks for usage, whom it trusts, and what a bad answer costs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;

use claimkeeper_testbed::{KubeletCa, volume_stats};

use super::autoscale::{Kubelets, autoscaling, await_capacities, sampling};
use super::*;
use crate::unused::{GI, single};

fn with_a_policy(hint: &str) -> Namespace {
    let ns = namespace(hint);
    install_crds();
    ns.create(autoscaling(json!({"max": "1Ti"})));
    ns
}

#[test]
fn a_bad_node_affects_only_its_own_claims_and_one_with_none_is_not_asked() {
    let ns = with_a_policy("nodes");
    let sets = ["bystander", "endless", "good", "hung"];
    ns.patch("volumepolicies", "auto", json!({"spec": {"statefulSets": sets[1..]}}));
    let asked = Arc::new(sets.map(|_| AtomicUsize::new(0)));
    let _servers = [0, 1, 2, 3].map(|number| {
        let (set, asked, namespace) = (sets[number], asked.clone(), ns.name().to_owned());
        let node = ns.add_node(set);
        let pinned = |it: &mut Value| {
            it["spec"]["template"]["spec"]["nodeSelector"]["kubernetes.io/hostname"] = node.clone().into()
        };
        ns.create(single(set).on_private_nodes(&ns).edit(pinned).build());
        ns.serve_kubelet(&node, move || {
            asked[number].fetch_add(1, Ordering::SeqCst);
            // Each also speaks of the claims on the other nodes.
            let mut volumes =
                sets.map(|set| volume_stats(&namespace, &format!("data-{set}-0"), 10 * GI, 9 * GI)).to_vec();
            volumes.extend((set == "endless").then(|| json!({"name": "x".repeat(5 << 20)})));
            (set != "hung").then_some(volumes)
        })
    });
    sets.iter().for_each(|set| ns.wait_ready(set));
    let _operator = sampling(ns.installed_operator(), &ns).start();
    await_capacities(&ns, &["10Gi", "10Gi", "13Gi", "10Gi"]);
    assert!(ns.await_event("data-endless-0", "UsageUnknown").contains("its answer is over 4Mi"));
    assert!(ns.await_event("data-hung-0", "UsageUnknown").contains("no answer in 5s"));
    let [bystander, _, good, hung] = asked.each_ref().map(|count| count.load(Ordering::SeqCst));
    assert!(bystander == 0 && good > hung, "{asked:?}");
}

#[test]
fn a_kubelet_with_an_unknown_certificate_is_believed_only_with_the_switch() {
    let ns = with_a_policy("trust");
    let kubelets = Kubelets::new(&ns, 1);
    kubelets.fill(0, 10, 90);
    ns.create(db().replicas(1).on_private_nodes(&ns).build());
    ns.wait_ready("db");
    let start = |flag: &str| ns.installed_operator().args(["--usage-interval=200ms", flag]).start();

    let operator = start("--usage-source=kubelet");
    assert!(ns.await_event("data-db-0", "UsageUnknown").contains("--kubelet-insecure-tls"));
    drop(operator);
    let operator = start("--usage-source=none");
    ns.await_policy("auto", "False", "FeatureOff");
    drop(operator);
    assert_eq!(ns.requests(), ["10Gi"]);

    let _operator = start("--kubelet-insecure-tls");
    await_capacities(&ns, &["13Gi"]);
}

#[test]
fn prometheus_is_asked_with_the_token_ca_headers_and_matchers() {
    let ns = with_a_policy("prometheus");
    ns.create(db().replicas(1).build());
    let asked = Arc::new(Mutex::new(String::new()));
    let record = asked.clone();
    let server = ns.serve(move |head, body| {
        let header = |name| head.headers[name].to_str().unwrap();
        *record.lock().unwrap() = format!("{} {} {} {body}", head.uri, header("authorization"), header("x-scope-orgid"));
        // As Google's managed service, which takes no regular expression for a metric's name.
        let metric = body.strip_prefix("query=")?.split("%7B").next()?.replace("%5F", "_");
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let numbers = [("capacity_bytes", 10 * GI), ("used_bytes", 9 * GI), ("available_bytes", GI), ("inodes_used", 1), ("inodes_free", 9)];
        let series = numbers.map(|(name, value)| {
            let labels = json!({"__name__": format!("kubelet_volume_stats_{name}"), "persistentvolumeclaim": "data-db-0"});
            json!({"metric": labels, "values": [[now, value.to_string()]]})
        });
        let named: Vec<_> = series.iter().filter(|it| it["metric"]["__name__"] == metric).collect();
        Some(json!({"status": "success", "data": {"resultType": "matrix", "result": named}}).to_string())
    });
    // As an editor saves it.
    let token = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&token, "\u{feff}secret\r\n").unwrap();
    let flags = [
        "--usage-source=prometheus".to_owned(),
        "--usage-interval=200ms".to_owned(),
        format!("--prometheus-url=https://{}/prefix/", server.address),
        format!("--prometheus-ca-file={}", ns.ca_file().display()),
        format!("--prometheus-token-file={}", token.path().display()),
        "--prometheus-header=X-Scope-OrgID: tenant".to_owned(),
        "--prometheus-matcher=cluster=prod".to_owned(),
    ];
    let _operator = ns.installed_operator().args(flags).start();
    await_capacities(&ns, &["13Gi"]);
    let asked = asked.lock().unwrap().clone();
    assert!(asked.starts_with("/prefix/api/v1/query Bearer secret tenant query="), "{asked}");
    assert!(asked.contains("data-db-0%22%2Ccluster%3D%22prod%22%7D"), "{asked}");

    ns.claimkeeper("operator --usage-source prometheus").expect_code(2).expect_text("needs --prometheus-url");
    let malformed = ns.claimkeeper(
        "operator --usage-source prometheus --prometheus-url http://localhost --prometheus-header hunter2",
    );
    assert!(!malformed.expect_code(2).expect_text("Name: value").contains("hunter2"));
}

#[test]
fn every_connection_to_a_kubelet_but_the_first_resumes_its_session() {
    let ns = with_a_policy("sessions");
    let (ca, asked, namespace) = (KubeletCa::new(&ns), Arc::new(AtomicUsize::new(0)), ns.name().to_owned());
    let count = asked.clone();
    let _kubelet = ca.serve(&ns.add_node("a"), move || {
        count.fetch_add(1, Ordering::SeqCst);
        Some(
            json!({"pods": [{"volume": [7, volume_stats(&namespace, "data-db-0", 10 * GI, 9 * GI)]}]})
                .to_string(),
        )
    });
    ns.create(db().replicas(1).on_private_nodes(&ns).build());
    ns.wait_ready("db");
    let trust = format!("--kubelet-ca-file={}", ca.file.display());
    let _operator = ns.installed_operator().args(["--usage-interval=200ms", &trust]).start();
    await_capacities(&ns, &["13Gi"]);
    ns.wait_for("five samples, four of them resumed", || {
        asked.load(Ordering::SeqCst) >= 5 && ca.resumed() >= 4
    });
}
