//! The chart, the plain install, `doctor` and `uninstall`.

use claimkeeper_testbed::{Components, Fault, Output};

use super::*;

fn render(ns: &Namespace, helm: Helm, values: &str) -> Output {
    ns.helm(helm, &["template", "claimkeeper", CHART, "--kube-version=1.30.0", "--set", values])
}

fn objects(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}

/// Each right that these values grant, as "Kind verb resource".
fn rights(ns: &Namespace, values: &str) -> Vec<String> {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut rights = Vec::new();
    for role in objects(&render(ns, Helm::V4, values).expect_code(0).stdout) {
        for rule in list(&role["rules"]) {
            let pairs = list(&rule["verbs"])
                .into_iter()
                .flat_map(|verb| list(&rule["resources"]).into_iter().map(move |r| (verb.clone(), r)));
            rights.extend(pairs.map(|(verb, resource)| {
                format!("{} {} {}", text(&role["kind"]), text(&verb), text(&resource))
            }));
        }
    }
    rights
}

#[test]
fn rights_follow_the_features_that_are_on() {
    let ns = namespace("rights");
    let has = |rights: &[String], part: &str| rights.iter().any(|right| right.contains(part));
    let usual = rights(&ns, "");
    for never in [
        "*",
        "secrets",
        "exec",
        "nodes/proxy",
        "delete persistentvolumes",
        "create mutating",
        "create validating",
    ] {
        assert!(!has(&usual, never), "{never}");
    }
    for (values, part) in [
        ("webhook.enabled=false", "mutatingwebhookconfigurations"),
        (
            "protectVolumes=false,recovery.enabled=false,cleanup.enabled=false,migration.enabled=false",
            "persistentvolumes",
        ),
        ("recovery.enabled=false,migration.enabled=false", "delete pods"),
        ("migration.enabled=false,hooks.enabled=false", "pods/log"),
        ("hooks.enabled=false", "create jobs"),
        ("cleanup.enabled=false,hooks.enabled=false", "cronjobs"),
        ("recovery.enabled=false,cleanup.enabled=false,migration.enabled=false", "delete p"),
        ("recovery.enabled=false,cleanup.enabled=false,migration.enabled=false,usage.source=none", "nodes"),
        ("usage.source=api-proxy", "nodes/stats"),
        ("usage.source=prometheus,usage.prometheus.url=http://p", "nodes/"),
        ("namespaces={a,b}", "ClusterRole list statefulsets"),
        ("namespaces={a,b}", "ClusterRole get configmaps"),
    ] {
        assert!(has(&usual, part) && !has(&rights(&ns, values), part), "{values}");
    }
    assert!(
        rights(&ns, "dryRun=true")
            .iter()
            .all(|right| [" get ", " list ", " watch "].iter().any(|verb| right.contains(verb)))
    );
}

#[test]
fn the_chart_renders_the_same_each_time_and_refuses_a_misspelt_value() {
    let ns = namespace("render");
    let values = "webhook.certManager.enabled=true,nodeSelector.a=b,tolerations[0].operator=Exists,podLabels.c=d,priorityClassName=e";
    let renders =
        [Helm::V3, Helm::V4, Helm::V4].map(|helm| objects(&render(&ns, helm, values).expect_code(0).stdout));
    assert!(renders[1] == renders[2] && renders[0].len() == renders[1].len());
    let of_kind = |kind: &str| renders[1].iter().find(|object| object["kind"] == kind).unwrap();
    let pod = &of_kind("Deployment")["spec"]["template"];
    assert_eq!(
        [
            &pod["metadata"]["labels"]["c"],
            &pod["spec"]["nodeSelector"]["a"],
            &pod["spec"]["priorityClassName"]
        ],
        ["d", "b", "e"]
    );
    assert_eq!(
        pod["spec"]["volumes"][0]["secret"]["secretName"],
        of_kind("Certificate")["spec"]["secretName"]
    );
    assert_eq!(of_kind("Certificate")["spec"]["issuerRef"]["name"], of_kind("Issuer")["metadata"]["name"]);

    render(&ns, Helm::V4, "usage.source=prometheus").expect_code(1).expect_text("usage.prometheus.url");
    render(&ns, Helm::V4, "usage.kubelet.caConfigMap=ca").expect_text("--kubelet-ca-file=/usage-ca/ca.crt");
    render(&ns, Helm::V4, "replicaCount=3").expect_code(1).expect_text("replicaCount");
    ns.helm(Helm::V4, &["lint", "--strict", "--kube-version=1.30.0", CHART]).expect_code(0);
}

#[test]
fn an_install_applies_cleanly_over_the_policies_that_an_operator_made() {
    let ns = namespace("made");
    install_crds();
    let _operator = ns.operator(PROGRAM).start();
    let policies = claimkeeper_operator::admission_policies(&format!("claimkeeper-{}", ns.name()));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": policies}).to_string();
    ns.kubectl_with_input(&["apply", "--server-side", "--dry-run=server", "-f", "-"], &list).expect_code(0);
}

