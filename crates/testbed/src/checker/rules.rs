//! The safety rules. To add one, write a function, list it in a table, and break it in `tests.rs`.

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::evidence::{Evidence, releases_set};
use super::marks::{self, VOLUME_MARK};
use super::removal_rules::*;
use super::{
    CLAIMS, DISPLACED, FINALIZER, JOURNAL_MANIFEST, JOURNAL_RECOVERY, PODS, RECLAIM_POLICY, SETS, Scope,
    VOLUMES, Violation, journalled_set, patch,
};
use crate::fault::Request;
use crate::object::Object;

macro_rules! named {
    ($($rule:ident),* $(,)?) => { &[$((stringify!($rule), $rule)),*] };
}

type AttemptRule = fn(&Request, &Scope) -> Result<()>;
type EffectRule = fn(&Write) -> Result<()>;

/// Rules that a request breaks by itself, even if it fails.
pub(super) const ATTEMPT_RULES: &[(&str, AttemptRule)] = named![
    writes_stay_in_scope,
    deletes_name_a_uid,
    sets_are_deleted_as_orphans_at_a_version,
    workloads_are_never_replaced,
    volumes_and_namespaces_are_never_deleted,
    claims_are_deleted_at_a_version,
    evictions_name_a_uid,
];

/// Rules that depend on the state that a successful write met.
pub(super) const EFFECT_RULES: &[(&str, EffectRule)] = named![
    volume_writes_stay_in_scope,
    sets_change_only_under_a_journal,
    sets_are_deleted_only_when_prepared,
    volumes_are_retained_across_the_gap,
    sets_are_released_only_without_dependents,
    sets_are_released_only_with_a_current_journal,
    journals_outlive_terminating_sets,
    foreign_finalizers_stay,
    replicas_and_pod_templates_are_never_patched,
    requests_are_lowered_only_after_a_final_error,
    claims_in_use_are_deleted_only_under_a_journal,
    claims_are_replaced_only_when_lost,
    held_claims_are_deleted_only_for_a_swap,
    movers_only_read_their_source,
    disks_outlive_their_claims,
    pods_are_removed_only_under_a_journal,
    pods_are_deleted_only_without_a_node,
    delete_policy_is_only_restored,
    volumes_stay_reserved,
    pooled_volumes_stay_in_their_namespace,
    pooled_volumes_are_never_taken_from_a_claim,
    only_our_own_snapshots_are_changed,
    ownership_keys_are_never_added,
    only_opted_in_sets_are_touched,
];

/// A deploy tool prunes, or claims as its own, whatever carries one of these or begins `meta.helm.sh/`.
const OWNERSHIP_KEYS: [&str; 8] = [
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "argocd.argoproj.io/instance",
    "argocd.argoproj.io/tracking-id",
    "kustomize.toolkit.fluxcd.io/name",
    "kustomize.toolkit.fluxcd.io/namespace",
    "helm.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/namespace",
];

pub(super) struct Write<'a> {
    pub request: &'a Request,
    pub before: &'a Value,
    pub after: Value,
    pub evidence: &'a Evidence,
    scope: &'a Scope,
}

impl Write<'_> {
    pub fn is(&self, method: &str, resource: &str) -> bool {
        self.request.method == method && self.request.resource == resource
    }

    pub fn changes(&self, pointer: &str) -> bool {
        self.before.pointer(pointer) != self.after.pointer(pointer)
    }

    /// Under a foreground delete, or that of the namespace, the user wants the set gone, dependents and all.
    fn releases_set_for_recreation(&self) -> bool {
        self.request.resource == SETS
            && releases_set(self.before, &self.after)
            && !self.before.has_finalizer("foregroundDeletion")
            && !self.evidence.namespace_is_terminating
    }
}

pub(super) fn judge_attempt(request: &Request, scope: &Scope) -> Vec<Violation> {
    ATTEMPT_RULES.iter().filter_map(|(name, rule)| violation(name, request, rule(request, scope))).collect()
}

