//! What counts as lost, and when a replica may be replaced unasked.
#![allow(clippy::unwrap_used)]

mod support;

use std::sync::Arc;

use claimkeeper_api::model::{Claim, Phase, Pod, Volume};
use claimkeeper_plan::dry_run::Verb;
use claimkeeper_plan::operation::{Action, Journal, LiveSet, Observed, Options, Reads};
use claimkeeper_plan::recover::{Loss, NODE_TOPOLOGY_KEYS, Nodes, Recovery, Trouble, assess, diagnose};
use claimkeeper_plan::{EffectivePolicy, Inventory};
use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::{Value, json};

use self::support::{read, seeded};

#[test]
fn a_node_is_gone_only_when_every_term_names_nodes_and_none_of_them_exists() {
    let keys: Vec<_> = NODE_TOPOLOGY_KEYS.split(',').map(str::to_owned).collect();
    let mut nodes = Nodes::new(&keys);
    let on = |key: &str, value: &str| json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
    let judge = |nodes: &Nodes, effective: Value| {
        let volume: Volume =
            read(json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": effective}}}}));
        diagnose(&Claim { phase: Phase::Bound, ..Claim::default() }, Some(&volume), Some(nodes))
    };
    let (host, driver, zone) =
        ("kubernetes.io/hostname", "topology.topolvm.io/node", "topology.kubernetes.io/zone");
    assert_eq!(judge(&nodes, json!([on(host, "b")])), None, "a cluster with no nodes at all");

    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    nodes.store("a.internal", Some(&read(json!({"metadata": {"labels": {host: "a"}}, "status": ready}))));
    let gone = Some(Trouble::Lost(Loss::NodeGone("b".to_owned())));
    assert_eq!(
        [judge(&nodes, json!([on(host, "b")])), judge(&nodes, json!([on(driver, "b")]))],
        [gone.clone(), gone]
    );
    for (effective, case) in [
        (json!([on(zone, "empty")]), "an empty zone"),
        (json!([on(host, "a")]), "a hostname that is not the node's name"),
        (json!([on(driver, "a.internal")]), "a node whose driver has not labelled it yet"),
        (json!([on(host, "b"), on(host, "a")]), "a second node"),
        (json!([on(host, "b"), on(zone, "empty")]), "a zone as the alternative"),
        (json!([]), "no affinity"),
    ] {
        assert_eq!(judge(&nodes, effective), None, "{case}");
    }
}

#[test]
fn a_policy_that_lapses_calls_a_replacement_off_only_until_the_claim_is_deleted() {
    let step = |terminating| {
        let mut claim: Claim =
            read(json!({"metadata": {"name": "d-db-0", "uid": "old"}, "status": {"phase": "Lost"}}));
        claim.terminating = terminating;
        let lost = json!({"template": "d", "uid": "old"});
        let mut journal: Recovery = read(
            json!({"version": 1, "ordinal": 0, "claims": [lost], "setAsideFor": "7d", "automatic": true}),
        );
        journal.header.set.name = "db".into();
        let set = json!({"metadata": {"name": "db"}, "spec": {"volumeClaimTemplates": [{"metadata": {"name": "d"}}]}});
        let reads = Reads {
            pod: Some(Some(Pod {
                node: Some("a".into()),
                claims: ["d-db-0".into()].into(),
                ..Pod::default()
            })),
            claims: Some(vec![claim]),
            claim_volumes: Some([].into()),
            named_claims: Some([].into()),
            node_is_gone: Some(false),
            rules: Some(Default::default()),
            ..Reads::default()
        };
        let options = Options { lapsed: true, ..Options::default() };
        Journal::from(journal).next(&Observed {
            set: LiveSet::from_json(set).ok(),
            reads,
            options,
            ..Observed::default()
        })
    };
    assert!(matches!(step(false), Action::Done(_)), "{}", step(false));
    assert!(
        matches!(step(true), Action::Write(write) if matches!(write.requests[0].verb, Verb::Evict(_))),
        "{}",
        step(true)
    );
}

proptest! {
    #![proptest_config(seeded(2000))]

    /// Each replica is lost for so many seconds or not, and Ready for so many or not.
    #[test]
    fn a_replica_is_due_exactly_when_every_rule_allows_it(
        replicas in prop::collection::vec((prop::option::weighted(0.25, 0..600i64), prop::option::weighted(0.7, 0..600i64)), 1..7),
        excess in prop::bool::weighted(0.1),
    ) {
        let now = Timestamp::from_second(1000)?;
        let ago = |seconds: i64| Timestamp::from_second(1000 - seconds).unwrap();
        let set = Arc::new(read(json!({"metadata": {"name": "db"}, "spec": {"replicas": replicas.len(), "volumeClaimTemplates": [{"metadata": {"name": "d"}}]}})));
        let mut inventory = Inventory::default();
        for (ordinal, (lost, _)) in replicas.iter().enumerate() {
            let (name, mark) = (format!("d-db-{ordinal}"), json!({"version": 1, "uid": "", "since": lost.map(ago)}));
            inventory.claims.insert(claimkeeper_api::model::PackedClaim::pack(read(json!({"metadata": {"name": name, "annotations": {"claimkeeper.io/lost": mark.to_string()}}, "spec": {"volumeName": name}}))));
        }
        let mut observed = inventory.observed_set(&set, None);
        let lost = replicas.iter().enumerate().filter(|(_, (lost, _))| lost.is_some());
        observed.troubles = lost.clone().map(|(ordinal, _)| (format!("d-db-{ordinal}"), Trouble::Lost(Loss::NoVolume))).collect();
        let pod = |(ordinal, (_, ready)): (usize, &(_, Option<i64>))| Pod { name: format!("db-{ordinal}"), ready_since: ready.map(ago), ..Pod::default() };
        observed.pods = Some(replicas.iter().enumerate().map(pod).collect());
        let policy = read(json!({"spec": {"selector": {}, "recovery": {"mode": "Automatic"}}}));
        let effective = EffectivePolicy::of(&set, [&policy]).unwrap();

        let settled = replicas.iter().filter(|(lost, ready)| lost.is_none() && *ready >= Some(120)).count();
        let allowed = lost.clone().next().filter(|(_, (lost, ready))| *lost >= Some(300) && ready.is_none() && 2 * settled > replicas.len() && !excess);
        let due = assess(&observed, &effective, now, || excess.then_some(10)).due;
        prop_assert_eq!(due.map(|due| due.ordinal as usize), allowed.map(|(ordinal, _)| ordinal));
    }
}
