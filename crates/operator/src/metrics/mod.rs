//! Prometheus metrics. Those that name an object are made afresh for each scrape, so none outlives it.

mod subjects;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::iter::once;
use std::sync::Arc;

use claimkeeper_api::Reason;
use claimkeeper_api::autoscale::Cause;
use claimkeeper_api::model::{Miss, ObjectId, Role, Volume};
use claimkeeper_plan::pool::{self, PoolState};
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry, Unit};

use crate::state::Operator;

const PREFIX: &str = "claimkeeper";
/// Round numbers of seconds, since an objective can be checked only at a bucket's bound.
const LATENCY_BUCKETS: [f64; 14] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

/// Names, reasons and states hold nothing that a label value would need escaped.
type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge>;

/// Counters with one label, whose values are the variants of an enum.
pub struct Counters {
    label: &'static str,
    family: Family<Labels, Counter>,
}

impl Counters {
    pub fn count(&self, variant: impl Debug) {
        self.family.get_or_create(&vec![(self.label, format!("{variant:?}"))]).inc();
    }

    /// Exports these variants as zero, so that the first of each shows as an increase.
    fn starting_with(self, variants: &[impl Debug]) -> Self {
        for variant in variants {
            drop(self.family.get_or_create(&vec![(self.label, format!("{variant:?}"))]));
        }
        self
    }
}

pub struct Metrics {
    pub resizes: Counter,
    pub resize_errors: Counters,
    pub rewrites: Counter,
    pub rewrite_errors: Counters,
    pub recoveries: Counters,
    pub cleanups: Counters,
    pub snapshots: Counters,
    pub pool_hits: Counter,
    pool_misses: Counters,
    pub pool_evictions: Counter,
    steps: Counters,
    pub usage_round_seconds: Histogram,
    pub reconcile_seconds: Histogram,
    pub admission_seconds: Histogram,
    registry: Registry,
}

/// Registers a new metric, and returns a handle on it.
fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix(PREFIX);
        let mut seconds = |name, help, histogram: Histogram| {
            registry.register_with_unit(name, help, Unit::Seconds, histogram.clone());
            histogram
        };
        let (latency, slow) =
            (|| Histogram::new(LATENCY_BUCKETS), Histogram::new(exponential_buckets(0.125, 2.0, 11)));
        let usage_round_seconds = seconds("usage_round_duration", "Time to sample every managed claim", slow);
        let reconcile_seconds = seconds("reconcile_duration", "Time to reconcile a set", latency());
        let admission_seconds = seconds("admission_duration", "Time to answer a review", latency());
        let mut by = |label, name, help| Counters { label, family: add(&mut registry, name, help) };
        Self {
            snapshots: by(
                "reason",
                "snapshots",
                "Scheduled snapshots that were begun, and snapshots that failed or were pruned",
            )
            .starting_with(&[
                Reason::SnapshotInProgress,
                Reason::SnapshotFailed,
                Reason::SnapshotDeleted,
            ]),
            resize_errors: by("reason", "resize_errors", "Claims that met an obstacle, by reason")
                .starting_with(&[Reason::RequestFailed]),
            rewrite_errors: by("reason", "rewrite_errors", "Rewrites that met an obstacle, by reason")
                .starting_with(&[Reason::RequestFailed]),
            recoveries: by("reason", "recoveries", "Lost claims that were dealt with, by outcome")
                .starting_with(&[Reason::ClaimReplaced]),
            cleanups: by("reason", "cleanups", "Unused claims that were deleted, by outcome")
                .starting_with(&[Reason::ClaimDeleted]),
            pool_misses: by("reason", "pool_misses", "Claims of pools that got a new volume, by reason")
                .starting_with(&[Miss::NoneIdle]),
            steps: by("cause", "autoscale_steps", "Steps that the autoscaler took, by cause")
                .starting_with(&Cause::ALL),
            resizes: add(&mut registry, "resizes", "Size requests sent to claims"),
            rewrites: add(&mut registry, "rewrites", "Sets that were given new claim templates"),
            pool_hits: add(&mut registry, "pool_hits", "Claims that got a volume from their pool"),
            pool_evictions: add(&mut registry, "pool_evictions", "Idle volumes that were evicted"),
            usage_round_seconds,
            reconcile_seconds,
            admission_seconds,
            registry,
        }
    }

    pub fn count_step(&self, cause: Cause) {
        self.steps.count(cause);
    }

    /// A volume that is new to its pool was a miss, and one that is new to its claim a hit.
    pub fn count_enrolment(&self, before: Option<&Volume>, after: &Volume) {
        let Some(after) = after.pool() else { return };
        match before.and_then(Volume::pool) {
            Some(before) => _ = self.pool_hits.inc_by(after.hits.saturating_sub(before.hits).into()),
            None => self.pool_misses.count(after.miss),
        }
    }
}

