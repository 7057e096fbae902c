//! What users and the world do, and which data each action gives up.

use claimkeeper_testbed::{Object, SetBuilder};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::run::{Release, Run, STANDALONE, resource};
use super::*;
use crate::{
    CLAIMS, CONFIG_MAPS, Connection, MIGRATIONS, NAMESPACE, NAMESPACES, NODES, PODS, SETS, VOLUMES, Waiver,
};

pub(super) const JOURNAL: &str = "claimkeeper-journal-db";
const NODE_OF_VOLUME: &str = "/spec/nodeAffinity/required/nodeSelectorTerms/0/matchExpressions/0/values/0";
pub(super) const ORDINALS: std::ops::Range<u32> = 0..3;

fn claim(ordinal: u32) -> String {
    format!("data-db-{ordinal}")
}

impl Run<'_> {
    pub async fn act(&self, action: Action) {
        let (world, release) = (self.world, self.release());
        match action {
            Action::Resize(gibibytes) => self.publish(Release { gibibytes, ..release }).await,
            Action::RollOut => self.publish(Release { image: release.image + 1, ..release }).await,
            Action::ToggleTemplate => self.publish(Release { has_wal: !release.has_wal, ..release }).await,
            Action::Rename => self.publish(Release { is_renamed: !release.is_renamed, ..release }).await,
            Action::RollBack => {
                let earlier = self.releases.borrow().iter().rev().nth(1).copied();
                self.publish(earlier.unwrap_or(release)).await;
            }
            Action::Scale(replicas) => self.publish(Release { replicas, ..release }).await,
            Action::DeleteSet { orphans } => self.delete_set(orphans).await,
            Action::DeleteReturnedSet => self.delete_returned_set().await,
            Action::Deploy => self.deploy().await,
            Action::DeletePod(ordinal) => world.delete(PODS, &format!("db-{ordinal}")).await,
            Action::TogglePause => {
                self.set_paused(world.get(self.policies(), "db")["spec"]["paused"] != true).await
            }
            Action::FillDisk => world.fill_disk(&claim(0), 9 << 30),
            Action::LoseNode(ordinal) => self.lose_node(ordinal).await,
            Action::LoseVolume(ordinal) => {
                self.waive([ordinal], Waiver::EmptyStart);
                let volume = world.lose_volume(&claim(ordinal)).await;
                self.lost_volumes.borrow_mut().extend((!volume.is_null()).then_some(volume));
            }
            Action::Return => self.bring_back().await,
            Action::ToggleRunner(number) => self.toggle_runner(&format!("runner-{number}")).await,
            Action::Shrink => {
                self.publish(Release { gibibytes: release.gibibytes.saturating_sub(1).max(2), ..release })
                    .await;
                self.migrate(json!({"shrink": true})).await;
            }
            Action::Migrate(class) => self.migrate(json!({"storageClassName": class})).await,
            Action::DeleteMigration => world.delete(MIGRATIONS, &self.latest_migration()).await,
            Action::DeleteJournal => {
                // Nothing holds the claim any more, so the set's controller may make an empty one in its place.
                let entries = world.get(CONFIG_MAPS, JOURNAL)["data"].take();
                for held in ["/held", "/heldClaims"]
                    .into_iter()
                    .flat_map(|entry| entries.text(entry).split_whitespace())
                {
                    world.waive(&held.replace("pgdata-", "data-"), Waiver::EmptyStart);
                }
                self.has_dropped_journal.set(true);
                world.delete(CONFIG_MAPS, JOURNAL).await;
            }
            Action::DeleteNamespace => self.delete_namespace().await,
            Action::RestoreBackup => self.restore_backup().await,
            Action::Command(_) => {}
        }
    }

    /// The command takes its first step once the caller waits, so a fault can still be given to it.
    pub fn start_command(&self, line: CommandLine) -> Connection {
        let words = match line {
            CommandLine::Grow(step) => {
                let release = Release { gibibytes: self.release().gibibytes + step, ..self.release() };
                self.releases.borrow_mut().push(release);
                format!("grow db --to {}Gi", release.gibibytes)
            }
            CommandLine::Recover(ordinal) => format!("recover pvc/{} --accept-data-loss", claim(ordinal)),
            CommandLine::Resume => "resume db".to_owned(),
            CommandLine::Abandon => {
                self.has_dropped_journal.set(true);
                "resume db --abandon".to_owned()
            }
            CommandLine::DeleteUnused(ordinal) => format!("unused delete pvc/{}", claim(ordinal)),
            CommandLine::DrainPool => "pool drain runners".to_owned(),
            CommandLine::Migration(verb) => {
                self.waive(ORDINALS.filter(|_| verb == "rollback"), Waiver::OlderState);
                format!("migration {verb} {}", self.latest_migration())
            }
            CommandLine::Evacuate(ordinal) => {
                format!(
                    "evacuate node/{}",
                    self.world.volume_of(&claim(ordinal)).at(NODE_OF_VOLUME).as_str().unwrap_or("a")
                )
            }
            CommandLine::Campaign(class) => {
                format!("migrate -A --from-class {} --class {class} --accept-downtime", self.setting.class)
            }
            CommandLine::MigrateClaim(class) => {
                format!("migrate pvc/{STANDALONE} --class {class} --accept-downtime")
            }
            CommandLine::Snapshot(number) => format!("snapshot create db --name s{number}"),
            CommandLine::DeleteSnapshot(number) => format!("snapshot delete s{number}"),
            CommandLine::RestoreSnapshot(number) => {
                self.waive(ORDINALS, Waiver::OlderState);
                format!("snapshot restore db --from s{number} --accept-downtime")
            }
            CommandLine::UndoRestore => "snapshot undo db --accept-downtime".to_owned(),
        };
        let command = self.world.spawn(&format!("{words} --yes --timeout 10s"));
        let connection = (*command).clone();
        self.commands.borrow_mut().push(command);
        connection
    }

    pub fn waive(&self, ordinals: impl IntoIterator<Item = u32>, waiver: Waiver) {
        let claims = ordinals.into_iter().flat_map(|ordinal| [claim(ordinal), format!("wal-db-{ordinal}")]);
        claims.for_each(|claim| self.world.waive(&claim, waiver));
    }

    /// Under Retain the policy still deletes the claims, but sets their volumes aside.
    fn waiver_under(retention: &str) -> Waiver {
        if retention == "Delete" { Waiver::Destruction } else { Waiver::EmptyStart }
    }

    async fn publish(&self, release: Release) {
        self.waive(release.replicas..ORDINALS.end, Self::waiver_under(self.setting.when_scaled));
        self.releases.borrow_mut().push(release);
        if self.setting.has_cluster_policy {
            let mut entries = self.world.get(self.policies(), "db")["spec"]["claims"].take();
            entries[1]["size"] = format!("{}Gi", release.gibibytes).into();
            let _ = self.world.patch(self.policies(), "db", json!({"spec": {"claims": entries}})).await;
        }
        self.deploy().await;
    }

    async fn delete_set(&self, orphans: bool) {
        // Kubernetes' own orphaning is not safe under whenDeleted: Delete.
        if !orphans || self.setting.when_deleted == "Delete" {
            self.waive(ORDINALS, Self::waiver_under(self.setting.when_deleted));
        }
        self.has_deleted_set.set(true);
        match orphans {
            true => self.world.delete_as_orphan("db").await,
            false => self.world.delete(SETS, "db").await,
        }
    }

    /// No program can tell a delete in the instant after its create from its own. A later one must stand.
    async fn delete_returned_set(&self) {
        let (world, release) = (self.world, self.release());
        let before = world.get(SETS, "db");
        self.publish(Release { gibibytes: release.gibibytes + 1, ..release }).await;
        let is_going = || world.get(SETS, "db").is_terminating();
        if !world.wait_at_most(Duration::from_secs(3), is_going).await {
            return;
        }
        // The rewrite then waits for the controller to adopt the pods.
        world.end_outages();
        world.set_running(Controller::StatefulSet, false);
        self.is_deploying.set(false);
        self.operators.borrow().iter().for_each(|operator| operator.clear_faults());
        sleep(Duration::from_secs(8)).await;
        let set = world.get(SETS, "db");
        if set.is_object()
            && set.uid() != before.uid()
            && !world.get(CONFIG_MAPS, JOURNAL).to_string().contains(set.uid())
        {
            self.delete_set(false).await;
            sleep(Duration::from_secs(3)).await;
            assert!(!world.exists(SETS, "db"), "a set that its user deleted was created again");
        }
        self.is_deploying.set(true);
        world.set_running(Controller::StatefulSet, true);
    }

    pub async fn set_paused(&self, is_paused: bool) {
        let _ = self.world.patch(self.policies(), "db", json!({"spec": {"paused": is_paused}})).await;
    }

    async fn lose_node(&self, ordinal: u32) {
        let volume = self.world.volume_of(&claim(ordinal));
        let Some(node) = volume.at(NODE_OF_VOLUME).as_str().filter(|_| self.lost_nodes.borrow().is_empty())
        else {
            return;
        };
        let is_there = |ordinal: &u32| self.world.volume_of(&claim(*ordinal)).at(NODE_OF_VOLUME) == node;
        // A replica that is being moved or replaced may be about to get a volume on any node.
        let is_unsettled = self.migrations.get() > 0;
        self.waive(ORDINALS.filter(|ordinal| is_unsettled || is_there(ordinal)), Waiver::EmptyStart);
        self.world.delete(NODES, node).await;
        self.lost_nodes.borrow_mut().push(node.to_owned());
    }

    pub async fn bring_back(&self) {
        for node in self.lost_nodes.take() {
            self.world.add_node(&node).await;
        }
        // As from a backup of the cluster's objects.
        for mut volume in self.lost_volumes.take() {
            volume["metadata"] = json!({"name": volume.name()});
            volume["spec"]["persistentVolumeReclaimPolicy"] = "Retain".into();
            if self.world.try_create(volume.clone()).await.is_err()
                && !self.world.exists(VOLUMES, volume.name())
            {
                self.lost_volumes.borrow_mut().push(volume);
            }
        }
    }

    async fn toggle_runner(&self, name: &str) {
        self.world.waive(&format!("data-{name}-0"), Waiver::Destruction);
        if self.world.exists(SETS, name) {
            return self.world.delete(SETS, name).await;
        }
        let runner = SetBuilder::new(name)
            .replicas(1)
            .class(self.setting.class)
            .when_deleted(self.setting.when_deleted);
        let _ = self.world.try_create(runner.build()).await;
    }

    fn latest_migration(&self) -> String {
        // A command chooses the names of those that it makes.
        let of_set = self.world.list(MIGRATIONS).into_iter().filter(|it| it["spec"]["statefulSet"] == "db");
        let latest = of_set.max_by_key(|it| it.text("/metadata/creationTimestamp").to_owned());
        match latest.filter(|_| self.setting.theme == Theme::Moves) {
            Some(migration) => migration.name().to_owned(),
            None => format!("move-{}", self.migrations.get()),
        }
    }

    async fn migrate(&self, mut spec: Value) {
        self.migrations.update(|count| count + 1);
        spec["statefulSet"] = "db".into();
        spec["timeouts"] = json!({"step": "8s", "turn": "8s", "copy": "8s", "lastPass": "8s"});
        let _ = self.world.try_create(resource("VolumeMigration", &self.latest_migration(), spec)).await;
    }

    async fn delete_namespace(&self) {
        let world = self.world;
        self.waive(ORDINALS, Waiver::Destruction);
        self.is_deploying.set(false);
        world.delete(NAMESPACES, NAMESPACE).await;
        // What the step has stopped or refused would keep the namespace for ever.
        world.end_outages();
        self.operators.borrow().iter().for_each(|operator| operator.stall_watches(false));
        let is_gone =
            world.wait_at_most(Duration::from_mins(10), || !world.exists(NAMESPACES, NAMESPACE)).await;
        assert!(
            is_gone,
            "the namespace stays Terminating: {}",
            json!([SETS, CLAIMS, PODS].map(|it| world.list(it).len()))
        );
        world.add_namespace(NAMESPACE).await;
        self.add_policies().await;
        self.is_deploying.set(true);
        self.deploy().await;
    }

    /// The restore is made into a cluster in which Claimkeeper and the deploys have yet to start.
    async fn restore_backup(&self) {
        let world = self.world;
        self.is_deploying.set(false);
        self.has_restored.set(true);
        world.end_outages();
        self.commands.borrow().iter().for_each(|command| command.signal(claimkeeper_testbed::Signal::Kill));
        self.operators
            .borrow()
            .iter()
            .for_each(|operator| operator.signal(claimkeeper_testbed::Signal::Kill));
        let backup = world.back_up();
        world.lose_objects();
        world.restore(&backup, NAMESPACE).await;
        self.is_deploying.set(true);
    }
}
