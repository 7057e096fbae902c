//! The work queue. A key is in it once, and with one worker at a time.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use claimkeeper_api::model::{ObjectId, Subject};
use claimkeeper_cluster::clock;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

/// Deadlines are by the wall clock, which can be set, so a long one is looked at again now and then.
const LONGEST_TIMER: Duration = Duration::from_secs(3600);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const USUAL_DEPTH: usize = 1024;

/// Whether a key comes back by itself, after a pause that doubles each time in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Retry {
    No,
    Patiently,
    /// For a set in the middle of a rewrite, which replaces no pod meanwhile.
    Soon,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Set(ObjectId),
    /// A claim that is looked after by itself.
    Claim(ObjectId),
    /// With no namespace, a ClusterVolumePolicy.
    Policy(ObjectId),
    Volume(String),
    /// The pools of a namespace.
    Pools(String),
    /// The next scheduled snapshot in a namespace. One timer serves all its sets and claims, since they share few schedules.
    Schedules(String),
}

/// Why a key is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// For nothing but a new sample of usage.
    Sample,
    Change,
}

impl From<Subject> for Key {
    fn from(subject: Subject) -> Self {
        match subject {
            Subject::Set(id) => Self::Set(id),
            Subject::Claim(id) => Self::Claim(id),
        }
    }
}

#[derive(Default)]
pub struct Queue {
    inner: Mutex<Inner>,
    changed: Notify,
}

#[derive(Default)]
struct Inner {
    /// A follower keeps no work, and is given all of it when it comes to lead.
    open: bool,
    /// May hold a key twice, after it was moved to the front; `due` says whether it still counts.
    order: VecDeque<Arc<Key>>,
    /// The same for keys that are due only for a sample. A round adds them by the thousand, and a change must not wait for those.
    sampled: VecDeque<Arc<Key>>,
    /// The two take turns, so that many changes cannot keep a full disk from being seen either.
    is_turn_of_samples: bool,
    due: HashMap<Arc<Key>, Cause>,
    active: HashSet<Key>,
    /// These go to the front when they are next due, since their sets may be absent.
    urgent: HashSet<Key>,
    timers: BTreeSet<(Instant, Key)>,
    timer_of: HashMap<Key, Instant>,
    failures: HashMap<Key, u32>,
}

impl Inner {
    fn add(&mut self, key: Key, cause: Cause) {
        if !self.open {
            return;
        }
        let (key, earlier) = (Arc::new(key), self.due.len());
        let held = self.due.entry(key.clone()).or_insert(cause);
        let is_raised = cause > std::mem::replace(held, cause.max(*held));
        if (is_raised || self.due.len() > earlier || self.urgent.contains(&key))
            && !self.active.contains(&key)
        {
            self.enqueue(key);
        }
    }

    fn enqueue(&mut self, key: Arc<Key>) {
        match self.due.get(&key) {
            _ if self.urgent.contains(&key) => self.order.push_front(key),
            Some(Cause::Sample) => self.sampled.push_back(key),
            _ => self.order.push_back(key),
        }
    }

    fn pop(&mut self) -> Option<Arc<Key>> {
        let is_urgent = self.order.front().is_some_and(|key| self.urgent.contains(key));
        self.is_turn_of_samples = !self.is_turn_of_samples && !is_urgent;
        match self.is_turn_of_samples {
            true => self.sampled.pop_front().or_else(|| self.order.pop_front()),
            false => self.order.pop_front().or_else(|| self.sampled.pop_front()),
        }
    }

    fn cancel_timer(&mut self, key: &Key) {
        if let Some(at) = self.timer_of.remove(key) {
            self.timers.remove(&(at, key.clone()));
        }
    }