#[track_caller]
fn await_hold_in_force(ns: &Namespace) {
    let metadata = json!({"name": JOURNAL, "labels": {"claimkeeper.io/journal": "transfer"}});
    ns.create(
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"held": "data-db-0"}}),
    );
    let held = claim("data-db-0", "1Gi", "standard").to_string();
    ns.wait_for("the hold", || {
        let answer = ns.kubectl_with_input(&["create", "--dry-run=server", "-f", "-"], &held);
        answer.stderr.contains("is held by Claimkeeper")
    });
}

#[test]
fn holds_work_again_after_an_operator_with_no_chart_was_removed() {
    let cluster = Cluster::start_with(Components::ApiServer).unwrap();
    let ns = cluster.namespace("home");
    let crds = ns.claimkeeper("manifests --crds").expect_code(0).stdout.clone();
    cluster.install_crds(&crds);
    let start = || ns.cluster_wide_operator(PROGRAM).without_webhook().start();
    drop(start());
    // Twice the API server's pause between two readings of the bindings.
    let pause = || std::thread::sleep(std::time::Duration::from_secs(2));
    pause();
    ns.delete("validatingadmissionpolicybindings", "claimkeeper.hold");
    pause();
    drop(start());
    await_hold_in_force(&ns);
}

/// On a server of its own, since the CRD and the operator with no shard are one to a cluster.
#[test]
fn the_crd_is_upgraded_with_the_chart_and_outlives_it_and_the_plain_install_applies() {
    let cluster = Cluster::start_with(Components::ApiServer).unwrap();
    let ns = cluster.namespace("home");
    let crd = || ns.get("customresourcedefinitions", "volumepolicies.claimkeeper.io");
    let deploy = || ns.helm(Helm::V3, &["upgrade", "--install", "claimkeeper", CHART]).expect_code(0);
    ns.claimkeeper("doctor").expect_code(0).expect_text("none is installed");
    deploy();
    let current = crd()["spec"].take();
    ns.patch(
        "customresourcedefinitions",
        "volumepolicies.claimkeeper.io",
        json!({"spec": {"names": {"shortNames": ["older"]}}}),
    );
    ns.claimkeeper("doctor")
        .expect_code(1)
        .expect_text("from another release")
        .expect_text("no operator has filled it in");
    deploy();
    assert_eq!(crd()["spec"], current);
    ns.helm(Helm::V3, &["uninstall", "claimkeeper", "--no-hooks"]).expect_code(0);
    assert_eq!((crd()["spec"].take(), ns.list("mutatingwebhookconfigurations")), (current, vec![]));
    // The API server takes up to a second to notice that a binding has gone.
    std::thread::sleep(std::time::Duration::from_secs(2));

    let plain = ns.claimkeeper("manifests --image example.com/ck:1").expect_code(0).stdout.clone();
    ns.kubectl_with_input(&["apply", "--server-side", "--force-conflicts", "-f", "-"], &plain).expect_code(0);
    ns.kubectl(&["get", "deployment/claimkeeper", "-n", "claimkeeper", "-o", "wide"])
        .expect_text("example.com/ck:1");
    await_hold_in_force(&ns);
    let elsewhere = ns.claimkeeper("manifests -n ops").expect_code(0);
    assert!(objects(&elsewhere.stdout).iter().all(
        |o| o["kind"] != "Namespace" && [json!("ops"), Value::Null].contains(&o["metadata"]["namespace"])
    ));
}

#[test]
fn a_certificate_that_someone_else_keeps_is_served_and_followed() {
    let (ns, dir) = (running("issued", managed().replicas(1)), tempfile::tempdir().unwrap());
    // As the kubelet does it: a new folder, and one link moved.
    let issue = |edition: &str| {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        std::fs::create_dir(dir.path().join(edition)).unwrap();
        for (file, pem) in [
            ("tls.crt", issued.cert.pem()),
            ("ca.crt", issued.cert.pem()),
            ("tls.key", issued.signing_key.serialize_pem()),
        ] {
            std::fs::write(dir.path().join(edition).join(file), pem).unwrap();
        }
        std::os::unix::fs::symlink(edition, dir.path().join("next")).unwrap();
        std::fs::rename(dir.path().join("next"), dir.path().join("live")).unwrap();
    };
    issue("first");
    let live = dir.path().join("live");
    let operator = ns
        .installed_operator()
        .args(["--webhook-cert-lifetime", "3s", "--webhook-cert-dir", live.to_str().unwrap()])
        .start();
    issue("second");
    ns.wait_for("the new one", || operator.stderr_so_far().contains("serving a new certificate"));
    ns.wait_for("a deploy to pass", || {
        ns.apply("deployer", true, managed().replicas(1).size("20Gi").build()).is_ok()
    });
}

fn verdicts(ns: &Namespace, more: &str) -> Value {
    let report = ns.claimkeeper(&format!("doctor -o json -n {}{more}", ns.name())).json();
    let checks = report["checks"].as_array().unwrap();
    assert!(checks.iter().all(|check| (check["verdict"] == "Ok") != check["next"].is_string()), "{report}");
    checks.iter().map(|check| (text(&check["check"]), check["verdict"].clone())).collect()
}