fn set_labels(set: &ObjectId) -> Labels {
    vec![("namespace", set.namespace.clone()), ("statefulset", set.name.clone())]
}

fn with_reason(mut labels: Labels, reason: Reason) -> Labels {
    labels.extend([("state", reason.state().to_string()), ("reason", reason.to_string())]);
    labels
}

fn add_leftovers(registry: &mut Registry, operator: &Operator) {
    let unused: Gauges =
        add(registry, "unused_claims", "Claims that managed sets have left behind, by state and reason");
    for (set, findings) in operator.leftovers.lock().iter() {
        for finding in findings.values() {
            unused
                .get_or_create(&with_reason(vec![("namespace", set.namespace.clone())], finding.reason))
                .inc();
        }
    }
}

fn add_volumes(registry: &mut Registry, operator: &Operator) {
    let volumes: Gauges = add(registry, "pool_volumes", "Volumes in pools, by state");
    let (idle, set_aside, index) = (Gauges::default(), Gauges::default(), operator.index.read());
    let is_ours = |name: &&String| operator.phase().leading && index.owned.contains_key(*name);
    for namespace in index.namespaces_with_marks().filter(is_ours) {
        for volume in index.kept_in(namespace) {
            let mut labels = vec![("namespace", namespace.clone())];
            let bytes = volume.shape.size.bytes().try_into().unwrap_or(i64::MAX);
            if let Some((pool, state)) = volume.pool().zip(pool::state(volume)) {
                labels.push(("pool", pool.name.replace(['"', '\\', '\n'], "")));
                idle.get_or_create(&labels).inc_by(if state == PoolState::Idle { bytes } else { 0 });
                labels.push(("state", format!("{state:?}")));
                volumes.get_or_create(&labels).inc();
            } else if volume.role() == Some(Role::SetAside) {
                set_aside.get_or_create(&labels).inc_by(bytes);
            }
        }
    }
    registry.register_with_unit("pool_idle", "The size of the idle volumes", Unit::Bytes, idle);
    registry.register_with_unit(
        "set_aside",
        "The size of the volumes that are set aside",
        Unit::Bytes,
        set_aside,
    );
}

fn add_migrations(registry: &mut Registry, operator: &Operator) {
    let migrations: Gauges = add(registry, "migrations", "The phase of each set's latest VolumeMigration");
    let index = operator.index.read();
    for namespace in index.owned.keys().filter(|_| operator.phase().leading) {
        let mut all: Vec<_> = index.inventory(namespace).migrations.values().collect();
        all.sort_by_key(|migration| migration.created);
        // Only each set's latest, so that a failure which has been made good raises no alert.
        let latest: BTreeMap<_, _> = all.iter().map(|it| (it.spec.subject(), it.status.phase)).collect();
        for (set, phase) in latest {
            let mut labels = set_labels(&ObjectId::new(namespace, set));
            labels.push(("phase", format!("{phase:?}")));
            migrations.get_or_create(&labels).set(1);
        }
    }
}

/// The text of a scrape, in pieces.
pub fn render(operator: Arc<Operator>) -> impl Iterator<Item = String> + Send {
    let registry = &mut Registry::with_prefix(PREFIX);
    let count = |count: usize| count.try_into().unwrap_or(i64::MAX);
    add::<Gauge>(registry, "queue_depth", "Sets and policies that await or have a worker")
        .set(count(operator.queue.depth()));
    add::<Gauge>(registry, "leader", "1 on the replica that does the work")
        .set(operator.phase().leading.into());
    let cached = operator.index.read().inventories().map(|(_, inventory)| inventory.claims.len()).sum();
    add::<Gauge>(registry, "cached_claims", "Claims that this replica holds in memory, managed or not")
        .set(count(cached));
    add_leftovers(registry, &operator);
    add_volumes(registry, &operator);
    add_migrations(registry, &operator);
    let (mut first, mut last) = (String::new(), String::new());
    // Writing to a String cannot fail.
    let _ = encode_registry(&mut first, &operator.metrics.registry).and(encode(&mut last, registry));
    once(first).chain(subjects::render(operator)).chain(once(last))
}
