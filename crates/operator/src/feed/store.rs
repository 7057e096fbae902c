//! What a change to each kind of object does to the index, and whom it concerns.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use claimkeeper_api::keys;
use claimkeeper_api::migration::Migration;
use claimkeeper_api::model::{
    Claim, LimitRange, Node, ObjectId, PackedClaim, Phase, Quota, Role, Set, StorageClass, Volume,
    VolumeSnapshot, template_in,
};
use claimkeeper_api::policy::Policy;
use claimkeeper_plan::operation::{Journal, journal_subject};
use claimkeeper_plan::{DriverEvent, LevelIndex};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;

use super::wake::Wake;
use crate::index::{Departed, Index};
use crate::queue::Key;

/// Longer than it takes another replica to come to lead.
const DEPARTED_ARE_KEPT: Duration = Duration::from_secs(60);

fn decode<T: DeserializeOwned>(object: Option<Value>) -> Option<T> {
    serde_json::from_value(object?).ok()
}

/// Whether that changed anything, which in a relist it mostly does not.
fn replace<T: PartialEq>(map: &mut BTreeMap<String, Arc<T>>, name: &str, object: Option<T>) -> bool {
    match object {
        Some(object) if map.get(name).is_some_and(|held| **held == object) => false,
        Some(object) => {
            map.insert(name.to_owned(), Arc::new(object));
            true
        }
        None => map.remove(name).is_some(),
    }
}

fn sets_of_claim(index: &Index, namespace: &str, claim: &str) -> Vec<Key> {
    index.inventory(namespace).sets_naming(claim).map(|set| Key::Set(set.id.clone())).collect()
}

pub fn keys_of_claim(index: &Index, namespace: &str, claim: &str) -> Vec<Key> {
    let alone = index.may_be_alone(namespace, claim).then(|| ObjectId::new(namespace, claim));
    sets_of_claim(index, namespace, claim).into_iter().chain(alone.map(Key::Claim)).collect()
}

pub(super) fn store_set(index: &mut Index, id: &ObjectId, set: Option<Set>) -> Wake {
    let before = index.inventory(&id.namespace).sets.get(&id.name).cloned();
    let midway = set.as_ref().is_none_or(|set| set.annotations.has(keys::DISPLACED));
    if !index.edit(&id.namespace, |inventory| replace(&mut inventory.sets, &id.name, set)) {
        return Wake::Nothing;
    }
    note_departure(index, id, before.as_ref());
    let now = index.inventory(&id.namespace).sets.get(&id.name);
    // A set that comes or goes changes the status of any other set whose claims have the same names.
    let rivals = before.iter().chain(now).filter(|_| before.is_none() || now.is_none()).flat_map(|set| {
        set.templates.iter().flat_map(|template| {
            sets_of_claim(index, &id.namespace, &(set.claim_prefix(&template.name) + "0"))
        })
    });
    let mut keys: Vec<_> = rivals.filter(|key| *key != Key::Set(id.clone())).collect();
    let was_paused = before.as_ref().is_some_and(|set| set.is_paused());
    keys.extend(was_paused.then(|| marked_volumes(index, &id.namespace)).into_iter().flatten());
    let is_urgent = midway && keys.is_empty();
    // Whether its claims are looked after by themselves depends on the set.
    let inventory = index.inventory(&id.namespace);
    let sets =
        before.iter().chain(now).filter(|_| before.is_none() || now.is_none() || index.other_tools.any());
    let claims =
        sets.flat_map(|set| &set.templates).flat_map(|it| inventory.claims_named(&it.name, &id.name));
    keys.extend(claims.filter(|claim| claim.membership.is_none()).map(|claim| Key::Claim(claim.id.clone())));
    if is_urgent {
        return Wake::Urgent(id.clone(), keys);
    }
    keys.push(Key::Set(id.clone()));
    Wake::Keys(keys)
}

