//! Which claims are looked after by themselves, and what other autoscalers' annotations make of them.
#![allow(clippy::unwrap_used)]

mod support;

use std::sync::Arc;

use claimkeeper_api::Reason;
use claimkeeper_api::model::{Claim, StorageClass};
use claimkeeper_api::policy::Policy;
use claimkeeper_api::usage::{Gauge, Reading, Sample};
use claimkeeper_plan::autoscale::OtherTools;
use claimkeeper_plan::report::{Report, UsageRecord};
use claimkeeper_plan::unused::Users;
use claimkeeper_plan::{ClaimPlan, Classes, Inventory, standalone};
use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::{Value, json};
use support::{read, seeded};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const RESIZER: &str = "resize.topolvm.io/";
const SCALER: &str = "volume.autoscaler.kubernetes.io/";

fn claim(name: &str, size: &str, mut metadata: Value) -> Arc<Claim> {
    json_patch::merge(&mut metadata, &json!({"name": name, "namespace": "shop", "uid": name}));
    read(json!({
        "metadata": metadata,
        "spec": {"storageClassName": "fast", "resources": {"requests": {"storage": size}}},
        "status": {"phase": "Bound", "capacity": {"storage": size}},
    }))
}

fn inventory(claims: impl IntoIterator<Item = Arc<Claim>>, spec: Option<Value>) -> Inventory {
    let policy = spec.map(|spec| read::<Arc<Policy>>(json!({"metadata": {"name": "all"}, "spec": spec})));
    Inventory {
        claims: claims.into_iter().collect(),
        policies: policy.into_iter().map(|policy| (policy.key(), policy)).collect(),
        ..Inventory::default()
    }
}

/// `None` if the claim is left alone. `full` is in thousandths, of its bytes and of its inodes.
fn planned(inventory: &Inventory, name: &str, full: [u64; 2]) -> Option<ClaimPlan> {
    let metadata = json!({"name": "fast", "annotations": {"resize.topolvm.io/enabled": "true"}});
    let class: StorageClass = read(json!({"metadata": metadata, "allowVolumeExpansion": true}));
    let (classes, claim): (Classes, _) =
        (Arc::new([("fast".to_owned(), class)].into()), &inventory.claims.get(name).unwrap());
    let (alone, effective) = inventory.managed_alone(claim, Some(&classes))?;
    let (mut observed, capacity) = (inventory.observed_set(&alone, Some(classes)), claim.request.bytes());
    let gauge = |all: u64, full: u64| Gauge { used: all * full / 1000, free: all - all * full / 1000 };
    let mut reading = Reading::default();
    reading.take(Ok(Sample {
        at: NOW,
        capacity,
        bytes: gauge(capacity, full[0]),
        inodes: gauge(1000, full[1]),
    }));
    (observed.now, observed.readings) = (NOW, [(name.to_owned(), reading)].into());
    effective.plan(&observed, &effective.intent(&alone)).claims.pop()
}

/// The new size, or else the reason.
fn annotated(prefix: &str, size: &str, annotations: &[(&str, &str)], full: [u64; 2]) -> String {
    let annotations: Value =
        annotations.iter().map(|(key, value)| (format!("{prefix}{key}"), json!(value))).collect();
    let mut inventory = inventory([claim("web", size, json!({ "annotations": annotations }))], None);
    inventory.other_tools =
        OtherTools { pvc_autoresizer: prefix == RESIZER, volume_autoscaler: prefix == SCALER };
    let outcome = |plan: ClaimPlan| {
        plan.change.and_then(|it| it.size).map_or(plan.finding.reason.to_string(), |it| it.to_string())
    };
    planned(&inventory, "web", full).map_or("left alone".to_owned(), outcome)
}

