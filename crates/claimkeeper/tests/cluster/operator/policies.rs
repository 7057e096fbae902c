//! Opting in, and what a VolumePolicy does.

use claimkeeper_testbed::Stage;

use super::*;

#[test]
fn sets_that_have_not_opted_in_see_no_write_event_or_log_line() {
    let (ns, operator) = operated("opt-out");
    ns.add_bound_claim("data-bystander-0", "1Gi", "standard");
    ns.create(SetBuilder::new("bystander").replicas(1).build());
    ns.push(db().edit(|set| set["metadata"]["labels"]["claimkeeper.io/managed"] = "false".into()));
    ns.create(floor("20Gi"));
    ns.await_policy("floor", "True", "NoSets");
    ns.wait_ready("db");
    for set in ["db", "bystander"] {
        let templates = SetBuilder::new(set).size("20Gi").build()["spec"]["volumeClaimTemplates"].take();
        assert_eq!(
            ns.try_patch(SETS, set, json!({"spec": {"volumeClaimTemplates": templates}})).unwrap_err().code,
            422
        );
    }
    ns.claimkeeper("explain db").expect_text("labelled claimkeeper.io/managed=false");
    ns.claimkeeper("explain bystander").expect_text("to opt in: kubectl label");
    ns.let_operator_catch_up();
    assert!(
        work_of(&operator)
            .iter()
            .all(|write| write.name.contains("canary") || write.resource == "volumepolicies")
    );
    let told = operator.metrics() + &operator.stop().stderr;
    assert!(!told.contains("bystander") && !told.contains("/db") && !told.contains("\"db\""), "{told}");
}

#[test]
fn a_policys_size_grows_claims_new_ones_too_and_leaves_the_template() {
    let ns = running("floor", db().replicas(2));
    install_crds();
    let operator = ns.installed_operator().without_webhook().start();
    let hold = ns.hold(Stage::ControllerResize);
    ns.create(floor("20Gi"));
    let status = ns.await_policy("floor", "False", "Resizing");
    assert_eq!(
        [&status["conditions"][1]["type"], &status["conditions"][1]["status"]],
        ["Progressing", "True"]
    );
    drop(hold);
    let status = ns.await_policy("floor", "True", "Settled");
    assert_eq!([&status["sets"], &status["claims"]], [1, 2]);
    // Each claim's record of its policy, and its size.
    assert_eq!(work_of(&operator).iter().filter(|write| write.resource == CLAIMS).count(), 4);
    let table = ns.kubectl(&["get", "vpol"]).expect_code(0).stdout;
    assert_eq!(
        table.split_whitespace().take(11).collect::<Vec<_>>().join(" "),
        "NAME SETS CLAIMS READY REASON AGE floor 1 2 True Settled"
    );

    ns.patch(SETS, "db", json!({"spec": {"replicas": 3}}));
    ns.wait_ready("db");
    ns.claimkeeper("wait db").expect_code(0);
    assert_eq!((ns.capacities(), ns.template_size()), (vec!["20Gi".to_owned(); 3], "10Gi".to_owned()));
    ns.claimkeeper("explain db")
        .expect_text("by VolumePolicy floor")
        .expect_text("the policy's floor is 20Gi");
}

