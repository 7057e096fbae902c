//! One vocabulary for why something is or is not happening. The names are stable.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Span;

/// How a claim or set stands, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum State {
    /// Nothing is outstanding.
    Ready,
    /// Kubernetes or the storage driver is at work.
    Progressing,
    /// Something else must happen first, and normally will.
    Waiting,
    /// A change is wanted and possible, but has not been asked for.
    Outdated,
    /// It needs a person.
    Blocked,
}

macro_rules! reasons {
    ($($name:ident: $state:ident, $meaning:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Reason {
            $(#[doc = $meaning] $name,)*
        }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub fn state(self) -> State {
                match self {
                    $(Self::$name => State::$state,)*
                }
            }

            pub fn meaning(self) -> &'static str {
                match self {
                    $(Self::$name => $meaning,)*
                }
            }
        }
    };
}

reasons! {
    AtSize: Ready, "The claim has the wanted size.";
    LargerThanWanted: Ready, "The claim is larger than wanted. Sizes are floors, so it is left alone.";
    ClassDiffers: Ready, "The template names another storage class, which only new claims get.";
    FinishesAtNextMount: Ready, "The node finishes the resize when a pod next mounts the volume.";
    NotInUse: Ready, "The claim is unbound and no replica or pod needs it.";
    OptedOut: Ready, "The claim is labelled claimkeeper.io/managed=false, so the operator leaves it alone.";
    ClaimsOnly: Ready, "The template is left alone, as asked.";
    OwnedByController: Ready, "Another controller owns the set, so it is never re-created.";
    TrackedByGitOps: Ready, "Argo CD or Flux tracks the set, so its template is left to the manifest.";
    CheckSkipped: Ready, "A check could not be made with the caller's rights.";
    RolloutOverridden: Ready, "The template is rewritten during a rollout, as asked.";
    DeployWillFail: Ready, "The manifest changes an immutable field other than the claim templates.";
    GapEntered: Ready, "Someone else created or replaced the set while it was being re-created.";
    PodsRestarted: Ready, "Admission altered the pod template during a rewrite, which no dry run could show, so the pods restart.";
    PodsWillRestart: Ready, "Claim templates are added, removed or renamed, and this is what that does to the pods and their data.";
    RestoredFromBackup: Ready, "The object is a copy of an earlier one, as from a backup, so Claimkeeper does not act on it.";
    VolumeKept: Ready, "A volume stays Retain, because its claim is gone or about to go.";
    Settled: Ready, "Every claim and template that the policy governs is as wanted.";
    NoSets: Ready, "The policy governs no set and no standalone claim.";
    ClaimChanged: Ready, "The operator has sent a change to the claim.";
    TemplateRewritten: Ready, "The set has its new claim templates.";
    ClaimRebound: Ready, "A Lost claim was bound to its own volume again.";
    ClaimReplaced: Ready, "A lost claim was replaced by an empty one.";
    RecoveryDropped: Ready, "A replacement was called off, as when the volume has returned.";
    VolumeRestored: Ready, "A volume that was set aside has a claim again.";
    StillNamed: Ready, "The claim's set does not need it, but a pod or another workload names it.";
    NoPolicy: Ready, "The claim is unused, and no policy is known to cover it.";
    PolicyKeeps: Ready, "The claim is unused, and its policy keeps it.";
    MarkedKeep: Ready, "The claim is unused, and annotated to be kept.";
    UnusedWaiting: Ready, "The claim is unused, and goes once that has lasted for unused.after.";
    CleanupDue: Ready, "The claim is unused, and its policy has it go now.";
    ClaimDeleted: Ready, "An unused claim was deleted, and its volume set aside.";
    ClaimPooled: Ready, "A claim was deleted, and its volume waits in its pool.";
    VolumeEvicted: Ready, "An idle volume left its pool, and has its own reclaim policy again.";
    Autoscaled: Ready, "The autoscaler has asked for a larger size.";
    Migrated: Ready, "The claims are on their new volumes, and the old ones are set aside.";
    MigrationAborted: Ready, "The migration was called off. Replicas that had moved stay moved.";
    RolledBack: Ready, "The claims are on their old volumes again.";
    GrownOffline: Ready, "The pod was held down while the driver grew its disk, and is back.";
    VolumePurged: Ready, "A volume that was set aside has its own reclaim policy again, before its time was up.";
    SnapshotReady: Ready, "Every claim of a snapshot can be restored from it.";
    SnapshotDeleted: Ready, "A snapshot was deleted on request, or pruned.";
    SnapshotRestored: Ready, "The claims have the data of a snapshot, or their former volumes again, and what they had is set aside.";
    RestoreCalledOff: Ready, "The restore of a snapshot was called off, and every claim is on the volume that it had.";
    SnapshotCloned: Ready, "The claims of another set were made from a snapshot.";
    TemplateSmaller: Ready, "The claims are larger than their template, so a new replica would get less than the others.";
    SmallerThanPeers: Ready, "The claim is smaller than another replica's.";
    MigrationInProgress: Progressing, "A replica's volume is being measured, copied or replaced, and its pod is not held.";
    ReplicaHeld: Progressing, "One replica is held down while its volume is replaced or grown.";
    HookRunning: Progressing, "The Job of a hook is running, or a check has not passed yet and is tried again.";
    SnapshotInProgress: Progressing, "A snapshot is being cut, or is not ready yet.";
    RestoreInProgress: Progressing, "Claims are being given the data of a snapshot, or their former volumes.";
    RecoveryInProgress: Progressing, "A replica is being given its volume back, or a new one.";
    ResizeRequested: Progressing, "The claim asks for more, and the driver has not answered yet.";
    Resizing: Progressing, "The driver is growing the disk.";
    ResizeRetrying: Progressing, "The driver reported an error, and will try again.";
    FileSystemResizing: Progressing, "The node is finishing the resize on the mounted volume.";
    ModifyingAttributes: Progressing, "The driver is applying another attributes class.";
    RewriteInProgress: Progressing, "The set is being re-created with its new claim templates.";
    RemountInProgress: Progressing, "The replicas are being restarted, one at a time, onto the claims of added or renamed templates.";
    ClaimNotBound: Waiting, "The claim has no volume yet, and cannot be changed until it has.";
    RolloutInProgress: Waiting, "The template rewrite waits until every pod is on the current revision.";
    ControllerBehind: Waiting, "The StatefulSet controller has not caught up with the set.";
    OperationOpen: Waiting, "A journal records an operation that is not finished.";
    Paused: Waiting, "The set or its policy is paused.";
    DryRun: Waiting, "The policy or the operator is in a dry run.";
    RequestFailed: Waiting, "A request to the API server failed, and will be tried again.";
    NodeNotReady: Waiting, "The volume's node is NotReady, which is no proof of loss.";
    GracePeriod: Waiting, "The volume is lost, and has until the end of recovery.after to return.";
    PodStillReady: Waiting, "The volume is lost, but its pod is Ready and is not disrupted unasked.";
    PeersSettling: Waiting, "A replica is to be disrupted, and the others have not been Ready for long enough.";
    AwaitingTurn: Waiting, "Another replica is replaced or stopped first.";
    OutsideWindow: Waiting, "A running pod is to be stopped, and no window of its policy is open for long enough.";
    EvictionRefused: Waiting, "A disruption budget does not let the pod go at present.";
        MigrationQueued: Waiting, "The operator runs as many migrations as it may, or one of a campaign is at work on the same node.";
    MigrationOpen: Waiting, "A migration of the set is under way, and other work waits for it.";
    ClaimInUse: Waiting, "A pod other than the replica's own names the claim.";
    CoolingDown: Waiting, "The claim is due to grow, and its cooldown or maxStepsPerDay does not allow a step yet.";
    UsageUnknown: Waiting, "The claim's usage is missing, stale or ambiguous, so it is not grown.";
    PodUnschedulable: Waiting, "The scheduler has found no node for the claim's pod.";
    MountFailed: Waiting, "The claim is Bound, and its pod cannot attach or mount the volume.";
    SelectedNodeGone: Outdated, "The claim has no volume, and waits for one on a node that no longer exists.";
    GrowthDue: Outdated, "The claim is filling up, or is smaller than another replica's, and can grow.";
    RebindDue: Outdated, "The claim is Lost, but its own volume exists and can be bound again.";
    RecoveryDue: Outdated, "The volume is lost, and the policy allows its replacement now.";
    BelowWanted: Outdated, "The claim is smaller than wanted, and can grow.";
    CorrectionDue: Outdated, "The driver rejected the claim's request, and a lower size is now wanted.";
    MetadataDiffers: Outdated, "The claim lacks wanted labels or annotations.";
    AttributesDiffer: Outdated, "The claim has another attributes class than wanted.";
    TemplateDiffers: Outdated, "The set's claim templates are not the wanted ones.";
    ClassNotExpandable: Blocked, "The claim's storage class does not allow expansion.";
    NearlyFull: Blocked, "The claim uses more of its bytes or inodes than warnAbove.";
    AtCeiling: Blocked, "The claim is filling up, and has the largest size that its policy allows.";
    InodesFixed: Blocked, "The claim is running out of inodes, and growing it gave it no more.";
    StepIneffective: Blocked, "The autoscaler's last step gave the claim's filesystem no more room.";
    NotOptedIn: Blocked, "The work takes the operator, and the set has not opted in.";
    CannotMigrate: Blocked, "The migration cannot be carried out as it was asked for.";
    DoesNotFit: Blocked, "A replica's data does not fit its new volume with room to spare.";
    CopyFailed: Blocked, "The mover could not make a whole copy.";
    SnapshotsUnavailable: Blocked, "The cluster has no snapshot API, or no VolumeSnapshotClass for the claim's driver.";
    SnapshotFailed: Blocked, "A snapshot could not be taken, was not ready in time, or lacks one of its claims.";
    SnapshotOverdue: Blocked, "A run of the schedule has passed, and there is no whole, ready snapshot of it.";
    SnapshotInUse: Blocked, "A restore, a claim or a claim template still needs the snapshot.";
    CannotRestore: Blocked, "The snapshot cannot be restored or cloned as it was asked for, or the restore cannot be undone.";
    HookFailed: Blocked, "The Job of a hook failed, was refused or took too long.";
    HookMissing: Blocked, "A hook names no CronJob that is suspended and labelled as a hook.";
    DeadlinePassed: Blocked, "A step of an operation took longer than it may.";
    ClassMissing: Blocked, "The claim has no storage class, or the class of a claim or template does not exist.";
    ManagerForbidsGrowth: Blocked, "The claim's manager is known to stop working, or to delete it, once it has outgrown its manifest.";
    AnnotationInvalid: Blocked, "An annotation of another autoscaler has a value that cannot be read, so the claim does not grow.";
    QuotaExceeded: Blocked, "A ResourceQuota has no room for the growth.";
    LimitRangeExceeded: Blocked, "The wanted size is above the maximum of a LimitRange, or below its minimum.";
    StepTooLarge: Blocked, "The step is over tenfold and over 1Ti, which is usually a typing error.";
    WouldShrink: Blocked, "The size asked for is below that of every claim.";
    NameShared: Blocked, "Two sets produce this claim's name.";
    ResizeRejected: Blocked, "The driver refused the size for good.";
    NeedsDetach: Blocked, "The driver grows this disk only while no pod uses it.";
    AttributesRejected: Blocked, "The driver refused the attributes class, or the volume has no CSI driver to apply it.";
    AttributesClassMissing: Blocked, "The attributes class does not exist.";
    ClaimLost: Blocked, "The claim has lost its volume.";
    NodeGone: Blocked, "The claim's volume is pinned to a node that no longer exists.";
    TooFewPeers: Blocked, "The volume is lost, and too few other replicas are Ready to replace it unasked.";
    TooManyLost: Blocked, "More managed claims are lost at once than --max-lost, so none is replaced.";
    PoolRefused: Blocked, "The set's volumes cannot be pooled as its policy asks.";
    KeptLimitReached: Blocked, "The namespace keeps as much outside its quota as --max-kept allows.";
    NotIdle: Blocked, "The volume is not waiting in a pool.";
    ClaimNeeded: Blocked, "The claim belongs to a replica of its set.";
    NotFromStatefulSet: Blocked, "The claim is not named as the claims of a StatefulSet are, so Claimkeeper does not delete it.";
    FeatureOff: Blocked, "The policy asks for something that this operator is not set up to do.";
    NotSetAside: Blocked, "Claimkeeper is not keeping this volume.";
    NameTaken: Blocked, "Another claim has the name that the restored one would get.";
    ClaimTerminating: Blocked, "The claim is being deleted.";
    RequestDenied: Blocked, "The API server refused the change.";
    Forbidden: Blocked, "The caller lacks a right that the work needs.";
    TemplatesAddedOrRemoved: Blocked, "Claim templates are added, removed or renamed with no consent, or in a way that the set cannot follow.";
    ForeignFinalizer: Blocked, "Someone else's finalizer would stall the set's re-creation, or keep a claim from being deleted.";
    CannotRecreate: Blocked, "The API server would refuse to delete the set or to create it again.";
    PodsWouldRestart: Blocked, "Admission would alter the pod template of a re-created set.";
    SetDeleted: Blocked, "Someone else deleted the set.";
    Contested: Blocked, "Another writer keeps undoing the change.";
    PolicyTie: Blocked, "Several policies select the set or claim with the same priority.";
    PolicyInvalid: Blocked, "The policy cannot be read, names a reserved key, or has a window or a hook that cannot be used.";
    JournalUnverified: Blocked, "Nothing shows that the journal's writer had the rights for it, so it waits for a person.";
    JournalMissing: Blocked, "The set is terminating in the middle of a rewrite, and its journal has been deleted.";
    JournalUnreadable: Blocked, "The journal is damaged, or comes from a later release.";
    MarkUnreadable: Blocked, "An annotation of Claimkeeper's is damaged or comes from a later release, so the object is left alone.";
    VolumeTerminating: Blocked, "The volume is being deleted, so it can be neither bound nor set aside.";
    VolumeInUse: Blocked, "Something still refers to the volume or shares its storage, so its disk is left alone.";
    RestoreDue: Blocked, "The claim is Pending because it names a volume that Claimkeeper keeps.";
    RequestAltered: Blocked, "Admission would store a claim or a pod otherwise than the operation needs it.";
    ClaimCannotBind: Blocked, "No volume could be provisioned or found for the new claim.";
        CampaignStopped: Blocked, "Migrations of a campaign have failed or were aborted. At its limit of failures, no other begins.";
    NowhereToGo: Blocked, "No other node can take the pod whose volumes are to move.";
    StillPinned: Blocked, "Some volumes can still be used only on the node or in the zone that is being evacuated.";
    AlreadyMigrated: Blocked, "A migration of this name and spec has finished before, and the claims have changed since.";
    ChangeOvertaken: Blocked, "The pending change may have been rolled back while the operator was down, so it is not applied.";
    SizeTooSmall: Blocked, "A claim template asks for less than 1Mi, which is usually a missing or mistyped unit.";
}

