//! Follows which namespaces belong to this shard, so that it holds only their objects.
//!
//! The API server cannot select objects by their namespace's labels. So every shard watches all namespaces, and drops
//! the objects of those that it knows to be another's. When such a namespace joins, its objects are listed first.

use std::sync::Arc;

use claimkeeper_api::keys;
use claimkeeper_api::model::ObjectId;
use claimkeeper_cluster::{Kind, Query, WatchEvent};
use futures::StreamExt;
use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::Unlisted;
use super::known::Known;
use super::store::store_namespace;
use super::wake::wake_up;
use crate::Error;
use crate::state::Operator;

/// What a feed of namespaced objects is told.
pub(super) enum Order {
    /// The namespaces have been listed.
    Start,
    Drop(String),
    /// The feed answers once the namespace's objects are in the index.
    Load(String, oneshot::Sender<()>),
}

struct Shard {
    operator: Arc<Operator>,
    feeds: Vec<UnboundedSender<Order>>,
    known: Known,
    /// Until the feeds start, they hold nothing and have missed nothing.
    unlisted: Option<Unlisted>,
}

/// An empty `name` means every namespace.
pub(super) async fn follow(
    operator: Arc<Operator>,
    name: String,
    feeds: Vec<UnboundedSender<Order>>,
    unlisted: Unlisted,
) -> Result<(), Error> {
    let fields = if name.is_empty() { name } else { format!("metadata.name={name}") };
    let mut watch =
        std::pin::pin!(operator.cluster.watch(Kind::NAMESPACES, &Query::default().fields(fields)));
    let mut shard = Shard { operator, feeds, known: Known::default(), unlisted: Some(unlisted) };
    while let Some(event) = watch.next().await {
        match event {
            WatchEvent::Put(id, namespace) => shard.put(id, Some(namespace)).await,
            WatchEvent::Removed(id) => shard.put(id, None).await,
            WatchEvent::Listed(listed) => {
                for gone in shard.known.within("").filter(|id| !listed.has(id)).collect::<Vec<_>>() {
                    shard.put(gone, None).await;
                }
                if let Some(unlisted) = shard.unlisted.take() {
                    shard.tell(|| Order::Start);
                    unlisted.end(&shard.operator);
                }
            }
            WatchEvent::Trouble(cause) => {
                tracing::warn!(kind = Kind::NAMESPACES.plural, cause, "a watch failed")
            }
        }
    }
    Ok(())
}

impl Shard {
    async fn put(&mut self, id: ObjectId, namespace: Option<Value>) {
        let (operator, name) = (self.operator.clone(), &id.name);
        let is_foreign = namespace.as_ref().is_some_and(|it| {
            it["metadata"]["labels"][keys::SHARD].as_str() != operator.config.shard.as_deref()
        });
        let has_started = self.unlisted.is_none();
        // Also when another shard's namespace is deleted: a new one of its name may have objects by now.
        if !is_foreign && operator.index.read().foreign.contains(name) {
            operator.index.write().loading.insert(name.clone());
            operator.index.write().foreign.remove(name);
            if has_started {
                self.load(name).await;
            }
        }
        if namespace.is_some() {
            self.known.insert(id.clone())
        } else {
            self.known.remove(&id)
        }
        let (wake, has_left) = {
            let mut index = operator.index.write();
            index.loading.remove(name);
            let wake = store_namespace(&mut index, &id, namespace.filter(|_| !is_foreign));
            (wake, is_foreign && index.foreign.insert(name.clone()))
        };
        // This comes first, so that what the operator remembers of a namespace's objects is forgotten.
        wake_up(&operator, wake);
        if has_left && has_started {
            self.tell(|| Order::Drop(name.clone()));
        }
    }

    async fn load(&self, namespace: &str) {
        let mut answers = Vec::new();
        self.tell(|| {
            let (loaded, answer) = oneshot::channel();
            answers.push(answer);
            Order::Load(namespace.to_owned(), loaded)
        });
        futures::future::join_all(answers).await;
    }

    /// A feed that has ended takes the whole operator with it, so a failure to send needs no handling.
    fn tell(&self, mut order: impl FnMut() -> Order) {
        self.feeds.iter().for_each(|feed| drop(feed.send(order())));
    }
}
