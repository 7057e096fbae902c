//! Every name that Claimkeeper writes into a cluster, and the keys of others that it must respect.

pub const PREFIX: &str = "claimkeeper.io/";
pub const FIELD_MANAGER: &str = "claimkeeper";

/// Label on a set or a claim: "true" opts it in, and "false" keeps it out whatever a policy says.
pub const MANAGED: &str = "claimkeeper.io/managed";
/// Annotation on a set, a standalone claim or a migration: any value but "false" stops new work.
pub const PAUSED: &str = "claimkeeper.io/paused";
/// Annotation on a set or a standalone claim: "true" allows a step that is both over tenfold and over 1Ti.
pub const ALLOW_LARGE: &str = "claimkeeper.io/allow-large";
/// Annotation on a standalone claim: "true" lets it grow although its manager is known to break on that.
pub const ALLOW_GROWTH: &str = "claimkeeper.io/allow-growth";
/// Label on a namespace: the operator that it belongs to.
pub const SHARD: &str = "claimkeeper.io/shard";

/// Annotation on a set: the claim templates that a deploy asked for, until they are rewritten.
pub const WANTED_TEMPLATES: &str = "claimkeeper.io/wanted-templates";
/// Annotation on a set: the change of its templates' names that undoes its last one, and so needs no further consent.
pub const UNDO_TEMPLATES: &str = "claimkeeper.io/undo-templates";
/// Annotation on a claim: the changes that another writer kept undoing, which are no longer made.
pub const CONTESTED: &str = "claimkeeper.io/contested";
/// Annotation on a ControllerRevision while its set is absent: the digest of the journal.
pub const SEAL: &str = "claimkeeper.io/seal";
/// Annotation on the binding of the admission policy: since when it has guarded journals.
pub const IN_FORCE: &str = "claimkeeper.io/in-force";
/// Annotation on a claim whose volume is lost: since when.
pub const LOST: &str = "claimkeeper.io/lost";
/// Annotation on a set during a replacement or after a hold, which only serves to wake its controller.
pub const WAKE: &str = "claimkeeper.io/wake";
/// Annotation on a claim: the set and the policy that it belongs to, and since when it is unused.
pub const MEMBER: &str = "claimkeeper.io/member";
/// Annotation on a claim: no policy deletes it. The value [`UNTIL_USED`] is removed once a replica needs the claim.
pub const KEEP: &str = "claimkeeper.io/keep";
pub const UNTIL_USED: &str = "until-used";
/// Annotation on a claim or volume that only changes its resourceVersion, so that a concurrent write fails.
pub const FENCE: &str = "claimkeeper.io/fence";
/// Annotation on a new claim: why it got no volume from its pool.
pub const POOL_MISS: &str = "claimkeeper.io/pool-miss";
/// Annotation on a StorageClass: "true" lets pools open their idle volumes to any claim of the class.
pub const SHARED_POOL: &str = "claimkeeper.io/shared-pool";
/// Annotation on a claim: the autoscaler's floor and last step.
pub const AUTOSCALE: &str = "claimkeeper.io/autoscale";
/// Annotations on a migration. The first lifts its `pauseAfter`.
pub const RESUMED: &str = "claimkeeper.io/resumed";
pub const ABORT: &str = "claimkeeper.io/abort";
pub const ROLLBACK: &str = "claimkeeper.io/rollback";
/// Label on the pods and claims that a migration creates, which exempts them from the admission policy that keeps the
/// replica down. Its value is the journal's `id`.
pub const TRANSFER: &str = "claimkeeper.io/transfer";
/// Label on a VolumeMigration that a command has made: the name of its campaign, for selecting them all.
pub const CAMPAIGN: &str = "claimkeeper.io/campaign";
/// Annotation on the pod that receives a copy over the network: the fingerprint of the one sender that it listens to.
pub const SENDER: &str = "claimkeeper.io/sender";
/// The value of [`TRANSFER`] on the claim of a renamed template, until it has its volume.
pub const RENAME: &str = "rename";
/// Annotation on a claim: the size for which its pod was stopped without the disk growing, so that the pod is not
/// stopped again.
pub const RESTARTED: &str = "claimkeeper.io/restarted";
/// Annotation on a set: the window or the hooks that a person has waived for the offline growth at hand.
pub const WAIVED: &str = "claimkeeper.io/waived";
/// Label on a CronJob: "true" lets a policy name it as a hook.
pub const HOOK: &str = "claimkeeper.io/hook";
/// Label on the Job of a hook, and on its pods: the point at which it runs.
pub const HOOK_POINT: &str = "claimkeeper.io/hook-point";
/// Label on the dry runs that show whether admission is in force.
pub const PROBE: &str = "claimkeeper.io/probe";
/// Label on a journal; its value names the kind of operation.
pub const JOURNAL: &str = "claimkeeper.io/journal";
/// Finalizer that holds a deleted set until its journal is up to date.
pub const REWRITE_FINALIZER: &str = "claimkeeper.io/rewrite";
/// Annotation on a set during a rewrite: the values that were changed, and who owned them.
pub const DISPLACED: &str = "claimkeeper.io/displaced";
/// Annotation on a claim: the labels and annotations that Claimkeeper added, and may so remove.
pub const ADDED_KEYS: &str = "claimkeeper.io/added-keys";
/// Annotation on a volume whose reclaim policy Claimkeeper has changed.
pub const VOLUME_MARK: &str = "claimkeeper.io/volume";
/// Annotation on a volume whose claim Claimkeeper has deleted: that claim's labels, annotations and spec.
pub const SAVED_CLAIM: &str = "claimkeeper.io/saved-claim";
/// Annotation on a migration: the UID that it had when the operator took it up.
pub const TAKEN_UP: &str = "claimkeeper.io/taken-up";
/// Annotation on a claim: the migrations that have finished with it.
pub const MIGRATED: &str = "claimkeeper.io/migrated";