#[test]
fn the_schema_and_admission_refuse_a_bad_policy() {
    let (ns, _operator) = operating("schema", managed().replicas(1));
    ns.let_operator_catch_up();
    let rule = |rule: Value| json!({"selector": {}, "claims": [rule]});
    for (spec, words) in [
        (json!({"paused": true}), "give selector or statefulSets"),
        (json!({"selector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}), "need values"),
        (json!({"selector": {}, "unuzed": {}}), "unknown field"),
        (json!({"selector": {}, "unused": {"action": "Pool"}}), "name the disposable"),
        (json!({"selector": {}, "unused": {"action": "Delete", "pool": {}}}), "only to action Pool"),
        (json!({"selector": {}, "settle": "2 minutes"}), "spec.settle"),
        (json!({"selector": {}, "recovery": {"minReadyPeers": 0}}), "minReadyPeers"),
        (json!({"selector": {}, "claims": [{"template": "*"}, {"template": "data"}]}), "must come last"),
        (rule(json!({"template": "data", "size": "20GB"})), "such as 200Gi"),
        (rule(json!({"template": "data", "autoscale": {}})), "max: Required"),
        (rule(json!({"template": "data", "autoscale": {"max": "1Ti", "above": "100%"}})), "autoscale.above"),
        (rule(json!({"template": "data", "autoscale": {"max": "1Ti", "step": "25"}})), "25% or 10Gi"),
        (
            rule(json!({"template": "data", "size": "20Gi", "autoscale": {"max": "15Gi"}})),
            "not be below size",
        ),
        (rule(json!({"template": "data", "size": "20"})), "such as 200Gi"),
        (rule(json!({"template": "data", "size": "1000Ti"})), "over tenfold"),
        (rule(json!({"template": "data", "labels": {"a b": "c"}})), "a key is a name"),
        (
            rule(json!({"template": "data", "labels": {"app.kubernetes.io/instance": "x"}})),
            "never put on a claim",
        ),
    ] {
        ns.kubectl_with_input(&["apply", "-f", "-"], &policy("bad", spec).to_string())
            .expect_code(1)
            .expect_text(words);
    }
}

#[test]
fn a_wild_size_that_got_past_admission_still_grows_nothing() {
    let (ns, _operator) = operated("wild");
    ns.create(floor("20Ti"));
    ns.push(db().replicas(1));
    ns.await_policy("floor", "False", "StepTooLarge");
    assert_eq!(ns.requests(), ["10Gi"]);
    ns.kubectl(&["annotate", "sts/db", "claimkeeper.io/allow-large=true"]).expect_code(0);
    ns.settle_at("20Ti", "10Gi");
}

#[test]
fn the_highest_priority_wins_and_a_tie_holds_up_the_rewrite() {
    let (ns, _operator) = operating("tie", db());
    let sized = |name, size: &str| {
        policy(
            name,
            json!({"statefulSets": ["d*"], "selector": {}, "claims": [{"template": "data", "size": size}]}),
        )
    };
    ns.create(sized("a", "15Gi"));
    ns.await_policy("a", "True", "Settled");
    ns.create(sized("b", "30Gi"));
    ns.await_policy("b", "False", "PolicyTie");
    ns.push(db().size("20Gi"));
    ns.wait_for("the claims to grow", || ns.capacities() == ["20Gi"; 3]);
    let cure = format!(
        r#"kubectl patch volumepolicy NAME -n {} --type=merge -p '{{"spec":{{"priority":1}}}}'"#,
        ns.name()
    );
    ns.claimkeeper("wait db").expect_code(1).expect_text("VolumePolicies a and b").expect_text(&cure);
    assert_eq!(ns.template_size(), "10Gi");

    ns.patch("volumepolicies", "b", json!({"spec": {"priority": 1}}));
    ns.settle_at("30Gi", "20Gi");
    ns.await_policy("a", "True", "NoSets");
}

#[test]
fn a_paused_set_takes_the_deploy_and_follows_once_resumed() {
    let (ns, _operator) = operating("paused", managed());
    for (verb, from, to) in [("annotate", "10Gi", "20Gi"), ("label", "20Gi", "30Gi")] {
        ns.kubectl(&[verb, "sts/db", "claimkeeper.io/paused=true"]).expect_code(0);
        ns.push(managed().size(to));
        let cure = format!("kubectl {verb} sts db -n {} claimkeeper.io/paused-", ns.name());
        ns.wait_for("an event with the cure", || ns.said("data-db-2", "Paused").concat().contains(&cure));
        assert_eq!((ns.requests(), ns.template_size()), (vec![from.to_owned(); 3], from.to_owned()));
        ns.kubectl(&[verb, "sts/db", "claimkeeper.io/paused-"]).expect_code(0);
        ns.settle_at(to, to);
    }
}

#[test]
fn a_policy_that_is_paused_or_a_dry_run_only_says_what_it_would_do() {
    for (field, reason) in [("paused", "Paused"), ("dryRun", "DryRun")] {
        let (ns, operator) = operating("held", db().replicas(1));
        let mut held = floor("20Gi");
        held["spec"][field] = true.into();
        ns.create(held);
        ns.await_policy("floor", "False", reason);
        assert!(ns.await_event("data-db-0", reason).contains("size 20Gi"));
        assert!(work_of(&operator).iter().all(|write| write.resource != CLAIMS));
        if field == "dryRun" {
            assert_eq!(ns.apply("deployer", true, db().size("30Gi").build()).unwrap_err().code, 403);
        }
        ns.patch("volumepolicies", "floor", json!({"spec": { field: false }}));
        ns.settle_at("20Gi", "10Gi");
    }
}

#[test]
fn only_someone_who_could_do_the_work_may_write_a_policy() {
    let (ns, _operator) = operated("borrow");
    let rule = |group: &str, resource: &str, verb: &str| json!({"apiGroups": [group], "resources": [resource], "verbs": [verb]});
    let mut rules = vec![rule("claimkeeper.io", "volumepolicies", "*")];
    let create = |rules: &[Value]| {
        ns.kubectl_with_input(
            &["create", "-f", "-", "--as", &ns.user(json!(rules))],
            &floor("20Gi").to_string(),
        )
    };
    create(&rules).expect_code(1).expect_text("must be allowed to patch persistentvolumeclaims");
    rules.push(rule("", CLAIMS, "patch"));
    create(&rules).expect_code(1).expect_text("must be allowed to patch statefulsets");
    rules.push(rule("apps", SETS, "patch"));
    create(&rules).expect_code(0);
}
