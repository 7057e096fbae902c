//! What fits in a new volume, when a replica may be stopped, and how long each stage may take.
#![allow(clippy::unwrap_used, clippy::panic)]

mod support;

use std::sync::Arc;

use claimkeeper_api::migration::{Measure, Migration};
use claimkeeper_api::model::{Claim, Pod, Set};
use claimkeeper_api::usage::Gauge;
use claimkeeper_api::{Finding, Reason, Span, keys};
use claimkeeper_plan::dry_run::{Answer, Verb};
use claimkeeper_plan::migrate::{ClaimsToMove, Fit, HELD_BY_CLAIMKEEPER, Stage, Transfer};
use claimkeeper_plan::operation::{Action, Check, Journal, LiveSet, Observed, Reads};
use claimkeeper_plan::{EffectivePolicy, Inventory};
use jiff::Timestamp;
use serde_json::{Value, json};
use support::read;

const GI: u64 = 1 << 30;
const START: Timestamp = Timestamp::UNIX_EPOCH;

fn set(size: &str) -> Value {
    let template =
        json!({"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": size}}}});
    json!({"metadata": {"name": "db", "labels": { keys::MANAGED: "true" }}, "spec": {"replicas": 2, "volumeClaimTemplates": [template]}})
}

fn claim(ordinal: u32, size: &str) -> Value {
    json!({
        "metadata": {"name": format!("data-db-{ordinal}"), "uid": "old"},
        "spec": {"storageClassName": "standard", "resources": {"requests": {"storage": size}}},
        "status": {"phase": "Bound", "capacity": {"storage": size}},
    })
}

fn inventory(claims: &[Value]) -> Inventory {
    let claims = claims.iter().cloned().map(read::<Arc<Claim>>);
    Inventory { claims: claims.collect(), ..Inventory::default() }
}

/// The move of db-0 at this stage, so many seconds after the stage began and db-1 became Ready.
fn at(stage: Stage, seconds: u64) -> (Journal, Observed) {
    let journal = json!({
        "version": 1, "id": "0", "purpose": {"type": "Copy", "size": "5Gi", "provisions": false, "sharesPools": false},
        "template": "data", "ordinal": 0, "claimUid": "old", "from": "old", "request": "10Gi",
        "settle": "100s", "setAsideFor": "7d", "timeouts": {"copy": "1000s", "turn": "200s", "lastPass": "50s", "step": "10s"},
        "stage": stage, "since": START, "restarts": 0, "paused": false, "metadata": null, "arrived": false,
    });
    let pod = |name: &str| Pod { name: name.into(), ready_since: Some(START), ..Pod::default() };
    let is_up = matches!(stage, Stage::Copying | Stage::Waiting);
    let original = claim(0, "10Gi");
    let mut journal: Transfer = read(journal);
    journal.header.set.name = "db".into();
    let temporary = Claim { request: "5Gi".parse().unwrap(), ..Claim::default() };
    let claims = [
        (journal.claim().name, (read(original.clone()), original)),
        (journal.temporary_claim().name, (temporary, json!({}))),
    ];
    let volume = read(json!({"metadata": {"name": "old"}}));
    let reads = Reads {
        set_pods: Some(is_up.then(|| pod("db-0")).into_iter().chain([pod("db-1")]).collect()),
        namespace_pods: Some(
            is_up.then(|| Pod { claims: ["data-db-0".into()].into(), ..pod("db-0") }).into_iter().collect(),
        ),
        rules: Some(Default::default()),
        movers: Some(Vec::new()),
        named_claims: Some(claims.into()),
        volumes: Some([("old".to_owned(), volume)].into()),
        limit_ranges: Some(Vec::new()),
        obstacle: Some(None),
        ..Reads::default()
    };
    let set = Some(LiveSet { set: read(set("5Gi")), raw: set("5Gi") });
    (journal.into(), Observed { set, reads, now: Span::seconds(seconds).after(START), ..Observed::default() })
}

/// The journal that it saves, given these answers to the dry runs of the eviction and of a pod on the held claim.
fn decide(
    (journal, mut observed): (Journal, Observed),
    eviction: &Answer,
    probe: &Answer,
) -> Result<Transfer, Reason> {
    loop {
        match journal.next(&observed) {
            Action::DryRun(Check::Request(request)) => {
                let answer = if matches!(request.verb, Verb::Evict(_)) { eviction } else { probe };
                observed.reads.answers.push((*request, answer.clone()));
            }
            Action::Save(journal) => return Ok(journal.as_transfer().unwrap().clone()),
            Action::Wait { reason, .. } => return Err(reason.reason),
            other => panic!("{other}"),
        }
    }
}

fn unhindered(state: (Journal, Observed)) -> Result<Transfer, Reason> {
    decide(state, &Ok(json!({})), &Err((422, HELD_BY_CLAIMKEEPER.to_owned())))
}

/// The stage that it enters, and its failure. An error is the cause that it waits for.
fn outcome(saved: Result<Transfer, Reason>) -> Result<(Stage, Option<Reason>), Reason> {
    saved.map(|journal| (journal.stage, journal.failure.map(|failure| failure.reason)))
}

