//! Samples the usage of managed claims while this replica leads, and wakes their sets.

mod ledger;
mod pace;
mod source;
mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use claimkeeper_api::model::{ObjectId, PackedClaim, Pod, Set};
use claimkeeper_cluster::usage::Prometheus;
use claimkeeper_cluster::{Kind, Query};
use futures::StreamExt;
use parking_lot::Mutex;

use tokio::task::{JoinSet, consume_budget, yield_now};
use tokio::time::{Instant, MissedTickBehavior, sleep_until, timeout};

pub use self::ledger::Ledger;
use self::ledger::is_nameless;
use self::pace::Pace;
use self::source::QUERIES_AT_ONCE;
pub use self::source::Source;
use self::turns::Turns;
use crate::Error;
use crate::queue::Key;
use crate::state::Operator;

/// Beyond this many sets of one namespace, a list of all its pods is cheaper than one for each.
const MAX_SINGLE_LISTS: usize = 3;
/// Listing the pods of a large cluster takes longer than a round. The claims whose nodes are known do not wait for that.
const LONGEST_WAIT_FOR_PODS: Duration = Duration::from_secs(3);
const CHECKS_IN_A_WAIT: u32 = 100;

pub struct Sampler {
    operator: Arc<Operator>,
    source: Arc<Source>,
    turns: Turns,
    /// Those that are waiting for a turn or an answer. They are not asked again meanwhile.
    asking: Mutex<BTreeSet<Request>>,
    /// The sets that have new samples, and since when they have waited for others of the same round.
    incomplete: Mutex<BTreeMap<ObjectId, Instant>>,
    /// Held while pods are being listed.
    placing: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Request {
    Node(Arc<str>),
    /// A namespace, and the number of a batch of its claims.
    Batch(String, usize),
}

/// One claim that a request is for.
struct Subject {
    set: Arc<Set>,
    /// Shared by the set's claims in one round, so that the last to be answered holds it alone.
    round: Arc<()>,
    claim: PackedClaim,
}

impl Sampler {
    pub fn new(operator: &Arc<Operator>, source: Arc<Source>) -> Arc<Self> {
        Arc::new(Self {
            operator: operator.clone(),
            turns: Turns::new(source.at_once(), source.longest_turn()),
            source,
            asking: Mutex::default(),
            incomplete: Mutex::default(),
            placing: Arc::default(),
        })
    }

    pub async fn run(self: Arc<Self>) -> Result<(), Error> {
        loop {
            self.operator.until(|phase| phase.leading).await;
            tokio::select! {
                biased;
                error = self.rounds() => return Err(error),
                () = self.operator.until(|phase| !phase.leading) => {}
            }
            self.asking.lock().clear();
            *self.operator.usage.lock() = Ledger::default();
        }
    }

