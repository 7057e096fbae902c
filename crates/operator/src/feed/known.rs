//! The objects that one watch has put into the index, so that a relist shows which have gone.

use std::collections::{BTreeMap, BTreeSet};

use claimkeeper_api::model::ObjectId;

/// Grouped by namespace, so that each namespace's name is stored once.
#[derive(Default)]
pub(super) struct Known(BTreeMap<String, BTreeSet<Box<str>>>);

impl Known {
    pub fn insert(&mut self, ObjectId { namespace, name }: ObjectId) {
        self.0.entry(namespace).or_default().insert(name.into());
    }

    pub fn remove(&mut self, id: &ObjectId) {
        let Some(names) = self.0.get_mut(&id.namespace) else { return };
        names.remove(id.name.as_str());
        if names.is_empty() {
            self.0.remove(&id.namespace);
        }
    }

    pub fn has(&self, id: &ObjectId) -> bool {
        self.0.get(&id.namespace).is_some_and(|names| names.contains(id.name.as_str()))
    }

    /// An empty namespace means all of them.
    pub fn within(&self, namespace: &str) -> impl Iterator<Item = ObjectId> {
        let here = self.0.iter().filter(move |(name, _)| namespace.is_empty() || *name == namespace);
        here.flat_map(|(namespace, names)| names.iter().map(move |name| ObjectId::new(namespace, &**name)))
    }
}
