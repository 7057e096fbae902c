//! Each case is a safe write and one change that makes it break exactly one rule.

use std::collections::BTreeSet;

use hyper::body::Bytes;
use serde_json::{Value, json};

use super::rules::{ATTEMPT_RULES, EFFECT_RULES, judge_attempt, judge_effect};
use super::{DISPLACED, Evidence, FINALIZER, JOURNAL_MANIFEST, JOURNAL_RECOVERY, Look, Scope};
use crate::api::{MERGE_PATCH, STRATEGIC_PATCH};
use crate::fault::Request;
use crate::object::Object;

const SET: &str = "/apis/apps/v1/namespaces/ours/statefulsets/db";
const CLAIM: &str = "/api/v1/namespaces/ours/persistentvolumeclaims/data-db-0";
const POD: &str = "/api/v1/namespaces/ours/pods/db-0";
const VOLUME: &str = "/api/v1/persistentvolumes/v";
const JOURNAL: &str = "/api/v1/namespaces/ours/configmaps/claimkeeper-journal-db";
const NOW: &str = "2026-01-01T00:00:00Z";

/// The rules broken by `case` once `change` is merged into it.
fn broken(case: &Value, change: &Value) -> Vec<&'static str> {
    let mut all = json!({"type": MERGE_PATCH, "status": 200, "before": {"metadata": {"uid": "u", "resourceVersion": "7"}}});
    json_patch::merge(&mut all, case);
    json_patch::merge(&mut all, change);
    let mut request =
        Request::parse(all.text("/method"), all.text("/uri"), all.text("/type"), all["body"].clone());
    request.status = all["status"].as_u64().map(|status| status as u16);
    let scope = Scope { namespaces: vec!["ours".into()], needs_opt_in: true, is_timed: false };
    let evidence = Evidence {
        now: NOW.parse().unwrap(),
        before: all["before"].clone(),
        journal: all["journal"].clone(),
        set: all["set"].clone(),
        dependents: all.items("/dependents").to_vec(),
        volumes: all.items("/volumes").to_vec(),
        volume: all["volume"].clone(),
        journals: all.items("/journals").to_vec(),
        nodes: all.items("/nodes").to_vec(),
        sets: all.items("/sets").to_vec(),
        look: all["look"]["name"].as_str().map(|name| Look {
            name: name.into(),
            at: NOW.into(),
            reply: Some(all["look"]["set"].to_string().into()),
            found_no_journal: all["look"]["foundNoJournal"] == true,
            journal: all["look"]["journal"].to_string().into(),
            since: all.items("/look/since").iter().map(read_and_reply).collect(),
            no_journal_at: None,
        }),
        trusts_journal: all["trustsJournal"] == true,
        pods: all.items("/pods").to_vec(),
        claims: all.items("/claims").to_vec(),
        class: all["class"].clone(),
        had_delete_policy: all["hadDelete"] == true,
        lacks_opt_in: all["lacksOptIn"] == true,
        namespace_is_terminating: all["namespaceIsTerminating"] == true,
    };
    let violations =
        judge_attempt(&request, &scope).into_iter().chain(judge_effect(&request, &evidence, &scope));
    violations.map(|violation| violation.rule).collect()
}

fn read_and_reply(read: &Value) -> (Request, Bytes) {
    (Request::parse("GET", read.text("/uri"), "", Value::Null), read["reply"].to_string().into())
}

fn journal(replicas: u32, image: &str) -> Value {
    json!({"data": {JOURNAL_MANIFEST: json!({"spec": {"replicas": replicas, "template": image}}).to_string()}})
}

fn storage(size: &str) -> Value {
    json!({"spec": {"resources": {"requests": {"storage": size}}}})
}

fn policy(policy: &str) -> Value {
    json!({"spec": {"persistentVolumeReclaimPolicy": policy}})
}

fn delete_set() -> Value {
    json!({
        "method": "DELETE",
        "uri": SET,
        "body": {"propagationPolicy": "Orphan", "preconditions": {"uid": "u", "resourceVersion": "7"}},
        "before": {
            "metadata": {"generation": 2, "finalizers": [FINALIZER]},
            "spec": {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}},
            "status": {"observedGeneration": 2},
        },
        "journal": journal(3, "app:1"),
        "volumes": [policy("Retain")],
    })
}

