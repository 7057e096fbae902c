//! The autoscaler, through any sequence of samples, resizes and restarts.
#![allow(clippy::unwrap_used)]

mod support;

use std::sync::Arc;

use claimkeeper_api::model::{Claim, ObjectId, Phase, Set, Version};
use claimkeeper_api::usage::{Gauge, Readings, Sample};
use claimkeeper_api::{Reason, Size, Span};
use claimkeeper_plan::{ClaimPlan, Inventory, ObservedSet};
use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::{Value, json};
use support::{read, seeded};

const GI: u64 = 1 << 30;

struct World {
    autoscale: Value,
    claims: Vec<Claim>,
    readings: Readings,
    now: Timestamp,
}

impl World {
    fn new(replicas: usize, autoscale: Value) -> Self {
        let claim = |ordinal: usize| Claim {
            id: ObjectId::new("n", format!("data-db-{ordinal}")),
            version: Version { uid: ordinal.to_string(), ..Version::default() },
            phase: Phase::Bound,
            class: Some("standard".to_owned()),
            request: Size::from_bytes(10 * GI),
            capacity: Some(Size::from_bytes(10 * GI)),
            ..Claim::default()
        };
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        Self { autoscale, claims: (0..replicas).map(claim).collect(), readings: Readings::new(), now }
    }

    fn wait(&mut self, seconds: u64) {
        self.now = Span::seconds(seconds).after(self.now);
    }

    fn truth(&self, ordinal: usize, percent: u64) -> Sample {
        let capacity = self.claims[ordinal].capacity.unwrap().bytes();
        let used = capacity / 100 * percent;
        Sample {
            at: self.now,
            capacity,
            bytes: Gauge { used, free: capacity - used },
            inodes: Gauge { used: 1, free: 99 },
        }
    }

    fn take(&mut self, ordinal: usize, sample: Result<Sample, String>) {
        self.readings.entry(ordinal.to_string()).or_default().take(sample);
    }

    fn finish_resize(&mut self, ordinal: usize) {
        let claim = &mut self.claims[ordinal];
        (claim.capacity, claim.status_at) = (Some(claim.request), Some(self.now));
    }

