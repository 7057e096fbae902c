//! Rewrites that are interrupted, that race each other, and that race a deploy.

use crate::support::*;

#[test]
fn killed_before_any_write_a_relative_step_is_still_taken_once() {
    at_every_write(13, async |world, write| {
        world.bring_up(db()).await;
        let (_, was_killed) = world.run_with("grow db --by 1Gi --yes", Fault::KillBefore(write)).await;
        if was_killed {
            world.run("grow db --by 1Gi --yes").await.expect(0, "");
        }
        assert!(world.is_grown("11Gi"));
        was_killed
    });
}

#[test]
fn killed_after_any_write_resume_alone_finishes_it() {
    at_every_write(13, async |world, write| {
        world.bring_up(db().when_deleted("Delete")).await;
        let (uids, before) = (world.uids(), all_but_templates(world.get(SETS, "db")));
        let (_, was_killed) = world.run_with(GROW, Fault::KillAfter(write)).await;
        world.run("resume --yes").await.expect(0, "");
        world.run("wait db").await.expect(0, "");
        world.assert_clean().await;
        assert!(world.is_grown("20Gi"));
        assert_eq!((world.uids(), all_but_templates(world.get(SETS, "db"))), (uids, before));
        was_killed
    });
}

#[test]
fn the_operator_finishes_a_command_that_was_killed_after_any_write() {
    at_every_write(3, async |world, write| {
        let _operator = world.start_operator().await;
        world.bring_up(db().replicas(2).when_deleted("Delete")).await;
        let uids = world.uids();
        let (_, was_killed) = world.run_with(GROW, Fault::KillAfter(write)).await;
        world.wait_for("the growth", || world.is_grown("20Gi")).await;
        world.assert_clean().await;
        assert_eq!(world.uids(), uids);
        was_killed
    });
}

#[test]
fn one_ctrl_c_at_any_write_finishes_the_set_at_hand() {
    at_every_write(13, async |world, write| {
        world.bring_up(db()).await;
        let (finished, was_signalled) = world.run_with(GROW, Fault::SignalAfter(write, Signal::Int)).await;
        assert!(matches!(finished.code, Some(0 | 4)), "{finished:?}");
        assert_eq!((world.template_size().as_str(), world.exists(CONFIG_MAPS, JOURNAL)), ("20Gi", false));
        world.run("wait db").await.expect(0, "");
        was_signalled
    });
}

#[test]
fn runs_at_the_same_time_do_no_harm() {
    for seed in 0..20 {
        Simulation::new(seed).test(async |world| {
            world.bring_up(deleting_claims(db())).await;
            let (uids, before) = (world.uids(), all_but_templates(world.get(SETS, "db")));
            let mut codes = Vec::new();
            for mut run in [(); 3].map(|()| world.spawn(GROW)) {
                codes.push(run.wait().await.code);
            }
            assert!(codes.contains(&Some(0)) && world.is_grown("20Gi"), "{codes:?}");
            world.assert_clean().await;
            assert_eq!((world.uids(), all_but_templates(world.get(SETS, "db"))), (uids, before));
        });
    }
}

/// Each starts while the garbage collector and the set's controller are still busy with the last.
#[test]
fn hundreds_of_rewrites_in_quick_succession_lose_no_pod_or_claim() {
    simulate(async |world| {
        world.bring_up(db().when_deleted("Delete")).await;
        let (uids, before) = (world.uids(), all_but_templates(world.get(SETS, "db")));
        let manifest = tempfile::NamedTempFile::new().unwrap();
        for round in 1..=200 {
            // A smaller size changes the template only, which keeps the rounds close together.
            std::fs::write(&manifest, db().size(&format!("{round}M")).build().to_string()).unwrap();
            world.run(&format!("apply -f {} --yes", manifest.path().display())).await.expect(0, "");
        }
        world.assert_clean().await;
        let set = world.get(SETS, "db");
        assert!(world.list(CLAIMS).iter().all(|claim| claim.is_owned_by(set.uid())));
        assert_eq!(
            (world.uids(), world.template_size(), all_but_templates(set)),
            (uids, "200M".to_owned(), before)
        );
    });
}

#[test]
fn a_deploy_after_any_write_of_the_operator_takes_effect_or_is_refused_in_the_gap() {
    let refusals = std::cell::Cell::new(0);
    // The deploy either goes back to the stored size, or on to a third.
    for size in ["10Gi", "30Gi"] {
        at_every_write(10, async |world, write| {
            let operator = world.start_operator().await;
            let set = db().replicas(2).when_scaled("Delete");
            world.bring_up(set.clone()).await;
            let (uids, mut numbers) = (world.uids(), 0..);
            operator.hold_reply(move |_| numbers.next() == Some(write));
            world.deploy(set.clone().size("20Gi").build()).await.unwrap();
            world
                .wait_for("the write, or the end", || operator.is_holding_reply() || world.is_grown("20Gi"))
                .await;
            if !operator.is_holding_reply() {
                return false;
            }
            let deploy = async || world.deploy(set.clone().size(size).build()).await;
            let first = deploy().await;
            operator.release_reply();
            if let Err(error) = first {
                assert!(error.code == 403 && error.message.contains("is being re-created"), "{error}");
                refusals.update(|count| count + 1);
                world.settle().await;
                deploy().await.unwrap();
            }
            world.settle().await;
            world.assert_clean().await;
            assert_eq!((world.template_size().as_str(), world.uids()), (size, uids));
            true
        });
    }
    assert!(refusals.get() > 0);
}