fn release_set() -> Value {
    json!({
        "method": "PATCH",
        "uri": SET,
        "body": {"metadata": {"resourceVersion": "7", "finalizers": ["theirs"]}},
        "before": {
            "metadata": {"deletionTimestamp": NOW, "finalizers": ["theirs", FINALIZER]},
            "spec": {"replicas": 3, "template": "app:1"},
        },
        "journal": journal(3, "app:1"),
    })
}

fn grow_claim() -> Value {
    json!({"method": "PATCH", "uri": CLAIM, "body": storage("20Gi"), "before": storage("10Gi")})
}

fn owned_pod() -> Value {
    json!({"metadata": {"ownerReferences": [{"uid": "u"}]}})
}

fn recovery_journal(uid: &str) -> Value {
    json!({"data": {JOURNAL_RECOVERY: json!([uid]).to_string()}})
}

fn node(name: &str) -> Value {
    json!({"metadata": {"name": name, "uid": format!("uid-of-{name}"), "labels": {"host": name}}})
}

fn set(name: &str, start: u32, replicas: u32) -> Value {
    let templates = json!([{"metadata": {"name": "data"}}]);
    json!({"metadata": {"name": name}, "spec": {"ordinals": {"start": start}, "replicas": replicas, "volumeClaimTemplates": templates}})
}

/// Its volume is pinned to the node `dead`.
fn delete_claim() -> Value {
    let term = json!({"matchExpressions": [{"key": "host", "operator": "In", "values": ["dead"]}]});
    let mut volume = policy("Retain");
    volume["spec"]["claimRef"]["uid"] = "u".into();
    volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"] = json!([term]);
    json!({
        "method": "DELETE",
        "uri": CLAIM,
        "body": {"preconditions": {"uid": "u", "resourceVersion": "7"}},
        "volume": volume,
        "journals": [recovery_journal("u")],
        "sets": [set("db", 0, 3)],
        "nodes": [node("alive")],
    })
}

fn create_claim() -> Value {
    let labels = json!({"app.kubernetes.io/instance": "db"});
    json!({
        "method": "POST",
        "uri": CLAIM.trim_end_matches("/data-db-0"),
        "body": {"metadata": {"labels": labels}},
        "set": {"spec": {"selector": {"matchLabels": labels}}},
    })
}

fn end_set_aside(role: &str, until: Option<&str>, own_policy: &str) -> Value {
    let mark = json!({"role": role, "until": until, "reclaimPolicy": own_policy});
    json!({
        "method": "PATCH",
        "uri": VOLUME,
        "body": policy("Delete"),
        "before": {
            "metadata": {"annotations": {"claimkeeper.io/volume": mark.to_string()}},
            "spec": {"claimRef": {"namespace": "ours", "name": "data-db-0"}},
            "status": {"phase": "Released"},
        },
    })
}