impl Reason {
    /// A problem of a claim that has all that was asked for it. It never holds up `wait` or a policy's `Ready`.
    pub fn is_warning(self) -> bool {
        matches!(self, Self::NearlyFull | Self::PodUnschedulable | Self::MountFailed)
    }

    /// How long such a wait lasts when nothing is wrong.
    pub fn usual_time(self) -> Option<Span> {
        match self {
            Self::ResizeRequested | Self::ClaimNotBound => Some(Span::minutes(2)),
            Self::FileSystemResizing | Self::ResizeRetrying => Some(Span::minutes(5)),
            Self::Resizing | Self::ModifyingAttributes | Self::RolloutInProgress => Some(Span::minutes(15)),
            _ => None,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A reason with its evidence and, where a person can do something, what that is.
#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub reason: Reason,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    /// When the wait or the problem began, where the cluster shows that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// When the window that it waits for opens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

/// `since` is left out, so that the same news is told once and is shown once for several objects.
impl PartialEq for Finding {
    fn eq(&self, other: &Self) -> bool {
        (self.reason, &self.message, &self.next) == (other.reason, &other.message, &other.next)
    }
}

impl std::hash::Hash for Finding {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        (self.reason, &self.message, &self.next).hash(hasher);
    }
}

impl Finding {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), next: None, since: None, until: None }
    }

    /// For a refusal by the API server whose cause is known only from its own words.
    pub fn denied(message: impl Into<String>) -> Self {
        Self::new(Reason::RequestDenied, message).next(
            "have the rule that refuses it changed; to find it: kubectl get validatingadmissionpolicies,validatingwebhookconfigurations",
        )
    }

    pub fn next(self, step: impl Into<String>) -> Self {
        Self { next: Some(step.into()), ..self }
    }

    pub fn since(self, since: Option<Timestamp>) -> Self {
        Self { since, ..self }
    }

    /// When the wait will have lasted longer than is usual.
    pub fn late_at(&self) -> Option<Timestamp> {
        Some(self.reason.usual_time()?.after(self.since?))
    }

    /// Past its usual time, the finding says what is likely wrong and what to do.
    pub fn if_late(self, now: Timestamp, causes: &str, next: impl Into<String>) -> Self {
        match self.reason.usual_time().filter(|_| self.late_at().is_some_and(|at| at <= now)) {
            Some(usual) => {
                let message = format!(
                    "{}. That has taken over the usual {usual}; likely causes: {causes}",
                    self.message
                );
                Self { message, ..self }.next(next)
            }
            None => self,
        }
    }

    pub fn state(&self) -> State {
        self.reason.state()
    }

    /// The message and the next step as one text, for where there is no second line.
    pub fn sentence(&self) -> String {
        let Some(next) = &self.next else { return self.message.clone() };
        let stop = if self.message.ends_with(['.', '?', '!']) { "" } else { "." };
        format!("{}{stop} Next: {next}", self.message)
    }

    /// The message, to follow a label such as `pvc/data-db-0:`. If it starts by naming that object, it says "it".
    pub fn message_after(&self, label: &str) -> String {
        let object = label.split(' ').next().unwrap_or_default();
        let in_words =
            object.replace("pvc/", "claim ").replace("pv/", "volume ").replace("sts/", "StatefulSet ");
        let rest = [object, &in_words]
            .iter()
            .find_map(|subject| self.message.strip_prefix(subject)?.strip_prefix(' '));
        rest.filter(|_| object.contains('/'))
            .map_or_else(|| self.message.clone(), |rest| format!("it {rest}"))
    }

    /// The same finding, with a message that starts with the label of its object.
    pub fn about(&self, label: &str) -> Self {
        Self { message: format!("{label}: {}", self.message_after(label)), ..self.clone() }
    }
}
