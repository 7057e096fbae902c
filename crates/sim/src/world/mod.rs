//! One simulated cluster, as a test or a scenario sees it.

mod backup;
mod objects;

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use claimkeeper_cluster::clock;
use claimkeeper_operator::Config;
use claimkeeper_testbed::checker::Ledger;
use claimkeeper_testbed::{ApiError, DRIVER, Object, Request, snapshotter};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::task::LocalSet;
use tokio::time::{Instant, sleep, timeout};

pub use self::objects::{Version, annotation};
use crate::program::default_config;
use crate::server::Server;
use crate::server::store::KINDS;
use crate::{Command, Connection, Controller, Finished, Operator, Waiver, controllers, panics, trace};

/// Where the commands and [`World`]'s methods act, unless told otherwise.
pub const NAMESPACE: &str = "shop";
const LONGEST_WAIT: Duration = Duration::from_hours(3);

pub struct Simulation {
    pub seed: u64,
    pub is_traced: bool,
    pub start: Timestamp,
}

#[derive(Debug, PartialEq)]
pub struct Report {
    /// The first broken safety rule, loss of data or panic.
    pub failure: Option<String>,
    pub trace: String,
}

pub struct World {
    pub(crate) server: Server,
    ledger: Arc<Ledger>,
    programs: Cell<usize>,
}

impl Simulation {
    pub fn new(seed: u64) -> Self {
        Self { seed, is_traced: false, start: Timestamp::constant(1_800_000_000, 0) }
    }

    pub fn run(&self, body: impl AsyncFnOnce(&World)) -> Report {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let runtime = runtime.expect("a runtime with no I/O starts");
        let world = World { server: Server::default(), ledger: Arc::default(), programs: Cell::new(0) };
        let mut log = None;
        let panic = panics::first_during(|| {
            LocalSet::new().block_on(&runtime, async {
                fastrand::seed(self.seed);
                clock::simulate_from(self.start);
                log = self.is_traced.then(trace::start);
                world.install().await;
                body(&world).await;
            });
        });
        let trace = trace::finish();
        // The model holds the operators, whose connections hold the model.
        let model = std::mem::take(&mut *world.server.model());
        Report { failure: model.failures.into_iter().next().or(panic), trace }
    }

    /// Panics with the end of the trace if the body does, or if a safety rule is broken.
    #[track_caller]
    pub fn test(self, body: impl AsyncFn(&World)) {
        if let Some(failure) = self.run(&body).failure {
            let trace = Self { is_traced: true, ..self }.run(&body).trace;
            let lines: Vec<_> = trace.lines().collect();
            panic!("{}\nseed {}: {failure}", lines[lines.len().saturating_sub(150)..].join("\n"), self.seed);
        }
    }
}

impl World {
    async fn install(&self) {
        controllers::start(&self.server);
        for name in [NAMESPACE, "claimkeeper"] {
            self.add_namespace(name).await;
        }
        for name in ["a", "b", "c", "d"] {
            self.add_node(name).await;
        }
        self.add_class("standard", json!({})).await;
        self.add_class("late", json!({"volumeBindingMode": "WaitForFirstConsumer"})).await;
        self.add_class("offline", json!({"parameters": {"expansion": "offline"}})).await;
        self.create(snapshotter::default_class()).await;
    }

    pub async fn add_namespace(&self, name: &str) {
        self.create(json!({"kind": "Namespace", "metadata": {"name": name, "finalizers": ["kubernetes"]}}))
            .await;
    }

    pub async fn add_node(&self, name: &str) {
        let metadata = json!({"name": name, "labels": { controllers::HOSTNAME: name }});
        self.create(json!({"kind": "Node", "metadata": metadata, "status": {"conditions": [{"type": "Ready", "status": "True"}]}})).await;
    }

    /// An expandable class, with these further fields.
    pub async fn add_class(&self, name: &str, fields: Value) {
        let mut class = json!({"kind": "StorageClass", "metadata": {"name": name}, "provisioner": DRIVER, "allowVolumeExpansion": true});
        json_patch::merge(&mut class, &fields);
        self.create(class).await;
    }

