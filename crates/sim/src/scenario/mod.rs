//! What a seed stands for, and how it is run.
//!
//! A seed gives a [`Scenario`]: a setting and some steps. Each step starts a fault, does what a user or the world might,
//! and pauses. Then the faults end, and the cluster must come to what Git says and stay silent.

mod actions;
mod ending;
mod faults;
mod generate;
mod run;
mod shrink;

use std::fmt;
use std::time::Duration;

use claimkeeper_testbed::Fault as WriteFault;

use crate::{Controller, Report, Simulation};

#[derive(Clone, Debug)]
pub struct Scenario {
    seed: u64,
    setting: Setting,
    steps: Vec<Step>,
}

/// Which actions a scenario draws from. A narrow choice brings two related actions together more often.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Theme {
    Rewrite,
    /// Claim templates are added, removed and renamed.
    Templates,
    /// No operator runs.
    Commands,
    Recovery,
    Cleanup,
    Pools,
    Migration,
    /// Volumes leave a node, a campaign moves a class, and a standalone claim is migrated.
    Moves,
    /// Snapshots are taken by hand, on a schedule and before other work, and are restored.
    Snapshots,
    /// Journals, namespaces and whole clusters are lost.
    Disasters,
    Everything,
}

/// The set `db`, and how it is deployed.
#[derive(Clone, Copy, Debug)]
struct Setting {
    theme: Theme,
    replicas: u32,
    class: &'static str,
    when_deleted: &'static str,
    when_scaled: &'static str,
    is_ordered: bool,
    /// Whether the manifest is applied again every few seconds.
    has_gitops: bool,
    /// Whether its policy is a ClusterVolumePolicy, which also grows the standalone claim `files` along with the set.
    has_cluster_policy: bool,
    /// Whether its policy has every hook, and a window that is closed for some minutes of the run.
    has_hooks: bool,
}

#[derive(Clone, Copy, Debug)]
struct Step {
    /// Seeds the delays from this step on, so that they stay much the same when an earlier step is taken out.
    timing: u64,
    fault: Option<Fault>,
    action: Option<Action>,
    pause: Pause,
}

/// Those of a program affect the command that the step runs, and otherwise the operator.
#[derive(Clone, Copy, Debug)]
enum Fault {
    Write(WriteFault),
    /// The write with this number arrives late.
    SlowWrite(usize, Duration),
    /// The next delete of a claim, pod or set arrives late, after whatever the next step does.
    SlowDelete,
    /// The write with this number arrives twice.
    RepeatedWrite(usize),
    /// For a few seconds, one read in five gets this status.
    FailingReads(u16),
    /// Until the next step.
    StaleWatches,
    /// Stale watches, and then a relist in place of their events.
    ExpiredWatches,
    /// A second operator starts, with no Lease between the two.
    SecondLeader,
    /// Until the next step.
    ControllerDown(Controller),
    /// Until the next step, an admission rule refuses this method on this resource, dry runs included.
    Refusal(&'static str, &'static str),
}

/// A number is the ordinal of a replica, unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    /// In Git, to this many GiB.
    Resize(u32),
    RollOut,
    RollBack,
    /// Adds the template `wal`, or removes it.
    ToggleTemplate,
    /// From `data` to `pgdata`, or back.
    Rename,
    /// To this many replicas.
    Scale(u32),
    /// The next deploy creates the set again.
    DeleteSet {
        orphans: bool,
    },
    /// Has the set rewritten, and deletes it when it is back but the rewrite has not ended.
    DeleteReturnedSet,
    Deploy,
    DeletePod(u32),
    /// Pauses the set's policy, or lifts the pause.
    TogglePause,
    FillDisk,
    LoseNode(u32),
    LoseVolume(u32),
    /// Every lost node and volume comes back.
    Return,
    /// The short-lived set with this number starts or ends.
    ToggleRunner(u8),
    /// To a smaller size.
    Shrink,
    /// To this class.
    Migrate(&'static str),
    DeleteMigration,
    DeleteJournal,
    DeleteNamespace,
    /// Every object is lost just after a backup, and is restored from it.
    RestoreBackup,
    Command(CommandLine),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum CommandLine {
    /// By this many GiB.
    Grow(u32),
    Recover(u32),
    Resume,
    Abandon,
    DeleteUnused(u32),
    DrainPool,
    /// This subcommand of `migration`.
    Migration(&'static str),
    /// The node of this replica's volume.
    Evacuate(u32),
    /// From the set's class to this one.
    Campaign(&'static str),
    /// The standalone claim, to this class.
    MigrateClaim(&'static str),
    /// Each of these takes the snapshot with this number.
    Snapshot(u8),
    DeleteSnapshot(u8),
    RestoreSnapshot(u8),
    UndoRestore,
}

#[derive(Clone, Copy, Debug)]
enum Pause {
    Time(Duration),
    /// Until Claimkeeper has sent this many writes, which puts the next step in the middle of an operation.
    Writes(usize),
    /// Until Claimkeeper has sent the delete of a claim, pod or set.
    Delete,
}

impl Scenario {
    pub fn run(&self, is_traced: bool) -> Report {
        Simulation { is_traced, ..Simulation::new(self.seed) }.run(async |world| run::play(world, self).await)
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.setting)?;
        self.steps.iter().try_for_each(|step| write!(f, "\n  {step}"))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fault.iter().try_for_each(|fault| write!(f, "with {fault:?}, "))?;
        self.action.iter().try_for_each(|action| write!(f, "{action:?}, "))?;
        match self.pause {
            Pause::Time(time) => write!(f, "wait {time:?}"),
            Pause::Delete => write!(f, "wait for a delete"),
            Pause::Writes(count) => write!(f, "wait for {count} writes"),
        }
    }
}
