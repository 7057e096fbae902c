//! Claim templates that are added, removed and renamed, with crashes, lost pods and second thoughts.

use crate::support::*;

const HOUR: Duration = Duration::from_hours(1);

async fn consenting(world: &World, set: SetBuilder) -> Operator {
    world.create(consent()).await;
    let operator = world.start_operator().await;
    world.bring_up(set).await;
    operator
}

fn mounts(world: &World) -> Vec<String> {
    world.list(PODS).iter().flat_map(|pod| pod.claim_names()).map(str::to_owned).collect()
}

fn volumes(world: &World, template: &str, count: u32) -> Vec<String> {
    (0..count).map(|ordinal| world.volume_of(&format!("{template}-db-{ordinal}")).name().to_owned()).collect()
}

/// Until each of three pods has these templates' claims, and nothing of the operation is left.
async fn await_templates(world: &World, templates: &[&str]) {
    let wanted: Vec<_> =
        (0..3).flat_map(|ordinal| templates.iter().map(move |name| format!("{name}-db-{ordinal}"))).collect();
    world.wait_for("the pods to have their claims", || mounts(world) == wanted).await;
    world.assert_clean().await;
}

/// Runs `body`, and returns how many of three replicas were not Ready at once.
async fn most_down(world: &World, body: impl Future<Output = ()>) -> usize {
    let most = std::cell::Cell::new(0);
    let watch = world.wait_at_most(3 * HOUR, || {
        let ready = world
            .list(PODS)
            .iter()
            .filter(|it| it.condition("Ready").is_some() && !it.is_terminating())
            .count();
        most.set(most.get().max(3 - ready));
        false
    });
    tokio::select! { biased; _ = watch => unreachable!(), () = body => most.get() }
}

#[test]
fn a_rename_moves_scaled_down_ordinals_too_and_each_pod_restarts_once_whatever_the_controller_does() {
    for (is_ordered, rolls, is_held) in
        [(true, false, false), (false, false, true), (false, true, false), (true, true, true)]
    {
        simulate(async |world| {
            let mut set = if is_ordered { db().ordered() } else { db() };
            set =
                set.edit(|set| set["metadata"]["labels"][ROLLS_FOR_CLAIMS] = json!(rolls.then_some("true")));
            let operator = consenting(world, set.clone().replicas(4)).await;
            world.scale("db", 3).await;
            let before = volumes(world, "data", 4);
            if is_held {
                world.enforce(refuse_volume_names);
            }
            let change = async {
                world.deploy(set.clone().renamed("pgdata").size("20Gi").build()).await.unwrap();
                await_templates(world, &["pgdata"]).await;
            };
            assert_eq!(most_down(world, change).await, 1);
            assert_eq!(world.each_claim("/spec/resources/requests/storage"), ["20Gi"; 4]);
            assert_eq!(volumes(world, "pgdata", 4), before);
            assert_eq!(evicted(&operator), if rolls { vec![] } else { vec!["db-0", "db-1", "db-2"] });
        });
    }
}

#[test]
fn with_the_operator_down_at_any_write_no_pod_starts_on_an_empty_volume() {
    for is_held in [false, true] {
        at_every_write(20, async |world, write| {
            let operator = consenting(world, db().replicas(2)).await;
            let (before, earlier) = (volumes(world, "data", 2), operator.writes().len());
            if is_held {
                world.enforce(refuse_volume_names);
            }
            operator.add_fault(Fault::KillAfter(write));
            world.deploy(db().replicas(2).renamed("pgdata").build()).await.unwrap();
            world.wait_at_most(HOUR / 60, || operator.has_exited()).await;
            // The disks would notice a start without the data.
            for pod in ["db-0", "db-1"] {
                world.delete(PODS, pod).await;
            }
            sleep(HOUR / 60).await;
            world.start_operator().await;
            world.wait_for("the rename", || mounts(world) == ["pgdata-db-0", "pgdata-db-1"]).await;
            world.assert_clean().await;
            assert_eq!(volumes(world, "pgdata", 2), before);
            operator.writes().len() - earlier > write
        });
    }
}

