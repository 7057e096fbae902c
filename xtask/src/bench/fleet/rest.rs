//! The operator where there is nothing to do.

use std::time::Duration;

use anyhow::{Result, ensure};
use claimkeeper_testbed::{Namespace, Operator, Request};

use super::gauges::{load, memory, total};
use super::kubelets::Kubelets;
use super::lists::is_list;
use super::{Site, patiently, timed};
use crate::bench::table::{MIB, Row};

/// The kinds whose lists grow with the fleet.
const LARGE_KINDS: [&str; 2] = ["statefulsets", "persistentvolumeclaims"];

const USAGE_INTERVAL: Duration = Duration::from_secs(30);

pub struct Targets {
    /// In bytes of resident memory.
    pub settled: u64,
    pub peak: u64,
    /// The share of one core.
    pub sampling: Option<f64>,
}

/// Also returns the requests that the operator made before it was ready.
pub fn measure(site: &Site, targets: Targets) -> Result<(Vec<Row>, Vec<Request>)> {
    let operator = timed("starting the operator", || site.operator().start());
    let (requests, writes_at_start) = (operator.requests(), operator.writes().len());
    patiently("two rounds", || rounds(&operator).0 >= 2.0)?;
    let handshakes_before = site.kubelets.full_handshakes();
    let sampling = load(&operator, USAGE_INTERVAL)?;
    patiently("three rounds", || rounds(&operator).0 >= 3.0)?;
    let handshakes = site.kubelets.full_handshakes().saturating_sub(handshakes_before);
    site.settle(&operator)?;
    let (settled, heap) = (memory(&operator, "VmRSS")?, memory(&operator, "RssAnon")?);

    timed("listing again", || {
        relist(&site.home, &operator);
        site.settle(&operator)
    })?;
    let round = timed("sampling while nodes hang", || round_with_hanging_nodes(&operator, &site.kubelets))?;
    let mut writes = operator.writes().split_off(writes_at_start);
    writes.retain(|write| write.resource != "leases");
    for write in writes.iter().take(10) {
        eprintln!("fleet: a write at rest: {write}");
    }
    let peak = memory(&operator, "VmHWM")?;
    operator.stop().output.expect_code(0);
    let sampling = Row::percent("load sampling", sampling, targets.sampling.unwrap_or_default());
    let rows = vec![
        Row::bytes("settled", settled, targets.settled),
        Row::bytes("of which data", heap, 0).without_target(),
        Row::bytes("peak", peak, targets.peak),
        Row::count("writes at rest", writes.len(), 0),
        if targets.sampling.is_some() { sampling } else { sampling.without_target() },
        Row::count("full handshakes", handshakes, 0).without_target(),
        Row::time("usage round", round, USAGE_INTERVAL),
    ];
    // What follows takes minutes.
    rows.iter().for_each(|row| eprintln!("fleet: {row}"));
    Ok((rows, requests))
}

/// Between two rounds of sampling.
pub fn measure_idle(site: &Site) -> Result<[Row; 2]> {
    let operator = site.operator().args(["--usage-interval=2m"]).start();
    patiently("the first round", || rounds(&operator).0 >= 1.0)?;
    site.settle(&operator)?;
    let (load, without_other_pods) = (load(&operator, USAGE_INTERVAL)?, memory(&operator, "VmRSS")?);
    timed("adding other workloads' pods", || site.fleet.add_other_pods());
    let growth = memory(&operator, "VmRSS")?.saturating_sub(without_other_pods);
    operator.stop().output.expect_code(0);
    Ok([Row::percent("load at rest", load, 0.005), Row::bytes("other pods", growth, MIB)])
}

/// How many rounds of sampling have ended, and the seconds that they took.
pub fn rounds(operator: &Operator) -> (f64, f64) {
    let metrics = operator.metrics();
    let part = |name: &str| {
        total(&metrics, &format!("claimkeeper_usage_round_duration_seconds_{name}"), "").unwrap_or(0.0)
    };
    (part("count"), part("sum"))
}

fn round_with_hanging_nodes(operator: &Operator, kubelets: &Kubelets) -> Result<Duration> {
    let next_round = || {
        let (count, _) = rounds(operator);
        patiently("a round to end", || rounds(operator).0 > count)
            .map(|()| (rounds(operator).1, kubelets.rounds()))
    };
    let (seconds_before, asked_before) = next_round()?;
    kubelets.let_some_hang(true);
    let (seconds, asked) = next_round()?;
    kubelets.let_some_hang(false);
    ensure!(asked > asked_before, "the round left some node out");
    Ok(Duration::from_secs_f64(seconds - seconds_before))
}

fn relist(home: &Namespace, operator: &Operator) {
    let wait_for_watches = |since: usize| {
        home.wait_for("a list and then a watch of each large kind", || {
            let requests = operator.requests().split_off(since);
            LARGE_KINDS.iter().all(|kind| lists_then_watches(&requests, kind))
        });
    };
    // A watch that is not open yet would escape the expiry.
    wait_for_watches(0);
    let since = operator.requests().len();
    operator.expire_watches();
    wait_for_watches(since);
}

/// The watch shows that the list's last page has been read.
fn lists_then_watches(requests: &[Request], kind: &str) -> bool {
    let mut reads = requests.iter().filter(|it| it.resource == kind && it.succeeded());
    reads.any(is_list) && reads.any(Request::is_watch)
}
