//! What must hold of every plan, whatever state the claims are in.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use claimkeeper_api::Size;
use claimkeeper_api::model::{Claim, ObjectId, Phase, Quota, Resize, ResizeStage, Set, StorageClass};
use claimkeeper_plan::{
    ClaimPlan, Consent, Intent, Inventory, Member, ObservedSet, Target, grow_intent, plan,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

fn gi(count: u64) -> Size {
    Size::from_bytes(count << 30)
}

fn claims() -> impl Strategy<Value = Vec<Claim>> {
    let phase = prop_oneof![8 => Just(Phase::Bound), 1 => Just(Phase::Pending), 1 => Just(Phase::Lost)];
    let stage =
        prop::sample::select(&[ResizeStage::Disk, ResizeStage::FileSystem, ResizeStage::DiskRejected]);
    let claim = (phase, 1..40u64, prop::option::weighted(0.3, (1..20u64, stage)), prop::bool::weighted(0.85));
    let claim = claim.prop_map(|(phase, capacity, resize, expandable)| Claim {
        phase,
        class: Some(if expandable { "standard" } else { "fixed" }.to_owned()),
        request: gi(capacity + resize.map_or(0, |(more, _)| more)),
        capacity: (phase == Phase::Bound).then_some(gi(capacity)),
        resize: resize.map(|(_, stage)| Box::new(Resize { stage, since: None, error: None })),
        ..Claim::default()
    });
    prop::collection::vec(claim, 0..6)
}

fn observed_set(claims: &[Claim], quota_room: u64) -> ObservedSet {
    let template =
        json!({"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "10Gi"}}}});
    let set = Set {
        id: ObjectId::new("n", "db"),
        ordinals: 0..3,
        selector: serde_json::from_value(json!({"matchLabels": {"app": "db"}})).unwrap(),
        templates: [template.into()].into(),
        ..Set::default()
    };
    let named = claims.iter().enumerate().map(|(ordinal, claim)| {
        let name = format!("data-db-{ordinal}");
        let labels = serde_json::from_value(json!({"app": "db"})).unwrap();
        Arc::new(Claim { id: ObjectId::new("n", name), labels, ..claim.clone() })
    });
    let quota = Quota {
        id: ObjectId::new("n", "q"),
        room: [("requests.storage".to_owned(), gi(quota_room))].into(),
        claims_left: Default::default(),
    };
    let inventory = Inventory { claims: named.collect(), quotas: Some(vec![quota]), ..Inventory::default() };
    let class = |name: &str, expandable| {
        (
            name.to_owned(),
            serde_json::from_value::<StorageClass>(
                json!({"metadata": {"name": name}, "allowVolumeExpansion": expandable}),
            )
            .unwrap(),
        )
    };
    inventory
        .observed_set(&Arc::new(set), Some(Arc::new([class("standard", true), class("fixed", false)].into())))
}

fn grow(observed: &ObservedSet, target: Target) -> Option<Intent> {
    grow_intent(observed, None, target, Consent::default(), None).ok()
}

/// The claims once the plan's patches are stored, and before the driver has seen them.
fn patched(observed: &ObservedSet, intent: &Intent) -> Vec<Claim> {
    let plans = plan(observed, intent).claims;
    let patch = |(member, plan): (&Member, ClaimPlan)| {
        let claim = (*member.claim).clone();
        Claim {
            request: plan.change.and_then(|change| change.size).unwrap_or(claim.request),
            allocated: Some(claim.request),
            ..claim
        }
    };
    observed.members.iter().zip(plans).map(patch).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_request_changes_only_to_the_goal_and_goes_down_only_when_rejected(claims in claims(), goal in 1..60u64) {
        let observed = observed_set(&claims, 1000);
        let Some(intent) = grow(&observed, Target::To(gi(goal))) else { return Ok(()) };
        for (before, after) in claims.iter().zip(patched(&observed, &intent)).filter(|(b, a)| b.request != a.request) {
            prop_assert_eq!((after.request, before.phase), (gi(goal), Phase::Bound));
            prop_assert!(Some(after.request) > before.capacity);
            prop_assert!(after.request > before.request || before.stage() == Some(ResizeStage::DiskRejected));
        }
    }

    #[test]
    fn a_claim_that_stays_too_small_refuses_the_command(claims in claims(), goal in 1..60u64, room in 0..80u64) {
        let observed = observed_set(&claims, room);
        let Some(intent) = grow(&observed, Target::To(gi(goal))) else { return Ok(()) };
        let short = patched(&observed, &intent).iter().any(|claim| claim.request.max(claim.capacity.unwrap_or_default()) < gi(goal));
        prop_assert!(!short || !plan(&observed, &intent).refusals(false).is_empty());
    }

    #[test]
    fn all_growth_together_fits_the_quota(claims in claims(), goal in 1..60u64, room in 0..80u64) {
        let observed = observed_set(&claims, room);
        let Some(intent) = grow(&observed, Target::To(gi(goal))) else { return Ok(()) };
        let grown = claims.iter().zip(patched(&observed, &intent));
        prop_assert!(grown.map(|(before, after)| after.request.saturating_sub(before.request).bytes()).sum::<u64>() <= room << 30);
    }

    #[test]
    fn a_plan_that_was_carried_out_leaves_no_claim_to_change(claims in claims(), goal in 1..60u64) {
        let before = observed_set(&claims, 1000);
        let Some(intent) = grow(&before, Target::To(gi(goal))) else { return Ok(()) };
        prop_assert!(!plan(&observed_set(&patched(&before, &intent), 1000), &intent).changes_claims());
    }

    #[test]
    fn a_step_is_taken_once_however_many_claims_have_finished(count in 2..6usize, finished in 0..6usize, percent in 1..200u32) {
        let claim = Claim { phase: Phase::Bound, class: Some("standard".into()), request: gi(10), capacity: Some(gi(10)), ..Claim::default() };
        let before = observed_set(&vec![claim; count], 1000);
        let first = grow(&before, Target::ByPercent(percent)).unwrap();
        let mut claims = patched(&before, &first);
        claims.iter_mut().take(finished.min(count - 1)).for_each(|claim| claim.capacity = Some(claim.request));
        prop_assert_eq!(grow(&observed_set(&claims, 1000), Target::ByPercent(percent)), Some(first));
    }
}