    /// Counts the outcome of a run, and gives the pause before the next try.
    fn pause_after(&mut self, key: &Key, retry: Retry) -> Option<Duration> {
        let failures = self.failures.remove(key).unwrap_or_default();
        let longest = match retry {
            Retry::No => return None,
            Retry::Patiently => Duration::from_secs(300),
            Retry::Soon => Duration::from_secs(1),
        };
        self.failures.insert(key.clone(), failures.saturating_add(1));
        Some((FIRST_RETRY * 2u32.pow(failures.min(16))).min(longest))
    }

    /// The next key, or else when to look again.
    fn take(&mut self) -> Result<(Key, Cause), Option<Instant>> {
        while let Some((_, key)) = self.timers.first().filter(|(at, _)| *at <= Instant::now()).cloned() {
            self.cancel_timer(&key);
            self.add(key, Cause::Change);
        }
        while let Some(key) = self.pop() {
            if !self.active.contains(&key)
                && let Some(cause) = self.due.remove(&key)
            {
                let key = Arc::unwrap_or_clone(key);
                // The work for a sample is only a part of a reconcile. It sets no timer again, and ends no backoff.
                let cause = if self.failures.contains_key(&key) { Cause::Change } else { cause };
                if cause == Cause::Change {
                    self.cancel_timer(&key);
                }
                self.urgent.remove(&key);
                self.active.insert(key.clone());
                return Ok((key, cause));
            }
        }
        // A new leader has every object in its queue at once.
        self.order.shrink_to(USUAL_DEPTH);
        self.sampled.shrink_to(USUAL_DEPTH);
        self.due.shrink_to(USUAL_DEPTH);
        Err(self.timers.first().map(|(at, _)| *at))
    }
}

impl Queue {
    fn edit(&self, edit: impl FnOnce(&mut Inner)) {
        edit(&mut self.inner.lock());
        self.changed.notify_one();
    }

    /// Forgets everything, and takes work from now on or not.
    pub fn reset(&self, open: bool) {
        self.edit(|inner| *inner = Inner { open, ..Inner::default() });
    }

    pub fn add(&self, key: Key) {
        self.edit(|inner| inner.add(key, Cause::Change));
    }

    pub fn add_sampled(&self, key: Key) {
        self.edit(|inner| inner.add(key, Cause::Sample));
    }

    pub fn add_first(&self, key: Key) {
        self.edit(|inner| {
            inner.urgent.extend(inner.open.then(|| key.clone()));
            inner.add(key, Cause::Change);
        });
    }

    /// The earlier of two timers is kept, so a burst of calls leads to one run.
    pub fn add_after(&self, key: Key, delay: Duration) {
        self.edit(|inner| {
            let at = Instant::now() + delay.min(LONGEST_TIMER);
            if inner.open && inner.timer_of.get(&key).is_none_or(|set| at < *set) {
                inner.cancel_timer(&key);
                inner.timer_of.insert(key.clone(), at);
                inner.timers.insert((at, key));
            }
        });
    }

    pub fn add_at(&self, key: Key, at: Timestamp) {
        self.add_after(key, clock::now().duration_until(at).try_into().unwrap_or_default());
    }

    pub fn repeat_active(&self) {
        self.edit(|inner| {
            inner.due.extend(inner.active.iter().map(|key| (Arc::new(key.clone()), Cause::Change)))
        });
    }

    pub async fn next(&self) -> (Key, Cause) {
        loop {
            let changed = self.changed.notified();
            let taken = self.inner.lock().take();
            match taken {
                Ok(key) => {
                    // Only one worker is woken at a time, so the next takes over the other keys and the timers.
                    self.changed.notify_one();
                    return key;
                }
                Err(Some(at)) => drop(tokio::time::timeout_at(at, changed).await),
                Err(None) => changed.await,
            }
        }
    }

    pub fn done(&self, key: Key, retry: Retry) {
        let mut delay = None;
        self.edit(|inner| {
            inner.active.remove(&key);
            delay = inner.pause_after(&key, retry);
            inner.urgent.extend((retry == Retry::Soon).then(|| key.clone()));
            if inner.due.contains_key(&key) {
                inner.enqueue(Arc::new(key.clone()));
            }
        });
        delay.inspect(|delay| self.add_after(key, *delay));
    }