fn note_departure(index: &mut Index, id: &ObjectId, before: Option<&Arc<Set>>) {
    index.departed.remove(id);
    let inventory = index.inventory(&id.namespace);
    // A set that has just opted out may still have records to withdraw.
    let is_of_concern =
        |set: &Set| inventory.effective_policy(set).is_some() || index.recorded.contains_key(id);
    let Some(set) = before.filter(|set| !inventory.sets.contains_key(&id.name) && is_of_concern(set)) else {
        return;
    };
    let claims = set.templates.iter().flat_map(|template| inventory.claims_named(&template.name, &id.name));
    let claim_uids = claims.map(|claim| claim.version.uid.clone()).collect();
    index.departed.retain(|_, departed| departed.at.elapsed() < DEPARTED_ARE_KEPT);
    index.departed.insert(id.clone(), Departed { set: set.clone(), claim_uids, at: Instant::now() });
}

/// Returns the set that the claim is or was recorded for.
fn note_record(
    index: &mut Index,
    id: &ObjectId,
    claim: Option<&Claim>,
    held: Option<&Claim>,
) -> Option<ObjectId> {
    let record = [claim, held].into_iter().find_map(|claim| claim?.membership.as_ref())?;
    let (set, template) = (ObjectId::new(&id.namespace, &*record.set), template_in(&id.name, &record.set)?);
    let is_used = claim.is_some()
        || index.inventory(&id.namespace).claims_named(template, &set.name).any(|other| other.id != *id);
    let mut templates = index.recorded.remove(&set).unwrap_or_default();
    templates.retain(|held| held != template);
    templates.extend(is_used.then(|| template.to_owned()));
    templates.shrink_to_fit();
    index.recorded.extend((!templates.is_empty()).then(|| (set.clone(), templates)));
    Some(set)
}

/// A volume is not destroyed while a claim in any namespace waits for it, so such a claim is held by every shard.
pub(super) fn concerns_every_shard(claim: &Claim) -> bool {
    claim.phase != Phase::Bound && claim.volume.is_some()
}

pub(super) fn store_claim(index: &mut Index, id: &ObjectId, claim: Option<Claim>) -> Wake {
    let claim = claim.filter(|claim| !index.foreign.contains(&id.namespace) || concerns_every_shard(claim));
    let held = index.inventory(&id.namespace).claims.get(&id.name);
    // Also for a claim that is held as it is: the operator puts its own writes into the index before the watch shows them.
    let recorded = note_record(index, id, claim.as_ref(), held.as_deref()).map(Key::Set);
    if held.as_deref() == claim.as_ref() {
        return Wake::Nothing;
    }
    // A claim that goes may have been all that kept a volume.
    let volume =
        claim.as_ref().or(held.as_deref()).and_then(|claim| index.volumes.get(claim.volume.as_ref()?));
    let marked = volume.filter(|volume| volume.mark.is_some()).map(|volume| Key::Volume(volume.name.clone()));
    let is_relabelled = held.as_ref().map(|held| &held.labels) != claim.as_ref().map(|claim| &claim.labels);
    index.edit(&id.namespace, |inventory| {
        if is_relabelled {
            inventory.level_index = LevelIndex::default();
        }
        match claim {
            Some(claim) => inventory.claims.insert(PackedClaim::pack(Arc::new(claim))),
            None => inventory.claims.remove(&id.name),
        }
    });
    Wake::Keys(
        keys_of_claim(index, &id.namespace, &id.name).into_iter().chain(marked).chain(recorded).collect(),
    )
}

pub(super) fn marked_volumes<'a>(index: &'a Index, namespace: &'a str) -> impl Iterator<Item = Key> {
    index.kept_in(namespace).map(|volume| Key::Volume(volume.name.clone()))
}