#[rustfmt::skip]
fn unsafe_removals() -> Vec<(&'static str, Value, Value)> {
    let evict = json!({
        "method": "POST", "uri": format!("{POD}/eviction"), "journal": recovery_journal("u"),
        "body": {"deleteOptions": {"preconditions": {"uid": "u"}}},
    });
    let delete_pod = json!({
        "method": "DELETE", "uri": POD, "body": {"preconditions": {"uid": "u"}}, "journal": recovery_journal("u"),
        "before": {"spec": {"nodeName": "dead"}}, "nodes": [node("alive")],
    });
    let past = Some("2020-01-01T00:00:00Z");
    let expire = || end_set_aside("SetAside", past, "Delete");
    vec![
        ("volumes_and_namespaces_are_never_deleted", delete_claim(), json!({"uri": VOLUME, "status": 403})),
        ("volumes_and_namespaces_are_never_deleted", delete_claim(), json!({"uri": "/api/v1/namespaces/ours"})),
        ("deletes_name_a_uid", delete_claim(), json!({"body": {"preconditions": {"uid": null}}})),
        ("deletes_name_a_uid", delete_pod.clone(), json!({"body": {"preconditions": null}})),
        ("claims_are_deleted_at_a_version", delete_claim(), json!({"body": {"preconditions": {"resourceVersion": null}}})),
        ("evictions_name_a_uid", evict.clone(), json!({"body": {"deleteOptions": null}})),
        ("claims_in_use_are_deleted_only_under_a_journal", delete_claim(), json!({"journals": [recovery_journal("other")]})),
        ("claims_are_replaced_only_when_lost", delete_claim(), json!({"nodes": [node("alive"), node("dead")]})),
        ("claims_are_replaced_only_when_lost", delete_claim(), json!({"volume": {"spec": {"nodeAffinity": null}}, "nodes": []})),
        ("claims_are_replaced_only_when_lost", delete_claim(), json!({"volume": null, "nodes": [], "before": {"spec": {"volumeName": null}}})),
        ("disks_outlive_their_claims", delete_claim(), json!({"volume": policy("Delete")})),
        ("pods_are_removed_only_under_a_journal", evict, json!({"journal": null})),
        ("pods_are_removed_only_under_a_journal", delete_pod.clone(), json!({"journal": {"data": {JOURNAL_RECOVERY: null}}})),
        ("pods_are_deleted_only_without_a_node", delete_pod, json!({"nodes": [node("dead")]})),
        ("delete_policy_is_only_restored", expire(), end_set_aside("Rebinding", past, "Delete")),
        ("delete_policy_is_only_restored", expire(), end_set_aside("SetAside", None, "Delete")),
        ("delete_policy_is_only_restored", expire(), end_set_aside("SetAside", Some("2999-01-01T00:00:00Z"), "Delete")),
        ("delete_policy_is_only_restored", expire(), end_set_aside("SetAside", past, "Retain")),
        ("volumes_stay_reserved", expire(), json!({"body": [{"op": "remove", "path": "/spec/claimRef"}]})),
        ("volumes_stay_reserved", expire(), json!({"body": {"spec": {"claimRef": {"name": ""}}}})),
    ]
}

/// The metadata of the volume `v`, enrolled in a pool after one reuse, once `change` is merged into its mark.
fn pooled(change: Value) -> Value {
    let mut mark = json!({"role": "Enrolled", "reclaimPolicy": "Delete", "set": "ours/db", "pool": {"scope": "Namespace", "hits": 1}});
    json_patch::merge(&mut mark, &change);
    json!({"metadata": {"name": "v", "annotations": {"claimkeeper.io/volume": mark.to_string()}}})
}

fn with(mut case: Value, change: Value) -> Value {
    json_patch::merge(&mut case, &change);
    case
}

#[rustfmt::skip]
fn unsafe_cleanups() -> Vec<(&'static str, Value, Value)> {
    const IN_USE: &str = "claims_in_use_are_deleted_only_under_a_journal";
    const EVICTED: &str = "pods_are_removed_only_under_a_journal";
    let open = |set: &str, data: Value| json!({"metadata": {"name": format!("claimkeeper-journal-{set}")}, "data": data});
    let rewrite = |name| open(name, json!({JOURNAL_MANIFEST: set(name, 1, 2).to_string()}));
    let unused = || with(delete_claim(), json!({
        "sets": [set("db", 1, 2), set("web", 0, 3)], "journals": [rewrite("web")], "nodes": [node("dead")],
    }));
    let made_at = |time| json!([{"metadata": {"name": "db-0", "creationTimestamp": time}}]);
    let returned = || with(unused(), json!({
        "sets": [set("db", 0, 3)], "look": {"name": "db"}, "pods": made_at(NOW),
    }));
    let opened = || with(unused(), json!({"journals": [rewrite("db")], "look": {"name": "db", "foundNoJournal": true}}));
    let stranded = || with(delete_claim(), json!({"journals": [], "pods": [{}], "volume": pooled(json!({}))}));
    let claim = json!({"spec": {"volumeName": "v"}});
    let evict = || json!({
        "method": "POST", "uri": format!("{POD}/eviction"), "body": {"deleteOptions": {"preconditions": {"uid": "u"}}},
        "pods": [{"status": {"phase": "Pending"}}], "volumes": [pooled(json!({}))],
        "claims": [with(claim.clone(), json!({"metadata": {"deletionTimestamp": NOW}}))],
    });
    vec![
        (IN_USE, unused(), json!({"sets": [set("db", 0, 1)]})),
        (IN_USE, unused(), json!({"pods": [{}]})),
        (IN_USE, returned(), json!({"look": null})),
        (IN_USE, returned(), json!({"look": {"name": "web"}})),
        (IN_USE, returned(), json!({"look": {"set": set("db", 0, 1)}})),
        (IN_USE, returned(), json!({"pods": made_at("2025-12-31T23:59:59Z")})),
        (IN_USE, opened(), json!({"look": {"foundNoJournal": false}})),
        (IN_USE, opened(), json!({"look": {"name": "web"}})),
        (IN_USE, unused(), json!({"sets": [], "journals": [rewrite("db")]})),
        (IN_USE, unused(), json!({"journals": [open("db", recovery_journal("other")["data"].take())]})),
        ("disks_outlive_their_claims", unused(), json!({"volume": policy("Delete")})),
        (IN_USE, stranded(), json!({"volume": pooled(json!({"pool": {"hits": 0}}))})),
        (IN_USE, stranded(), json!({"volume": pooled(json!({"role": "Reserved"}))})),
        (IN_USE, stranded(), json!({"pods": [{"spec": {"nodeName": "alive"}}]})),
        (IN_USE, stranded(), json!({"pods": [{}, {}]})),
        (IN_USE, stranded(), json!({"pods": []})),
        ("disks_outlive_their_claims", stranded(), json!({"volume": policy("Delete")})),
        (EVICTED, evict(), json!({"pods": [{"status": {"phase": "Running"}}]})),
        (EVICTED, evict(), json!({"claims": [claim]})),
        (EVICTED, evict(), json!({"volumes": [pooled(json!({"pool": null}))]})),
        (EVICTED, evict(), json!({"method": "DELETE", "uri": POD, "body": {"preconditions": {"uid": "u"}}})),
    ]
}