#[test]
fn the_annotations_of_pvc_autoresizer_give_the_sizes_that_its_source_does() {
    let limit = ("storage_limit", "100Gi");
    for (size, annotations, full, expected) in [
        ("10Gi", &[][..], [990, 0], "left alone"),
        ("10Gi", &[("storage_limit", "0")], [990, 0], "left alone"),
        ("10Gi", &[limit], [899, 900], "AtSize"),
        ("10Gi", &[limit], [901, 0], "11Gi"),
        ("15Gi", &[limit], [0, 901], "17Gi"),
        ("10Gi", &[limit, ("threshold", "3Gi"), ("increase", "1500Mi")], [701, 0], "12Gi"),
        ("10Gi", &[limit, ("threshold", "22.5%"), ("increase", "100%")], [776, 0], "20Gi"),
        ("10Gi", &[limit, ("inodes-threshold", "50%")], [0, 501], "11Gi"),
        ("10Gi", &[("storage_limit", "10500Mi")], [950, 0], "10500Mi"),
        ("100Gi", &[limit], [950, 0], "AtCeiling"),
        ("10Gi", &[limit, ("pre_capacity_bytes", "10737418240")], [950, 0], "AtSize"),
        ("10Gi", &[limit, ("inodes-threshold", "1Gi")], [950, 0], "AnnotationInvalid"),
        ("10Gi", &[limit, ("increase", "150%")], [950, 0], "AnnotationInvalid"),
    ] {
        assert_eq!(annotated(RESIZER, size, annotations, full), expected, "{size} {annotations:?} {full:?}");
    }
}

#[test]
fn the_annotations_of_volume_autoscaler_give_the_sizes_that_its_source_does() {
    for (size, annotations, full, expected) in [
        ("10G", &[][..], [780, 0], "AtSize"),
        ("10G", &[], [791, 0], "12G"),
        ("10Gi", &[], [0, 800], "13G"),
        ("1G", &[], [900, 0], "2G"),
        ("10G", &[("ignore", "True")], [990, 0], "left alone"),
        (
            "10G",
            &[("ignore", "false"), ("scale-above-percent", "50"), ("scale-up-percent", "100")],
            [500, 0],
            "20G",
        ),
        ("100G", &[("scale-up-max-increment", "5000000000")], [900, 0], "105G"),
        ("10G", &[("scale-up-max-size", "10600000000")], [900, 0], "10600M"),
        ("1T", &[("scale-up-percent", "5")], [900, 0], "1050G"),
        ("10G", &[("last-resized-at", "1799980000")], [900, 0], "CoolingDown"),
        ("10G", &[("last-resized-at", "1799970000")], [900, 0], "12G"),
        ("10G", &[("scale-up-max-size", "100Gi")], [900, 0], "AnnotationInvalid"),
    ] {
        assert_eq!(annotated(SCALER, size, annotations, full), expected, "{size} {annotations:?} {full:?}");
    }
}

#[test]
fn level_by_ties_only_claims_that_have_the_same_value_and_follow_the_same_entry() {
    let of = |name, size, cluster: &str, role: &str| {
        claim(name, size, json!({"labels": {"cluster": cluster, "role": role}}))
    };
    let claims = [
        of("a1", "10Gi", "a", "data"),
        of("a2", "30Gi", "a", "data"),
        of("a1wal", "5Gi", "a", "wal"),
        of("b1", "10Gi", "b", "data"),
    ];
    let entries = json!([{"selector": {"matchLabels": {"role": "wal"}}, "levelBy": "cluster"}, {"levelBy": "cluster", "autoscale": {"max": "25Gi"}}]);
    let inventory = inventory(claims, Some(json!({"claimSelector": {}, "claims": entries})));
    let grown = |name| {
        planned(&inventory, name, [0; 2]).unwrap().change.and_then(|it| it.size).map(|it| it.to_string())
    };
    assert_eq!(["a1", "a2", "a1wal", "b1"].map(grown), [Some("25Gi".to_owned()), None, None, None]);
}

