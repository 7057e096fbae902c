//! What is said of waits, full disks and unused claims, at times and sizes that a real cluster would take long to reach.
#![allow(clippy::unwrap_used)]

mod support;

use std::sync::Arc;

use claimkeeper_api::autoscale::LastStep;
use claimkeeper_api::model::{Claim, Set};
use claimkeeper_api::usage::{Gauge, Reading, Sample};
use claimkeeper_api::{Finding, Reason, Span, keys};
use claimkeeper_plan::unused::{ClaimContext, Pick, Selection, Users, judge};
use claimkeeper_plan::{Inventory, warnings};
use jiff::Timestamp;
use serde_json::{Value, json};
use support::read;

const GI: u64 = 1 << 30;
const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn after(minutes: u64) -> Timestamp {
    Span::minutes(minutes).after(START)
}

/// A claim of 10Gi that was created and last edited at the start, with these changes.
fn claim(changes: Value) -> Arc<Claim> {
    let mut claim = json!({
        "metadata": {"name": "data-db-0", "namespace": "shop", "uid": "c", "creationTimestamp": START, "managedFields": [{"time": START}]},
        "spec": {"storageClassName": "fast", "resources": {"requests": {"storage": "10Gi"}}},
        "status": {"phase": "Bound", "capacity": {"storage": "10Gi"}},
    });
    json_patch::merge(&mut claim, &changes);
    read(claim)
}

