//! How soon the operator and `status` get things done. They talk straight to the API server here.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use claimkeeper_testbed::{Action, Namespace, Operator, Request, Run, Watch};
use serde_json::json;

use super::gauges::{p99_bound, series, total};
use super::lists::Lists;
use super::objects::{LARGER_SIZE, REPLICAS, Release, fleet_policy};
use super::rest::rounds;
use super::{Site, patiently, timed};
use crate::bench::median;
use crate::bench::table::Row;
use crate::parallel::in_parallel;

const ROUNDS: usize = 5;
const CLAIMS: &str = "persistentvolumeclaims";
/// As many as the operator has workers.
const PATCHERS: usize = 8;

/// `at_start` are the requests that an operator makes before it is ready.
pub fn measure(site: &Site, at_start: &[Request]) -> Result<Vec<Row>> {
    let mut rows = vec![readiness(site, &Lists::at_start(at_start), ROUNDS)];

    // Sampling would fall into some measurements and not into their baselines.
    let operator = site.operator().args(["--usage-interval=2m"]).with(Run::unproxied).start();
    patiently("the first round", || rounds(&operator).0 >= 1.0)?;
    site.settle(&operator)?;
    rows.push(timed("status", || listing(site, &operator, "status -A", &["status", "-A"])));
    rows.extend(timed("editing sets", || edits(&operator, &site.fleet.releases_in(site.fleet.tenth(0))))?);
    rows.extend(timed("growing by policy", || growth(site, operator))?);
    Ok(rows)
}

pub fn readiness(site: &Site, lists: &Lists, rounds: usize) -> Row {
    let (ours, baseline) = timed("starting", || alternate(site, lists, rounds, || time_to_ready(site)));
    Row::ratio("ready", ours, baseline, 1.5)
}

/// The medians of our time and of that for fetching the lists.
fn alternate(site: &Site, lists: &Lists, rounds: usize, ours: impl Fn() -> Duration) -> (Duration, Duration) {
    let pairs: Vec<_> = (0..rounds).map(|_| (lists.fetch(site.cluster), ours())).collect();
    (median(pairs.iter().map(|it| it.1)), median(pairs.iter().map(|it| it.0)))
}

fn time_to_ready(site: &Site) -> Duration {
    let start = Instant::now();
    let operator = site.operator().with(Run::unproxied).spawn();
    while !operator.is_ready() && !operator.has_exited() {
        sleep(Duration::from_millis(5));
    }
    let time = start.elapsed();
    operator.stop().output.expect_code(0);
    time
}

/// For a command that prints a line for each claim.
pub fn listing(site: &Site, operator: &Operator, name: &'static str, args: &[&str]) -> Row {
    let command = || site.home.program(site.claimkeeper).args(args).args(["--operator-url", &operator.url()]);
    let lists = Lists::among(&command().run().expect_code(0).requests);
    let (ours, baseline) = alternate(site, &lists, ROUNDS, || {
        let start = Instant::now();
        let running = command().unproxied().spawn();
        while !running.has_exited() {
            sleep(Duration::from_millis(2));
        }
        let time = start.elapsed();
        assert!(running.wait().expect_code(0).stdout.lines().count() > site.fleet.claims());
        time
    });
    Row::ratio(name, ours, baseline, 2.0)
}

/// Waits until this many claims ask for more, and returns when the first and the last did.
fn await_requests(claims: &Watch, count: usize) -> (Instant, Instant) {
    let changes = std::iter::repeat_with(|| claims.next(Action::Modified));
    let grown = changes.filter(|it| it.object["spec"]["resources"]["requests"]["storage"] == LARGER_SIZE);
    let times: Vec<_> = grown.take(count).map(|change| change.seen_at).collect();
    (times[0], times[count - 1])
}

fn await_idle(operator: &Operator) -> Result<()> {
    patiently("an empty queue", || total(&operator.metrics(), "claimkeeper_queue_depth", "") == Some(0.0))
}

pub fn edits(operator: &Operator, releases: &[(&Namespace, Release)]) -> Result<[Row; 2]> {
    put_in_rollout(releases);
    await_idle(operator)?;
    time_edits(operator, releases)
}

/// With no garbage collector a rewrite would never end, so each set is in a rollout, which puts it off.
pub fn put_in_rollout(releases: &[(&Namespace, Release)]) {
    for (ns, release) in releases {
        let rolling = json!({"status": {"updateRevision": "next", "updatedReplicas": 0}});
        ns.patch("statefulsets", &format!("{}/status", release.name), rolling);
    }
}

