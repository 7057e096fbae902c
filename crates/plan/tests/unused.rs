//! Which claims are cleaned up, and which volumes a pool hands out or evicts.
#![allow(clippy::unwrap_used)]

mod support;

use std::collections::BTreeSet;
use std::sync::Arc;

use claimkeeper_api::model::{Claim, Idle, Miss, ObjectId, Pod, Set, Volume};
use claimkeeper_api::policy::{Policy, UnusedCause};
use claimkeeper_api::{Reason, Size, keys};
use claimkeeper_plan::pool::{Enrolment, NamespacePools, PoolAction, Request, choose, plan_pools};
use claimkeeper_plan::recover::Nodes;
use claimkeeper_plan::unused::{ClaimContext, Users, judge, membership};
use claimkeeper_plan::{EffectivePolicy, Inventory};
use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::{Value, json};

use self::support::{read, seeded};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn set(replicas: u32) -> Arc<Set> {
    read(
        json!({"metadata": {"name": "db", "labels": {"app": "db"}}, "spec": {"replicas": replicas, "volumeClaimTemplates": [{"metadata": {"name": "d"}}]}}),
    )
}

fn policy(name: &str, spec: Value) -> (String, Arc<Policy>) {
    (name.to_owned(), read(json!({"metadata": {"name": name, "namespace": "shop"}, "spec": spec})))
}

/// The claim of ordinal 1, as it was recorded under this policy.
fn recorded(policy: &Arc<Policy>) -> Claim {
    let claim = Claim { id: ObjectId::new("", "d-db-1"), ..Claim::default() };
    let record = membership(&claim, &set(2), EffectivePolicy::of(&set(2), [policy]).as_ref());
    Claim { membership: record.map(Box::new), ..claim }
}

#[test]
fn a_deleted_sets_claim_stays_once_its_policy_is_no_longer_sure_to_govern_it() {
    let spec = |selection: Value| {
        let mut spec = selection;
        spec["unused"] = json!({"action": "Delete", "after": "0s"});
        spec
    };
    let first = policy("p", spec(json!({"selector": {"matchLabels": {"app": "db"}}})));
    let claim = recorded(&first.1);
    let reason = |policies: Vec<(String, Arc<Policy>)>| {
        let inventory = &Inventory { policies: policies.into_iter().collect(), ..Inventory::default() };
        judge(
            &claim,
            ClaimContext {
                inventory,
                open: &BTreeSet::new(),
                users: &Users::default(),
                classes: None,
                now: at(0),
            },
        )
        .unwrap()
        .finding
        .reason
    };
    assert_eq!(
        reason(vec![first.clone(), policy("other", json!({"statefulSets": ["web"]}))]),
        Reason::CleanupDue
    );
    for policies in [
        vec![],
        vec![policy("p", spec(json!({"selector": {"matchLabels": {"app": "web"}}})))],
        vec![policy("p", spec(json!({"selector": {"matchLabels": {"app": "db"}}, "statefulSets": ["web"]})))],
        vec![first.clone(), policy("guard", json!({"statefulSets": ["d*"]}))],
    ] {
        assert_eq!(reason(policies), Reason::NoPolicy);
    }
}

#[test]
fn the_pending_claim_of_a_rename_stays_for_as_long_as_its_surplus_pod_runs() {
    let policy = policy(
        "p",
        json!({"selector": {}, "unused": {"action": "Delete", "when": ["ScaledDown"], "after": "0s"}}),
    );
    let pending: Claim = read(
        json!({"metadata": {"name": "d-db-1", "labels": {keys::TRANSFER: keys::RENAME}}, "status": {"phase": "Pending"}}),
    );
    let claim = Claim { membership: recorded(&policy.1).membership, ..pending };
    let inventory = &Inventory {
        sets: [("db".to_owned(), set(1))].into(),
        policies: [policy].into(),
        ..Inventory::default()
    };
    let judged = |pod: &str| {
        let (mut users, open) = (Users::default(), &BTreeSet::new());
        users.add_pod(Pod { name: pod.to_owned(), revision: Some("r".to_owned()), ..Pod::default() });
        let unused =
            judge(&claim, ClaimContext { inventory, open, users: &users, classes: None, now: at(0) })
                .unwrap();
        (unused.finding.reason, unused.awaited_pod)
    };
    assert_eq!(judged("db-1"), (Reason::StillNamed, Some("db-1".to_owned())));
    assert_eq!(judged("db-0"), (Reason::CleanupDue, None));
}

/// `namespace` is also that namespace's UID.
fn pooled(name: usize, namespace: &str, in_use: bool, gibibytes: u64, idle_since: i64) -> Volume {
    let claim = format!("d-old{name}-0");
    let pool = json!({"name": "p", "scope": "Namespace", "template": "d", "namespaceUid": namespace, "claim": claim, "idleSince": at(idle_since), "hits": 0, "miss": "NoneIdle"});
    let mark = json!({"version": 1, "reclaimPolicy": "Delete", "role": if in_use { "Enrolled" } else { "Pooled" }, "set": format!("{namespace}/old"), "claimUid": "1", "uid": "v", "pool": pool});
    read(json!({
        "metadata": {"name": name.to_string(), "uid": "v", "annotations": {"claimkeeper.io/volume": mark.to_string()}},
        "spec": {"capacity": {"storage": format!("{gibibytes}Gi")}, "claimRef": {"namespace": namespace, "name": claim, "uid": "1"}},
        "status": {"phase": if in_use { "Bound" } else { "Released" }},
    }))
}