    /// Plans, and stores the changes as the server would.
    fn reconcile(&mut self) -> Vec<ClaimPlan> {
        let template =
            json!({"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "10Gi"}}}});
        let set: Arc<Set> = read(
            json!({"metadata": {"name": "db"}, "spec": {"replicas": self.claims.len(), "volumeClaimTemplates": [template]}}),
        );
        let policy = read(
            json!({"spec": {"selector": {}, "claims": [{"template": "*", "autoscale": self.autoscale}]}}),
        );
        let inventory = Inventory {
            claims: self.claims.iter().map(|claim| Arc::new(claim.clone())).collect(),
            policies: [("p".to_owned(), policy)].into(),
            ..Inventory::default()
        };
        let observed = ObservedSet {
            readings: self.readings.clone(),
            now: self.now,
            ..inventory.observed_set(&set, None)
        };
        let effective = inventory.effective_policy(&set).unwrap();
        let plans = effective.plan(&observed, &effective.intent(&set)).claims;
        for (claim, change) in self
            .claims
            .iter_mut()
            .zip(&plans)
            .filter_map(|(claim, plan)| Some((claim, plan.change.as_ref()?)))
        {
            let mut patch = change.merge_patch();
            patch["metadata"]["uid"] = claim.version.uid.clone().into();
            let patched: Claim = read(patch);
            (claim.request, claim.last_step) = (patched.request, patched.last_step);
        }
        plans
    }

    fn show(&mut self, percent: u64) -> ClaimPlan {
        self.wait(60);
        self.take(0, Ok(self.truth(0, percent)));
        self.reconcile().remove(0)
    }
}

#[derive(Clone, Debug)]
enum Event {
    Wait(u64),
    Honest { ordinal: usize, percent: u64, age: u64 },
    Wild { ordinal: usize, numbers: [u64; 5], ahead: u64 },
    Failure(usize),
    Resized(usize),
    Restart,
}

fn event() -> impl Strategy<Value = Event> {
    let number = prop_oneof![Just(0), Just(u64::MAX), (0..30u64).prop_map(|count| count * GI)];
    prop_oneof![
        4 => (0..400u64).prop_map(Event::Wait),
        6 => (0..3usize, 60..=100u64, prop_oneof![Just(0), 0..600u64]).prop_map(|(ordinal, percent, age)| Event::Honest { ordinal, percent, age }),
        1 => (0..3usize, prop::array::uniform5(number), 0..200u64).prop_map(|(ordinal, numbers, ahead)| Event::Wild { ordinal, numbers, ahead }),
        1 => (0..3usize).prop_map(Event::Failure),
        4 => (0..3usize).prop_map(Event::Resized),
        1 => Just(Event::Restart),
    ]
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn no_history_lowers_a_request_passes_max_or_breaks_the_cooldown(
        events in prop::collection::vec(event(), 0..80),
        max in 5..60u64,
        cooldown in 0..600u64,
    ) {
        let mut world = World::new(3, json!({"max": format!("{max}Gi"), "cooldown": format!("{cooldown}s")}));
        let mut last_steps = [None; 3];
        for event in events {
            match event {
                Event::Wait(seconds) => world.wait(seconds),
                Event::Honest { ordinal, percent, age } => {
                    let at = world.now - Span::seconds(age).0;
                    world.take(ordinal, Ok(Sample { at, ..world.truth(ordinal, percent) }));
                }
                Event::Wild { ordinal, numbers: [capacity, used, free, inodes, spare], ahead } => {
                    let (bytes, inodes) = (Gauge { used, free }, Gauge { used: inodes, free: spare });
                    world.take(ordinal, Ok(Sample { at: Span::seconds(ahead).after(world.now), capacity, bytes, inodes }));
                }
                Event::Failure(ordinal) => world.take(ordinal, Err("down".to_owned())),
                Event::Resized(ordinal) => world.finish_resize(ordinal),
                Event::Restart => world.readings.clear(),
            }
            let before = world.claims.clone();
            world.reconcile();
            for ((old, new), last) in before.iter().zip(&world.claims).zip(&mut last_steps) {
                prop_assert!(new.request >= old.request);
                if new.request > old.request {
                    prop_assert!(new.request.bytes() <= max * GI);
                    prop_assert_eq!(old.capacity, Some(old.request), "a step was in flight");
                    prop_assert!(last.replace(world.now).is_none_or(|at| Span::seconds(cooldown).after(at) <= world.now));
                }
            }
        }

        // With no more samples, the replicas end level.
        world.readings.clear();
        (0..3).for_each(|ordinal| world.finish_resize(ordinal));
        let largest = world.claims.iter().map(|claim| claim.request).max().unwrap();
        world.wait(cooldown);
        world.reconcile();
        prop_assert!(world.claims.iter().all(|claim| claim.request == largest));
    }
}

#[test]
fn a_step_is_the_larger_of_the_two_rounded_up_and_capped() {
    for (autoscale, size) in [
        (json!({"max": "1Ti"}), "13Gi"),
        (json!({"max": "1Ti", "step": "1%"}), "11Gi"),
        (json!({"max": "1Ti", "step": "1500Mi"}), "12Gi"),
        (json!({"max": "1Ti", "step": "2Gi", "minStep": "5Gi"}), "15Gi"),
        (json!({"max": "10500Mi"}), "10500Mi"),
        (json!({"max": "1Ti", "above": "90%"}), "10Gi"),
        (json!({"max": "1Pi", "minStep": "5Ti"}), "10Gi"),
    ] {
        let mut world = World::new(1, autoscale.clone());
        world.show(85);
        assert_eq!(world.claims[0].request.to_string(), size, "{autoscale}");
    }
}

#[test]
fn a_fast_writer_gets_its_step_early_and_one_burst_or_a_slow_writer_does_not() {
    for (percents, reason) in
        [([10, 20, 30], Reason::GrowthDue), ([10, 11, 60], Reason::AtSize), ([10, 11, 12], Reason::AtSize)]
    {
        let mut world = World::new(1, json!({"max": "1Ti"}));
        let [.., last] = percents.map(|percent| world.show(percent));
        assert_eq!(last.finding.reason, reason, "{percents:?}");
    }
    let mut world = World::new(1, json!({"max": "1Ti"}));
    let [.., filling] = [10, 11, 12].map(|percent| world.show(percent));
    assert_eq!(filling.usage.unwrap().seconds_to_full.map(|seconds| seconds / 60), Some(88));
    let [.., stopped] = [12; 3].map(|percent| world.show(percent));
    assert_eq!(stopped.usage.unwrap().seconds_to_full, None);
}

#[test]
fn a_filesystem_whose_inodes_do_not_grow_gets_one_step_for_them() {
    let mut world = World::new(1, json!({"max": "1Ti", "cooldown": "0s"}));
    let reasons = [(); 2].map(|()| {
        world.finish_resize(0);
        world.wait(60);
        world.take(0, Ok(Sample { inodes: Gauge { used: 95, free: 5 }, ..world.truth(0, 10) }));
        world.reconcile()[0].finding.reason
    });
    assert_eq!(reasons, [Reason::GrowthDue, Reason::InodesFixed]);
}

#[test]
fn a_sample_from_before_a_resize_by_anyone_is_not_acted_on() {
    let mut world = World::new(1, json!({"max": "1Ti"}));
    world.take(0, Ok(world.truth(0, 81)));
    world.claims[0].request = Size::from_bytes(11 * GI);
    world.wait(1);
    world.finish_resize(0);
    assert_eq!(world.reconcile()[0].change, None);
    assert_eq!(world.show(81).finding.reason, Reason::GrowthDue);
}

#[test]
fn old_numbers_under_a_new_time_are_not_acted_on() {
    let mut world = World::new(1, json!({"max": "1Ti"}));
    let old = world.truth(0, 85);
    world.claims[0].request = Size::from_bytes(13 * GI);
    world.finish_resize(0);
    world.wait(30);
    world.take(0, Ok(Sample { at: world.now, ..old }));
    assert_eq!(world.reconcile()[0].change, None);
}

#[test]
fn replicas_with_fixed_inodes_do_not_level_each_other_up_to_the_ceiling() {
    let mut world = World::new(2, json!({"max": "1Ti", "cooldown": "0s"}));
    for round in 0..12 {
        (0..2).for_each(|ordinal| world.finish_resize(ordinal));
        world.wait(60);
        let ordinal = round / 2 % 2;
        world.readings.clear();
        world.take(ordinal, Ok(Sample { inodes: Gauge { used: 95, free: 5 }, ..world.truth(ordinal, 10) }));
        world.reconcile();
    }
    assert_eq!(world.claims[0].request.to_string(), "17Gi");
}

#[test]
fn an_outage_makes_no_trend_and_its_changing_errors_no_news() {
    let mut world = World::new(1, json!({"max": "1Ti"}));
    [10, 11, 12].into_iter().for_each(|percent| drop(world.show(percent)));
    let [.., third, fourth] = [1, 2, 3, 4].map(|port| {
        world.take(0, Err(format!("reset on port {port}")));
        world.reconcile().remove(0).finding
    });
    assert_eq!((third.reason, &third), (Reason::UsageUnknown, &fourth));
    world.wait(6 * 3600);
    assert_eq!(world.show(60).finding.reason, Reason::AtSize);
}

#[test]
fn one_missed_sample_neither_clears_the_ceiling_nor_starts_a_step() {
    for (max, reason) in [("10Gi", Reason::AtCeiling), ("1Ti", Reason::AtSize)] {
        let mut world = World::new(1, json!({"max": max}));
        world.take(0, Ok(world.truth(0, 99)));
        world.take(0, Err("down".to_owned()));
        assert_eq!(world.reconcile()[0].finding.reason, reason);
    }
}

#[test]
fn a_step_that_brings_no_room_asks_for_a_person() {
    let mut world = World::new(1, json!({"max": "1Ti"}));
    let full = world.truth(0, 95);
    world.show(95);
    world.finish_resize(0);
    world.wait(3600);
    world.take(0, Ok(Sample { at: world.now, ..full }));
    assert_eq!(world.reconcile()[0].finding.reason, Reason::StepIneffective);
}

/// How many steps a claim takes in twenty rounds of these samples.
fn steps_on(replicas: usize, sample: impl Fn(&World, usize, u64) -> Sample) -> usize {
    let mut world = World::new(replicas, json!({"max": "10Ti", "cooldown": "0s"}));
    let mut sizes = Vec::new();
    for round in 0..20 {
        (0..replicas).for_each(|ordinal| world.finish_resize(ordinal));
        world.wait(400);
        (0..replicas).for_each(|ordinal| world.take(ordinal, Ok(sample(&world, ordinal, round))));
        sizes.push(world.claims[0].request);
        world.reconcile();
    }
    sizes.dedup();
    sizes.len() - 1
}

#[test]
fn inodes_that_are_never_free_get_one_step_however_the_count_rises() {
    for replicas in [1, 3] {
        let counted = |world: &World, ordinal, round| Sample {
            inodes: Gauge { used: 1000 + round * 50, free: 0 },
            ..world.truth(ordinal, 1)
        };
        assert_eq!(steps_on(replicas, counted), 1);
    }
}

#[test]
fn bytes_that_are_never_free_get_two_steps_and_a_size_that_only_wavers_one() {
    let never_free = |world: &World, ordinal, _| {
        let sample = world.truth(ordinal, 0);
        Sample { bytes: Gauge { used: sample.capacity, free: 0 }, ..sample }
    };
    assert_eq!(steps_on(1, never_free), 2);
    let wavering = |world: &World, ordinal, round| Sample {
        capacity: 10 * GI + round,
        bytes: Gauge { used: 9 * GI, free: GI + round },
        ..world.truth(ordinal, 0)
    };
    assert_eq!(steps_on(1, wavering), 1);
}

#[test]
fn steps_that_help_go_on() {
    assert_eq!(steps_on(1, |world, ordinal, _| world.truth(ordinal, 90)), 19);
    let proportional = |world: &World, ordinal, _| {
        let sample = world.truth(ordinal, 1);
        Sample {
            inodes: Gauge { used: sample.capacity / 10_000 * 9, free: sample.capacity / 10_000 },
            ..sample
        }
    };
    assert_eq!(steps_on(1, proportional), 19);
}