#[test]
fn doctor_tells_a_working_install_from_a_dead_one_and_gives_each_cure() {
    let ns = running("doctor", db().class("fixed").replicas(1));
    install_crds();
    let operator = ns.installed_operator().leader_elect().start();
    ns.wait_for("a leader", || sample(&operator, "claimkeeper_leader") == Some(1.0));
    let mut expected = json!({
        "server": "Ok", "rights": "Ok", "crds": "Ok", "operator": "Ok", "webhook": "Ok", "guard": "Ok", "classes": "Warning", "journals": "Ok",
        // This operator runs in no pod that the API server could reach.
        "usage": "Unknown",
    });
    assert_eq!(verdicts(&ns, ""), expected);
    let doctor = format!("doctor -n {}", ns.name());
    ns.claimkeeper(&doctor)
        .expect_code(0)
        .expect_text("have 1 claim of it")
        .expect_text("kubectl patch storageclass fixed");

    let viewer = ns.user(json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]));
    let limited = verdicts(&ns, &format!(" --as {viewer}"));
    assert_eq!([&limited["rights"], &limited["webhook"], &limited["journals"]], ["Warning", "Unknown", "Ok"]);

    operator.stop().expect_code(0);
    ns.command_line("apply -f - --yes")
        .stdin(db().class("fixed").size("5Gi").build().to_string())
        .fault(Fault::KillAfter(0))
        .run();
    (expected["operator"], expected["webhook"], expected["journals"]) =
        (json!("Problem"), json!("Problem"), json!("Warning"));
    assert_eq!(verdicts(&ns, ""), expected);
    ns.claimkeeper(&doctor).expect_code(1).expect_text("claimkeeper resume db");
}

#[test]
fn uninstall_is_refused_while_an_operation_is_open_and_settles_it_when_asked() {
    let (ns, operator) = operating("uninstall", managed());
    operator.stop().expect_code(0);
    ns.kill_when(GROW, opens_the_gap);
    let uninstall = |more: &str| ns.claimkeeper(&format!("uninstall --shard {} {more}", ns.name()));
    let as_the_hook =
        format!("--check --namespaces {0} --as system:serviceaccount:{0}:claimkeeper-{0}", ns.name());
    assert!(uninstall(&as_the_hook).expect_code(3).expect_text("claimkeeper resume db").writes.is_empty());
    ns.claimkeeper("uninstall --shard another --check").expect_code(0);
    uninstall("--yes").expect_code(0).expect_text("Safe to remove");
    ns.assert_grown("20Gi");
    uninstall(&as_the_hook).expect_code(0);
}

#[test]
fn uninstall_lists_kept_volumes_and_pending_changes() {
    let paused = |set: &mut Value| set["metadata"]["annotations"]["claimkeeper.io/paused"] = "true".into();
    let (ns, _operator) = operating("leftovers", managed().replicas(1).edit(paused));
    ns.push(managed().replicas(1).edit(paused).size("20Gi"));
    let volume = ns.each_claim("/spec/volumeName").remove(0);
    let mark =
        json!({"version": 1, "reclaimPolicy": "Delete", "role": "InUse", "set": format!("{}/db", ns.name())});
    ns.patch(
        "persistentvolumes",
        &volume,
        json!({"metadata": {"annotations": {"claimkeeper.io/volume": mark.to_string()}}}),
    );
    let listed = ns.claimkeeper(&format!("uninstall --namespaces {} -o json", ns.name())).expect_code(0);
    let report = listed.json();
    assert_eq!(report["keptVolumes"][0]["object"], format!("pv/{volume}"));
    assert_eq!((&report["pending"][0]["reason"], listed.writes.len()), (&json!("TemplateDiffers"), 0));
    assert!(listed.contains("a claim has it"));
    let lists_it =
        |shard: &str| ns.claimkeeper(&format!("uninstall --check --shard {shard}")).contains(&volume);
    assert_eq!([lists_it(ns.name()), lists_it("another")], [true, false]);
}

/// `helm upgrade --reuse-values` puts the installed release's defaults in place of the new chart's.
#[test]
fn with_only_the_released_values_the_chart_gives_what_its_own_defaults_do() {
    let (ns, directory) = (namespace("reuse"), tempfile::tempdir().unwrap());
    let chart = directory.path().join("claimkeeper");
    assert!(ns.command("cp").args(["-r", CHART]).arg(&chart).status().unwrap().success());
    std::fs::write(chart.join("values.yaml"), include_str!("released_values.yaml")).unwrap();
    let values = "resources.requests.cpu=1,resources.requests.memory=1Gi,resources.limits.memory=1Gi";
    let flags =
        ["template", "claimkeeper", chart.to_str().unwrap(), "--kube-version=1.30.0", "--set", values];
    let (reused, own) =
        (ns.helm(Helm::V4, &flags).expect_code(0), render(&ns, Helm::V4, values).expect_code(0));
    assert_eq!(objects(&reused.stdout), objects(&own.stdout));
}
