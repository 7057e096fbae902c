//! Holds each stop against the windows and hooks of its policy, from the store's history alone.

use std::time::Duration;

use claimkeeper_cluster::clock;
use claimkeeper_testbed::{Object, Request};
use serde_json::{Value, json};

use crate::World;
use crate::server::store::*;

/// A program cannot know of a change that came between its last read and its write.
const IN_FLIGHT: Duration = Duration::from_secs(2);
const DAY: i64 = 24 * 60 * 60;

/// The Job of a hook.
#[derive(Debug)]
pub struct HookJob {
    pub name: String,
    pub point: String,
    pub pod: String,
    /// Where its creation is in the history.
    position: usize,
    has_passed: bool,
    set: String,
    /// Its operation stops the replicas together.
    is_of_a_restore: bool,
}

fn hook_jobs(store: &Store) -> Vec<HookJob> {
    let mut jobs: Vec<HookJob> = Vec::new();
    for (position, change) in store.history.iter().enumerate().filter(|(_, it)| it.resource == JOBS) {
        let job = &change.after;
        let variables = job.items("/spec/template/spec/containers/0/env");
        let variable = |name: &str| {
            variables.iter().find(|it| it["name"] == name).map_or("", |it| it.text("/value")).to_owned()
        };
        if change.before.is_none() {
            let (point, pod) = (variable("CLAIMKEEPER_HOOK"), variable("CLAIMKEEPER_POD"));
            jobs.push(HookJob {
                name: job.name().to_owned(),
                point,
                pod,
                position,
                has_passed: false,
                set: variable("CLAIMKEEPER_SET"),
                is_of_a_restore: variable("CLAIMKEEPER_OPERATION") == "SnapshotRestore",
            });
        } else if let Some(known) = jobs.iter_mut().rfind(|it| it.name == job.name()) {
            known.has_passed |= job.condition("Complete").is_some();
        }
    }
    jobs
}

/// It knows only daily windows in UTC that last whole minutes.
fn is_open(window: &Value) -> bool {
    let number = |text: &str| text.parse::<i64>().expect("the model knows this form of a window");
    let (hour, minute) = window.text("/start").split_once(':').expect("a start has a colon");
    let since_start = (clock::now().as_second() - number(hour) * 3600 - number(minute) * 60).rem_euclid(DAY);
    since_start < number(window.text("/duration").trim_end_matches('m')) * 60
}