    /// The keys that are waiting for a worker or have one.
    pub fn depth(&self) -> usize {
        let inner = self.inner.lock();
        inner.due.len() + inner.active.iter().filter(|key| !inner.due.contains_key(*key)).count()
    }

    pub fn is_working(&self) -> bool {
        !self.inner.lock().active.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn key(name: &str) -> Key {
        Key::Set(ObjectId::new("n", name))
    }

    async fn next(queue: &Queue) -> Key {
        queue.next().await.0
    }

    #[tokio::test]
    async fn changes_and_samples_take_turns_and_a_sample_hides_no_change() {
        let queue = open();
        ["a", "b", "c", "d"].into_iter().for_each(|name| queue.add_sampled(key(name)));
        ["d", "e", "f"].into_iter().for_each(|name| queue.add(key(name)));
        queue.add_sampled(key("e"));
        for (name, cause) in
            ["a", "d", "b", "e", "c", "f"].into_iter().zip([Cause::Sample, Cause::Change].repeat(3))
        {
            assert_eq!(queue.next().await, (key(name), cause));
        }
        assert_eq!(queue.next().now_or_never(), None);
    }

    fn open() -> Queue {
        let queue = Queue::default();
        queue.reset(true);
        queue
    }

    #[tokio::test]
    async fn a_key_that_changes_while_worked_on_comes_back_once_and_only_afterwards() {
        let queue = open();
        ["a", "b", "a"].into_iter().for_each(|name| queue.add(key(name)));
        queue.add_first(key("b"));
        assert_eq!([next(&queue).await, next(&queue).await], [key("b"), key("a")]);
        queue.add(key("a"));
        queue.add_first(key("a"));
        assert_eq!(next(&queue).now_or_never(), None);
        queue.done(key("a"), Retry::No);
        assert_eq!((next(&queue).now_or_never(), next(&queue).now_or_never()), (Some(key("a")), None));
    }

    #[tokio::test]
    async fn a_set_in_the_middle_of_a_rewrite_goes_before_the_others() {
        let queue = open();
        queue.add(key("away"));
        next(&queue).await;
        ["other", "away"].into_iter().for_each(|name| queue.add(key(name)));
        queue.done(key("away"), Retry::Soon);
        assert_eq!([next(&queue).await, next(&queue).await], [key("away"), key("other")]);
    }

    #[test]
    fn retries_back_off_until_one_succeeds() {
        use Retry::{No, Patiently, Soon};
        let mut inner = Inner::default();
        let mut pause = |retry| inner.pause_after(&key("a"), retry).map(|pause| pause.as_millis());
        let pauses = [Patiently, Patiently, Patiently, No, Patiently].map(&mut pause);
        assert_eq!(pauses, [Some(50), Some(100), Some(200), None, Some(50)]);
        assert_eq!([Patiently; 40].map(&mut pause).last(), Some(&Some(300_000)));
        assert_eq!(pause(Soon), Some(1000));
    }

    #[tokio::test]
    async fn a_key_that_failed_comes_back_after_its_pause() {
        let queue = open();
        queue.add(key("a"));
        next(&queue).await;
        let failed = Instant::now();
        queue.done(key("a"), Retry::Patiently);
        assert_eq!(next(&queue).await, key("a"));
        assert!(failed.elapsed() >= FIRST_RETRY);
    }

    #[tokio::test]
    async fn every_idle_worker_gets_work_though_one_is_woken_at_a_time() {
        let queue = open();
        let workers = futures::future::join_all([(); 3].map(|()| next(&queue)));
        let feed = async {
            queue.add_after(key("c"), FIRST_RETRY);
            ["a", "b"].into_iter().for_each(|name| queue.add(key(name)));
        };
        let (mut taken, ()) = tokio::join!(biased; workers, feed);
        taken.sort();
        assert_eq!(taken, ["a", "b", "c"].map(key));
    }
}
