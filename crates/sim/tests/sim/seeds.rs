//! The seeds that every change must pass, and that a seed replays.

use std::process::Command;

use claimkeeper_sim::scenario::Scenario;
use claimkeeper_sim::sweep;

fn sim(args: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_claimkeeper-sim")).args(args).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_thousand_seeds_break_no_rule_and_come_to_rest() {
    let sweep = sweep::run(0..1000, false);
    assert!(
        sweep.failures.is_empty(),
        "`cargo xtask sim --seed N --trace` replays each of {:#?}",
        sweep.failures
    );
    assert_eq!(sweep.count, 1000);
}

/// Each depends on an order of events that a scripted test cannot bring about.
#[test]
fn rare_races_come_to_rest() {
    for (seed, race) in [
        (96780, "a journal is deleted while the delete of a renamed claim is on its way"),
        (
            46428,
            "a rename is undone while a resize waits for a pod that the stalled controller does not create",
        ),
        (81942, "a backup brings back a Pending claim whose volume has the UID of the earlier claim"),
        (93100, "a deploy creates the absent set with a rename, and the next one takes it back"),
        (60348, "a journal is deleted while a pod waits for a claim that a rename had made"),
        (48564, "a set is deleted during the pass that records its claim"),
        (85164, "the journal of a rename is deleted again, in the pass that has opened it anew"),
    ] {
        assert_eq!(Scenario::of(seed).run(false).failure, None, "{race}");
    }
}

/// In two processes, so that the order of a hash map would differ.
#[test]
fn a_seed_prints_the_same_trace_byte_for_byte() {
    for seed in 0..16 {
        let trace = || sim(&["--seed", &seed.to_string(), "--trace"]);
        let (first, second) = (trace(), trace());
        assert!(first.lines().count() > 50, "{first}");
        assert_eq!(first.lines().zip(second.lines()).find(|(a, b)| a != b), None, "seed {seed}");
        assert_eq!(first.len(), second.len());
    }
}