/// What is wrong with sending this write now. A recovery stops its pod by deleting the claim.
pub(crate) fn judge(store: &Store, write: &Request) -> Option<String> {
    let journal = store.get(CONFIG_MAPS, &write.namespace, "claimkeeper-journal-db")?;
    let (entry, pod_name) = match (write.method.as_str(), write.resource.as_str(), write.subresource.as_str())
    {
        _ if write.dry_run => return None,
        ("POST", PODS, "eviction") if journal["data"]["remount.json"].is_string() => {
            ("remount.json", write.name.as_str())
        }
        ("POST", PODS, "eviction") => ("transfer.json", write.name.as_str()),
        ("DELETE", CLAIMS, _) => ("recovery.json", write.name.strip_prefix("data-")?),
        _ => return None,
    };
    let mut policies = store.all(POLICIES).chain(store.all(CLUSTER_POLICIES));
    let policy = policies.find(|it| it["spec"]["disruption"].is_object())?;
    let edits = store.history.iter().rev().filter(|it| it.after.uid() == policy.uid());
    let last_edit =
        edits.into_iter().find(|it| it.before.as_ref().is_none_or(|old| old["spec"] != it.after["spec"]))?;
    let journal: Value = serde_json::from_str(journal["data"][entry].as_str()?).ok()?;
    let ordinal = journal.get("ordinal").unwrap_or(&journal["turn"][0]);
    let set = store.get(SETS, &write.namespace, "db")?;
    let is_needed = ordinal.as_u64() < set["spec"]["replicas"].as_u64() && !set.is_terminating();
    if last_edit.after.written.elapsed() < IN_FLIGHT || !is_needed || pod_name != format!("db-{ordinal}") {
        return None;
    }
    let (rules, is_recovery) = (&policy["spec"]["disruption"], entry == "recovery.json");
    let running = store.get(PODS, &write.namespace, pod_name).filter(|pod| {
        let serves = !is_recovery
            || (pod.condition("Ready").is_some()
                && store.get(NODES, "", pod.text("/spec/nodeName")).is_some());
        pod["status"]["phase"] == "Running"
            && serves
            && !pod.is_terminating()
            && pod.written.elapsed() > IN_FLIGHT
    });
    let windows = rules.items("/windows");
    if running.is_some()
        && !windows.is_empty()
        && !windows.iter().any(is_open)
        && journal["ignoreWindow"] != true
    {
        return Some(format!("{pod_name} was stopped outside its windows"));
    }
    let jobs = hook_jobs(store);
    let latest = |point: &str| jobs.iter().rfind(|job| job.pod == pod_name && job.point == point);
    let created = running.and_then(|pod| store.history.iter().position(|it| it.after.uid() == pod.uid()));
    let mut after = created.max(latest("afterStart").map(|job| job.position));
    let empties = is_recovery && journal["claims"][0]["restores"].is_null();
    for (point, applies) in
        [("check", running.is_some()), ("beforeStop", running.is_some()), ("beforeReplace", empties)]
    {
        if applies && rules["hooks"][point].is_string() && journal["skipHooks"] != true {
            match latest(point).filter(|job| job.has_passed && Some(job.position) > after) {
                Some(job) => after = Some(job.position),
                None => {
                    return Some(format!(
                        "{pod_name} was stopped, and {point} had not passed for this attempt"
                    ));
                }
            }
        }
    }
    None
}

impl World {
    /// A CronJob for each point, named after it in lower case. Returns a policy's `hooks` for them.
    pub async fn add_hooks(&self) -> Value {
        let mut hooks = json!({});
        for point in ["check", "beforeStop", "beforeReplace", "afterStart", "beforeSnapshot", "afterSnapshot"]
        {
            let metadata = json!({"name": point.to_lowercase(), "labels": {"claimkeeper.io/hook": "true"}});
            self.create(json!({"kind": "CronJob", "metadata": metadata, "spec": {"suspend": true}})).await;
            self.set_hook(point, "pass").await;
            hooks[point] = point.to_lowercase().into();
        }
        hooks
    }

    /// Its next Jobs `pass`, `fail` or `hang`.
    pub async fn set_hook(&self, point: &str, outcome: &str) {
        let job =
            json!({"spec": {"template": {"spec": {"containers": [{"name": "hook", "image": outcome}]}}}});
        self.patch(CRON_JOBS, &point.to_lowercase(), json!({"spec": {"jobTemplate": job}}))
            .await
            .expect("the hook exists");
    }

    /// Every one that was ever created, in order.
    pub fn hook_jobs(&self) -> Vec<HookJob> {
        hook_jobs(&self.server.model().store)
    }

    /// A `beforeStop` that no `afterStart` has followed before the next, or by now.
    pub fn unanswered_hook(&self) -> Option<String> {
        let jobs = self.hook_jobs();
        let jobs: Vec<_> =
            jobs.iter().filter(|job| ["beforeStop", "afterStart"].contains(&job.point.as_str())).collect();
        let is_answered = |index: usize| {
            let (job, mut later) = (jobs[index], jobs[index + 1..].iter());
            let next =
                later.find(|next| next.set == job.set && (!job.is_of_a_restore || next.pod == job.pod));
            next.is_some_and(|next| next.point == "afterStart" && next.pod == job.pod)
        };
        (0..jobs.len())
            .find(|index| jobs[*index].point == "beforeStop" && !is_answered(*index))
            .map(|index| jobs[index].name.clone())
    }
}
