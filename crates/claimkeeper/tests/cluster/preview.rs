//! `plan --policy`

use claimkeeper_testbed::Cluster;
use serde_json::json;

use crate::support::*;

const POLICY: &str = "\
apiVersion: claimkeeper.io/v1alpha1
kind: ClusterVolumePolicy
metadata: {name: default}
spec:
  namespaceSelector: {matchLabels: {tier: gold}}
  selector: {}
  claimSelector: {}
  unused: {action: Delete, when: [ScaledDown]}
  claims:
  - {template: data, size: 12Gi}
  - {storageClassName: standard, size: 15Gi}
";

#[test]
fn it_shows_what_a_policy_would_grow_and_delete_with_nothing_installed() {
    let cluster = Cluster::start().unwrap();
    let (ns, other) = (cluster.namespace("gold"), cluster.namespace("tin"));
    ns.patch("namespaces", ns.name(), json!({"metadata": {"labels": {"tier": "gold"}}}));
    ns.create(db().replicas(2).build());
    ns.wait_ready("db");
    ns.patch(SETS, "db", json!({"spec": {"replicas": 1}}));
    ns.wait_for("one pod", || ns.list("pods").len() == 1);
    ns.add_bound_claim("fixed", "1Gi", "fixed");
    [&ns, &other].into_iter().for_each(|it| it.add_bound_claim("uploads", "10Gi", "standard"));

    let plan = |line: &str, input: &[u8]| other.command_line(line).stdin(input).run().expect_code(0);
    let planned = plan("plan --policy - -o json", POLICY.as_bytes());
    let totals = json!({
        "namespaces": 1, "sets": 1, "claims": 4, "standaloneClaims": 2, "grow": 3, "growBy": "9Gi",
        "modify": 0, "delete": 1, "deleteSize": "10Gi", "blocked": 0, "usageNotRead": 0,
    });
    assert_eq!((&planned.json()["totals"], planned.writes.len()), (&totals, 0));
    let from_powershell: Vec<_> = format!("\u{feff}{}", POLICY.replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    plan("plan --policy -", &from_powershell)
        .expect_text("grow to 12Gi; DELETE")
        .expect_text("3 to grow, by 9Gi in all");

    let own = "---\n{apiVersion: claimkeeper.io/v1alpha1, kind: VolumePolicy, metadata: {name: own, namespace: NS}, spec: {selector: {}}}";
    let both =
        plan("plan --policy - -o json", (POLICY.to_owned() + &own.replace("NS", ns.name())).as_bytes())
            .json();
    assert_eq!([&both["totals"]["grow"], &both["totals"]["delete"]], [1, 0]);

    let warns_of = |name: &str| {
        let policy = POLICY.replace("  selector: {}", &format!("  statefulSets: [{name}]"));
        let run = plan("plan --policy -", policy.as_bytes());
        (run.stdout.clone() + &run.stderr).contains("no StatefulSet has a name that")
    };
    assert_eq!(["db", "bd"].map(warns_of), [false, true]);
}

#[test]
fn it_takes_usage_from_prometheus_and_says_which_claims_could_never_grow() {
    let ns = namespace("preview-usage");
    ns.add_bound_claim("fixed", "10Gi", "fixed");
    ns.add_bound_claim("web", "10Gi", "standard");
    // A sample counts only if it is later than the claim's status.
    let scraped = jiff::Timestamp::now().as_second() + 2;
    let server = ns.serve(move |_, form| {
        let figures = [
            ("capacity_bytes", 10u64 << 30),
            ("used_bytes", 9 << 30),
            ("available_bytes", 1 << 30),
            ("inodes_used", 1),
            ("inodes_free", 9),
        ];
        let (name, value) = figures.into_iter().find(|(name, _)| form.replace("%5F", "_").contains(name))?;
        let metric =
            json!({"__name__": format!("kubelet_volume_stats_{name}"), "persistentvolumeclaim": "web"});
        let series = json!({"metric": metric, "values": [[scraped, value.to_string()]]});
        Some(json!({"data": {"result": [series]}}).to_string())
    });
    let line = format!(
        "plan --policy - --prometheus-url https://{} --prometheus-ca-file {}",
        server.address,
        ns.ca_file().display()
    );
    let policy = crate::operator::policy(
        "all",
        json!({"claimSelector": {}, "claims": [{"levelBy": "typo", "autoscale": {"max": "1Ti"}}]}),
    );
    ns.command_line(&line)
        .stdin(policy.to_string())
        .run()
        .expect_code(0)
        .expect_text("grow to 13Gi")
        .expect_text("fixed will not grow when it fills: its class")
        .expect_text("no claim has the label typo");
}

#[test]
fn a_mistake_in_the_policy_is_named_with_its_line() {
    let ns = namespace("bad-policy");
    for (right, wrong, words) in [
        ("size: 12Gi", "sise: 12Gi", "<stdin>:10: spec.claims[0].sise is not a field"),
        ("15Gi", "15GB", "<stdin>:11: spec.claims[1].size: \"15GB\" is not how Kubernetes spells"),
        ("action: Delete", "action: delete", "<stdin>:8: spec.unused.action cannot be \"delete\""),
        ("  namespaceSelector: {matchLabels: {tier: gold}}\n", "", "spec.namespaceSelector is missing"),
        ("ClusterVolumePolicy", "VolumePolicy", "spec.namespaceSelector is not a field"),
        ("v1alpha1", "v1", "Claimkeeper has no"),
        ("template: data, ", "", "must come last"),
        (POLICY, "", "holds no VolumePolicy"),
    ] {
        let run = ns.command_line("plan --policy -").stdin(POLICY.replace(right, wrong)).run();
        assert!(run.expect_code(2).expect_text(words).requests.is_empty());
    }
}