fn pool_policy(limits: Value) -> (String, Arc<Policy>) {
    policy("p", json!({"selector": {}, "unused": {"action": "Pool", "templates": ["d"], "pool": limits}}))
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_claim_is_due_exactly_when_every_rule_allows_it(
        replicas in prop::option::of(0..3u32),
        [is_named, has_orphan, is_open, is_kept, is_paused] in prop::array::uniform5(prop::bool::weighted(0.15)),
        covers_scaling: bool,
        idle in prop::option::of((any::<bool>(), 0..120i64)),
    ) {
        let when = if covers_scaling { json!(["SetDeleted", "ScaledDown"]) } else { json!(["SetDeleted"]) };
        let spec = |paused: bool| json!({"selector": {}, "paused": paused, "unused": {"action": "Delete", "when": when, "after": "1m"}});
        let mut claim = Claim { kept: is_kept, ..recorded(&policy("p", spec(false)).1) };
        let cause = |was_deleted| if was_deleted { UnusedCause::SetDeleted } else { UnusedCause::ScaledDown };
        claim.membership.as_mut().unwrap().unused = idle.map(|(was_deleted, seconds)| Idle { cause: cause(was_deleted), since: at(1000 - seconds) });
        let inventory = &Inventory { sets: replicas.map(|n| ("db".to_owned(), set(n))).into_iter().collect(), policies: [policy("p", spec(is_paused))].into(), ..Inventory::default() };
        let mut users = Users::default();
        if is_named {
            users.add_workload("CronJob", read(json!({"spec": {"jobTemplate": {"spec": {"template": {"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "d-db-1"}}]}}}}}})));
        }
        if has_orphan {
            users.add_pod(Pod { name: "db-0".to_owned(), revision: Some("r".to_owned()), ..Pod::default() });
        }
        let open = &BTreeSet::from_iter(is_open.then(|| "db".to_owned()));
        let unused = judge(&claim, ClaimContext { inventory, open, users: &users, classes: None, now: at(1000) });

        let has_left = (replicas.is_none() && !has_orphan) || (replicas == Some(1) && covers_scaling);
        let has_lasted = idle.is_some_and(|(was_deleted, seconds)| was_deleted == replicas.is_none() && seconds >= 60);
        let allowed = has_left && has_lasted && !(is_named || is_open || is_kept || is_paused);
        prop_assert_eq!(unused.is_some_and(|it| it.due().is_some()), allowed);
    }

    #[test]
    fn a_claim_gets_the_latest_idle_volume_of_its_namespace_that_fits(
        drawn in prop::collection::vec((prop::bool::weighted(0.7), prop::bool::weighted(0.3), 1..4u64, 0..100i64), 0..6),
    ) {
        let volumes: Vec<_> = drawn.iter().enumerate().map(|(name, (ours, in_use, size, since))| pooled(name, if *ours { "a" } else { "b" }, *in_use, *size, *since)).collect();
        let enrolment = Enrolment::under(&pool_policy(json!({})).1, "d").unwrap();
        let claim = json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}});
        let request = Request::new(ObjectId::new("a", "d-new-0"), &claim, &json!({}), enrolment, "a".to_owned());
        let chosen = choose(&request, volumes.iter(), &Nodes::default(), at(100)).map(|volume| drawn[volume.name.parse::<usize>().unwrap()]);

        let idle = || drawn.iter().filter(|(ours, in_use, ..)| *ours && !in_use);
        let miss = if idle().count() == 0 { Miss::NoneIdle } else { Miss::TooSmall };
        let latest = idle().filter(|(_, _, size, _)| *size >= 2).map(|(.., since)| (true, false, true, *since)).max();
        prop_assert_eq!(chosen.map(|(ours, in_use, size, since)| (ours, in_use, size >= 2, since)), latest.ok_or(miss));
    }

    #[test]
    fn only_the_longest_idle_are_evicted_and_no_more_than_the_limits_ask(
        drawn in prop::collection::vec((prop::bool::weighted(0.3), 0..100i64), 0..8),
        (max_volumes, max_idle, max_kept) in (0..9usize, 1..120i64, 0..9u64),
    ) {
        let volumes: Vec<_> = drawn.iter().enumerate().map(|(name, (in_use, since))| pooled(name, "a", *in_use, 1, *since)).collect();
        let inventory = &Inventory { policies: [pool_policy(json!({"maxVolumes": max_volumes, "maxIdle": format!("{max_idle}s")}))].into(), ..Inventory::default() };
        let pools = NamespacePools { volumes: &Vec::from_iter(&volumes), inventory, namespace_uid: Some("a"), classes: &Default::default(), max_kept: Size::from_bytes(max_kept << 30), now: at(100) };
        let actions = plan_pools(&pools).actions;
        prop_assert!(actions.iter().all(|(_, action, _)| *action == PoolAction::Evict));
        let mut evicted: Vec<_> = actions.iter().map(|(volume, ..)| drawn[volume.name.parse::<usize>().unwrap()]).collect();
        evicted.sort();

        let mut idle: Vec<_> = drawn.iter().copied().filter(|(in_use, _)| !in_use).collect();
        idle.sort();
        let expired = idle.iter().filter(|(_, since)| since + max_idle <= 100).count();
        let excess = drawn.len().saturating_sub(max_volumes).max(idle.len().saturating_sub(max_kept as usize));
        idle.truncate(expired.max(excess));
        prop_assert_eq!(evicted, idle);
    }
}