#[test]
fn a_policy_beats_annotations_and_keeps_the_labels_that_a_set_gave() {
    let annotations = json!({"claimkeeper.io/added-keys": r#"{"version":1,"labels":["backup"]}"#});
    let leftover =
        claim("data-gone-0", "10Gi", json!({"labels": {"backup": "daily"}, "annotations": annotations}));
    let mut inventory = inventory([leftover], Some(json!({"claimSelector": {}})));
    inventory.other_tools.volume_autoscaler = true;
    assert_eq!(planned(&inventory, "data-gone-0", [850, 0]).unwrap().change, None);
}

#[test]
fn an_opt_out_counts_as_an_annotation_and_with_capitals() {
    for (field, value) in [("labels", "False"), ("annotations", "false")] {
        let excepted = claim("web", "10Gi", json!({ field: {"claimkeeper.io/managed": value} }));
        assert!(planned(&inventory([excepted], Some(json!({"claimSelector": {}}))), "web", [0; 2]).is_none());
    }
}

#[test]
fn a_report_suggests_no_size_that_the_policy_would_undo() {
    let suggested = |entry: Value| {
        let inventory = inventory(
            [claim("web", "100Gi", json!({}))],
            Some(json!({"claimSelector": {}, "claims": [entry]})),
        );
        let bytes = Gauge { used: 1 << 30, free: 99 << 30 };
        let record =
            UsageRecord { capacity: 100 << 30, bytes, inodes_percent: None, bytes_per_day: None, peak: None };
        let mut report = Report::default();
        report.add_namespace(&inventory, &Users::default(), |_| Some(record), NOW);
        json!(report.claims.remove(0).oversized.map(|it| it.size))
    };
    assert_eq!(
        [json!({}), json!({"size": "30Gi"}), json!({"levelBy": "a"})].map(suggested),
        [json!("2Gi"), json!("30Gi"), Value::Null]
    );
}

#[test]
fn the_advice_for_argo_cd_is_a_spec_that_ignores_the_claims_request() {
    let tracked = claim(
        "web",
        "10Gi",
        json!({"annotations": {"argocd.argoproj.io/tracking-id": "shop:/PersistentVolumeClaim:shop/web"}}),
    );
    let advice = standalone::next_deploy(&tracked, tracked.request).unwrap();
    assert!(advice.ends_with(
        "spec: {ignoreDifferences: [{kind: PersistentVolumeClaim, name: web, jsonPointers: [/spec/resources/requests/storage]}], \
         syncPolicy: {syncOptions: [RespectIgnoreDifferences=true]}}"
    ));
}

#[test]
fn a_size_from_one_sample_says_so_and_a_shared_filesystem_gives_none() {
    let inventory = inventory([claim("web", "100Gi", json!({}))], None);
    let advice = |capacity: u64| {
        let bytes = Gauge { used: 6 << 30, free: 94 << 30 };
        let (record, mut report) = (
            UsageRecord { capacity, bytes, inodes_percent: None, bytes_per_day: None, peak: None },
            Report::default(),
        );
        report.add_namespace(&inventory, &Users::default(), |_| Some(record), NOW);
        report.claims.remove(0).oversized.map(|it| format!("{} by {}", it.size, it.basis))
    };
    assert_eq!(
        [advice(100 << 30).as_deref(), advice(1 << 40).as_deref()],
        [Some("10Gi by one sample, which may be far below the peak"), None]
    );
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn whatever_an_annotation_holds_a_claim_never_shrinks_or_passes_its_limit(
        key in prop::sample::select(&["threshold", "increase", "inodes-threshold", "scale-up-percent", "scale-up-min-increment", "scale-up-max-increment", "scale-after-intervals", "scale-cooldown-time", "last-resized-at"][..]),
        value in r"-?[0-9]{0,20}(\.[0-9])?(%|Gi|Ei|e99)?|NaN%|inf%",
    ) {
        for (prefix, limit) in [(RESIZER, ("storage_limit", "20G")), (SCALER, ("scale-up-max-size", "20000000000"))] {
            let outcome = annotated(prefix, "10G", &[limit, (key, &value)], [950, 950]);
            match outcome.parse::<claimkeeper_api::Size>() {
                Ok(size) => prop_assert!((10_000_000_001..=20_000_000_000).contains(&size.bytes()), "{size}"),
                Err(_) => prop_assert!(Reason::ALL.iter().any(|reason| reason.to_string() == outcome)),
            }
        }
    }
}
