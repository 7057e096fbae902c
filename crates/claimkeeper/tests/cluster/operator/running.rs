//! Scope, rest, relists, dry runs, logs and certificates.

use claimkeeper_testbed::Run;

use super::*;

#[test]
fn a_settled_operator_writes_only_its_lease_even_after_a_relist_or_a_restart() {
    let ns = namespace("quiet");
    install_crds();
    ns.add_bound_claim("data-db-1", "10Gi", "fixed");
    ns.push(db());
    ns.create(floor("20Gi"));
    let start = || ns.installed_operator().leader_elect().args(["--lease-duration", "8s"]).start();
    let operator = start();
    ns.wait_for("what can to grow", || ns.capacities() == ["20Gi", "10Gi", "20Gi"]);
    ns.await_policy("floor", "False", "ClassNotExpandable");
    ns.let_operator_catch_up();
    ns.wait_for("the policy to be at rest", || {
        ns.get("volumepolicies", "floor")["status"]["conditions"][1]["status"] == "False"
    });

    // Renewals of the Lease mark the time.
    let rest = |operator: &Operator| {
        let renewals = || operator.writes().iter().filter(|write| write.resource == "leases").count();
        let before = renewals();
        ns.wait_for("some renewals", || renewals() > before + 2);
    };
    rest(&operator);
    let (writes, requests) = (operator.writes().len(), operator.requests().len());
    rest(&operator);
    assert!(operator.requests()[requests..].iter().all(|request| request.resource == "leases"), "it polls");
    operator.expire_watches();
    rest(&operator);
    assert!(operator.writes()[writes..].iter().all(|write| write.resource == "leases"));

    operator.stop().expect_code(0);
    let operator = start();
    rest(&operator);
    assert!(work_of(&operator).iter().all(|write| write.resource == "events" && !write.succeeded()));
}

#[test]
fn what_was_deleted_during_an_outage_is_forgotten_after_the_relist() {
    let (ns, operator) = operating("relist", managed().replicas(1));
    ns.wait_for("its series", || operator.metrics().contains(r#"statefulset="db""#));
    operator.expire_watches();
    operator.cut_off(true);
    ns.delete(SETS, "db");
    operator.cut_off(false);
    ns.wait_for("its series to go", || !operator.metrics().contains(r#"statefulset="db""#));
    assert!(!operator.stderr_so_far().contains("ERROR"), "{}", operator.stderr_so_far());
}

#[test]
fn a_namespace_of_another_shard_or_outside_the_list_is_left_alone_until_it_is_handed_over() {
    let (ns, other, unlisted) = (namespace("shard"), namespace("other"), namespace("unlisted"));
    let label = |ns_name: &str| {
        ns.patch("namespaces", ns_name, json!({"metadata": {"labels": {"claimkeeper.io/shard": ns.name()}}}))
    };
    label(unlisted.name());
    for elsewhere in [&other, &unlisted] {
        elsewhere.add_bound_claim("data-db-0", "5Gi", "standard");
        elsewhere.push(managed().replicas(1));
    }
    let listed = format!("{},{}", ns.name(), other.name());
    ns.install_chart(&format!("namespaces={{{listed}}}"));
    let operator = ns
        .installed_operator()
        .args(["--namespaces", &listed])
        .with(|run| run.allow_namespace(other.name()))
        .start();
    ns.let_operator_catch_up();
    assert!(work_of(&operator).iter().all(|write| write.namespace == ns.name()));
    assert_eq!(other.apply("deployer", true, managed().size("20Gi").build()).unwrap_err().code, 422);

    let held = || sample(&operator, "claimkeeper_cached_claims");
    let own = ns.requests().len() as f64;
    assert_eq!(held(), Some(own), "it holds a claim of another shard");

    label(other.name());
    other.settle_at("10Gi", "10Gi");
    assert_eq!((unlisted.requests(), held()), (vec!["5Gi".to_owned()], Some(own + 1.0)));

    // A claim that waits for a volume keeps that volume from being destroyed, whichever shard it is in.
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, "volumeName": "absent"});
    other.create(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "waiting"}, "spec": spec}));
    ns.wait_for("the waiting claim to be held", || held() == Some(own + 2.0));
    other.patch(
        "namespaces",
        other.name(),
        json!({"metadata": {"labels": {"claimkeeper.io/shard": "another"}}}),
    );
    ns.wait_for("the bound claim to be dropped", || held() == Some(own + 1.0));
    other.delete("persistentvolumeclaims", "waiting");
    ns.wait_for("the waiting claim to be dropped", || held() == Some(own));
}

#[test]
fn a_dry_run_logs_what_it_would_do_and_writes_nothing_at_all() {
    let ns = running("dry-run", db().replicas(1));
    install_crds();
    ns.create(floor("20Gi"));
    ns.install_chart("dryRun=true");
    let run = |run: Run| run.env("CLAIMKEEPER_DRY_RUN", "true").env("CLAIMKEEPER_LOG_FORMAT", "json");
    let operator = ns.installed_operator().leader_elect().with(run).start();
    ns.wait_for("the log", || operator.stderr_so_far().contains("would get size 20Gi"));
    let finished = operator.stop().expect_code(0);
    assert!(finished.writes.is_empty());
    let lines: Vec<Value> = finished.stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["object"] == "pvc/data-db-0"
        && line["reason"] == "DryRun"
        && line["namespace"] == ns.name()));
}

#[test]
fn with_no_chart_it_registers_itself_renews_its_certificates_and_restores_what_is_deleted() {
    let ns = running("certificates", managed().replicas(1));
    let operator = ns.operator(PROGRAM).args(["--webhook-cert-lifetime", "12s"]).start();
    // By the third, the first has expired.
    ns.wait_for("three renewals", || {
        operator.stderr_so_far().matches("serving a new certificate").count() >= 3
    });
    let deploy = |size| {
        ns.wait_for("the deploy to pass", || {
            ns.apply("deployer", true, managed().replicas(1).size(size).build()).is_ok()
        })
    };
    deploy("20Gi");
    ns.settle_at("20Gi", "20Gi");

    let name = format!("claimkeeper-{}", ns.name());
    for kind in ["mutatingwebhookconfigurations", "validatingadmissionpolicybindings"] {
        ns.delete(kind, &name);
        ns.wait_for("it to return", || ns.try_get(kind, &name).is_some());
    }
    deploy("30Gi");
}

#[test]
fn it_is_not_ready_while_the_api_server_cannot_reach_its_webhook() {
    let ns = namespace("unreachable");
    let operator = ns.installed_operator().args(["--webhook-url", "https://127.0.0.1:1"]).spawn();
    ns.wait_for("it to say so", || {
        operator.stderr_so_far().contains("can the API server reach https://127.0.0.1:1")
    });
    assert!(!operator.is_ready());
}