    fn connect(&self, program: &str) -> Connection {
        self.programs.update(|count| count + 1);
        let name = format!("{program}-{}", self.programs.get());
        Connection::new(name, &self.server, self.ledger.clone(), program == "operator")
    }

    pub fn start_operator_with(&self, edit: impl FnOnce(&mut Config)) -> Operator {
        let mut config = default_config();
        edit(&mut config);
        Operator::start(&self.server, self.connect("operator"), config)
    }

    /// Returns once it has had the time to become ready.
    pub async fn start_operator(&self) -> Operator {
        let operator = self.start_operator_with(|_| ());
        sleep(Duration::from_secs(3)).await;
        operator
    }

    pub fn spawn(&self, line: &str) -> Command {
        Command::start(self.connect("command"), line)
    }

    pub async fn run(&self, line: &str) -> Finished {
        self.spawn(line).wait().await
    }

    /// Someone else's admission rule, which takes the place of the one before it.
    pub fn enforce(&self, rule: impl Fn(&Request, &mut Value) -> Result<(), ApiError> + Send + 'static) {
        self.server.model().rule = Some(Box::new(rule));
    }

    pub fn lift_rule(&self) {
        self.server.model().rule = None;
    }

    pub fn waive(&self, claim: &str, waiver: Waiver) {
        self.server.model().disks.waive(claim, waiver);
    }

    pub fn has_data(&self, claim: &str) -> bool {
        let volume = self.volume_of(claim);
        self.server.model().disks.has_data(volume.name())
    }

    pub fn destroyed_disks(&self) -> Vec<String> {
        self.server.model().disks.destroyed().iter().cloned().collect()
    }

    /// The UID of the VolumeSnapshot that the claim's disk was made from.
    pub fn restored_from(&self, claim: &str) -> Option<String> {
        let volume = self.volume_of(claim);
        self.server.model().disks.restored_from(volume.name()).map(str::to_owned)
    }

    pub fn fill_disk(&self, claim: &str, bytes: u64) {
        let volume = self.volume_of(claim);
        self.server.model().disks.fill(volume.name(), bytes);
    }

    pub fn set_running(&self, controller: Controller, is_running: bool) {
        self.server.model().outages.set(controller, !is_running);
    }

    /// Starts every controller that is down, and lifts the admission rule.
    pub fn end_outages(&self) {
        Controller::ALL.into_iter().for_each(|controller| self.set_running(controller, true));
        self.lift_rule();
    }

    /// How many writes Claimkeeper's programs have sent, but for those to Leases.
    pub fn program_writes(&self) -> usize {
        self.server.model().program_writes
    }

    /// Ends once a safety rule is broken or data is lost.
    pub(crate) async fn failure(&self) {
        let has_failed = self.server.model().has_failed.clone();
        has_failed.notified().await;
    }

    /// Looks after each change to an object, and each second. Returns whether the condition came to hold.
    pub async fn wait_at_most(&self, limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
        let changed = self.server.model().store.subscribe(&KINDS.map(|(resource, _)| resource));
        let deadline = Instant::now() + limit;
        while !condition() {
            if Instant::now() >= deadline {
                return false;
            }
            let _ = timeout(Duration::from_secs(1), changed.notified()).await;
        }
        true
    }

    pub async fn wait_for(&self, what: &str, condition: impl FnMut() -> bool) {
        assert!(self.wait_at_most(LONGEST_WAIT, condition).await, "waited in vain for {what}");
    }

    /// Returns once no object has changed for this long.
    pub async fn wait_for_quiet(&self, quiet: Duration) {
        let resources: Vec<_> =
            KINDS.iter().map(|(resource, _)| *resource).filter(|it| *it != "leases").collect();
        let (changed, start) = (self.server.model().store.subscribe(&resources), Instant::now());
        while timeout(quiet, changed.notified()).await.is_ok() {
            assert!(start.elapsed() < LONGEST_WAIT, "the cluster does not come to rest");
        }
    }
}
