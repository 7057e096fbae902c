//! An earlier release is installed on a real node and given work of every kind that lasts. After `helm upgrade`, this
//! build carries that work on. `cargo xtask upgrade` builds the release and runs this.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::env;
use std::path::{Path, PathBuf};

use claimkeeper_testbed::{BUSYBOX_IMAGE, Cluster, Helm, Namespace, Object, Output, Sealed, SetBuilder};
use serde_json::{Value, json};

const PROGRAM: &str = env!("CARGO_BIN_EXE_claimkeeper");
const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/claimkeeper");
const WRITERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/node/replicated");
const CLAIMS: &str = "persistentvolumeclaims";

fn main() {
    let sealed = Sealed::enter().unwrap_or_else(|error| panic!("could not seal the real node: {error:#}"));
    let path = |name| PathBuf::from(env::var_os(name).expect("run `cargo xtask upgrade`"));
    let (release, image) = (path("CLAIMKEEPER_TEST_RELEASE"), path("CLAIMKEEPER_TEST_IMAGE"));
    let cluster = Cluster::start_real_node(&sealed, &[&release.join("image.tar"), &image]).unwrap();
    let (home, ns) = (cluster.namespace("claimkeeper"), cluster.namespace("shop"));
    let helm = |verb: &str, chart: &Path, flags: &[&str]| {
        let words =
            [&[verb, "claimkeeper", chart.to_str().unwrap(), "--wait", "--timeout=3m"], flags].concat();
        home.helm(Helm::V4, &words).expect_code(0);
    };
    helm(
        "install",
        &release.join("charts/claimkeeper"),
        &["--set=image.tag=released,image.pullPolicy=Never"],
    );

    ns.create(policy(
        "runners",
        json!({"statefulSets": ["runner-*"], "unused": {"action": "Pool", "templates": ["data"]}}),
    ));
    ns.create(policy(
        "jobs",
        json!({"statefulSets": ["job"], "unused": {"action": "Delete", "after": "0s"}}),
    ));
    let (pooled, set_aside) = (leave_behind(&ns, "runner-a", "Pooled"), leave_behind(&ns, "job", "SetAside"));
    let pods = ns.watch("pods");
    let class = pause_a_migration(&ns, &release.join("target/debug/claimkeeper"));
    let before = ns.uids();

    // With this flag Helm ignores the new chart's defaults, so the templates get no value that is newer than the release.
    helm("upgrade", Path::new(CHART), &["--reuse-values", "--set=image.tag=dev"]);
    home.wait_for("the release's pods to go", || {
        !json!(home.list("pods")).to_string().contains("claimkeeper:released")
    });
    run(&home, PROGRAM, "doctor").expect_code(0);
    assert_eq!((ns.uids(), phase(&ns), moved(&ns, &class)), (before, "Paused".to_owned(), 1));
    run(&ns, PROGRAM, "pool status").expect_code(0).expect_text("runners");

    run(&ns, PROGRAM, "migration resume db --yes --timeout=3m").expect_code(0);
    ns.wait_for("the migration to end", || phase(&ns) == "Succeeded");
    assert_eq!((moved(&ns, &class), pods.most_down("db")), (3, 1));
    for pod in ["db-0", "db-1", "db-2"] {
        let acknowledged = shell(&ns, pod, &format!("cat /acknowledged/{pod}"));
        assert!(
            !acknowledged.is_empty() && shell(&ns, pod, "cat /data/log").starts_with(&acknowledged),
            "{pod} lacks a write"
        );
    }
    assert_eq!(
        (start(&ns, "runner-b"), shell(&ns, "runner-b-0", "cat /data/owner")),
        (pooled, "runner-a".to_owned())
    );
    run(&ns, PROGRAM, &format!("restore pv/{set_aside} --yes")).expect_code(0);
    assert_eq!((start(&ns, "job"), shell(&ns, "job-0", "cat /data/owner")), (set_aside, "job".to_owned()));

    // The release's policy still governs, and the kind that it lacked works too.
    ns.patch("volumepolicies", "jobs", json!({"spec": {"claims": [{"template": "data", "size": "16Mi"}]}}));
    ns.wait_for("the policy's size", || {
        ns.get(CLAIMS, "data-job-0")["status"]["capacity"]["storage"] == "16Mi"
    });
    let mut everywhere = policy("default", json!({"namespaceSelector": {}, "statefulSets": ["db"]}));
    everywhere["kind"] = "ClusterVolumePolicy".into();
    ns.create(everywhere);
    ns.wait_for("the cluster policy's status", || {
        ns.get("clustervolumepolicies", "default")["status"]["claims"] == 3
    });
    assert_eq!(ns.destroyed_disks(), [""; 0]);
    println!(
        "The upgrade passed: the migration ended, and the pooled and the set-aside volume were used again."
    );
}

