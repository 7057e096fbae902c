//! Plays a scenario's steps, beside what restarts a dead operator and what applies the manifest again.

use std::cell::{Cell, RefCell};

use claimkeeper_testbed::{Object, SetBuilder};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::actions::ORDINALS;
use super::generate::DESTINATIONS;
use super::*;
use crate::server::Model;
use crate::{CLUSTER_POLICIES, Command, Operator, PODS, POLICIES, SETS, Waiver, World, trace};

/// A claim of no set, and its pod.
pub(super) const STANDALONE: &str = "files";
const GITOPS_INTERVAL: Duration = Duration::from_secs(4);
/// How long a pause waits for writes that may never come.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// A loop of writes would otherwise fill the memory before the time to converge is up.
const MOST_WRITES: usize = 5000;

/// What Git says of the set `db`.
#[derive(Clone, Copy)]
pub(super) struct Release {
    pub gibibytes: u32,
    pub replicas: u32,
    pub image: u32,
    pub has_wal: bool,
    pub is_renamed: bool,
}

pub(super) struct Run<'a> {
    pub world: &'a World,
    pub setting: Setting,
    /// The latest is last.
    pub releases: RefCell<Vec<Release>>,
    /// The first is started again when it dies.
    pub operators: RefCell<Vec<Operator>>,
    pub commands: RefCell<Vec<Command>>,
    pub migrations: Cell<usize>,
    pub lost_nodes: RefCell<Vec<String>>,
    pub lost_volumes: RefCell<Vec<Value>>,
    pub is_deploying: Cell<bool>,
    pub has_restored: Cell<bool>,
    /// Whether a person has deleted or abandoned one.
    pub has_dropped_journal: Cell<bool>,
    pub has_deleted_set: Cell<bool>,
}

pub(super) async fn play(world: &World, Scenario { setting, steps, .. }: &Scenario) {
    let run = Run {
        world,
        setting: *setting,
        releases: RefCell::new(vec![Release {
            gibibytes: 10,
            replicas: setting.replicas,
            image: 1,
            has_wal: false,
            is_renamed: false,
        }]),
        operators: RefCell::default(),
        commands: RefCell::default(),
        migrations: Cell::new(0),
        lost_nodes: RefCell::default(),
        lost_volumes: RefCell::default(),
        is_deploying: Cell::new(true),
        has_restored: Cell::new(false),
        has_dropped_journal: Cell::new(false),
        has_deleted_set: Cell::new(false),
    };
    world.server.model().write_limit = Some(MOST_WRITES);
    run.begin().await;
    let script = async {
        for step in steps {
            run.take(step).await;
        }
        run.end().await;
        // A refusal may have met the Job of that very hook, and only the journal knows that one is owed.
        let is_refused = |step: &Step| matches!(step.fault, Some(Fault::Write(WriteFault::Reject(_, 403))));
        if !steps.iter().any(is_refused) && !run.has_dropped_journal.get() {
            assert_eq!(world.unanswered_hook(), None, "afterStart has not followed this Job");
        }
    };
    tokio::select! {
        biased;
        () = world.failure() => {}
        () = script => {}
        () = run.restart_operator() => {}
        () = run.follow_git(), if setting.has_gitops => {}
    }
}

pub(super) fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "claimkeeper.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