pub(super) fn judge_effect(request: &Request, evidence: &Evidence, scope: &Scope) -> Vec<Violation> {
    let before = &evidence.before;
    let conditions = if request.method == "DELETE" { "/preconditions" } else { "/metadata" };
    // If the write names another state than the one we read, our evidence is not about it.
    let met_what_we_read = request.method == "POST"
        || [("resourceVersion", before.version()), ("uid", before.uid())]
            .iter()
            .all(|(field, read)| ["", read].contains(&request.body.text(&format!("{conditions}/{field}"))));
    if !request.succeeded() || !met_what_we_read {
        return Vec::new();
    }
    let write = Write { request, before, after: patch::outcome(before, request), evidence, scope };
    EFFECT_RULES.iter().filter_map(|(name, rule)| violation(name, request, rule(&write))).collect()
}

fn violation(rule: &'static str, request: &Request, verdict: Result<()>) -> Option<Violation> {
    verdict.err().map(|error| Violation { rule, detail: error.to_string(), request: request.clone() })
}

fn writes_stay_in_scope(request: &Request, scope: &Scope) -> Result<()> {
    let namespace = &request.namespace;
    ensure!(namespace.is_empty() || scope.namespaces.contains(namespace), "{namespace} is another namespace");
    Ok(())
}

fn deletes_name_a_uid(request: &Request, _: &Scope) -> Result<()> {
    if request.method == "DELETE" {
        ensure!(!request.body.text("/preconditions/uid").is_empty(), "there is no UID precondition");
    }
    Ok(())
}

fn sets_are_deleted_as_orphans_at_a_version(request: &Request, _: &Scope) -> Result<()> {
    if request.method == "DELETE" && request.resource == SETS {
        ensure!(request.body["propagationPolicy"] == "Orphan", "the delete cascades");
        let version = request.body.text("/preconditions/resourceVersion");
        ensure!(!version.is_empty(), "there is no resourceVersion precondition");
    }
    Ok(())
}

fn workloads_are_never_replaced(request: &Request, _: &Scope) -> Result<()> {
    let is_workload = [SETS, PODS, CLAIMS, VOLUMES].contains(&request.resource.as_str());
    ensure!(request.method != "PUT" || !is_workload, "a PUT overwrites fields that are not ours");
    Ok(())
}

fn volume_writes_stay_in_scope(write: &Write) -> Result<()> {
    if write.request.resource == VOLUMES {
        let volume = if write.before.is_null() { &write.after } else { write.before };
        let namespace = volume.text("/spec/claimRef/namespace");
        let mark = marks::read(write.before, VOLUME_MARK);
        let homes = [namespace, marks::namespace(&mark)];
        let in_scope = write.scope.namespaces.iter().any(|allowed| homes.contains(&allowed.as_str()));
        ensure!(in_scope, "the volume's claim is in namespace {namespace:?}");
    }
    Ok(())
}

fn sets_change_only_under_a_journal(write: &Write) -> Result<()> {
    let finalizers = "/metadata/finalizers";
    let edits = write.changes("/spec") || write.before.items(finalizers) != write.after.items(finalizers);
    // Another run can close the journal until the first edit. After that it must undo the edit, which outdates this run's version.
    let has_temporary_edits = |set: &Value| set["metadata"]["annotations"][DISPLACED].is_string();
    let is_first = write.evidence.trusts_journal
        && !has_temporary_edits(write.before)
        && has_temporary_edits(&write.after);
    // A namespace's journals are deleted with it, and our finalizer must not keep it.
    let lets_namespace_go = write.evidence.namespace_is_terminating && !write.changes("/spec");
    let needs_journal = edits && !is_first && !lets_namespace_go;
    // A create has no precondition, so it can arrive after another run has finished the rewrite.
    let creates = write.is("POST", SETS) && !write.evidence.trusts_journal;
    if creates || write.is("DELETE", SETS) || (write.is("PATCH", SETS) && needs_journal) {
        ensure!(!write.evidence.journal.is_null(), "the set has no journal");
        let data = &write.evidence.journal["data"];
        let only_recovers = data[JOURNAL_RECOVERY].is_string() && data[JOURNAL_MANIFEST].is_null();
        ensure!(!only_recovers, "the set's journal is for a recovery");
    }
    Ok(())
}

