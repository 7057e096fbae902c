//! What the operator's tasks share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use claimkeeper_api::Finding;
use claimkeeper_api::model::{ObjectId, Set, Subject};
use claimkeeper_cluster::{Cluster, Note};
use claimkeeper_plan::{EffectivePolicy, Inventory};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;

use crate::Config;
use crate::index::Index;
use crate::metrics::Metrics;
use crate::queue::Queue;
use crate::reconcile::{Memory, SnapshotMemory, Turns};
use crate::reports::Reports;
use crate::usage::{Ledger, Source};

/// Beyond this many unsent events, further ones are only logged.
const MAX_UNSENT_NOTES: usize = 8192;

pub struct Operator {
    pub cluster: Cluster,
    pub config: Config,
    pub index: RwLock<Index>,
    pub queue: Queue,
    pub reports: Mutex<Reports>,
    /// Only those with unfinished work have one.
    pub memories: Mutex<BTreeMap<Subject, Memory>>,
    /// When each of the rewrites that are under way was opened.
    pub rewrites: Mutex<BTreeMap<ObjectId, Instant>>,
    pub turns: Mutex<Turns>,
    /// By the name that a journal goes by. Only those with an open journal, a scheduled run or a failure have one.
    pub snapshots: Mutex<BTreeMap<ObjectId, SnapshotMemory>>,
    /// By set: what was last said of each claim that it has left behind.
    pub leftovers: Mutex<BTreeMap<ObjectId, BTreeMap<String, Finding>>>,
    /// The pods whose end is being watched for, each with the name of the set that waits.
    pub watched_pods: Mutex<BTreeSet<(ObjectId, String)>>,
    /// What was last said of each volume that stays Retain past its time.
    pub kept_volumes: Mutex<BTreeMap<String, Finding>>,
    /// Tells admission that other sets may be managed now.
    pub selection_changed: Notify,
    pub source: OnceLock<Arc<Source>>,
    pub usage: Mutex<Ledger>,
    pub notes: mpsc::Sender<Note>,
    pub metrics: Metrics,
    /// Not a `watch` channel, which wakes its receivers in a random order that a simulation could not replay.
    phase: Mutex<Phase>,
    phase_changed: Notify,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Phase {
    pub caches_full: bool,
    pub admission_in_force: bool,
    pub leading: bool,
    pub stopping: bool,
}

impl Operator {
    pub fn new(cluster: Cluster, config: Config) -> (Self, mpsc::Receiver<Note>) {
        let (notes, unsent) = mpsc::channel(MAX_UNSENT_NOTES);
        let operator = Self {
            index: RwLock::new(Index::new(config.other_tools)),
            cluster,
            config,
            queue: Queue::default(),
            reports: Mutex::default(),
            memories: Mutex::default(),
            rewrites: Mutex::default(),
            turns: Mutex::default(),
            snapshots: Mutex::default(),
            leftovers: Mutex::default(),
            watched_pods: Mutex::default(),
            kept_volumes: Mutex::default(),
            selection_changed: Notify::new(),
            source: OnceLock::new(),
            usage: Mutex::default(),
            notes,
            metrics: Metrics::new(),
            phase: Mutex::default(),
            phase_changed: Notify::new(),
        };
        (operator, unsent)
    }

    pub fn phase(&self) -> Phase {
        *self.phase.lock()
    }

    pub fn set_phase(&self, edit: impl FnOnce(&mut Phase)) {
        edit(&mut self.phase.lock());
        self.phase_changed.notify_waiters();
    }

    pub async fn until(&self, condition: impl Fn(&Phase) -> bool) {
        while let (changed, false) = (self.phase_changed.notified(), condition(&self.phase())) {
            changed.await;
        }
    }

    pub fn effective_policy(&self, inventory: &Inventory, set: &Set) -> Option<EffectivePolicy> {
        let mut effective = inventory.effective_policy(set)?;
        effective.dry_run |= self.config.dry_run;
        Some(effective)
    }
}