/// What is said of the one claim of a managed set.
fn finding(claim: Arc<Claim>, sample: Option<Sample>, now: Timestamp) -> Finding {
    let template =
        json!({"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "10Gi"}}}});
    let metadata = json!({"name": "db", "namespace": "shop", "labels": { keys::MANAGED: "true" }});
    let set: Arc<Set> = read(json!({"metadata": metadata, "spec": {"volumeClaimTemplates": [template]}}));
    let inventory = Inventory { claims: [claim].into_iter().collect(), ..Inventory::default() };
    let (mut observed, effective) =
        (inventory.observed_set(&set, None), inventory.effective_policy(&set).unwrap());
    observed.now = now;
    sample.into_iter().for_each(|sample| {
        observed.readings.entry("c".to_owned()).or_insert_with(Reading::default).take(Ok(sample))
    });
    let mut plan = effective.plan(&observed, &effective.intent(&set));
    warnings::add(&mut plan, &observed, Some(&effective));
    plan.claims.remove(0).finding
}

#[test]
fn each_wait_has_its_age_and_names_likely_causes_from_its_usual_time_on() {
    let grown = json!({"resources": {"requests": {"storage": "20Gi"}}});
    let in_stage = |kind: &str| json!({"spec": grown, "status": {"conditions": [{"type": kind, "status": "True", "lastTransitionTime": START}]}});
    for (changes, reason, usual, cause) in [
        (json!({ "spec": grown }), Reason::ResizeRequested, 2, "no csi-resizer container"),
        (in_stage("Resizing"), Reason::Resizing, 15, "limits changes to this disk"),
        (in_stage("FileSystemResizePending"), Reason::FileSystemResizing, 5, "only at a mount"),
        (
            json!({"spec": {"volumeAttributesClassName": "gold"}}),
            Reason::ModifyingAttributes,
            15,
            "cannot modify volumes",
        ),
        (json!({"status": {"phase": "Pending"}}), Reason::ClaimNotBound, 2, "no running provisioner"),
    ] {
        let [early, late] =
            [usual - 1, usual].map(|minutes| finding(claim(changes.clone()), None, after(minutes)));
        assert_eq!([(early.reason, early.since), (late.reason, late.since)], [(reason, Some(START)); 2]);
        assert!(
            !early.message.contains(cause) && late.message.contains(cause) && late.next.is_some(),
            "{late:?}"
        );
    }
}

#[test]
fn only_a_current_sample_above_the_limit_makes_a_claim_nearly_full() {
    let sample = |capacity: u64, percent: u64, inodes: (u64, u64)| {
        let used = capacity * GI * percent / 100;
        let (bytes, inodes) =
            (Gauge { used, free: capacity * GI - used }, Gauge { used: inodes.0, free: inodes.1 });
        Sample { at: after(10), capacity: capacity * GI, bytes, inodes }
    };
    let next = |sample, now| {
        Some(finding(claim(json!({})), Some(sample), after(now)))
            .filter(|it| it.reason == Reason::NearlyFull)?
            .next
    };
    let grow = Some("claimkeeper grow db -n shop --template data --to 15Gi --claims-only".to_owned());
    assert_eq!([next(sample(10, 90, (1, 9)), 10), next(sample(10, 91, (1, 9)), 10)], [None, grow.clone()]);
    assert_eq!(next(sample(10, 100, (1, 9)), 16), None, "a stale sample");
    assert_eq!(next(sample(10, 1, (655_360, 0)), 10), grow, "ext4 with no inode left");
    assert_eq!(next(sample(10, 1, (2000, 0)), 10), None, "a filesystem that only counts its files");
    assert!(next(sample(500, 95, (1, 9)), 10).unwrap().contains("a larger claim gives no room"));

    let resizing = claim(json!({"spec": {"resources": {"requests": {"storage": "20Gi"}}}}));
    assert_eq!(finding(resizing, Some(sample(10, 100, (1, 9))), after(10)).reason, Reason::ResizeRequested);
}

#[test]
fn a_limit_on_steps_ends_a_day_after_the_step_that_fills_it() {
    let step = json!({"version": 1, "uid": "c", "floor": "10Gi", "cause": "Bytes", "at": after(120), "earlier": [START, after(60)]});
    let (step, day) = (serde_json::from_value::<LastStep>(step).unwrap(), 24 * 60);
    assert_eq!(
        [4, 3, 2, 1].map(|limit| step.limit_ends(limit, after(121))),
        [None, Some(after(day)), Some(after(day + 60)), Some(after(day + 120))]
    );
    assert_eq!(step.limit_ends(3, after(day)), None);
}

#[test]
fn a_bulk_delete_goes_by_records_and_labels_and_never_by_a_name_alone() {
    let pick = |set: Option<&str>, idle_days: Option<u64>, metadata: Value| {
        let (claim, inventory) = (claim(json!({ "metadata": metadata })), Inventory::default());
        let now = after(30 * 24 * 60);
        let context = ClaimContext {
            inventory: &inventory,
            open: &Default::default(),
            users: &Users::default(),
            classes: None,
            now,
        };
        let selection = Selection {
            set: set.map(str::to_owned),
            idle_for: idle_days.map(|days| Span::minutes(days * 24 * 60)),
        };
        match selection.pick(&claim, &judge(&claim, context).unwrap(), &inventory, now) {
            Pick::Take => "take",
            Pick::Skip(_) => "skip",
            Pick::NotMeant => "not meant",
        }
    };
    let record = json!({"version": 1, "uid": "c", "set": "db", "policy": "p", "selector": "", "served": true, "unused": {"cause": "SetDeleted", "since": START}});
    let recorded = || json!({"annotations": { keys::MEMBER: record.to_string() }});
    assert_eq!([30, 31].map(|days| pick(None, Some(days), recorded())), ["take", "not meant"]);
    assert_eq!(
        [Some("db"), Some("web"), None].map(|set| pick(set, None, recorded())),
        ["take", "not meant", "take"]
    );
    for (metadata, verdict) in [
        (json!({"labels": {"app": "db"}}), "take"),
        (json!({}), "skip"),
        (json!({"name": "data-other-db-0", "labels": {"app": "other-db"}}), "skip"),
        (json!({"name": "data-other-db-0", "labels": {"name": "db", "instance": "other"}}), "skip"),
    ] {
        assert_eq!(pick(Some("db"), None, metadata.clone()), verdict, "{metadata}");
    }
}