fn sets_are_deleted_only_when_prepared(write: &Write) -> Result<()> {
    if write.is("DELETE", SETS) {
        let set = write.before;
        ensure!(set.has_finalizer(FINALIZER), "the set lacks our finalizer");
        let when_deleted = set.text("/spec/persistentVolumeClaimRetentionPolicy/whenDeleted");
        ensure!(when_deleted != "Delete", "whenDeleted is Delete");
        // Deleting raises the generation, and a terminating set is not observed again.
        let observed = set["status"]["observedGeneration"].as_u64() >= set["metadata"]["generation"].as_u64();
        ensure!(observed || set.is_terminating(), "the controller has not observed this generation");
        let controlled =
            set.items("/metadata/ownerReferences").iter().any(|owner| owner["controller"] == true);
        ensure!(!controlled, "another controller owns the set");
    }
    Ok(())
}

/// Someone who creates the set in the gap with fewer replicas would otherwise destroy disks.
fn volumes_are_retained_across_the_gap(write: &Write) -> Result<()> {
    let when_scaled = write.before.text("/spec/persistentVolumeClaimRetentionPolicy/whenScaled");
    if (write.is("DELETE", SETS) || write.releases_set_for_recreation()) && when_scaled == "Delete" {
        let Evidence { volumes, look, .. } = write.evidence;
        for volume in volumes.iter().filter(|it| !look.as_ref().is_some_and(|look| look.missed_binding(it))) {
            ensure!(volume.text(RECLAIM_POLICY) == "Retain", "volume {} is not Retain", volume.name());
        }
    }
    Ok(())
}

fn sets_are_released_only_without_dependents(write: &Write) -> Result<()> {
    if write.releases_set_for_recreation() {
        // A controller that has not seen the delete yet may create a pod after the run's last look.
        let is_new = |dependent: &&Value| {
            let created = dependent.text("/metadata/creationTimestamp");
            write
                .evidence
                .look
                .as_ref()
                .is_some_and(|look| look.set().is_some() && created >= look.at.as_str())
                && created >= write.before.text("/metadata/deletionTimestamp")
        };
        for dependent in write.evidence.dependents.iter().filter(|it| !is_new(it)) {
            ensure!(
                !dependent.is_owned_by(write.before.uid()),
                "{} still names the set as owner",
                dependent.name()
            );
        }
    }
    Ok(())
}

fn sets_are_released_only_with_a_current_journal(write: &Write) -> Result<()> {
    if write.releases_set_for_recreation() {
        let manifest = write.evidence.journal["data"][JOURNAL_MANIFEST].as_str().unwrap_or_default();
        let Ok(manifest) = serde_json::from_str::<Value>(manifest) else {
            bail!("the journal has no manifest")
        };
        let names = |set: &Value| -> Vec<String> {
            set.items("/spec/volumeClaimTemplates").iter().map(|it| it.name().to_owned()).collect()
        };
        // Templates of other names bring their own pod template.
        let is_renamed = names(&manifest) != names(write.before);
        for field in ["template", "replicas"].into_iter().skip(is_renamed.into()) {
            let (kept, live) = (&manifest["spec"][field], &write.before["spec"][field]);
            ensure!(kept == live, "the journal has {field} {kept}, but the set has {live}");
        }
    }
    Ok(())
}

fn journals_outlive_terminating_sets(write: &Write) -> Result<()> {
    // A recovery can begin after a person has deleted the rewrite's journal. Its own has no copy of the set.
    let is_recovery = write.before["data"]["recovery.json"].is_string();
    if write.request.method == "DELETE" && journalled_set(write.request).is_some() && !is_recovery {
        let set = &write.evidence.set;
        ensure!(!(set.is_terminating() && set.has_finalizer(FINALIZER)), "the set is still waiting for us");
    }
    Ok(())
}