/// Annotation on a claim: its last changes.
pub const HISTORY: &str = "claimkeeper.io/history";

/// Label on a VolumeSnapshot or a VolumeGroupSnapshot: the name of the snapshot that it is part of.
pub const SNAPSHOT: &str = "claimkeeper.io/snapshot";
/// Label on the same: the set or the standalone claim that it was taken of.
pub const SNAPSHOT_OF: &str = "claimkeeper.io/snapshot-of";
/// Annotation on a VolumeSnapshot: why it was taken, and what its claim was.
pub const SNAPSHOT_RECORD: &str = "claimkeeper.io/snapshot-record";
/// Annotation on a VolumeSnapshotClass: what its driver's snapshots cannot do, separated by commas.
pub const SNAPSHOT_LIMITS: &str = "claimkeeper.io/snapshot-limits";
/// Label on a claim that `snapshot clone` has made: the name of the snapshot.
pub const CLONED_FROM: &str = "claimkeeper.io/cloned-from";

/// What the annotations of pvc-autoresizer and of Volume-Autoscaler start with.
pub const AUTORESIZER_PREFIX: &str = "resize.topolvm.io/";
pub const VOLUME_AUTOSCALER_PREFIX: &str = "volume.autoscaler.kubernetes.io/";

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// On a claim of an in-tree volume, the CSI driver that resizes it. Any change to it makes a resizer try again at once.
pub const RESIZER: &str = "volume.kubernetes.io/storage-resizer";
pub const BETA_STORAGE_CLASS: &str = "volume.beta.kubernetes.io/storage-class";

/// Keys by which a deploy tool recognises its own objects. On a claim they would get it pruned.
const OWNERSHIP: [&str; 13] = [
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "argocd.argoproj.io/instance",
    "argocd.argoproj.io/installation-id",
    "argocd.argoproj.io/tracking-id",
    "helm.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/namespace",
    "kapp.k14s.io/app",
    "kapp.k14s.io/association",
    "kustomize.toolkit.fluxcd.io/name",
    "kustomize.toolkit.fluxcd.io/namespace",
    "meta.helm.sh/release-name",
    "meta.helm.sh/release-namespace",
];

/// Whether a label or annotation may be copied to an existing claim.
pub fn is_copyable(key: &str) -> bool {
    is_users(key) && !marks_ownership(key)
}

/// Whether a deploy tool recognises its own objects by this key.
pub fn marks_ownership(key: &str) -> bool {
    OWNERSHIP.contains(&key)
}

/// Whether a key belongs to neither Kubernetes nor Claimkeeper.
pub fn is_users(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let within = |parent: &str| domain.strip_suffix(parent).is_some_and(|d| d.is_empty() || d.ends_with('.'));
    // The recommended `app.kubernetes.io` labels are the user's to set, despite their domain.
    let reserved = (within("kubernetes.io") || within("k8s.io")) && domain != "app.kubernetes.io";
    !reserved && !within("claimkeeper.io")
}

#[cfg(test)]
mod tests {
    use super::is_copyable;

    #[test]
    fn users_keys_are_copied_and_reserved_ones_are_not() {
        for key in ["backup", "helm.sh/chart", "app.kubernetes.io/version", "notkubernetes.io/x"] {
            assert!(is_copyable(key), "{key}");
        }
        for key in [
            "volume.kubernetes.io/selected-node",
            "kubernetes.io/x",
            "snapshot.storage.k8s.io/x",
            "claimkeeper.io/added-keys",
            "app.kubernetes.io/instance",
            "argocd.argoproj.io/tracking-id",
        ] {
            assert!(!is_copyable(key), "{key}");
        }
    }
}