pub(super) fn store_node(index: &mut Index, id: &ObjectId, node: Option<Node>) -> Wake {
    index.kubelets.remove(&id.name);
    index.kubelets.extend(node.as_ref().and_then(|node| Some((id.name.clone(), node.kubelet.clone()?))));
    let was_empty = index.nodes.is_empty();
    let names = index.nodes.store(&id.name, node.as_ref());
    if was_empty == index.nodes.is_empty() {
        return Wake::PinnedTo(names);
    }
    // With no nodes at all, no volume counts as lost.
    let claims = index.volumes.values().filter_map(|volume| volume.claim.as_ref());
    Wake::Keys(claims.flat_map(|id| keys_of_claim(index, &id.namespace, &id.name)).collect())
}

pub(super) fn store_volume(index: &mut Index, id: &ObjectId, volume: Option<Volume>) -> Wake {
    let claim = volume.as_ref().and_then(|volume| volume.claim.clone());
    let is_marked = volume.as_ref().is_some_and(|volume| volume.mark.is_some());
    let mark = [volume.as_ref(), index.volumes.get(&id.name).map(|held| &**held)]
        .into_iter()
        .find_map(|volume| volume?.mark.as_ref());
    let pools = mark.map(|mark| Key::Pools(mark.set_id().namespace));
    let changed = index.store_volume(&id.name, volume);
    let is_lost = |id: &ObjectId| {
        let claim = index.inventory(&id.namespace).claims.packed(&id.name);
        claim.and_then(PackedClaim::unbound).is_some_and(|claim| claim.phase == Phase::Lost)
    };
    let sets =
        claim.filter(|id| changed || is_lost(id)).map(|id| keys_of_claim(index, &id.namespace, &id.name));
    Wake::Keys(
        sets.into_iter()
            .flatten()
            .chain(pools)
            .chain(is_marked.then(|| Key::Volume(id.name.clone())))
            .collect(),
    )
}

pub(super) fn store_policy(index: &mut Index, id: &ObjectId, policy: Option<Value>) -> Wake {
    let policy: Option<Policy> = decode(policy);
    let edition = |policy: &Policy| (policy.version.uid.clone(), policy.generation);
    let same_spec = index.inventory(&id.namespace).policies.get(&id.name).map(|held| edition(held))
        == policy.as_ref().map(edition);
    index.edit(&id.namespace, |inventory| {
        inventory.level_index = LevelIndex::default();
        replace(&mut inventory.policies, &id.name, policy)
    });
    if same_spec { Wake::PolicyStatus(id.clone()) } else { Wake::Namespace(id.namespace.clone()) }
}

pub(super) fn store_cluster_policy(index: &mut Index, id: &ObjectId, policy: Option<Value>) -> Wake {
    replace(&mut index.cluster_policies, &id.name, decode(policy));
    let namespaces: Vec<_> = index.owned.keys().cloned().collect();
    let changed = namespaces.iter().filter(|namespace| index.apply_cluster_policies(namespace)).count();
    if changed > 0 { Wake::Everything } else { Wake::PolicyStatus(id.clone()) }
}

pub(super) fn store_migration(index: &mut Index, id: &ObjectId, migration: Option<Value>) -> Wake {
    let migration: Option<Migration> = decode(migration);
    let held = index.inventory(&id.namespace).migrations.get(&id.name).map(|held| &**held);
    let sets = held.into_iter().chain(&migration).flat_map(|it| {
        let claim = it.spec.claim.as_ref().map(|name| Key::Claim(ObjectId::new(&id.namespace, name)));
        claim.into_iter().chain([Key::Set(ObjectId::new(&id.namespace, it.spec.subject()))])
    });
    let mut keys: Vec<_> = sets.collect();
    let is_deleted = migration.is_none();
    match index.edit(&id.namespace, |inventory| replace(&mut inventory.migrations, &id.name, migration)) {
        true => {
            keys.extend(is_deleted.then(|| crate::reconcile::next_in_queue(index)).flatten());
            Wake::Keys(keys)
        }
        false => Wake::Nothing,
    }
}

