//! Watches that hand out compact objects, and never hold more than one page of a list.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt::Debug;
use std::hash::BuildHasher;
use std::time::Duration;

use claimkeeper_api::model::{Claim, Meta, Node, ObjectId, Set, Volume, VolumeSnapshot};
use futures::{Stream, StreamExt};
use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::DynamicResourceScope;
use kube::runtime::utils::Backoff;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::client::Call;
use crate::error::chain;
use crate::{Cluster, Kind, Query};

/// Smaller than a command's pages, since a page is much of the operator's peak memory.
const SMALLEST_PAGE: u32 = 250;
const LARGEST_PAGE: u32 = 2000;
/// For each page the API server counts all the objects that remain, so many pages would cost it the square of their number.
const MOST_PAGES: u32 = 50;

pub enum WatchEvent<T> {
    Put(ObjectId, T),
    Removed(ObjectId),
    /// A list is complete. A relist hides deletions, so whatever it did not hold has gone.
    Listed(ListedNames),
    /// The watch failed, and will be tried again.
    Trouble(String),
}

/// The names that a list held, as hashes: a second copy of them all would set the operator's peak memory.
#[derive(Default)]
pub struct ListedNames(HashSet<u64>);

impl ListedNames {
    pub fn has(&self, id: &ObjectId) -> bool {
        self.0.contains(&self.0.hasher().hash_one(id))
    }

    fn add(&mut self, id: &ObjectId) {
        self.0.insert(self.0.hasher().hash_one(id));
    }
}

pub trait Identified: DeserializeOwned + Clone + Debug + Send + 'static {
    /// The object's name and resourceVersion.
    fn identity(&self) -> (ObjectId, String);
}

impl Identified for Set {
    fn identity(&self) -> (ObjectId, String) {
        (self.id.clone(), self.version.resource_version.clone())
    }
}

impl Identified for Claim {
    fn identity(&self) -> (ObjectId, String) {
        (self.id.clone(), self.version.resource_version.clone())
    }
}

impl Identified for Volume {
    fn identity(&self) -> (ObjectId, String) {
        (ObjectId::new("", &self.name), self.version.resource_version.clone())
    }
}

impl Identified for VolumeSnapshot {
    fn identity(&self) -> (ObjectId, String) {
        (self.id.clone(), self.version.resource_version.clone())
    }
}

impl Identified for Node {
    fn identity(&self) -> (ObjectId, String) {
        (ObjectId::new("", &self.name), self.resource_version.clone())
    }
}

impl Identified for Value {
    fn identity(&self) -> (ObjectId, String) {
        let meta = Meta::deserialize(&self["metadata"]).unwrap_or_default();
        (meta.id(), meta.resource_version)
    }
}

/// Lets kube's watcher carry one of our own types.
#[derive(Clone, Debug)]
struct Watched<T> {
    meta: Box<ObjectMeta>,
    id: ObjectId,
    object: T,
}

impl<'de, T: Identified> Deserialize<'de> for Watched<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = T::deserialize(deserializer)?;
        let (id, version) = object.identity();
        Ok(Self {
            meta: Box::new(ObjectMeta { resource_version: Some(version), ..Default::default() }),
            id,
            object,
        })
    }
}

impl<T> Resource for Watched<T> {
    type DynamicType = Kind;
    type Scope = DynamicResourceScope;

    fn kind(kind: &Kind) -> Cow<'_, str> {
        kind.plural.into()
    }

    // Only `url_path` is ever asked of a watched type.
    fn group(_: &Kind) -> Cow<'_, str> {
        "".into()
    }

    fn version(_: &Kind) -> Cow<'_, str> {
        "".into()
    }

    fn plural(kind: &Kind) -> Cow<'_, str> {
        kind.plural.into()
    }

    fn url_path(kind: &Kind, namespace: Option<&str>) -> String {
        kind.url(namespace.unwrap_or_default(), "")
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

/// From 100 ms, doubling up to 10 s.
struct WatchBackoff(Duration);

impl Iterator for WatchBackoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        self.0 = (self.0 * 2).clamp(Duration::from_millis(100), Duration::from_secs(10));
        Some(self.0)
    }
}

impl Backoff for WatchBackoff {
    fn reset(&mut self) {
        // The watcher resets this at the start of each list, even one that fails, so it only eases off.
        self.0 = self.0 * 3 / 4;
    }
}

impl Cluster {
    /// Never ends. A kind that the server does not have counts as having no objects.
    pub fn watch<T: Identified>(
        &self,
        kind: Kind,
        query: &Query,
    ) -> impl Stream<Item = WatchEvent<T>> + Send + use<T> {
        let (cluster, query) = (self.clone(), query.clone());
        futures::stream::once(async move {
            let page_size = cluster.page_size(kind, &query).await;
            cluster.watch_in_pages(kind, &query, page_size)
        })
        .flatten()
    }

    async fn page_size(&self, kind: Kind, query: &Query) -> u32 {
        if ![Kind::CLAIMS, Kind::VOLUMES].contains(&kind) {
            return SMALLEST_PAGE;
        }
        let url = kind.url(&query.namespace, "") + "?limit=1";
        // The watch itself reports any failure.
        let first: Value = self
            .read(&Call::new(format!("count {}", kind.plural), Method::GET, url, None))
            .await
            .unwrap_or_default();
        let count = u32::deserialize(&first["metadata"]["remainingItemCount"]).unwrap_or_default();
        (count / MOST_PAGES).clamp(SMALLEST_PAGE, LARGEST_PAGE)
    }

    fn watch_in_pages<T: Identified>(
        &self,
        kind: Kind,
        query: &Query,
        page_size: u32,
    ) -> impl Stream<Item = WatchEvent<T>> + Send + use<T> {
        let api = Api::<Watched<T>>::namespaced_with(self.client.clone(), &query.namespace, &kind);
        let given = |selector: &String| Some(selector.clone()).filter(|selector| !selector.is_empty());
        let config = watcher::Config {
            label_selector: given(&query.labels),
            field_selector: given(&query.fields),
            page_size: Some(page_size),
            ..Default::default()
        };
        let mut listed = ListedNames::default();
        watcher(api, config).backoff(WatchBackoff(Duration::ZERO)).filter_map(move |event| {
            std::future::ready(match event {
                Ok(watcher::Event::Init) => {
                    listed = ListedNames::default();
                    None
                }
                Ok(watcher::Event::InitApply(Watched { id, object, .. })) => {
                    listed.add(&id);
                    Some(WatchEvent::Put(id, object))
                }
                Ok(watcher::Event::InitDone) => Some(WatchEvent::Listed(std::mem::take(&mut listed))),
                Ok(watcher::Event::Apply(Watched { id, object, .. })) => Some(WatchEvent::Put(id, object)),
                Ok(watcher::Event::Delete(Watched { id, .. })) => Some(WatchEvent::Removed(id)),
                Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if status.code == 404 => {
                    Some(WatchEvent::Listed(ListedNames::default()))
                }
                // Routine: the watcher lists again.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => None,
                Err(error) => Some(WatchEvent::Trouble(chain(&error))),
            })
        })
    }
}
