//! What must hold once the faults have stopped.

use claimkeeper_testbed::{Object, Signal};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::actions::JOURNAL;
use super::generate::DESTINATIONS;
use super::run::{Release, Run, STANDALONE};
use super::*;
use crate::{CLAIMS, CLASSES, CONFIG_MAPS, JOBS, MIGRATIONS, PODS, SETS, VOLUMES, annotation, trace};

/// A rewrite, a recovery and several migrations may be waiting in line, each until its deadline.
const TIME_TO_CONVERGE: Duration = Duration::from_mins(45);
/// Longer than a pool's reservation, and than the minute after which a volume loses its deadline.
const SILENCE: Duration = Duration::from_secs(75);

fn pod_of(claim: &str) -> &str {
    ["data-", "pgdata-", "wal-"].iter().find_map(|prefix| claim.strip_prefix(prefix)).unwrap_or(claim)
}

impl Run<'_> {
    pub async fn end(&self) {
        trace::line("step", format_args!("the faults end"));
        for (position, operator) in self.operators.borrow().iter().enumerate() {
            operator.clear_faults();
            if position > 0 {
                operator.signal(Signal::Kill);
            }
        }
        self.repair_driver().await;
        self.bring_back().await;
        self.set_paused(false).await;
        self.world.fill_disk("data-db-0", 1 << 30);
        for mut command in self.commands.take() {
            command.clear_faults();
            command.wait().await;
        }
        self.is_deploying.set(false);
        // A step that is due after a minute may unsettle the cluster once more.
        for _ in 0..3 {
            self.converge().await;
            self.world.wait_for_quiet(SILENCE).await;
            if self.check_state().is_ok() {
                return self.assert_silent().await;
            }
        }
        panic!("the cluster does not stay at rest: {}", self.check_state().unwrap_err());
    }

    /// A replica that was added while the template named a broken class has a claim of that class.
    async fn repair_driver(&self) {
        for class in &DESTINATIONS[2..] {
            self.world.patch(CLASSES, class, json!({"parameters": null})).await.expect("the class exists");
        }
    }

    /// Also for those that were still being made when their class was repaired.
    async fn repair_volumes(&self) {
        let is_broken = |volume: &&Value| volume.at("/spec/csi/volumeAttributes/workloads").is_string();
        for volume in self.world.list(VOLUMES).iter().filter(is_broken) {
            let _ = self
                .world
                .patch(VOLUMES, volume.name(), json!({"spec": {"csi": {"volumeAttributes": null}}}))
                .await;
        }
    }

    async fn converge(&self) {
        let start = Instant::now();
        loop {
            self.repair_volumes().await;
            self.deploy().await;
            self.do_what_the_docs_ask().await;
            let round = Duration::from_secs(2).max(start.elapsed() / 2);
            sleep(round).await;
            match self.check_state() {
                Ok(()) => return,
                Err(state) => {
                    assert!(start.elapsed() < TIME_TO_CONVERGE, "{state}: the cluster does not converge")
                }
            }
        }
    }

    /// The steps that are left to a person. Anything else must come to rest unaided.
    async fn do_what_the_docs_ask(&self) {
        let world = self.world;
        for migration in world.list(MIGRATIONS).iter().filter(|it| it["status"]["phase"] == "Paused") {
            world.run(&format!("migration resume {} --yes --no-wait", migration.name())).await;
        }
        if (self.has_restored.get() || !self.has_operator()) && world.exists(CONFIG_MAPS, JOURNAL) {
            world.run("resume db --yes --trust-journal --timeout 20s").await;
        }
        // What `JournalMissing` asks for.
        let set = world.get(SETS, "db");
        if set.is_terminating()
            && set.items("/metadata/finalizers") == ["claimkeeper.io/rewrite"]
            && !world.exists(CONFIG_MAPS, JOURNAL)
        {
            let _ = world.patch(SETS, "db", json!({"metadata": {"finalizers": null}})).await;
            // It asks for the set's own manifest. One with a rename that has not begun would start the replicas
            // empty, so `resume` refuses it. The next deploy makes that rename.
            let mut release = self.release();
            if !world.exists(CLAIMS, if release.is_renamed { "pgdata-db-0" } else { "data-db-0" }) {
                release.is_renamed = set.at("/spec/volumeClaimTemplates/0").name() == "pgdata";
            }
            self.deploy_release(release).await;
        }
        // A set that a person has created again with other templates is stalled, and its status names this command.
        let is_unmarked =
            annotation(&set, "undo-templates").is_null() && self.setting.theme == Theme::Templates;
        if self.has_dropped_journal.get() && is_unmarked && !world.exists(CONFIG_MAPS, JOURNAL) {
            world.run("resume db --yes --timeout 20s").await;
        }
        let is_unprepared =
            is_unmarked || (self.has_dropped_journal.get() && self.setting.theme == Theme::Templates);
        if is_unprepared && !world.exists(CONFIG_MAPS, JOURNAL) && !world.is_ready("db") {
            let status = world.run("status db").await.output;
            if status.contains("would start on an EMPTY volume") {
                self.undo_unprepared_rename().await;
            } else if is_unmarked && status.contains("some pods lack a claim") {
                world.run("resume db --yes --timeout 20s").await;
            }
        }
        for claim in world.list(CLAIMS) {
            // A replica that returns just as its claim is deleted runs on it until its pod is restarted. The person
            // waits for the volume to lose its deadline, so that the seed fails if it does not.
            let volume = world.volume_of(claim.name());
            let mark = annotation(&volume, "volume");
            let is_kept = mark["until"].is_null() || !self.has_operator();
            let is_out_of_our_hands = !mark["retiredBy"].is_null() || self.has_dropped_journal.get();
            let was_cleaned_up = mark["role"] == "SetAside"
                && is_out_of_our_hands
                && is_kept
                && !world.exists(CONFIG_MAPS, JOURNAL);
            // Kubernetes does the same to a claim that it collects under a retention policy of Delete.
            let was_collected = mark["role"] != "SetAside"
                && [self.setting.when_deleted, self.setting.when_scaled].contains(&"Delete");
            // A volume that was lost and has come back is Retain.
            let has_come_back = mark.is_null() && volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain";
            if claim.is_terminating()
                && (was_cleaned_up || was_collected || has_come_back || mark["pool"].is_object())
            {
                trace::line(
                    "step",
                    format_args!("a person restarts the pod of the terminating {}", claim.name()),
                );
                world.delete(PODS, pod_of(claim.name())).await;
            }
            // A backup from the middle of a recovery or a transfer brings a claim back whose volume is set aside.
            let is_restore_due = match claim.text("/status/phase") {
                "Lost" => mark["role"] == "SetAside",
                "Pending" => volume["status"]["phase"] == "Released" && !world.exists(CONFIG_MAPS, JOURNAL),
                _ => false,
            };
            if self.has_restored.get() && is_restore_due {
                world.run(&format!("restore pv/{} --yes --timeout 20s", volume.name())).await;
            }
            if !self.has_operator() && claim["status"]["phase"] == "Lost" {
                world
                    .run(&format!("recover pvc/{} --accept-data-loss --yes --timeout 20s", claim.name()))
                    .await;
            }
        }
        if !self.has_operator() && self.check_state().is_err() {
            world.run(&format!("grow db --to {}Gi --yes --timeout 20s", self.release().gibibytes)).await;
        }
    }

    /// A deploy has created the absent set with a rename, or the journal that held the new names is gone. The person puts
    /// the old template back, and deletes the empty claims. The next deploy makes the rename.
    async fn undo_unprepared_rename(&self) {
        let world = self.world;
        let set = world.get(SETS, "db");
        let template = set.at("/spec/volumeClaimTemplates/0").name();
        world.delete_as_orphan("db").await;
        world.wait_for("the set to go", || !world.exists(SETS, "db")).await;
        self.deploy_release(Release { is_renamed: template == "data", ..self.release() }).await;
        let is_empty = |claim: &&Value| {
            claim.name().starts_with(&format!("{template}-db-"))
                && (claim["status"]["phase"] == "Pending" || !world.has_data(claim.name()))
        };
        for claim in world.list(CLAIMS).iter().filter(is_empty) {
            world.delete(CLAIMS, claim.name()).await;
        }
    }

    /// Why the cluster is not as Git says, or what is still open.
    fn check_state(&self) -> Result<(), String> {
        let require = |holds: bool, otherwise: &str| holds.then_some(()).ok_or_else(|| otherwise.to_owned());
        let (world, release) = (self.world, self.release());
        let (set, size) = (world.get(SETS, "db"), format!("{}Gi", release.gibibytes));
        require(world.list(CONFIG_MAPS).is_empty(), "a journal is open")?;
        let is_kept = |job: &Value| job["spec"]["ttlSecondsAfterFinished"].is_number();
        require(world.list(JOBS).iter().all(is_kept), "the Job of a hook is left")?;
        let template = set.at("/spec/volumeClaimTemplates/0/spec");
        require(
            template.text("/resources/requests/storage") == size
                && template["storageClassName"] == self.setting.class,
            "the template is not Git's",
        )?;
        let names: Vec<_> = set.items("/spec/volumeClaimTemplates").iter().map(Object::name).collect();
        let wanted =
            [Some(if release.is_renamed { "pgdata" } else { "data" }), release.has_wal.then_some("wal")];
        require(
            names.iter().copied().eq(wanted.into_iter().flatten()),
            "the templates' names are not Git's",
        )?;
        let mounts =
            set.items("/spec/template/spec/containers/0/volumeMounts").iter().map(|it| it.text("/name"));
        require(mounts.eq(names.iter().copied()), "the mounts are not Git's")?;
        require(set["spec"]["replicas"] == release.replicas, "the replicas are not Git's")?;
        let annotations =
            set["metadata"]["annotations"].to_string().replace("claimkeeper.io/undo-templates", "");
        // One command can close the journal just as another wakes the set's controller. That annotation has no effect.
        let annotations =
            if self.has_operator() { annotations } else { annotations.replace("claimkeeper.io/wake", "") };
        let is_marked = annotations.contains("claimkeeper.io/");
        require(
            !is_marked && set["metadata"]["finalizers"].is_null(),
            "the set has an annotation or finalizer of ours",
        )?;
        let has_ended =
            |it: &Value| ["Succeeded", "Failed", "Aborted", "RolledBack"].contains(&it.text("/status/phase"));
        require(world.list(MIGRATIONS).iter().all(has_ended), "a migration has not ended")?;
        let sets = world.list(SETS);
        require(sets.iter().all(|set| world.is_ready(set.name())), "a set is not ready")?;
        require(
            world.list(PODS).iter().all(|pod| !pod.name().starts_with("claimkeeper-")),
            "a mover is left",
        )?;

        if self.setting.has_cluster_policy {
            let (claim, policy) = (world.get(CLAIMS, STANDALONE), world.get(self.policies(), "db"));
            let request = claim.at("/spec/resources/requests/storage");
            require(
                request.bytes("") >= policy.bytes("/spec/claims/1/size").max(Some(1)),
                "the standalone claim is too small, or gone",
            )?;
            // Each change starts from the one before it, so none is recorded twice or left out.
            let history = annotation(&claim, "history");
            let recorded = history
                .items("/changes")
                .iter()
                .filter(|it| it["what"] == "size")
                .try_fold("10Gi", |size, it| (it["from"] == size).then(|| it.text("/to")));
            require(recorded == request.as_str(), "the standalone claim's history is not that of its size")?;
            require(
                policy["status"]["observedGeneration"] == policy["metadata"]["generation"],
                "the policy's status is old",
            )?;
        }
        for claim in world.list(CLAIMS) {
            // A person who deletes the journal of a rename, and then goes back, is left with the claims of the new name.
            // So is one whose second leader creates such a claim too late. They never had a volume.
            let is_for_a_rename = claim["metadata"]["labels"]["claimkeeper.io/transfer"] == "rename"
                && claim["status"]["phase"] == "Pending";
            let has_other_name =
                claim.name().contains("data-db-") && !names.iter().any(|name| claim.name().starts_with(name));
            let is_of_a_dropped_rename = has_other_name && self.has_dropped_journal.get();
            let has_second_leader = self.operators.borrow().len() > 1;
            if is_for_a_rename && (is_of_a_dropped_rename || (has_other_name && has_second_leader)) {
                continue;
            }
            let pod = pod_of(claim.name());
            if !world.exists(PODS, pod) || (claim.name().starts_with("wal-") && !release.has_wal) {
                // One whose set came and went while no operator saw it has no record, and is a person's to delete.
                let is_for_a_person = !self.has_operator()
                    || claim.name().starts_with("wal-")
                    || is_of_a_dropped_rename
                    || annotation(&claim, "member").is_null();
                // So is a copy's claim that a backup brings back without its journal.
                let may_stay = !claim.name().starts_with("claimkeeper-") || self.has_restored.get();
                require(is_for_a_person && may_stay, "a claim is left over")?;
                continue;
            }
            require(claim["status"]["phase"] == "Bound" && !claim.is_terminating(), "a claim is not bound")?;
            let wanted = claim
                .bytes("/spec/resources/requests/storage")
                .max(json!(size).bytes("").filter(|_| claim.name().contains("data-db-")));
            require(claim.bytes("/status/capacity/storage") >= wanted, "a claim is too small")?;
        }
        // A reserved volume that is bound has one of the claims that are left to a person.
        let is_passing = |volume: &Value| match annotation(volume, "volume").text("/role") {
            "Reserved" => {
                volume["status"]["phase"] != "Bound"
                    || world.exists(PODS, pod_of(volume.text("/spec/claimRef/name")))
            }
            "Rebinding" => self.has_operator() && volume["status"]["phase"] == "Bound",
            // One that came back from a backup without its journal is left as it is, and so is kept.
            "Migrating" => {
                annotation(volume, "volume")["uid"] == volume.uid()
                    || volume["spec"]["persistentVolumeReclaimPolicy"] != "Retain"
            }
            _ => false,
        };
        require(!world.list(VOLUMES).iter().any(is_passing), "a volume is still in a passing role")
    }

    /// Neither a relist, nor the same deploy again, nor the passing of time may lead to a write.
    async fn assert_silent(&self) {
        let before = self.world.program_writes();
        self.operators.borrow().iter().for_each(|operator| operator.expire_watches());
        self.deploy().await;
        sleep(SILENCE).await;
        let writes = self.world.program_writes() - before;
        assert!(writes == 0, "the operator is not silent at rest: it made {writes} writes");
    }
}
