//! Works the queue for as long as this replica leads, and stops where that is safe.

use std::sync::Arc;
use std::time::Duration;

use claimkeeper_api::model::ObjectId;
use claimkeeper_cluster::Note;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::leader::Elector;
use crate::queue::{Key, Retry};
use crate::state::Operator;
use crate::{Error, feed, reconcile};

/// Within the 30 s that a pod is given by default.
const STOP_GRACE: Duration = Duration::from_secs(25);
/// Admission guards a rewrite, so work waits for it, but a broken webhook must not keep disks from growing.
const ADMISSION_GRACE: Duration = Duration::from_secs(10);

pub async fn lead_until(operator: &Arc<Operator>, stop: impl Future<Output = ()>) -> Result<(), Error> {
    let config = &operator.config;
    // A dry run must not keep a real operator from leading.
    let lease = config.lease_duration.filter(|_| !config.dry_run);
    let id = ObjectId::new(&config.home_namespace, config.name());
    let mut elector = lease.map(|duration| Elector::new(&operator.cluster, id, duration));
    let result = tokio::select! {
        biased;
        error = lead(operator, elector.as_mut()) => Err(error),
        () = wind_down(operator, stop) => Ok(()),
    };
    if let Some(elector) = &mut elector {
        elector.release().await;
    }
    result
}

async fn lead(operator: &Arc<Operator>, mut elector: Option<&mut Elector>) -> Error {
    operator.until(|phase| phase.caches_full).await;
    let _ = timeout(ADMISSION_GRACE, operator.until(|phase| phase.admission_in_force)).await;
    loop {
        if let Some(elector) = &mut elector {
            elector.acquire().await;
        }
        tracing::info!("leading");
        operator.set_phase(|phase| phase.leading = true);
        operator.queue.reset(true);
        feed::wake_all(operator);

        let mut workers: JoinSet<()> = (0..operator.config.workers).map(|_| work(operator.clone())).collect();
        let lease_lost = async {
            match &mut elector {
                Some(elector) => elector.hold().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = lease_lost => {}
            Some(Err(panic)) = workers.join_next() => return Error::TaskEnded(panic.to_string()),
        }
        // Whatever a worker was in the middle of is in a journal, for the next leader.
        workers.shutdown().await;
        operator.set_phase(|phase| phase.leading = false);
        operator.queue.reset(false);
        *operator.reports.lock() = Default::default();
        operator.memories.lock().clear();
        operator.leftovers.lock().clear();
        operator.snapshots.lock().clear();
        tracing::warn!("lost the Lease, and stopped work");
    }
}

async fn work(operator: Arc<Operator>) {
    loop {
        let (key, cause) = operator.queue.next().await;
        let retry = match &key {
            Key::Set(id) => reconcile::set(&operator, id, cause).await,
            Key::Claim(id) => reconcile::claim(&operator, id, cause).await,
            Key::Schedules(namespace) => {
                feed::wake_sets_and_claims(&operator, &operator.index.read(), namespace);
                Retry::No
            }
            Key::Pools(namespace) => reconcile::pools(&operator, namespace).await,
            Key::Volume(name) => reconcile::volume(&operator, name).await,
            Key::Policy(id) => reconcile::policy(&operator, id).await,
        };
        operator.queue.done(key, retry);
        // A reconcile that needs no request never yields by itself, and the Lease has to be renewed.
        tokio::task::yield_now().await;
    }
}

/// Once told to stop, starts nothing new, and returns when no set is left in the middle of a rewrite.
async fn wind_down(operator: &Operator, stop: impl Future<Output = ()>) {
    stop.await;
    tracing::info!("stopping");
    operator.set_phase(|phase| phase.stopping = true);
    let deadline = Instant::now() + STOP_GRACE;
    // In this order: a worker puts a set's memory back before it is done with the set.
    let busy =
        || operator.queue.is_working() || operator.memories.lock().values().any(reconcile::Memory::is_midway);
    let unsent = || operator.notes.capacity() < operator.notes.max_capacity();
    while (busy() || unsent() || busy()) && Instant::now() < deadline {
        sleep(Duration::from_millis(10)).await;
    }
}

/// Events go out on the side, so that they never slow the work down.
pub async fn send_notes(operator: Arc<Operator>, mut notes: mpsc::Receiver<Note>) -> Result<(), Error> {
    while let Some(note) = notes.recv().await {
        if operator.phase().leading
            && let Err(error) = operator.cluster.record(&note).await
        {
            tracing::warn!(%error, "an event was not recorded");
        }
    }
    Ok(())
}
