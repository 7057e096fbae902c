//! The operator on a very large cluster: half of the claims are standalone, and one cluster policy switches on every feature.

use std::path::Path;

use anyhow::Result;
use claimkeeper_testbed::{Cluster, Components, Run};

use super::copies::copy_first_namespace;
use super::gauges::{is_settled, memory};
use super::kubelets::Kubelets;
use super::lists::Lists;
use super::objects::{REPLICAS, cluster_policy};
use super::population::{Fleet, SETS_PER_NAMESPACE};
use super::rest::{self, Targets, rounds};
use super::{Site, patiently, speed, timed};
use crate::bench::table::{MIB, Row};
use crate::crds;

const CLAIMS_PER_NODE: usize = 20;
const TARGETS: Targets = Targets { settled: 150 * MIB, peak: 190 * MIB, sampling: None };
const EDITS: usize = 200;

pub fn measure(claimkeeper: &Path, claims: usize) -> Result<Vec<Row>> {
    let cluster = Cluster::start_with(Components::ApiServer)?;
    crds::install(&cluster, claimkeeper)?;
    cluster.install_snapshots();
    let fleet = timed("creating namespaces and nodes", || {
        Fleet::empty(&cluster, claims / REPLICAS, claims / CLAIMS_PER_NODE, true)
    });
    let (kubelets, home) =
        (timed("starting kubelets", || Kubelets::start(&fleet)), cluster.namespace("operator"));
    let site = Site { claimkeeper, cluster: &cluster, home, fleet, kubelets };
    site.home.create(cluster_policy());
    // The copies then have the operator's records and the policy's labels.
    site.fleet.create_releases(SETS_PER_NAMESPACE);
    adopt(&site, SETS_PER_NAMESPACE * REPLICAS)?;
    timed("copying the first namespace", || copy_first_namespace(&cluster, &site.fleet))?;
    timed("adopting the fleet", || adopt(&site, claims))?;

    let (mut rows, requests) = rest::measure(&site, TARGETS)?;
    rows.push(speed::readiness(&site, &Lists::at_start(&requests), 3));
    // With the longest interval, so that there is time for edits between two rounds.
    let operator = site.operator().args(["--usage-interval=2m"]).with(Run::unproxied).start();
    patiently("the first round", || rounds(&operator).0 >= 1.0)?;
    let sets: Vec<_> = site.fleet.releases().filter(|(_, release)| !release.is_standalone).collect();
    let (first, second) = (&sets[..EDITS], &sets[EDITS..2 * EDITS]);
    let [edit, admission] = timed("editing sets", || speed::edits(&operator, first))?;
    rows.extend([edit, admission.without_target()]);

    let asked = site.kubelets.requests();
    speed::put_in_rollout(second);
    patiently("the second round", || site.kubelets.requests() > asked)?;
    let [edit, _] = timed("editing sets in a round", || speed::time_edits(&operator, second))?;
    rows.push(edit.under("in a round"));
    patiently("the second round's end", || rounds(&operator).0 >= 2.0)?;
    let readings = operator.readings().matches("\"latest\":{").count();
    anyhow::ensure!(readings == claims, "the operator has samples of only {readings} claims");
    rows.push(Row::bytes("peak with edits and /usage", memory(&operator, "VmHWM")?, TARGETS.peak));
    operator.stop().output.expect_code(0);
    Ok(rows.into_iter().map(|row| row.under(&format!("{claims} claims"))).collect())
}

fn adopt(site: &Site, claims: usize) -> Result<()> {
    let operator = site.operator().start();
    patiently("the policy to be Ready", || {
        let status = site.home.get("clustervolumepolicies", "fleet")["status"].take();
        status["claims"] == claims
            && status["conditions"][0]["status"] == "True"
            && is_settled(&operator.metrics(), claims)
    })?;
    operator.stop().output.expect_code(0);
    Ok(())
}
