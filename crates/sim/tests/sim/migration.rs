//! Migrations that are interrupted, or that run into a deadline.

use crate::support::*;

async fn one_replica(world: &World) -> Operator {
    let operator = world.start_operator().await;
    world.bring_up(db().replicas(1).when_scaled("Delete").class("standard")).await;
    operator
}

#[test]
fn killed_after_every_write_the_operator_still_finishes() {
    simulate(async |world| {
        let mut operator = one_replica(world).await;
        world.create(migration()).await;
        let mut lives = 0;
        while world.migration_phase() != "Succeeded" {
            operator.add_fault(Fault::KillAfter(0));
            world
                .wait_for("its next write", || {
                    operator.has_exited() || world.migration_phase() == "Succeeded"
                })
                .await;
            (operator, lives) = (world.start_operator_with(|_| ()), lives + 1);
            assert!(lives < 100, "it makes no progress");
        }
        world.assert_clean().await;
        assert!(
            lives > 15 && world.get(CLAIMS, "data-db-0")["spec"]["storageClassName"] == "late",
            "{lives}"
        );
    });
}

#[test]
fn with_the_operator_dead_after_any_write_the_command_line_aborts() {
    at_every_write(15, async |world, write| {
        let operator = world.start_operator().await;
        // The template names the new class already, so that the migration makes no rewrite.
        world.bring_up(db().replicas(1).when_scaled("Delete")).await;
        world.bring_up(db().replicas(1).when_scaled("Delete").class("late")).await;
        let old = world.volume_of("data-db-0");
        operator.add_fault(Fault::KillAfter(write));
        world.create(migration()).await;
        world.wait_for("the kill", || operator.has_exited() || world.migration_phase() == "Succeeded").await;
        let (was_killed, journal) = (operator.has_exited(), world.get(CONFIG_MAPS, JOURNAL));
        world.run("migration abort move --yes").await.expect(0, "");
        world.assert_clean().await;
        // The first write marks the migration as taken up, and the second makes the journal.
        let had_arrived = (journal.is_null() && write > 0)
            || journal["data"]["transfer.json"].text("").contains(r#""arrived": true"#);
        assert_eq!(world.volume_of("data-db-0").name() != old.name(), had_arrived);
        was_killed
    });
}

#[test]
fn a_failure_puts_the_pod_back_on_its_old_volume_unaided() {
    for (parameters, reason, is_stopped) in [
        (json!({"fillsUpIn": "first"}), "DoesNotFit", false),
        (json!({"fillsUpIn": "last"}), "DoesNotFit", true),
        (json!({"workloads": "unmountable"}), "DeadlinePassed", true),
        (json!({"provision": "never"}), "DeadlinePassed", false),
    ] {
        simulate(async |world| {
            let _operator = one_replica(world).await;
            let (old, uids) = (world.volume_of("data-db-0"), world.uids());
            migrate_to(world, parameters.clone()).await;
            let status = await_failure(world).await;
            assert!(
                status["reason"] == reason
                    && status.text("/message").ends_with("db-0 is on the volume that it had"),
                "{status}"
            );
            world.assert_clean().await;
            assert_eq!(
                (world.volume_of("data-db-0").name(), world.uids()["db-0"] != uids["db-0"]),
                (old.name(), is_stopped)
            );
            assert!(!world.events(reason).is_empty());
        });
    }
}

/// Starts a migration to a class with these parameters.
async fn migrate_to(world: &World, parameters: Value) {
    world.add_class("bad", json!({"parameters": parameters})).await;
    let mut migration = migration();
    migration["spec"]["storageClassName"] = "bad".into();
    world.create(migration).await;
}

/// Returns the status.
async fn await_failure(world: &World) -> Value {
    world.wait_for("the failure", || world.migration_phase() == "Failed").await;
    world.get(MIGRATIONS, "move")["status"].take()
}

#[test]
fn a_pod_that_has_started_on_its_new_volume_stays_there_though_it_was_never_ready() {
    simulate(async |world| {
        let _operator = one_replica(world).await;
        let old = world.volume_of("data-db-0");
        migrate_to(world, json!({"workloads": "crash"})).await;
        let status = await_failure(world).await;
        assert!(status.text("/message").ends_with("db-0 has changed volume"), "{status}");
        assert!(status.text("/next").contains("claimkeeper migration rollback move"), "{status}");
        assert_eq!(world.state_of(old.name()), SET_ASIDE);

        world.waive("data-db-0", Waiver::OlderState);
        world.run("migration rollback move --yes").await.expect(0, "LOSES every write");
        assert_eq!(world.volume_of("data-db-0").name(), old.name());
    });
}

#[test]
fn a_pod_that_has_served_since_a_revert_was_decided_keeps_its_new_volume() {
    simulate(async |world| {
        let first = one_replica(world).await;
        migrate_to(world, json!({"workloads": "crash"})).await;
        world.settle().await;
        assert!(
            world.get(MIGRATIONS, "move").text("/status/message").contains("waiting for its pod to be Ready")
        );
        first.signal(Signal::Kill);
        let failure = json!({"reason": "DeadlinePassed", "message": "late"});
        world.edit_journal("transfer.json", json!({"stage": "Reverting", "failure": failure})).await;
        let uids = world.uids();
        let _operator = world.start_operator().await;
        assert!(await_failure(world).await.text("/message").ends_with("db-0 has changed volume"));
        assert_eq!(world.uids(), uids);
    });
}

#[test]
fn a_turn_that_never_comes_ends_the_migration_and_names_what_it_waited_for() {
    simulate(async |world| {
        let _operator = one_replica(world).await;
        world.create(unreadable_journal()).await;
        let (uids, mut migration) = (world.uids(), migration());
        migration["spec"]["timeouts"] = json!({"turn": "2h"});
        world.create(migration).await;
        let status = await_failure(world).await;
        let cause = "after 2h, still: ConfigMap claimkeeper-journal-db is no usable";
        assert!(
            status["reason"] == "DeadlinePassed" && status.text("/message").starts_with(cause),
            "{status}"
        );
        assert_eq!(world.uids(), uids);
    });
}

#[test]
fn a_set_that_is_deleted_before_its_pod_stops_for_offline_growth_still_gets_that_restart() {
    simulate(async |world| {
        let set = || db().replicas(1).class("offline");
        let claims = json!([{"template": "*", "offlineExpansion": "Restart", "size": "20Gi"}]);
        let operator = world.start_operator().await;
        world.bring_up(set()).await;
        operator.hold_reply(opens_a_journal);
        world
            .create(resource(
                "VolumePolicy",
                "restart",
                json!({"statefulSets": ["db"], "settle": "0s", "claims": claims}),
            ))
            .await;
        world.wait_for("the journal", || operator.is_holding_reply()).await;
        world.delete_as_orphan("db").await;
        sleep(Duration::from_secs(2)).await;
        operator.release_reply();
        world.settle().await;
        world.bring_up(set()).await;
        world.wait_for("the growth", || world.each_claim("/status/capacity/storage") == ["20Gi"]).await;
    });
}

#[test]
fn a_set_that_is_deleted_while_its_pod_is_stopped_for_offline_growth_still_grows_when_it_returns() {
    simulate(async |world| {
        let set = || db().replicas(1).class("offline");
        let spec = json!({"statefulSets": ["db"], "settle": "0s", "claims": [{"offlineExpansion": "Restart", "size": "20Gi"}]});
        let _operator = world.start_operator().await;
        world.bring_up(set()).await;
        world.create(resource("VolumePolicy", "restart", spec)).await;
        world.wait_for("the journal", || world.exists(CONFIG_MAPS, JOURNAL)).await;
        world.set_running(Controller::Driver, false);
        world.wait_for("the pod to stop", || !world.exists(PODS, "db-0")).await;
        sleep(Duration::from_secs(10)).await;
        world.delete_as_orphan("db").await;
        world.wait_for("the journal to close", || !world.exists(CONFIG_MAPS, JOURNAL)).await;
        world.bring_up(set()).await;
        world.end_outages();
        world.wait_for("the growth", || world.each_claim("/status/capacity/storage") == ["20Gi"]).await;
    });
}