fn foreign_finalizers_stay(write: &Write) -> Result<()> {
    for finalizer in write.before.items("/metadata/finalizers").iter().filter_map(Value::as_str) {
        ensure!(finalizer == FINALIZER || write.after.has_finalizer(finalizer), "it removes {finalizer}");
    }
    Ok(())
}

fn replicas_and_pod_templates_are_never_patched(write: &Write) -> Result<()> {
    if write.is("PATCH", SETS) {
        // Restoring field owners also removes what a deploy dropped while the program owned everything.
        let metadata = &write.request.body["metadata"];
        let restores_owners = metadata["managedFields"].is_array() && metadata["resourceVersion"].is_string();
        for field in ["/spec/replicas", "/spec/template"] {
            let only_removes = |before| is_within(write.after.pointer(field).unwrap_or(&Value::Null), before);
            if restores_owners
                && field == "/spec/template"
                && write.before.pointer(field).is_some_and(only_removes)
            {
                continue;
            }
            // Even the present value could undo a change made after the program's read.
            ensure!(
                !write.changes(field) && write.request.body.pointer(field).is_none(),
                "it writes {field}"
            );
        }
    }
    Ok(())
}

/// Whether `part` is `whole` with some fields or items taken out.
fn is_within(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Object(fields), _) => fields.iter().all(|(key, value)| is_within(value, &whole[key])),
        (Value::Array(some), Value::Array(all)) => {
            some.iter().all(|item| all.iter().any(|it| is_within(item, it)))
        }
        _ => part == whole,
    }
}

fn requests_are_lowered_only_after_a_final_error(write: &Write) -> Result<()> {
    let size = "/spec/resources/requests/storage";
    if write.request.resource == CLAIMS && write.after.bytes(size) < write.before.bytes(size) {
        let stage = write.before.text("/status/allocatedResourceStatuses/storage");
        let has_failed =
            stage.ends_with("Infeasible") || write.before.condition("ControllerResizeError").is_some();
        ensure!(has_failed, "it lowers a request of {}", write.before.text(size));
    }
    Ok(())
}

fn ownership_keys_are_never_added(write: &Write) -> Result<()> {
    if [CLAIMS, PODS].contains(&write.request.resource.as_str()) || journalled_set(write.request).is_some() {
        for map in ["labels", "annotations"] {
            for key in write.after["metadata"][map].as_object().into_iter().flat_map(|map| map.keys()) {
                let marks_ownership =
                    OWNERSHIP_KEYS.contains(&key.as_str()) || key.starts_with("meta.helm.sh/");
                let is_new = write.before["metadata"][map][key].is_null();
                ensure!(!marks_ownership || !is_new || is_inherited(write, map, key), "it adds {key}");
            }
        }
    }
    Ok(())
}

/// Whether the set's controller would have put the same label or annotation on a new claim, or the volume's former
/// claim had it.
fn is_inherited(write: &Write, map: &str, key: &str) -> bool {
    let (set, value) = (&write.evidence.set, &write.after["metadata"][map][key]);
    write.is("POST", CLAIMS)
        && (super::marks::read(&write.evidence.volume, "claimkeeper.io/saved-claim")[map][key] == *value
            || write.evidence.journals.iter().any(|it| super::removal_rules::has_saved(it, map, key, value))
            || write.evidence.claims.iter().any(|former| former["metadata"][map][key] == *value)
            || (map == "labels" && set["spec"]["selector"]["matchLabels"][key] == *value)
            || set.items("/spec/volumeClaimTemplates").iter().any(|it| it["metadata"][map][key] == *value))
}

fn only_opted_in_sets_are_touched(write: &Write) -> Result<()> {
    ensure!(!write.evidence.lacks_opt_in, "it concerns no set that has opted in");
    Ok(())
}
