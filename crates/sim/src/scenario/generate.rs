//! The scenario of a seed.

use claimkeeper_testbed::Signal;
use fastrand::Rng;

use super::*;
use crate::{CLAIMS, CONFIG_MAPS, PODS, SETS, VOLUMES};

/// The classes that a set can be moved to. All but the first two make the migration fail.
pub(super) const DESTINATIONS: [&str; 6] =
    ["standard", "late", "full-in-first-pass", "full-in-last-pass", "unmountable", "never"];

const THEMES: [Theme; 8] = [
    Theme::Rewrite,
    Theme::Commands,
    Theme::Recovery,
    Theme::Cleanup,
    Theme::Pools,
    Theme::Migration,
    Theme::Disasters,
    Theme::Everything,
];

impl Scenario {
    pub fn of(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let theme = match THEMES[seed as usize % THEMES.len()] {
            Theme::Pools if seed % 16 > 8 => Theme::Templates,
            Theme::Migration if seed % 16 > 8 => Theme::Moves,
            Theme::Cleanup if seed % 16 > 8 => Theme::Snapshots,
            theme => theme,
        };
        let setting = Setting {
            theme,
            // A migration takes most of a run's time, and two replicas show the order of turns.
            replicas: match theme {
                Theme::Migration | Theme::Moves | Theme::Snapshots | Theme::Disasters => 2,
                _ => 3,
            },
            class: match theme {
                Theme::Rewrite | Theme::Migration => pick(rng, &["standard", "late", "offline"]),
                // Its volumes are pinned to a node.
                Theme::Moves => "late",
                _ => pick(rng, &["standard", "late", "late"]),
            },
            when_deleted: pick(rng, &["Retain", "Delete"]),
            when_scaled: pick(rng, &["Retain", "Delete"]),
            is_ordered: rng.bool(),
            has_gitops: rng.u8(..3) == 0,
            has_hooks: seed % 5 == 2 && theme != Theme::Commands && theme != Theme::Disasters,
            has_cluster_policy: seed.is_multiple_of(3)
                && theme != Theme::Commands
                && theme != Theme::Disasters,
        };
        let steps = (0..rng.usize(4..=8)).map(|_| {
            let (fault, pause) = match rng.u8(..6) {
                0 => (None, pause(rng)),
                // Most races lie between a last read and the delete that rests on it.
                1 => (Some(Fault::SlowDelete), Pause::Delete),
                _ => (Some(fault(rng)), pause(rng)),
            };
            Step { timing: rng.u64(..), fault, action: Some(action(rng, theme)), pause }
        });
        let mut steps: Vec<_> = steps.collect();
        if theme == Theme::Snapshots {
            // So that there is often one to restore.
            steps[0].action = Some(Action::Command(CommandLine::Snapshot(0)));
        }
        // By chance alone, a recovery would hardly ever be called off while its delete is on its way.
        for next in 1..steps.len() {
            if let Step {
                fault: Some(Fault::SlowDelete),
                action: Some(Action::LoseNode(_) | Action::LoseVolume(_)),
                ..
            } = steps[next - 1]
            {
                steps[next].action = pick(
                    rng,
                    &[Some(Action::Command(CommandLine::Abandon)), Some(Action::Return), steps[next].action],
                );
            }
        }
        Self { seed, setting, steps }
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn pause(rng: &mut Rng) -> Pause {
    match rng.u8(..10) {
        0..=5 => Pause::Writes(pick(rng, &[4, 10, 25]).min(rng.usize(1..25))),
        6 | 7 => Pause::Time(Duration::from_millis(rng.u64(..300))),
        8 => Pause::Time(Duration::from_millis(rng.u64(..5000))),
        _ => Pause::Time(Duration::from_secs(rng.u64(..70))),
    }
}

fn fault(rng: &mut Rng) -> Fault {
    let write = pick(rng, &[4, 16]).min(rng.usize(..16));
    let write = rng.usize(write / 2..=write);
    match rng.u8(..20) {
        0 => Fault::Write(WriteFault::KillBefore(write)),
        1..=3 => Fault::Write(WriteFault::KillAfter(write)),
        4 | 5 => Fault::Write(WriteFault::DropReply(write)),
        6 | 7 => Fault::Write(WriteFault::Reject(write, pick(rng, &[403, 409, 429, 500]))),
        8 => Fault::Write(WriteFault::SignalAfter(write, Signal::Term)),
        9 | 10 => Fault::SlowWrite(write, Duration::from_millis(rng.u64(20..2000))),
        11 => Fault::RepeatedWrite(write),
        12 => Fault::FailingReads(pick(rng, &[429, 500, 503])),
        13 => Fault::StaleWatches,
        14 => Fault::ExpiredWatches,
        15..=17 => Fault::SecondLeader,
        18 => Fault::ControllerDown(pick(rng, &Controller::ALL)),
        _ => Fault::Refusal(
            pick(rng, &["POST", "PATCH", "DELETE"]),
            pick(rng, &[SETS, CLAIMS, VOLUMES, PODS, CONFIG_MAPS]),
        ),
    }
}

fn action(rng: &mut Rng, theme: Theme) -> Action {
    use Action::*;
    use CommandLine::*;
    let ordinal = rng.u32(..3);
    let (resize, grow) = (Resize(rng.u32(6..30)), Command(Grow(rng.u32(1..4))));
    let (scale, delete_set) = (Scale(rng.u32(2..=3)), DeleteSet { orphans: rng.bool() });
    let loss = pick(rng, &[LoseNode(ordinal), LoseVolume(ordinal)]);
    let destination = pick(rng, &DESTINATIONS);
    let migrate = pick(rng, &[Shrink, Migrate(destination)]);
    let steer = Command(Migration(pick(rng, &["abort", "abort", "pause", "resume", "rollback", "rollback"])));
    let runner = ToggleRunner(rng.u8(..3));
    let choices: &[Action] = match theme {
        Theme::Rewrite => &[
            resize,
            resize,
            resize,
            grow,
            RollOut,
            RollBack,
            scale,
            delete_set,
            DeleteReturnedSet,
            Deploy,
            FillDisk,
            DeletePod(ordinal),
        ],
        Theme::Templates => &[
            ToggleTemplate,
            ToggleTemplate,
            Rename,
            Rename,
            Rename,
            RollBack,
            RollBack,
            resize,
            RollOut,
            scale,
            DeletePod(ordinal),
            TogglePause,
            DeleteJournal,
            Command(Resume),
        ],
        Theme::Commands => {
            let recover = Command(Recover(ordinal));
            &[
                grow,
                grow,
                grow,
                Command(Resume),
                Command(Abandon),
                RollOut,
                scale,
                delete_set,
                loss,
                recover,
                recover,
                Return,
            ]
        }
        Theme::Recovery => &[
            loss,
            loss,
            loss,
            Return,
            Return,
            Command(Recover(ordinal)),
            Command(Abandon),
            Command(Abandon),
            DeletePod(ordinal),
            resize,
            TogglePause,
        ],
        Theme::Cleanup => &[
            Scale(2),
            Scale(2),
            Scale(3),
            Scale(3),
            delete_set,
            Deploy,
            resize,
            Command(DeleteUnused(ordinal)),
        ],
        Theme::Pools => &[runner, runner, runner, runner, runner, runner, Command(DrainPool), loss],
        Theme::Migration => &[
            migrate,
            migrate,
            migrate,
            steer,
            steer,
            DeleteMigration,
            DeletePod(ordinal),
            scale,
            resize,
            RollOut,
        ],
        Theme::Moves => {
            let evacuate = Command(Evacuate(ordinal % 2));
            let (campaign, of_claim) = (Command(Campaign(destination)), Command(MigrateClaim(destination)));
            &[
                evacuate,
                evacuate,
                evacuate,
                campaign,
                of_claim,
                steer,
                steer,
                DeleteMigration,
                DeletePod(ordinal),
                resize,
                RollOut,
            ]
        }
        Theme::Snapshots => {
            let number = pick(rng, &[0, 0, 1]);
            let restore = Command(RestoreSnapshot(number));
            &[
                Command(Snapshot(number)),
                Command(DeleteSnapshot(number)),
                restore,
                restore,
                restore,
                Command(UndoRestore),
                Command(Abandon),
                Migrate("standard"),
                DeletePod(ordinal),
                scale,
                resize,
            ]
        }
        Theme::Disasters => {
            &[resize, grow, migrate, migrate, loss, DeleteJournal, DeleteNamespace, RestoreBackup]
        }
        Theme::Everything => {
            let theme = pick(rng, &THEMES[..6]);
            return action(rng, theme);
        }
    };
    pick(rng, choices)
}
