//! What standalone claims and a cluster policy cost. The same claims are measured with their sets gone, and then with
//! their sets back.

use std::fs;
use std::path::Path;

use anyhow::Result;
use claimkeeper_testbed::{Cluster, Components, Operator};
use serde_json::json;

use super::gauges::memory;
use super::kubelets::Kubelets;
use super::objects::{REPLICAS, fleet_policy, running_status};
use super::population::Fleet;
use super::rest::rounds;
use super::speed::listing;
use super::{Site, patiently, timed};
use crate::bench::table::Row;
use crate::crds;
use crate::parallel::in_parallel;

const KIND: &str = "clustervolumepolicies";

pub fn measure(claimkeeper: &Path, sets: usize) -> Result<Vec<Row>> {
    let cluster = Cluster::start_with(Components::ApiServer)?;
    crds::install(&cluster, claimkeeper)?;
    let fleet = timed(&format!("creating {sets} sets"), || Fleet::create(&cluster, sets));
    let (kubelets, home) = (Kubelets::start(&fleet), cluster.namespace("operator"));
    let site = Site { claimkeeper, cluster: &cluster, home, fleet, kubelets };
    site.fleet.namespaces.iter().for_each(|ns| ns.delete("volumepolicies", "fleet"));
    let mut policy = fleet_policy();
    policy["kind"] = "ClusterVolumePolicy".into();
    (policy["spec"]["namespaceSelector"], policy["spec"]["claimSelector"]) = (json!({}), json!({}));
    policy["spec"]["claims"][0]["template"].take();
    let releases: Vec<_> = site.fleet.releases().collect();
    in_parallel(8, releases.len(), |number| {
        let (ns, release) = &releases[number];
        ns.delete("statefulsets", &release.name);
        // A standalone claim is sampled only once its pod has started.
        for ordinal in 0..REPLICAS {
            ns.patch("pods", &format!("{}-{ordinal}/status", release.name), running_status());
        }
    });
    site.home.create(policy);
    let (operator, standalone, writes) = timed("as standalone claims", || at_rest(&site))?;
    let claims = site.home.get(KIND, "fleet")["status"]["claims"].take();
    anyhow::ensure!(claims == sets * REPLICAS, "the policy governs {claims} claims");
    let report = timed("report", || listing(&site, &operator, "report -A", &["report", "-A", "-o", "csv"]));
    let page = site.home.program(claimkeeper).args([
        "report",
        "-A",
        "-o",
        "html",
        "--operator-url",
        &operator.url(),
    ]);
    fs::write(
        claimkeeper.with_file_name("fleet-report.html"),
        page.unproxied().run().expect_code(0).output.stdout,
    )?;
    operator.stop().output.expect_code(0);

    in_parallel(8, releases.len(), |number| {
        let (ns, release) = &releases[number];
        ns.create(release.set());
        ns.patch("statefulsets", &format!("{}/status", release.name), release.set_status());
    });
    // The first run records each claim's policy.
    let operator = site.operator().start();
    timed("adopting the sets", || site.settle(&operator))?;
    operator.stop().output.expect_code(0);
    let (_operator, of_sets, _) = timed("as claims of sets", || at_rest(&site))?;
    let rows = [
        Row::bytes("of sets, settled", of_sets, 0).without_target(),
        Row::bytes("standalone, settled", standalone, of_sets),
        Row::count("writes at rest", writes, 0),
        report,
    ];
    Ok(rows.into_iter().map(|row| row.under(&format!("{} claims", sets * REPLICAS))).collect())
}

/// The operator, the memory of its data after three rounds of sampling, and its writes in the last two.
fn at_rest(site: &Site) -> Result<(Operator, u64, usize)> {
    let operator = site.operator().args(["--usage-interval=10s"]).start();
    patiently("the first round", || rounds(&operator).0 >= 1.0)?;
    site.settle(&operator)?;
    let before = operator.writes().len();
    let last = rounds(&operator).0 + 2.0;
    patiently("two more rounds", || rounds(&operator).0 >= last)?;
    let writes =
        operator.writes().split_off(before).iter().filter(|write| write.resource != "leases").count();
    let data = memory(&operator, "RssAnon")?;
    Ok((operator, data, writes))
}