pub(super) fn store_namespace(index: &mut Index, id: &ObjectId, namespace: Option<Value>) -> Wake {
    let metadata = namespace.as_ref().map_or(&Value::Null, |namespace| &namespace["metadata"]);
    let uid = metadata["uid"].as_str().map(str::to_owned);
    let changed = index.owned.remove(&id.name) != uid || metadata["deletionTimestamp"].is_string();
    index.namespace_labels.remove(&id.name);
    if let Some(uid) = uid {
        index.owned.insert(id.name.clone(), uid);
        index
            .namespace_labels
            .insert(id.name.clone(), decode(Some(metadata["labels"].clone())).unwrap_or_default());
    }
    if index.apply_cluster_policies(&id.name) || changed {
        Wake::Namespace(id.name.clone())
    } else {
        Wake::Nothing
    }
}

pub(super) fn store_class(index: &mut Index, id: &ObjectId, class: Option<Value>) -> Wake {
    let classes = Arc::make_mut(&mut index.classes);
    let was_enabled = classes.remove(&id.name).is_some_and(|class| class.enables_autoresizer);
    classes.extend(decode::<StorageClass>(class).map(|class| (id.name.clone(), class)));
    let is_enabled = classes.get(&id.name).is_some_and(|class| class.enables_autoresizer);
    if index.other_tools.pvc_autoresizer && was_enabled != is_enabled {
        Wake::Everything
    } else {
        Wake::Blocked(String::new())
    }
}

pub(super) fn store_quota(index: &mut Index, id: &ObjectId, quota: Option<Value>) -> Wake {
    index.edit(&id.namespace, |inventory| {
        let quotas = inventory.quotas.get_or_insert_default();
        quotas.retain(|held| held.id != *id);
        quotas.extend(decode::<Quota>(quota));
    });
    Wake::Blocked(id.namespace.clone())
}

pub(super) fn store_limit_range(index: &mut Index, id: &ObjectId, range: Option<Value>) -> Wake {
    index.edit(&id.namespace, |inventory| {
        let ranges = inventory.limit_ranges.get_or_insert_default();
        ranges.retain(|held| held.id != *id);
        ranges.extend(decode::<LimitRange>(range));
    });
    Wake::Blocked(id.namespace.clone())
}

pub(super) fn store_journal(index: &mut Index, id: &ObjectId, object: Option<Value>) -> Wake {
    let is_deleted = index.journals.remove(id).is_some() && object.is_none();
    index.journals.extend(object.map(|object| (id.clone(), Arc::new(Journal::from_config_map(&object)))));
    let Some(set) = journal_subject(id) else { return Wake::Nothing };
    // Whoever deletes a journal may leave volumes that its operation has made Retain.
    let left = index.kept_in(&id.namespace).filter(|it| is_deleted && it.role() == Some(Role::Migrating));
    let left: Vec<_> = left.map(|volume| Key::Volume(volume.name.clone())).collect();
    if left.is_empty() {
        Wake::Urgent(set, Vec::new())
    } else {
        Wake::Keys([left, vec![Key::Set(set)]].concat())
    }
}

pub(super) fn store_snapshot(index: &mut Index, id: &ObjectId, snapshot: Option<VolumeSnapshot>) -> Wake {
    Wake::Keys(Vec::from_iter(index.store_snapshot(id, snapshot).map(Key::Set)))
}

pub(super) fn store_driver_event(index: &mut Index, id: &ObjectId, event: Option<Value>) -> Wake {
    let event = event.as_ref().and_then(DriverEvent::from_json);
    if index.driver_events.remove(id).is_none() && event.is_none() {
        return Wake::Nothing;
    }
    index.driver_events.extend(event.map(|event| (id.clone(), event)));
    Wake::Keys(keys_of_claim(index, &id.namespace, id.name.rsplit_once('.').map_or("", |(claim, _)| claim)))
}