#[test]
fn a_deploy_that_goes_back_after_any_write_leaves_each_replica_on_its_data() {
    for is_held in [false, true] {
        at_every_write(30, async |world, write| {
            let operator = consenting(world, db().ordered()).await;
            let (before, earlier) = (volumes(world, "data", 3), operator.writes().len());
            if is_held {
                world.enforce(refuse_volume_names);
            }
            world.deploy(db().ordered().renamed("pgdata").template("wal", "1Gi").build()).await.unwrap();
            let was_reached =
                world.wait_at_most(HOUR / 60, || operator.writes().len() - earlier > write).await;
            while world.deploy(db().ordered().build()).await.is_err() {
                sleep(Duration::from_millis(50)).await;
            }
            world.settle().await;
            await_templates(world, &["data"]).await;
            assert_eq!(volumes(world, "data", 3), before);
            assert!(world.each_claim("/metadata/name").iter().all(|name| !name.starts_with("pgdata")));
            was_reached
        });
    }
}

#[test]
fn a_first_pod_that_does_not_start_holds_the_rest_until_a_deploy_mends_it_or_goes_back() {
    for (next, templates) in
        [(db().ordered().template("wal", "1Gi"), &["data", "wal"][..]), (db().ordered(), &["data"])]
    {
        simulate(async |world| {
            let operator = consenting(world, db().ordered()).await;
            world.deploy(db().ordered().template("wal", "1Gi").image("crash").build()).await.unwrap();
            sleep(HOUR / 2).await;
            assert_eq!(evicted(&operator), ["db-0"]);
            world.run("wait db").await.expect(1, "waiting for its pod to be Ready");
            let before = world.uids();
            world.deploy(next.build()).await.unwrap();
            await_templates(world, templates).await;
            assert_eq!(world.replaced_since(&before).len(), if templates.len() == 2 { 3 } else { 1 });
        });
    }
}

#[test]
fn a_higher_pod_that_is_lost_midway_is_brought_back_before_the_next_one_stops() {
    simulate(async |world| {
        let operator = consenting(world, db()).await;
        world.patch(POLICIES, "db", json!({"spec": {"settle": "1m"}})).await.unwrap();
        let change = async {
            world.deploy(db().renamed("pgdata").template("wal", "1Gi").build()).await.unwrap();
            world.wait_for("db-0", || mounts(world).contains(&"wal-db-0".to_owned())).await;
            sleep(Duration::from_secs(20)).await;
            world.delete(PODS, "db-2").await;
            await_templates(world, &["pgdata", "wal"]).await;
        };
        assert_eq!(
            (most_down(world, change).await, evicted(&operator)),
            (1, vec!["db-0".into(), "db-1".into()])
        );
    });
}

#[test]
fn it_begins_only_in_a_window_that_has_room_for_all_and_then_waits_for_no_other() {
    simulate(async |world| {
        let operator = consenting(world, db()).await;
        let windows = json!([{"start": "09:00", "duration": "2m"}, {"start": "10:00", "duration": "4m"}]);
        let disruption = json!({"windows": windows, "hooks": world.add_hooks().await});
        world.patch(POLICIES, "db", json!({"spec": {"disruption": disruption}})).await.unwrap();
        world.set_hook("check", "fail").await;
        let set = world.deploy(db().template("wal", "1Gi").build()).await.unwrap();
        sleep(HOUR + HOUR / 2).await;
        world.run("status db").await.expect(0, "2027-01-15T10:00:00Z");
        assert!(world.get(SETS, "db").uid() == set.uid() && !world.exists(CONFIG_MAPS, JOURNAL));
        sleep(HOUR).await;
        world.set_hook("check", "pass").await;
        assert!(world.wait_at_most(HOUR / 10, || evicted(&operator).len() == 3).await);
        await_templates(world, &["data", "wal"]).await;
        assert_eq!(world.hook_jobs().iter().filter(|job| job.point == "afterStart").count(), 3);
    });
}

#[test]
fn the_claims_of_a_removed_template_stay_until_a_policy_names_that_cause() {
    simulate(async |world| {
        let operator = consenting(world, deleting_claims(db().template("wal", "1Gi"))).await;
        let tidy = |when: &str| json!({"spec": {"unused": {"action": "Delete", "after": "0s", "when": ["SetDeleted", "ScaledDown", when]}}});
        world.deploy(deleting_claims(db()).build()).await.unwrap();
        await_templates(world, &["data"]).await;
        world.patch(POLICIES, "db", tidy("ScaledDown")).await.unwrap();
        world.settle().await;
        assert_eq!((world.list(CLAIMS).len(), evicted(&operator).len()), (6, 0));
        world.run("explain pvc/wal-db-0").await.expect(0, "no longer has its claim template");

        world.patch(POLICIES, "db", tidy("TemplateRemoved")).await.unwrap();
        world.wait_for("the clean-up", || world.list(CLAIMS).len() == 3).await;
        world.settle().await;
        assert_eq!(world.list(VOLUMES).iter().filter(|it| world.state_of(it.name()) == SET_ASIDE).count(), 3);
    });
}