impl Run<'_> {
    async fn begin(&self) {
        let moods = [
            ("fillsUpIn", "first"),
            ("fillsUpIn", "last"),
            ("workloads", "unmountable"),
            ("provision", "never"),
        ];
        for (class, (key, value)) in DESTINATIONS[2..].iter().zip(moods) {
            self.world.add_class(class, json!({"parameters": { key: value }})).await;
        }
        if self.has_operator() {
            self.add_policies().await;
            let operator = self.world.start_operator().await;
            self.operators.borrow_mut().push(operator);
        }
        self.deploy().await;
        self.world.wait_ready("db").await;
    }

    pub fn has_operator(&self) -> bool {
        self.setting.theme != Theme::Commands
    }

    /// As eager as policies can be, so that any mistake is acted on.
    pub async fn add_policies(&self) {
        let mut db = json!({
            "statefulSets": ["db"],
            "settle": "0s",
            "templates": {"add": ["wal"], "rename": {"data": "pgdata"}},
            "recovery": {"mode": "Automatic", "after": "0s", "minReadyPeers": 1},
            "unused": {"action": "Delete", "when": ["SetDeleted", "ScaledDown"], "after": "0s"},
            "claims": [{"template": "data", "offlineExpansion": "Restart", "autoscale": {"max": "40Gi", "cooldown": "0s"}}],
        });
        if self.setting.has_hooks {
            // A run begins at 08:00, so only its first seconds leave room for a stop in the first window.
            let windows =
                json!([{"start": "07:00", "duration": "62m"}, {"start": "08:04", "duration": "600m"}]);
            db["disruption"] = json!({"windows": windows, "hooks": self.world.add_hooks().await});
        }
        if self.setting.theme == Theme::Snapshots {
            // A run begins at 08:00, so the schedule has its one turn during the steps or soon after them.
            db["snapshots"] = json!({"before": ["Delete", "Migrate"], "schedule": "1 8 * * *", "keep": {"count": 2}, "timeout": "30s"});
        }
        let pool = json!({"action": "Pool", "templates": ["data"], "pool": {"maxVolumes": 2}});
        if self.setting.has_cluster_policy {
            (db["namespaceSelector"], db["claimSelector"]) = (json!({}), json!({}));
            db["claims"] = json!([db["claims"][0], {"selector": {"matchLabels": {"app": STANDALONE}}, "autoscale": {"max": "40Gi"}}]);
            self.world.create(resource("ClusterVolumePolicy", "db", db)).await;
            self.world.add_standalone(STANDALONE, json!({"labels": {"app": STANDALONE}})).await;
            if self.setting.theme == Theme::Moves {
                self.give_standalone_pod_a_controller().await;
            }
        } else {
            self.world.create(resource("VolumePolicy", "db", db)).await;
        }
        self.world
            .create(resource(
                "VolumePolicy",
                "runners",
                json!({"statefulSets": ["runner-*"], "unused": pool}),
            ))
            .await;
    }

    /// A migration refuses to stop a pod that nothing would start again.
    async fn give_standalone_pod_a_controller(&self) {
        self.world.delete(PODS, STANDALONE).await;
        let mounting = |set: &mut Value| {
            set["spec"]["volumeClaimTemplates"] = json!([]);
            set["spec"]["template"]["spec"]["volumes"] =
                json!([{"name": "data", "persistentVolumeClaim": {"claimName": STANDALONE}}]);
        };
        self.world.create(SetBuilder::new("web").replicas(1).edit(mounting).build()).await;
    }

    async fn take(&self, step: &Step) {
        fastrand::seed(step.timing);
        trace::line("step", format_args!("{step}"));
        let command = match step.action {
            Some(Action::Command(line)) => Some(self.start_command(line)),
            _ => None,
        };
        let target = command.or_else(|| self.operators.borrow().first().map(|it| (**it).clone()));
        if let Some(fault) = step.fault {
            self.start_fault(fault, target.as_ref());
        }
        if let Some(action) = step.action {
            self.act(action).await;
        }
        match step.pause {
            Pause::Time(time) => sleep(time).await,
            Pause::Writes(count) => self.wait_until_sent(count, |model| model.program_writes).await,
            Pause::Delete => self.wait_until_sent(1, |model| model.program_deletes).await,
        }
        if let Some(fault) = step.fault {
            self.end_fault(fault, target.as_ref());
        }
    }

    async fn wait_until_sent(&self, more: usize, count: fn(&Model) -> usize) {
        let server = &self.world.server;
        let on_sent = server.model().on_sent.clone();
        let goal = count(&server.model()) + more;
        let wait = async {
            while count(&server.model()) < goal {
                on_sent.notified().await;
            }
        };
        let _ = timeout(LONGEST_PAUSE, wait).await;
    }

    async fn restart_operator(&self) {
        loop {
            let first = self.operators.borrow().first().map(Operator::exit);
            match first {
                Some(exit) => exit.await,
                None => std::future::pending().await,
            }
            sleep(Duration::from_millis(fastrand::u64(..2000))).await;
            self.operators.borrow_mut()[0] = self.world.start_operator_with(|_| ());
        }
    }

    async fn follow_git(&self) {
        loop {
            sleep(GITOPS_INTERVAL.mul_f64(fastrand::f64())).await;
            if self.is_deploying.get() {
                self.deploy().await;
            }
        }
    }

    /// The resource of the policy `db`.
    pub fn policies(&self) -> &'static str {
        if self.setting.has_cluster_policy { CLUSTER_POLICIES } else { POLICIES }
    }

    pub fn release(&self) -> Release {
        *self.releases.borrow().last().expect("there is always a first release")
    }

    /// It may be refused, as when the operator is down.
    pub async fn deploy(&self) {
        self.deploy_release(self.release()).await;
    }

    pub async fn deploy_release(&self, release: Release) {
        let (Release { gibibytes, replicas, image, has_wal, is_renamed }, setting) = (release, self.setting);
        let set =
            SetBuilder::new("db").class(setting.class).size(&format!("{gibibytes}Gi")).replicas(replicas);
        let set = set
            .image(&format!("app:{image}"))
            .when_deleted(setting.when_deleted)
            .when_scaled(setting.when_scaled);
        let set = if has_wal { set.template("wal", "1Gi") } else { set };
        let mut set = if is_renamed { set.renamed("pgdata") } else { set }.build();
        set["metadata"]["labels"]["claimkeeper.io/managed"] = "true".into();
        set["spec"]["podManagementPolicy"] =
            if setting.is_ordered { "OrderedReady" } else { "Parallel" }.into();
        // A set that a person deleted as an orphan can still lose its pods, such as those that the garbage collector has
        // not seen yet. Its claims are then unused, and the policy sets their volumes aside.
        if self.has_deleted_set.get()
            && !self.world.exists(SETS, "db")
            && !self.world.list(PODS).iter().any(|pod| pod.name().starts_with("db-"))
        {
            self.waive(ORDINALS, Waiver::EmptyStart);
        }
        if let Err(refusal) = self.world.deploy(set).await {
            // Flux with `force` answers this refusal by deleting the set.
            assert!(
                refusal.code != 422 || !self.has_operator(),
                "a deploy was refused as invalid: {refusal}"
            );
        }
    }
}