fn policy(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "claimkeeper.io/v1alpha1", "kind": "VolumePolicy", "metadata": {"name": name}, "spec": spec})
}

fn run(ns: &Namespace, program: impl AsRef<Path>, line: &str) -> Output {
    ns.command(program.as_ref()).args(line.split(' ')).output().unwrap().into()
}

#[track_caller]
fn shell(ns: &Namespace, pod: &str, script: &str) -> String {
    ns.kubectl(&["exec", pod, "--", "sh", "-ec", script]).expect_code(0).stdout
}

/// Starts a set of one replica, and names its volume.
fn start(ns: &Namespace, name: &str) -> String {
    let idle = |set: &mut Value| {
        set["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 1.into();
        set["spec"]["template"]["spec"]["containers"][0]["command"] = json!(["sleep", "3600"]);
    };
    ns.create(SetBuilder::new(name).replicas(1).size("8Mi").image(BUSYBOX_IMAGE).edit(idle).build());
    ns.wait_ready(name);
    ns.get(CLAIMS, &format!("data-{name}-0")).text("/spec/volumeName").to_owned()
}

/// Has a set write its name to its volume, deletes the set, and names the volume once that has this role.
fn leave_behind(ns: &Namespace, name: &str, role: &str) -> String {
    let (volume, claim) = (start(ns, name), format!("data-{name}-0"));
    shell(ns, &format!("{name}-0"), &format!("printf {name} >/data/owner"));
    ns.wait_for("the claim's record", || {
        ns.get(CLAIMS, &claim).to_string().contains("claimkeeper.io/member")
    });
    ns.delete("statefulsets", name);
    ns.wait_for(&format!("a volume that is {role}"), || {
        let mark =
            ns.get("persistentvolumes", &volume)["metadata"]["annotations"]["claimkeeper.io/volume"].take();
        ns.try_get(CLAIMS, &claim).is_none() && mark.as_str().is_some_and(|mark| mark.contains(role))
    });
    volume
}

/// After the first of three replicas. Names the class that they move to.
fn pause_a_migration(ns: &Namespace, released: &Path) -> String {
    let class = ns.add_class("late", json!({"volumeBindingMode": "WaitForFirstConsumer"}));
    ns.helm(Helm::V4, &["install", "db", WRITERS, &format!("--set=image={BUSYBOX_IMAGE}")]).expect_code(0);
    ns.wait_ready("db");
    run(ns, released, &format!("migrate db --class {class} --settle 10s --yes --no-wait")).expect_code(4);
    ns.wait_for("the first replica to move", || moved(ns, &class) == 1);
    run(ns, released, "migration pause db --yes").expect_code(0);
    ns.wait_for("the pause", || phase(ns) == "Paused");
    ns.wait_ready("db");
    class
}

fn phase(ns: &Namespace) -> String {
    ns.list("volumemigrations")[0].text("/status/phase").to_owned()
}

fn moved(ns: &Namespace, class: &str) -> usize {
    ns.list(CLAIMS)
        .iter()
        .filter(|it| it.name().starts_with("data-db-") && it["spec"]["storageClassName"] == class)
        .count()
}
