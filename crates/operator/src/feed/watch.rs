//! Keeps the objects of one kind in the index.

use std::sync::Arc;
use std::time::Duration;

use claimkeeper_api::model::{ObjectId, PackedClaim};
use claimkeeper_cluster::{Identified, Kind, Query, WatchEvent};
use futures::StreamExt;
use tokio::sync::mpsc::UnboundedReceiver;

use super::Unlisted;
use super::known::Known;
use super::shard::Order;
use super::store::concerns_every_shard;
use super::wake::{Wake, wake_up};
use crate::Error;
use crate::index::Index;
use crate::state::Operator;

/// Puts an object into the index, or with `None` takes it out.
pub(super) type Store<T> = fn(&mut Index, &ObjectId, Option<T>) -> Wake;

const RETRY_OF_A_LIST: Duration = Duration::from_secs(2);

pub(super) struct Feed<T> {
    operator: Arc<Operator>,
    kind: Kind,
    query: Query,
    store: Store<T>,
    /// Empty for claims. Their names are read from the index, since a second copy would take much memory.
    known: Known,
    unlisted: Option<Unlisted>,
    was_listed: bool,
}

impl<T: Identified> Feed<T> {
    pub fn new(
        operator: Arc<Operator>,
        kind: Kind,
        query: Query,
        store: Store<T>,
        unlisted: Unlisted,
    ) -> Self {
        Self {
            operator,
            kind,
            query,
            store,
            known: Known::default(),
            unlisted: Some(unlisted),
            was_listed: false,
        }
    }

    pub async fn run(mut self, mut orders: UnboundedReceiver<Order>) -> Result<(), Error> {
        // The first order is to start.
        orders.recv().await;
        let mut watch = std::pin::pin!(self.operator.cluster.watch(self.kind, &self.query));
        loop {
            tokio::select! {
                biased;
                Some(order) = orders.recv() => match order {
                    Order::Start => {}
                    Order::Drop(namespace) => self.drop_namespace(&namespace),
                    Order::Load(namespace, loaded) => {
                        Box::pin(self.load(&namespace)).await;
                        let _ = loaded.send(());
                    }
                },
                Some(event) = watch.next() => self.take(event).await,
                else => return Ok(()),
            }
        }
    }

    async fn take(&mut self, event: WatchEvent<T>) {
        match event {
            WatchEvent::Put(id, object) => self.put(id, Some(object)),
            WatchEvent::Removed(id) => self.put(id, None),
            WatchEvent::Listed(listed) => {
                self.was_listed = true;
                self.remove_unless(&self.query.namespace.clone(), |id| listed.has(id));
                self.unlisted.take().into_iter().for_each(|it| it.end(&self.operator));
            }
            WatchEvent::Trouble(cause) => {
                let is_absent = !self.was_listed && (self.unlisted.is_none() || self.is_left_out().await);
                if !is_absent {
                    tracing::warn!(kind = self.kind.plural, cause, "a watch failed");
                } else if let Some(unlisted) = self.unlisted.take() {
                    tracing::info!(
                        kind = self.kind.plural,
                        cause,
                        "going on without this kind until it can be listed"
                    );
                    unlisted.end(&self.operator);
                }
            }
        }
    }

    fn put(&mut self, id: ObjectId, object: Option<T>) {
        let mut index = self.operator.index.write();
        // `store_claim` decides by itself which claims of other shards are held.
        let is_foreign = self.kind != Kind::CLAIMS && index.foreign.contains(&id.namespace);
        if is_foreign && !self.known.has(&id) {
            return;
        }
        let object = object.filter(|_| !is_foreign);
        let is_present = object.is_some();
        let wake = (self.store)(&mut index, &id, object);
        let is_held = is_present && (self.kind != Kind::VOLUMES || index.volumes.contains_key(&id.name));
        drop(index);
        wake_up(&self.operator, wake);
        if is_held && self.kind != Kind::CLAIMS { self.known.insert(id) } else { self.known.remove(&id) }
    }

    /// An empty namespace means all of them.
    fn remove_unless(&mut self, namespace: &str, stays: impl Fn(&ObjectId) -> bool) {
        let mut gone: Vec<_> = self.known.within(namespace).filter(|id| !stays(id)).collect();
        if self.kind == Kind::CLAIMS {
            let index = self.operator.index.read();
            for (name, inventory) in
                index.inventories().filter(|(name, _)| namespace.is_empty() || *name == namespace)
            {
                let ids = inventory.claims.all_packed().map(|claim| ObjectId::new(name, claim.name()));
                gone.extend(ids.filter(|id| !stays(id)));
            }
        }
        gone.into_iter().for_each(|id| self.put(id, None));
    }

    fn drop_namespace(&mut self, namespace: &str) {
        let claims = (self.kind == Kind::CLAIMS)
            .then(|| self.operator.index.read().inventory(namespace).claims.clone());
        self.remove_unless(namespace, |id| {
            let claim = claims.as_ref().and_then(|claims| claims.packed(&id.name));
            claim.and_then(PackedClaim::unbound).is_some_and(|claim| concerns_every_shard(claim))
        });
    }

    /// The watch is not read meanwhile, so whatever changes after the list is applied after it.
    async fn load(&mut self, namespace: &str) {
        let query = Query { namespace: namespace.to_owned(), ..self.query.clone() };
        loop {
            match self.operator.cluster.list::<T>(self.kind, &query).await {
                Ok(objects) => return objects.into_iter().for_each(|it| self.put(it.identity().0, Some(it))),
                Err(error)
                    if error.code() == Some(404) || (self.is_optional() && error.code() == Some(403)) =>
                {
                    return;
                }
                Err(error) => {
                    tracing::warn!(namespace, %error, "a namespace that joins this shard could not be listed")
                }
            }
            tokio::time::sleep(RETRY_OF_A_LIST).await;
        }
    }

    /// A cluster may have no snapshot API. An install that keeps its own CRDs or roles may still have those of a release
    /// that did not use this kind.
    fn is_optional(&self) -> bool {
        [Kind::CLUSTER_POLICIES, Kind::VOLUME_SNAPSHOTS].contains(&self.kind)
    }

    fn is_left_out(&self) -> impl Future<Output = bool> {
        let (is_optional, list) =
            (self.is_optional(), self.operator.cluster.list::<serde_json::Value>(self.kind, &self.query));
        async move { is_optional && list.await.is_err_and(|error| matches!(error.code(), Some(403 | 404))) }
    }
}