#[test]
fn after_a_rename_by_hand_no_pod_is_restarted_onto_an_empty_volume() {
    simulate(async |world| {
        let operator = consenting(world, db()).await;
        let pods = world.list(PODS);
        world.delete_as_orphan("db").await;
        world.wait_for("the set to go", || !world.exists(SETS, "db")).await;
        world.deploy(db().renamed("pgdata").build()).await.unwrap();
        sleep(HOUR / 60).await;
        world
            .run("status db")
            .await
            .expect(0, "--add-template data --remove-template pgdata --during-rollout");
        world.run("resume db --yes").await.expect(3, "would start on an EMPTY volume");
        assert!(
            evicted(&operator).is_empty()
                && world.list(PODS).iter().map(Object::uid).eq(pods.iter().map(Object::uid))
        );
    });
}

#[test]
fn a_command_finishes_what_a_deleted_journal_has_left_and_a_forged_one_renames_nothing() {
    simulate(async |world| {
        let operator = consenting(world, db()).await;
        let before = volumes(world, "data", 3);
        world.deploy(db().renamed("pgdata").build()).await.unwrap();
        world
            .wait_for("the first rename", || world.get(CLAIMS, "pgdata-db-0")["status"]["phase"] == "Bound")
            .await;
        operator.signal(Signal::Kill);
        sleep(Duration::from_secs(5)).await;
        world.delete(CONFIG_MAPS, JOURNAL).await;
        world.run("status db").await.expect(0, "claimkeeper resume db -n shop");
        world.run("resume db --yes").await.expect(0, "");
        world.start_operator().await;
        await_templates(world, &["pgdata"]).await;
        assert_eq!(volumes(world, "pgdata", 3), before);

        world.add_standalone("other-db-3", json!({})).await;
        world.delete(PODS, "other-db-3").await;
        let labels = json!({"app": "db", "claimkeeper.io/transfer": "rename"});
        let spec = json!({"volumeName": world.volume_of("other-db-3").name(), "resources": {"requests": {"storage": "1Gi"}}});
        world.create(json!({"kind": "PersistentVolumeClaim", "metadata": {"name": "pgdata-db-3", "labels": labels}, "spec": spec})).await;
        world.settle().await;
        assert_eq!(world.get(CLAIMS, "other-db-3")["status"]["phase"], "Bound");
    });
}

#[test]
fn a_rename_ends_whenever_a_scale_down_deletes_the_last_replicas_volume() {
    at_every_write(5, async |world, write| {
        let set = db().when_scaled("Delete");
        let operator = consenting(world, set.clone()).await;
        let before = volumes(world, "data", 2);
        world.waive("data-db-2", Waiver::Destruction);
        operator.add_fault(Fault::KillAfter(write));
        world.deploy(set.renamed("pgdata").build()).await.unwrap();
        let is_early =
            || world.get(SETS, "db")["spec"]["volumeClaimTemplates"][0]["metadata"]["name"] == "data";
        world.wait_for("the kill or the new set", || operator.has_exited() || !is_early()).await;
        let was_killed = operator.has_exited() && is_early() && !world.get(SETS, "db").is_terminating();
        if was_killed {
            world.scale("db", 2).await;
            world.settle().await;
            let _operator = world.start_operator().await;
            world.wait_for("the new names", || mounts(world) == ["pgdata-db-0", "pgdata-db-1"]).await;
            world.assert_clean().await;
            assert_eq!(volumes(world, "pgdata", 2), before);
        }
        was_killed
    });
}

#[test]
fn a_set_that_a_person_creates_again_with_a_rename_and_an_addition_is_finished_by_a_command() {
    simulate(async |world| {
        let operator = consenting(world, db()).await;
        let (before, wanted) =
            (volumes(world, "data", 3), db().template("wal", "1Gi").renamed("pgdata").build());
        world.set_running(Controller::Collector, false);
        world.deploy(wanted.clone()).await.unwrap();
        world.wait_for("the delete", || world.get(SETS, "db").is_terminating()).await;
        operator.signal(Signal::Kill);
        world.end_outages();
        world.delete(CONFIG_MAPS, JOURNAL).await;
        world.settle().await;
        world.patch(SETS, "db", json!({"metadata": {"finalizers": null}})).await.unwrap();
        world.start_operator().await;
        world.create(wanted).await;
        world.settle().await;
        world.run("resume db --yes").await.expect(0, "");
        await_templates(world, &["pgdata", "wal"]).await;
        assert_eq!(volumes(world, "pgdata", 3), before);
    });
}

