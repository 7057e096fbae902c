//! Feeds the index from watches, and wakes the sets that a change concerns.

mod known;
mod shard;
mod store;
mod wake;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use claimkeeper_api::keys;
use claimkeeper_cluster::{Identified, Kind, Query};
use claimkeeper_plan::recover::Nodes;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use self::shard::Order;
pub use self::store::keys_of_claim;
use self::store::*;
pub use self::wake::{wake_all, wake_sets_and_claims};
use self::watch::{Feed, Store};
use crate::state::Operator;
use crate::{Error, UsageSource};

struct Feeds<'a> {
    operator: &'a Arc<Operator>,
    tasks: &'a mut JoinSet<Result<(), Error>>,
    unlisted: Arc<AtomicUsize>,
}

/// Held by a watch until its first list is in the index.
struct Unlisted(Arc<AtomicUsize>);

impl Unlisted {
    fn end(self, operator: &Operator) {
        if self.0.fetch_sub(1, Ordering::AcqRel) == 1 {
            tracing::info!("caches are full");
            operator.set_phase(|phase| phase.caches_full = true);
        }
    }
}

pub fn start(operator: &Arc<Operator>, tasks: &mut JoinSet<Result<(), Error>>) {
    let mut feeds = Feeds { operator, tasks, unlisted: Arc::default() };
    // So that the count cannot reach zero before every feed has been added.
    let adding = feeds.unlisted();
    let config = &operator.config;
    let everywhere = [String::new()];
    feeds.add_cluster_wide(Kind::CLASSES, store_class);
    feeds.add_cluster_wide(Kind::CLUSTER_POLICIES, store_cluster_policy);
    let tends_volumes = config.recovery.is_some() || config.cleanup.is_some() || config.mover.is_some();
    if tends_volumes || matches!(config.usage.source, UsageSource::Kubelet(_)) {
        operator.index.write().nodes = Nodes::new(&config.node_keys);
        feeds.add_cluster_wide(Kind::NODES, store_node);
    }
    if tends_volumes {
        feeds.add_cluster_wide(Kind::VOLUMES, store_volume);
    }
    for namespace in if config.namespaces.is_empty() { &everywhere[..] } else { &config.namespaces } {
        let here = || Query::namespace(namespace);
        let mut namespaced = vec![
            feeds.add(Kind::SETS, here(), store_set),
            feeds.add(Kind::CLAIMS, here(), store_claim),
            feeds.add(Kind::POLICIES, here(), store_policy),
            feeds.add(Kind::MIGRATIONS, here(), store_migration),
            feeds.add(Kind::QUOTAS, here(), store_quota),
            feeds.add(Kind::LIMIT_RANGES, here(), store_limit_range),
            feeds.add(Kind::CONFIG_MAPS, here().labels(keys::JOURNAL), store_journal),
            feeds.add(Kind::EVENTS, Query::warnings(namespace, "PersistentVolumeClaim"), store_driver_event),
        ];
        if config.snapshots {
            namespaced.push(feeds.add(Kind::VOLUME_SNAPSHOTS, here().labels(keys::SNAPSHOT), store_snapshot));
        }
        let unlisted = feeds.unlisted();
        feeds.tasks.spawn(shard::follow(operator.clone(), namespace.clone(), namespaced, unlisted));
    }
    adding.end(operator);
}

impl Feeds<'_> {
    fn unlisted(&self) -> Unlisted {
        self.unlisted.fetch_add(1, Ordering::AcqRel);
        Unlisted(self.unlisted.clone())
    }

    fn add_cluster_wide<T: Identified>(&mut self, kind: Kind, store: Store<T>) {
        let _ = self.add(kind, Query::default(), store).send(Order::Start);
    }

    /// The feed waits for [`Order::Start`].
    fn add<T: Identified>(&mut self, kind: Kind, query: Query, store: Store<T>) -> UnboundedSender<Order> {
        let (sender, orders) = unbounded_channel();
        let feed = Feed::new(self.operator.clone(), kind, query, store, self.unlisted());
        self.tasks.spawn(feed.run(orders));
        sender
    }
}
