//! Puts the objects that a change concerns into the queue.

use std::collections::BTreeSet;

use claimkeeper_api::State;
use claimkeeper_api::model::ObjectId;

use super::store::{keys_of_claim, marked_volumes};
use crate::index::Index;
use crate::queue::Key;
use crate::state::Operator;

pub(super) enum Wake {
    Nothing,
    Keys(Vec<Key>),
    /// A policy whose status has changed. Not at once, or two leaders that disagree would write it without a pause.
    PolicyStatus(ObjectId),
    /// A journal's set, ahead of these and all others: it may be absent.
    Urgent(ObjectId, Vec<Key>),
    Namespace(String),
    /// Every namespace.
    Everything,
    /// The sets with a volume, or a claim that waits for one, on a node that goes by one of these names.
    PinnedTo(Vec<String>),
    /// The sets that something holds back, in one namespace or, if that is empty, in all.
    Blocked(String),
}

pub(super) fn wake_up(operator: &Operator, wake: Wake) {
    let queue = &operator.queue;
    match wake {
        Wake::Nothing => {}
        Wake::Keys(keys) => keys.into_iter().for_each(|key| queue.add(key)),
        Wake::PolicyStatus(id) => queue.add_after(Key::Policy(id), std::time::Duration::from_secs(1)),
        Wake::Urgent(set, others) => {
            queue.add_first(Key::Set(set));
            others.into_iter().for_each(|key| queue.add(key));
        }
        Wake::PinnedTo(names) if names.is_empty() || !operator.phase().leading => {}
        Wake::PinnedTo(names) => {
            let index = operator.index.read();
            let there = index.volumes.values().filter(|volume| {
                index.nodes.pins(volume).iter().any(|pin| names.iter().any(|name| name == pin))
            });
            let gone: Vec<_> = names.iter().filter(|name| index.nodes.lacks(name)).collect();
            let inventories =
                index.owned.keys().filter(|_| !gone.is_empty()).map(|namespace| index.inventory(namespace));
            let unbound = inventories.flat_map(|inventory| inventory.claims.unbound());
            let waiting = unbound.filter(|it| {
                it.selected_node.as_deref().is_some_and(|node| gone.iter().any(|name| *name == node))
            });
            let claims =
                there.filter_map(|volume| volume.claim.as_ref()).chain(waiting.map(|claim| &claim.id));
            claims
                .flat_map(|id| keys_of_claim(&index, &id.namespace, &id.name))
                .for_each(|key| queue.add(key));
        }
        Wake::Namespace(namespace) => {
            operator.selection_changed.notify_one();
            wake_namespace(operator, &namespace);
        }
        Wake::Everything => {
            operator.selection_changed.notify_one();
            wake_all(operator);
        }
        Wake::Blocked(namespace) => {
            // A set that is being reconciled may be about to report a cause that has just gone.
            queue.repeat_active();
            if namespace.is_empty() {
                wake_pools(operator);
                let leftovers = operator.leftovers.lock();
                let blocked =
                    leftovers.iter().filter(|(_, said)| said.values().any(|it| it.state() == State::Blocked));
                blocked.for_each(|(id, _)| queue.add(Key::Set(id.clone())));
            }
            let reports = operator.reports.lock();
            let here = reports.namespaces().filter(|it| namespace.is_empty() || **it == namespace);
            here.flat_map(|namespace| reports.within(namespace))
                .filter(|(_, report)| report.summary.state() == State::Blocked)
                .for_each(|(subject, _)| queue.add(subject.into()));
        }
    }
}

pub fn wake_all(operator: &Operator) {
    // A namespace that is gone may have left volumes.
    let namespaces: BTreeSet<_> = {
        let index = operator.index.read();
        index.owned.keys().chain(index.namespaces_with_marks()).cloned().collect()
    };
    namespaces.iter().for_each(|namespace| wake_namespace(operator, namespace));
    wake_pools(operator);
}

fn wake_pools(operator: &Operator) {
    operator
        .index
        .read()
        .namespaces_with_marks()
        .for_each(|namespace| operator.queue.add(Key::Pools(namespace.clone())));
}

pub fn wake_sets_and_claims(operator: &Operator, index: &Index, namespace: &str) {
    index.inventory(namespace).sets.values().for_each(|set| operator.queue.add(Key::Set(set.id.clone())));
    index
        .maybe_alone(namespace)
        .for_each(|claim| operator.queue.add(Key::Claim(ObjectId::new(namespace, claim.name()))));
}

fn wake_namespace(operator: &Operator, namespace: &str) {
    let index = operator.index.read();
    let inventory = index.inventory(namespace);
    index.sets_with_journals(namespace).for_each(|set| operator.queue.add_first(Key::Set(set)));
    marked_volumes(&index, namespace).for_each(|key| operator.queue.add(key));
    wake_sets_and_claims(operator, &index, namespace);
    let migrating = inventory.migrations.values().filter(|migration| migration.is_active());
    migrating.for_each(|it| operator.queue.add(Key::Set(ObjectId::new(namespace, it.spec.subject()))));
    let here = |id: &&ObjectId| id.namespace == namespace;
    let first = ObjectId::new(namespace, "");
    let recorded = index.recorded.range(&first..).map(|(id, _)| id).take_while(here);
    recorded
        .chain(index.departed.keys().filter(here))
        .for_each(|id| operator.queue.add(Key::Set(id.clone())));
    operator.queue.add(Key::Pools(namespace.to_owned()));
    let policies = inventory.policies.values().chain(index.cluster_policies.values());
    policies.for_each(|policy| operator.queue.add(Key::Policy(policy.id.clone())));
}