pub fn time_edits(operator: &Operator, releases: &[(&Namespace, Release)]) -> Result<[Row; 2]> {
    let before = operator.metrics();
    let (mut times, mut bare) = (Vec::new(), Vec::new());
    for (ns, release) in releases {
        let mut templates = release.set()["spec"]["volumeClaimTemplates"].take();
        templates[0]["spec"]["resources"]["requests"]["storage"] = LARGER_SIZE.into();
        let (claims, start) = (ns.watch(CLAIMS), Instant::now());
        ns.patch("statefulsets", &release.name, json!({"spec": {"volumeClaimTemplates": templates}}));
        times.push(await_requests(&claims, REPLICAS).0 - start);
        bare.push(time_bare_patches(ns, release));
    }
    let (ours, bare) = (p99("edits", times), p99("bare patches", bare));
    let admission = p99_bound(&before, &operator.metrics(), "claimkeeper_admission_duration_seconds");
    Ok([
        Row::time("edit to patch, p99", ours, Duration::from_millis(100)).with_baseline(ours, bare),
        Row::time("admission, p99", admission.context("no edit was admitted")?, Duration::from_millis(5)),
    ])
}

/// An edit takes two writes. These two are to pods, which the operator neither admits nor watches, so they show how much of
/// its time is the API server's.
fn time_bare_patches(ns: &Namespace, release: &Release) -> Duration {
    let (start, patch) = (Instant::now(), json!({"metadata": {"annotations": {"edited": "true"}}}));
    (0..2).for_each(|ordinal| drop(ns.patch("pods", &format!("{}-{ordinal}", release.name), patch.clone())));
    start.elapsed()
}

fn p99(what: &str, mut times: Vec<Duration>) -> Duration {
    times.sort();
    let at = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1];
    eprintln!(
        "fleet: the 50th, 90th, 95th and 100th percentiles of {what} are {:.0?}",
        [50, 90, 95, 100].map(at)
    );
    at(99)
}

fn growth(site: &Site, operator: Operator) -> Result<[Row; 2]> {
    let (by_policy, by_hand) = (site.fleet.tenth(1), site.fleet.tenth(2));
    let watch = |part: &[Namespace]| -> Vec<_> {
        let sets_in = |ns| site.fleet.releases_in(std::slice::from_ref(ns)).len();
        part.iter().map(|ns| (sets_in(ns) * REPLICAS, ns.watch(CLAIMS))).collect()
    };
    let end = |watches: Vec<(usize, Watch)>| {
        watches.iter().map(|(count, claims)| await_requests(claims, *count).1).max().context("no namespace")
    };

    await_idle(&operator)?;
    let mut rules = fleet_policy()["spec"]["claims"].take();
    rules[0]["size"] = LARGER_SIZE.into();
    let (watches, writes_before, start) = (watch(by_policy), writes(site), Instant::now());
    let claims: usize = watches.iter().map(|(count, _)| count).sum();
    by_policy
        .iter()
        .for_each(|ns| drop(ns.patch("volumepolicies", "fleet", json!({"spec": {"claims": rules}}))));
    let ours = end(watches)? - start;
    await_idle(&operator)?;
    let written = writes(site) - writes_before - by_policy.len();
    ensure!(written >= claims, "only {written} writes were counted");

    operator.stop().output.expect_code(0);
    let releases = site.fleet.releases_in(by_hand);
    let (watches, start) = (watch(by_hand), Instant::now());
    in_parallel(PATCHERS, releases.len() * REPLICAS, |number| {
        let (ns, release) = &releases[number / REPLICAS];
        let request = json!({"spec": {"resources": {"requests": {"storage": LARGER_SIZE}}}});
        ns.patch(CLAIMS, &release.claim_name(number % REPLICAS), request);
    });
    let bare = end(watches)? - start;
    Ok([Row::ratio("growth by policy", ours, bare, 2.0), Row::count("its writes", written, 2 * claims)])
}

/// As the API server has counted them, but for Events and Leases.
fn writes(site: &Site) -> usize {
    let has = |labels: &str, key: &str, values: &[&str]| {
        values.iter().any(|it| labels.contains(&format!("{key}=\"{it}\"")))
    };
    let is_counted = |labels: &str| {
        has(labels, "verb", &["POST", "PUT", "PATCH", "APPLY", "DELETE"])
            && !has(labels, "resource", &["events", "leases"])
    };
    let metrics = site.cluster.fetch("/metrics");
    series(&metrics, "apiserver_request_total").filter(|it| is_counted(it.0)).map(|it| it.1 as usize).sum()
}