#[test]
fn a_pause_and_a_rollout_in_the_middle_of_a_replicas_rename_do_not_keep_it_down() {
    simulate(async |world| {
        let operator = consenting(world, db()).await;
        operator.hold_reply(|write| write.subresource == "eviction");
        world.deploy(db().renamed("pgdata").build()).await.unwrap();
        let is_waiting = || mounts(world).contains(&"pgdata-db-0".to_owned());
        world.wait_for("the first replica's new pod", is_waiting).await;
        world.patch(POLICIES, "db", json!({"spec": {"paused": true}})).await.unwrap();
        world.deploy(db().renamed("pgdata").image("app:2").build()).await.unwrap();
        operator.release_reply();
        let before = world.program_writes();
        sleep(Duration::from_mins(1)).await;
        assert!(world.program_writes() - before < 100, "it keeps writing");
        assert!(world.get(PODS, "db-0").condition("Ready").is_some());
        assert_eq!(mounts(world), ["pgdata-db-0", "data-db-1", "data-db-2"]);
        world.patch(POLICIES, "db", json!({"spec": {"paused": false}})).await.unwrap();
        await_templates(world, &["pgdata"]).await;
    });
}

#[test]
fn a_deploy_that_creates_the_absent_set_with_a_rename_restarts_no_pod_onto_an_empty_volume() {
    simulate(async |world| {
        let operator = consenting(world, db()).await;
        operator.hold_reply(opens_the_gap);
        world.deploy(db().template("wal", "1Gi").build()).await.unwrap();
        world.wait_for("the set to go", || !world.exists(SETS, "db")).await;
        // While the operator runs, admission refuses such a deploy.
        operator.signal(Signal::Kill);
        sleep(Duration::from_secs(1)).await;
        world.deploy(db().template("wal", "1Gi").renamed("pgdata").build()).await.unwrap();
        let operator = world.start_operator().await;
        sleep(HOUR / 60).await;
        assert_eq!((evicted(&operator), world.exists(CONFIG_MAPS, JOURNAL)), (Vec::new(), false));
        world.run("status db").await.expect(0, "would start on an EMPTY volume");
    });
}

#[test]
fn going_back_after_the_journal_went_in_the_middle_of_a_swap_keeps_each_volume() {
    simulate(async |world| {
        let operator = consenting(world, db()).await;
        let before = volumes(world, "data", 3);
        operator.hold_reply(|write| is(write, "DELETE", CLAIMS) && write.name == "data-db-1");
        world.deploy(db().renamed("pgdata").build()).await.unwrap();
        world.wait_for("the old claim to go", || !world.exists(CLAIMS, "data-db-1")).await;
        world.delete(CONFIG_MAPS, JOURNAL).await;
        world.deploy(db().build()).await.unwrap();
        operator.release_reply();
        await_templates(world, &["data"]).await;
        assert_eq!(volumes(world, "data", 3), before);
    });
}

#[test]
fn a_new_name_whose_claim_is_still_being_deleted_is_waited_for() {
    simulate(async |world| {
        let operator = consenting(world, db()).await;
        let before = volumes(world, "data", 3);
        world.set_running(Controller::Protection, false);
        operator.hold_reply(|write| is(write, "POST", CLAIMS));
        world.deploy(db().renamed("pgdata").build()).await.unwrap();
        world.wait_for("the first new claim", || operator.is_holding_reply()).await;
        world.delete(CLAIMS, "pgdata-db-0").await;
        operator.release_reply();
        sleep(HOUR / 60).await;
        world.set_running(Controller::Protection, true);
        await_templates(world, &["pgdata"]).await;
        assert_eq!(volumes(world, "pgdata", 3), before);
    });
}

#[test]
fn no_pod_is_restarted_onto_an_empty_claim_that_took_its_new_name() {
    simulate(async |world| {
        let operator = consenting(world, db()).await;
        operator.hold_reply(opens_the_gap);
        world.deploy(db().renamed("pgdata").build()).await.unwrap();
        world.wait_for("the set to go", || !world.exists(SETS, "db")).await;
        world.delete(CLAIMS, "pgdata-db-0").await;
        world.wait_for("the claim to go", || !world.exists(CLAIMS, "pgdata-db-0")).await;
        operator.release_reply();
        sleep(HOUR / 60).await;
        assert!(evicted(&operator).is_empty());
        world.run("status db").await.expect(0, "would start on an EMPTY volume");
    });
}