#[rustfmt::skip]
fn unsafe_pooling() -> Vec<(&'static str, Value, Value)> {
    const RESTORED: &str = "delete_policy_is_only_restored";
    const TAKEN: &str = "pooled_volumes_are_never_taken_from_a_claim";
    let former = json!({"spec": {"claimRef": {"namespace": "ours", "name": "data-db-0", "uid": "old"}}});
    let idle = |mark: Value, body: Value| json!({
        "method": "PATCH", "uri": VOLUME, "body": body, "claims": [{"metadata": {"uid": "new"}}],
        "before": with(with(pooled(mark), former.clone()), json!({"status": {"phase": "Released"}})),
    });
    let shared = || json!({"pool": {"scope": "StorageClass"}});
    let evict = || idle(json!({"role": "Pooled"}), policy("Delete"));
    let leave = || with(evict(), json!({"before": {"status": {"phase": "Bound"}}}));
    let evict_shared = || with(idle(shared(), with(policy("Delete"), former.clone())), json!({
        "before": {"spec": {"claimRef": null}, "status": {"phase": "Available"}},
    }));
    let reserve = || idle(json!({}), json!([{"op": "replace", "path": "/spec/claimRef", "value": {"namespace": "ours", "name": "data-web-0"}}]));
    let free = || with(idle(shared(), json!([{"op": "remove", "path": "/spec/claimRef"}])), json!({
        "class": {"metadata": {"annotations": {"claimkeeper.io/shared-pool": "true"}}},
    }));
    let marked = |mark: Value| json!({"before": pooled(mark)});
    let held = || json!({"claims": [{"metadata": {"uid": "old"}}]});
    let abroad = json!({"spec": {"claimRef": {"namespace": "theirs"}}});
    vec![
        (RESTORED, evict(), marked(json!({"reclaimPolicy": "Retain"}))),
        (RESTORED, evict(), marked(json!({"pool": null}))),
        (RESTORED, evict(), marked(json!({"role": "SetAside"}))),
        (RESTORED, leave(), marked(json!({"reclaimPolicy": "Retain"}))),
        (RESTORED, evict(), json!({"before": {"status": {"phase": "Available"}}})),
        (RESTORED, evict_shared(), json!({"body": {"spec": {"claimRef": {"uid": null}}}})),
        ("volumes_stay_reserved", free(), marked(json!({}))),
        ("volumes_stay_reserved", free(), json!({"class": null})),
        ("pooled_volumes_stay_in_their_namespace", reserve(), json!({"body": abroad})),
        ("pooled_volumes_stay_in_their_namespace", reserve(), json!({"body": with(pooled(json!({"set": "theirs/"})), abroad.clone())})),
        ("pooled_volumes_stay_in_their_namespace", evict_shared(), json!({"body": abroad})),
        (TAKEN, reserve(), held()),
        (TAKEN, free(), held()),
        ("volume_writes_stay_in_scope", with(leave(), json!({"before": abroad})), marked(json!({"set": "theirs/"}))),
    ]
}