    async fn rounds(self: &Arc<Self>) -> Error {
        let mut ticks = tokio::time::interval(self.operator.config.usage.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut tasks, mut busy_since) = (JoinSet::new(), Instant::now());
        // A set is reconciled once it has all its samples of a round, or has waited this long for the rest. Each has its
        // own time, since thousands at once would delay an edit.
        let longest_wait = self.operator.config.usage.interval / 10;
        let mut partly = tokio::time::interval(longest_wait / CHECKS_IN_A_WAIT);
        partly.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                _ = ticks.tick() => {
                    self.wake_incomplete(Duration::ZERO);
                    if tasks.is_empty() {
                        busy_since = Instant::now();
                    }
                    let namespaces = self.operator.index.read().owned.keys().cloned().collect();
                    self.follow(&namespaces, &mut tasks).await;
                    self.start(self.due(&namespaces).await, &mut tasks).await;
                    partly.reset();
                }
                _ = partly.tick(), if !tasks.is_empty() => self.wake_incomplete(longest_wait - partly.period()),
                Some(ended) = tasks.join_next() => match ended {
                    Err(panic) => return Error::TaskEnded(panic.to_string()),
                    Ok(()) if tasks.is_empty() => {
                        self.wake_incomplete(Duration::ZERO);
                        self.operator.metrics.usage_round_seconds.observe(busy_since.elapsed().as_secs_f64());
                    }
                    Ok(()) => {}
                },
            }
        }
    }

    async fn start(self: &Arc<Self>, due: BTreeMap<Request, Vec<Subject>>, tasks: &mut JoinSet<()>) {
        let mut pace = Pace::new(due.values().map(Vec::len).sum(), self.operator.config.usage.interval);
        let start = Instant::now();
        for (request, mut subjects) in due {
            // Thousands of new tasks at once would all run before any other work.
            consume_budget().await;
            subjects.shrink_to_fit();
            let at = start + pace.delay(subjects.len());
            if self.asking.lock().insert(request.clone()) {
                tasks.spawn(self.clone().ask(request, subjects, at));
            }
        }
    }

    fn wake_incomplete(&self, waited: Duration) {
        let now = Instant::now();
        let sets: Vec<_> = self.incomplete.lock().extract_if(.., |_, since| *since + waited <= now).collect();
        sets.into_iter().for_each(|(set, _)| self.operator.queue.add_sampled(Key::Set(set)));
    }

    /// Brings the ledger up to date with the index, and with the pods that may have moved.
    async fn follow(self: &Arc<Self>, namespaces: &BTreeSet<String>, tasks: &mut JoinSet<()>) {
        let operator = &self.operator;
        operator.usage.lock().keep_only(namespaces);
        let mut unplaced = Vec::new();
        // One namespace at a time, since a watch that waits for the index's lock blocks admission too.
        for namespace in namespaces {
            let sets = ledger::managed_in(&operator.index.read(), namespace);
            unplaced.extend(operator.usage.lock().follow(namespace, sets));
            yield_now().await;
        }
        // Prometheus needs no node, but only pods show whether a standalone claim should have a series.
        unplaced.retain(|set| self.source.asks_nodes() || is_nameless(set));
        // Those that an earlier round is still looking for stay unplaced, and come again.
        let Some(turn) = self.placing.clone().try_lock_owned().ok().filter(|_| !unplaced.is_empty()) else {
            return;
        };
        let sampler = self.clone();
        tasks.spawn(async move {
            sampler.place_all(&unplaced).await;
            drop(turn);
        });
        drop(timeout(LONGEST_WAIT_FOR_PODS, self.placing.lock()).await);
    }

    async fn place_all(&self, unplaced: &[Arc<Set>]) {
        let groups = unplaced.chunk_by(|a, b| a.id.namespace == b.id.namespace);
        let groups = groups.flat_map(|sets| {
            let lists_all = sets.len() > MAX_SINGLE_LISTS || sets.iter().any(|set| is_nameless(set));
            sets.chunks(if lists_all { sets.len() } else { 1 })
        });
        let groups: Vec<_> = groups.collect();
        futures::stream::iter(groups).for_each_concurrent(QUERIES_AT_ONCE, |sets| self.place(sets)).await;
    }

    /// One namespace at a time, since every reconcile needs the ledger's lock.
    async fn due(&self, namespaces: &BTreeSet<String>) -> BTreeMap<Request, Vec<Subject>> {
        let mut requests = BTreeMap::<Request, Vec<Subject>>::new();
        for namespace in namespaces {
            self.add_due(namespace, &mut requests);
            yield_now().await;
        }
        requests
    }

    fn add_due(&self, namespace: &str, requests: &mut BTreeMap<Request, Vec<Subject>>) {
        let ledger = self.operator.usage.lock();
        let asked = ledger.subjects(namespace).filter(|(it, node)| node.is_some() || !is_nameless(&it.set));
        for (number, (subject, node)) in asked.enumerate() {
            let request = match node {
                _ if !self.source.asks_nodes() => {
                    Request::Batch(namespace.to_owned(), number / Prometheus::BATCH)
                }
                Some(node) => Request::Node(node.clone()),
                None => continue,
            };
            requests.entry(request).or_default().push(subject);
        }
    }

    /// The operator holds no pods, so it reads where these sets of one namespace run.
    async fn place(&self, sets: &[Arc<Set>]) {
        let cluster = &self.operator.cluster;
        let pods: Result<Vec<Pod>, _> = match sets {
            [] => return,
            [set] => cluster.pods_of(set).await,
            [first, ..] => cluster.list(Kind::PODS, &Query::namespace(&first.id.namespace)).await,
        };
        let keys = self.operator.usage.lock().place(sets, &pods.map_err(|error| error.to_string()));
        keys.into_iter().for_each(|key| self.operator.queue.add(key));
    }

    async fn ask(self: Arc<Self>, request: Request, subjects: Vec<Subject>, at: Instant) {
        if at > Instant::now() {
            sleep_until(at).await;
        }
        let place: &str = match &request {
            Request::Node(node) => node,
            Request::Batch(namespace, _) => namespace,
        };
        let ask = async || {
            let claims: Vec<_> = subjects.iter().map(|subject| subject.claim.name()).collect();
            self.source.samples(&self.operator, place, &claims).await
        };
        let answer = self.turns.take(|| Box::pin(ask())).await;
        let mut ledger = self.operator.usage.lock();
        for subject in subjects {
            let id = ObjectId::new(&subject.set.id.namespace, subject.claim.name());
            let sample = answer.as_ref().map(|samples| samples.get(&id).cloned()).map_err(String::clone);
            let is_absent = matches!(sample, Ok(None));
            let absent = || match &request {
                Request::Node(node) => Err(format!("the kubelet of {node} has no sample of it")),
                Request::Batch(..) => Err("Prometheus has no series for it".to_owned()),
            };
            ledger.take(&subject, sample.and_then(|found| found.unwrap_or_else(absent)), is_absent);
            let (queue, set) = (&self.operator.queue, &subject.set.id);
            match Arc::into_inner(subject.round) {
                _ if is_nameless(&subject.set) => queue.add_sampled(Key::Claim(id)),
                Some(()) => {
                    self.incomplete.lock().remove(set);
                    queue.add_sampled(Key::Set(set.clone()));
                }
                None => _ = self.incomplete.lock().entry(set.clone()).or_insert_with(Instant::now),
            }
        }
        self.asking.lock().remove(&request);
    }
}