/// Creates this set whenever the command has just let the old one go.
async fn grow_against_creator(world: &World, set: SetBuilder) -> Finished {
    let mut grow = world.run_until(GROW, opens_the_gap).await;
    while !grow.has_exited() {
        world.create(set.clone().build()).await;
        grow.hold_reply(opens_the_gap);
        grow.release_reply();
        world.wait_for("the next gap", || grow.is_holding_reply() || grow.has_exited()).await;
    }
    grow.wait().await
}

#[test]
fn a_creator_that_wins_the_gap_with_fewer_replicas_destroys_no_disk() {
    simulate(async |world| {
        world.bring_up(db().when_scaled("Delete")).await;
        let output =
            grow_against_creator(world, db().size("20Gi").when_scaled("Delete").replicas(1)).await.output;
        assert!(output.contains("now has 1 replicas") && output.contains("stays Retain"), "{output}");
        world.settle().await;
        assert_eq!(world.volume_states(), [UNTOUCHED]);
        assert_eq!((world.list(VOLUMES).len(), world.destroyed_disks()), (3, vec![]));
    });
}

#[test]
fn a_creator_that_keeps_restoring_the_old_template_is_named() {
    simulate(async |world| {
        world.bring_up(db()).await;
        let uids = world.uids();
        grow_against_creator(world, db()).await.expect(1, "deployer keeps creating the set");
        assert!(world.uids() == uids && !world.exists(CONFIG_MAPS, JOURNAL));
    });
}

#[test]
fn a_creator_that_wins_the_gap_with_a_larger_template_keeps_it() {
    simulate(async |world| {
        world.bring_up(db()).await;
        grow_against_creator(world, db().size("30Gi")).await.expect(0, "");
        assert_eq!(world.template_size(), "30Gi");
    });
}

#[test]
fn a_claim_that_is_needed_again_while_the_set_terminates_is_retained_for_the_gap() {
    simulate(async |world| {
        world.bring_up(db()).await;
        world.scale("db", 2).await;
        world.bring_up(db().replicas(2).when_scaled("Delete")).await;
        let mut grow = world.run_until(GROW, deletes_the_set).await;
        world.patch(SETS, "db", json!({"spec": {"replicas": 3}})).await.unwrap();
        grow.hold_reply(opens_the_gap);
        grow.release_reply();
        world.wait_for("the gap", || grow.is_holding_reply()).await;
        assert_eq!(world.volume_states(), ["Bound Retain InUse"; 3]);
        grow.release_reply();
        grow.wait().await.expect(0, "");
        assert_eq!(world.volume_states(), [UNTOUCHED; 3]);
    });
}

#[test]
fn a_run_whose_journal_is_closed_under_it_leaves_the_set_as_it_was_and_says_so() {
    simulate(async |world| {
        world.bring_up(deleting_claims(db().replicas(1))).await;
        let spec = world.get(SETS, "db")["spec"].take();
        let mut grow = world.run_until(GROW, |write| is(write, "PATCH", VOLUMES)).await;
        world.delete(CONFIG_MAPS, JOURNAL).await;
        grow.release_reply();
        assert!(!grow.wait().await.expect(1, "").output.contains("template rewritten"));
        world.assert_clean().await;
        assert_eq!(world.get(SETS, "db")["spec"], spec);
    });
}

#[test]
fn a_journal_with_no_copy_of_a_terminating_set_re_creates_it_with_its_own_templates() {
    simulate(async |world| {
        world.bring_up(db()).await;
        let spec = world.get(SETS, "db")["spec"].take();
        let grow = world.run_until(GROW, deletes_the_set).await;
        grow.signal(Signal::Kill);
        // As a second run writes it, to undo the edits of a set that has no journal and is not terminating yet.
        let mut entry: Value =
            serde_json::from_str(world.get(CONFIG_MAPS, JOURNAL)["data"]["operation.json"].text("")).unwrap();
        (entry["phase"], entry["intent"]["goals"], entry["intent"]["templates"]) =
            (json!("Planned"), json!({}), json!([]));
        let data = json!({"operation.json": entry.to_string(), "statefulset.json": null});
        world.patch(CONFIG_MAPS, JOURNAL, json!({"data": data})).await.unwrap();
        world.run("resume db --yes").await.expect(0, "");
        assert_eq!(world.get(SETS, "db")["spec"], spec);
    });
}