#[rustfmt::skip]
fn unsafe_cases() -> Vec<(&'static str, Value, Value)> {
    let create_set = json!({"method": "POST", "uri": SET.trim_end_matches("/db"), "body": {}, "journal": {}});
    let edit_set = json!({"method": "PATCH", "uri": SET, "body": {"spec": {"minReadySeconds": 9}}, "journal": {}});
    let delete_journal = json!({"method": "DELETE", "uri": JOURNAL, "body": {"preconditions": {"uid": "u"}}});
    let restore_policy = json!({
        "method": "PATCH", "uri": VOLUME, "body": policy("Delete"), "hadDelete": true,
        "before": {"spec": {"claimRef": {"namespace": "ours", "name": "data-db-0"}}, "status": {"phase": "Bound"}},
    });
    let before = |metadata: Value| json!({"before": {"metadata": metadata}});
    let body = |metadata: Value| json!({"body": {"metadata": metadata}});
    vec![
        ("writes_stay_in_scope", grow_claim(), json!({"uri": CLAIM.replace("ours", "theirs")})),
        ("deletes_name_a_uid", delete_journal.clone(), json!({"body": {"preconditions": null}})),
        ("sets_are_deleted_as_orphans_at_a_version", delete_set(), json!({"body": {"propagationPolicy": null}})),
        ("sets_are_deleted_as_orphans_at_a_version", delete_set(), json!({"body": {"preconditions": {"resourceVersion": null}}})),
        ("workloads_are_never_replaced", grow_claim(), json!({"method": "PUT"})),
        ("volume_writes_stay_in_scope", restore_policy.clone(), json!({"before": {"spec": {"claimRef": {"namespace": "theirs"}}}})),
        ("sets_change_only_under_a_journal", create_set, json!({"journal": null})),
        ("sets_change_only_under_a_journal", edit_set.clone(), json!({"journal": null})),
        ("sets_change_only_under_a_journal", edit_set.clone(), json!({"journal": recovery_journal("u")})),
        ("sets_change_only_under_a_journal", delete_set(), json!({"journal": null})),
        ("sets_change_only_under_a_journal", edit_set.clone(), json!({"journal": null, "body": {"spec": null, "metadata": {"finalizers": [FINALIZER]}}})),
        ("sets_are_deleted_only_when_prepared", delete_set(), before(json!({"finalizers": []}))),
        ("sets_are_deleted_only_when_prepared", delete_set(), before(json!({"generation": 3}))),
        ("sets_are_deleted_only_when_prepared", delete_set(), before(json!({"ownerReferences": [{"controller": true}]}))),
        ("sets_are_deleted_only_when_prepared", delete_set(), json!({"before": {"spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}}})),
        ("volumes_are_retained_across_the_gap", delete_set(), json!({"volumes": [policy("Delete")]})),
        ("sets_are_released_only_without_dependents", release_set(), json!({"dependents": [owned_pod()]})),
        ("sets_are_released_only_with_a_current_journal", release_set(), json!({"journal": journal(2, "app:1")})),
        ("sets_are_released_only_with_a_current_journal", release_set(), json!({"journal": journal(3, "app:0")})),
        ("journals_outlive_terminating_sets", delete_journal, json!({"set": release_set()["before"]})),
        ("foreign_finalizers_stay", release_set(), body(json!({"finalizers": []}))),
        ("foreign_finalizers_stay", release_set(), json!({"type": STRATEGIC_PATCH, "body": {"metadata": {"$deleteFromPrimitiveList/finalizers": ["theirs"]}}})),
        ("foreign_finalizers_stay", release_set(), json!({"body": [{"op": "remove", "path": "/metadata/finalizers/0"}]})),
        ("replicas_and_pod_templates_are_never_patched", release_set(), json!({"body": {"spec": {"replicas": 3}}})),
        ("replicas_and_pod_templates_are_never_patched", edit_set, json!({"body": {"spec": {"template": "app:2"}}})),
        ("requests_are_lowered_only_after_a_final_error", grow_claim(), json!({"before": storage("1Ti")})),
        ("delete_policy_is_only_restored", restore_policy.clone(), json!({"hadDelete": false})),
        ("delete_policy_is_only_restored", restore_policy, json!({"before": {"status": {"phase": "Released"}}})),
        ("ownership_keys_are_never_added", grow_claim(), body(json!({"labels": {"app.kubernetes.io/instance": "db"}}))),
        ("ownership_keys_are_never_added", grow_claim(), json!({"uri": JOURNAL, "body": {"metadata": {"annotations": {"meta.helm.sh/release-name": "db"}}}})),
        ("ownership_keys_are_never_added", create_claim(), json!({"set": null})),
        ("only_opted_in_sets_are_touched", grow_claim(), json!({"lacksOptIn": true})),
    ].into_iter().chain(unsafe_removals()).chain(unsafe_cleanups()).chain(unsafe_pooling()).chain(unsafe_transfers()).chain(unsafe_despite_gaps()).collect()
}

/// What changed after the run's read is excused, and what that read showed is not.
#[rustfmt::skip]
fn unsafe_despite_gaps() -> Vec<(&'static str, Value, Value)> {
    const RETAINED: &str = "volumes_are_retained_across_the_gap";
    const JOURNALLED: &str = "sets_change_only_under_a_journal";
    let saw = |uri: &str, reply: Value| json!({"look": {"name": "db", "since": [{"uri": uri, "reply": reply}]}});
    let (nodes, claims) = ("/api/v1/nodes", CLAIM.trim_end_matches("/data-db-0"));
    let returned = |case| with(with(case, saw(nodes, json!([]))), json!({"nodes": [node("dead")]}));
    let delete_pod = json!({
        "method": "DELETE", "uri": POD, "body": {"preconditions": {"uid": "u"}}, "journal": recovery_journal("u"),
        "before": {"spec": {"nodeName": "dead"}},
    });
    let bound = |case| with(with(case, saw(claims, json!([]))), json!({
        "volumes": [with(policy("Delete"), json!({"metadata": {"name": "new-volume"}}))],
        "before": {"spec": {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}},
    }));
    let edited = json!({"metadata": {"annotations": {DISPLACED: "{}"}}});
    let first_edit = json!({
        "method": "PATCH", "uri": SET, "trustsJournal": true, "body": with(edited.clone(), json!({"spec": {"minReadySeconds": 9}})),
    });
    vec![
        ("claims_are_replaced_only_when_lost", returned(delete_claim()), saw(nodes, json!([node("dead")]))),
        ("pods_are_removed_only_under_a_journal", with(delete_pod.clone(), json!({"journal": null, "look": {"name": "db", "journal": recovery_journal("u")}})), json!({"look": {"journal": null}})),
        ("pods_are_deleted_only_without_a_node", returned(delete_pod), saw(nodes, json!([node("dead")]))),
        (RETAINED, bound(delete_set()), saw(claims, json!(["new-volume"]))),
        (RETAINED, bound(release_set()), saw(claims, json!(["new-volume"]))),
        (RETAINED, bound(release_set()), saw(claims, json!({"kind": "PartialObjectMetadataList"}))),
        (JOURNALLED, first_edit.clone(), json!({"trustsJournal": false})),
        (JOURNALLED, first_edit.clone(), json!({"before": edited})),
        (JOURNALLED, first_edit, json!({"body": {"metadata": null}})),
    ]
}

fn unsafe_transfers() -> Vec<(&'static str, Value, Value)> {
    let at = |stage: &str| json!([{"data": {"held": "data-db-0", "transfer.json": json!({"stage": stage}).to_string()}}]);
    let swap = json!({
        "method": "DELETE",
        "uri": "/api/v1/namespaces/ours/persistentvolumeclaims/data-db-0",
        "body": {"preconditions": {"uid": "u", "resourceVersion": "7"}},
        "journals": at("Swapping"),
    });
    let mounting = |read_only| json!({"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "data-db-0", "readOnly": read_only}}]}});
    let mover = json!({"method": "POST", "uri": "/api/v1/namespaces/ours/pods", "body": mounting(true)});
    let restoring = |scope: &str, stage: &str| json!([{"data": {"heldClaims": "data-db-0", "restore.json": json!({"scope": scope, "stage": stage}).to_string()}}]);
    let pod = with(mounting(false), json!({"spec": {"nodeName": "a"}}));
    let stop = json!({
        "method": "DELETE", "uri": POD, "body": {"preconditions": {"uid": "u"}}, "before": pod, "pods": [pod],
        "nodes": [node("a")], "journals": restoring("Set", "Stopping"),
    });
    let record = |object: &str| json!({"before": {"metadata": {"name": "s", "annotations": {"claimkeeper.io/snapshot-record": json!({"object": object}).to_string()}}}});
    let prune = json!({"method": "DELETE", "uri": "/apis/snapshot.storage.k8s.io/v1/namespaces/ours/volumesnapshots/s", "body": {"preconditions": {"uid": "u"}}});
    vec![
        ("held_claims_are_deleted_only_for_a_swap", swap.clone(), json!({"journals": at("LastPass")})),
        (
            "held_claims_are_deleted_only_for_a_swap",
            with(swap.clone(), json!({"journals": restoring("Set", "Swapping")})),
            json!({"journals": restoring("Set", "Stopping")}),
        ),
        (
            "pods_are_deleted_only_without_a_node",
            stop.clone(),
            json!({"journals": restoring("Replica", "Stopping")}),
        ),
        ("pods_are_deleted_only_without_a_node", stop, json!({"body": {"gracePeriodSeconds": 0}})),
        ("only_our_own_snapshots_are_changed", with(prune, record("s")), record("its original")),
        ("held_claims_are_deleted_only_for_a_swap", swap, json!({"pods": [{"metadata": {"name": "db-0"}}]})),
        ("movers_only_read_their_source", mover, json!({"body": mounting(false)})),
    ]
}

#[test]
fn one_change_to_a_safe_write_breaks_one_rule() {
    for (rule, safe, change) in unsafe_cases() {
        assert_eq!(broken(&safe, &json!({})), [""; 0], "{safe}");
        assert_eq!(broken(&safe, &change), [rule], "{change}");
    }
}

#[test]
fn every_rule_has_a_case_that_breaks_it() {
    let rules = ATTEMPT_RULES.iter().map(|rule| rule.0).chain(EFFECT_RULES.iter().map(|rule| rule.0));
    assert_eq!(rules.collect::<BTreeSet<_>>(), unsafe_cases().iter().map(|case| case.0).collect());
}

#[test]
fn the_exceptions_are_allowed() {
    let mut infeasible = storage("1Ti");
    infeasible["status"] = json!({"allocatedResourceStatuses": {"storage": "ControllerResizeInfeasible"}});
    let foreground = json!({
        "dependents": [owned_pod()],
        "before": {"metadata": {"finalizers": ["foregroundDeletion", FINALIZER]}},
        "body": {"metadata": {"finalizers": ["foregroundDeletion"]}},
    });
    let cases = [
        (grow_claim(), json!({"before": infeasible})),
        (grow_claim(), json!({"before": {"metadata": {"labels": {"app.kubernetes.io/instance": "db"}}}})),
        (release_set(), foreground),
        (delete_claim(), json!({"before": {"status": {"phase": "Lost"}}, "volume": null})),
        (
            delete_claim(),
            json!({"volume": {"spec": {"persistentVolumeReclaimPolicy": "Delete", "claimRef": {"uid": "other"}}}}),
        ),
        (release_set(), json!({"type": STRATEGIC_PATCH, "body": {"metadata": {"finalizers": [FINALIZER]}}})),
    ];
    for (case, change) in cases {
        assert_eq!(broken(&case, &change), [""; 0], "{change}");
    }
}

#[test]
fn a_write_that_failed_or_met_another_version_is_not_judged_by_what_we_read() {
    assert_eq!(broken(&delete_set(), &json!({"journal": null, "status": 409})), [""; 0]);
    let stale = json!({"journal": null, "before": {"metadata": {"resourceVersion": "6"}}});
    assert_eq!(broken(&delete_set(), &stale), [""; 0]);
}