#[test]
fn a_server_that_fails_is_not_taken_for_a_lifted_hold() {
    let (journal, mut observed) = at(Stage::Starting, 0);
    observed.set.as_mut().unwrap().set.ordinals = 0..2;
    let failure = Err((500, "etcd timed out".to_owned()));
    assert_eq!(outcome(decide((journal, observed), &failure, &failure)), Err(Reason::RequestFailed));
}

#[test]
fn a_replica_stops_only_once_its_peers_have_settled() {
    assert_eq!(outcome(unhindered(at(Stage::Waiting, 99))), Err(Reason::PeersSettling));
    assert_eq!(outcome(unhindered(at(Stage::Waiting, 100))), Ok((Stage::Stopping, None)));
}

#[test]
fn each_stage_fails_at_its_own_deadline() {
    for (stage, limit) in
        [(Stage::Copying, 1000), (Stage::Waiting, 300), (Stage::Stopping, 10), (Stage::LastPass, 50)]
    {
        let stuck = |seconds| {
            let refused = Err((429, "no disruption is allowed".to_owned()));
            outcome(decide(at(stage, seconds), &refused, &Ok(json!({}))))
        };
        assert!(stuck(limit - 1).is_err(), "{stage:?}");
        assert_eq!(stuck(limit), Ok((Stage::Clearing, Some(Reason::DeadlinePassed))), "{stage:?}");
    }
}

#[test]
fn bytes_and_inodes_must_each_fit_and_downtime_follows_the_bytes() {
    let set: Arc<Set> = read(set("5Gi"));
    let observed = inventory(&[claim(0, "10Gi")]).observed_set(&set, None);
    let (spec, effective) = (read(json!({"shrink": true})), EffectivePolicy::of(&set, []));
    let judge = |bytes: u64, inodes: u64| {
        let gauge = |used, total| Gauge { used, free: total - used };
        let measure = Measure { bytes: gauge(bytes, 10 * GI), inodes: gauge(inodes, 1000) };
        let to_move = ClaimsToMove::of(&spec, &observed, effective.as_ref(), |_| Some(measure)).unwrap();
        let (moving, refusal) = (&to_move.replicas[0], to_move.refusal(&observed));
        (moving.bytes_fit, moving.inodes_fit, moving.downtime_seconds.unwrap(), refusal.map(|it| it.message))
    };
    let refusal = |held| Some(format!("data-db-0 holds {held}, which leaves too little room in 5Gi"));
    assert_eq!(judge(4352 << 20, 425), (Fit::Fits, Fit::Fits, 44, None));
    assert_eq!(judge(4353 << 20, 1), (Fit::TooMuch, Fit::Fits, 44, refusal("4353Mi")));
    assert_eq!(judge(GI, 426), (Fit::Fits, Fit::TooMuch, 11, refusal("426 inodes")));
}

#[test]
fn a_claim_keeps_its_volume_mode() {
    let (set, mut block): (Arc<Set>, _) = (read(set("5Gi")), claim(0, "10Gi"));
    block["spec"]["volumeMode"] = "Block".into();
    let (observed, spec) = (inventory(&[block]).observed_set(&set, None), read(json!({"shrink": true})));
    let Finding { message, .. } =
        ClaimsToMove::of(&spec, &observed, EffectivePolicy::of(&set, []).as_ref(), |_| None).unwrap_err();
    assert_eq!(message, "claim data-db-0 has another volumeMode than its template");
}

#[test]
fn the_autoscaler_does_not_grow_a_shrunk_replica_back_to_its_peers_size_midway() {
    let set: Arc<Set> = read(set("5Gi"));
    let mut inventory = inventory(&[claim(0, "5Gi"), claim(1, "10Gi")]);
    let policy =
        json!({"spec": {"selector": {}, "claims": [{"template": "*", "autoscale": {"max": "1Ti"}}]}});
    inventory.policies.insert("auto".into(), read(policy));
    let goal = |inventory: &Inventory| {
        let effective = inventory.effective_policy(&set).unwrap();
        effective.plan(&inventory.observed_set(&set, None), &effective.intent(&set)).claims[0]
            .wanted
            .to_string()
    };
    assert_eq!(goal(&inventory), "10Gi");
    let migration: Arc<Migration> = read(json!({"metadata": {}, "spec": {"statefulSet": "db"}}));
    inventory.migrations.insert("move".into(), migration);
    assert_eq!(goal(&inventory), "5Gi");
}

#[test]
fn the_new_claim_has_no_floor_from_the_autoscaler() {
    let (journal, mut observed) = at(Stage::Stopping, 0);
    let (_, claim) = observed.reads.named_claims.as_mut().unwrap().get_mut("data-db-0").unwrap();
    claim["metadata"]["annotations"] = json!({ keys::AUTOSCALE: "{}", "team": "shop" });
    let journal = unhindered((journal, observed)).unwrap();
    assert_eq!(journal.metadata["annotations"], json!({"team": "shop"}));
}
