//! What the operator costs on a large cluster.

pub mod claims;
mod copies;
mod gauges;
mod kubelets;
pub mod large;
mod lists;
mod objects;
mod population;
mod rest;
mod speed;

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use claimkeeper_testbed::{Cluster, Components, Namespace, Operator, OperatorRun};

use self::kubelets::Kubelets;
use self::population::{Fleet, SETS_PER_NAMESPACE};
use self::rest::Targets;
use super::table::{MIB, Row};
use crate::crds;

/// Each of three measurements changes namespaces of its own.
pub const FEWEST_SETS: usize = 3 * SETS_PER_NAMESPACE;

/// As the chart sets it.
const TUNABLES: &str = "glibc.malloc.arena_max=1:glibc.malloc.mmap_threshold=65536";

struct Site<'a> {
    claimkeeper: &'a Path,
    cluster: &'a Cluster,
    home: Namespace,
    fleet: Fleet,
    kubelets: Kubelets,
}

pub fn measure(claimkeeper: &Path, sets: usize) -> Result<Vec<Row>> {
    let cluster = Cluster::start_with(Components::ApiServer)?;
    crds::install(&cluster, claimkeeper)?;
    let fleet = timed(&format!("creating {sets} sets"), || Fleet::create(&cluster, sets));
    let (kubelets, home) = (Kubelets::start(&fleet), cluster.namespace("operator"));
    let site = Site { claimkeeper, cluster: &cluster, home, fleet, kubelets };
    timed("adopting the fleet", || site.adopt())?;

    let (mut rows, requests) =
        rest::measure(&site, Targets { settled: 36 * MIB, peak: 64 * MIB, sampling: Some(0.04) })?;
    rows.extend(rest::measure_idle(&site)?);
    rows.extend(speed::measure(&site, &requests)?);
    Ok(rows.into_iter().map(|row| row.under(&format!("{sets} sets"))).collect())
}

impl Site<'_> {
    fn operator(&self) -> OperatorRun {
        // A write to the fleet should show in the table, rather than as a write out of scope.
        let namespaces = self.fleet.namespaces.iter();
        (self.home.cluster_wide_operator(self.claimkeeper).leader_elect())
            .args([format!("--kubelet-ca-file={}", self.kubelets.ca_file().display())])
            .with(|run| {
                namespaces.fold(run.timed().env("GLIBC_TUNABLES", TUNABLES), |run, ns| {
                    run.allow_namespace(ns.name())
                })
            })
    }

    /// The first run records each claim's policy, and each policy's status.
    fn adopt(&self) -> Result<()> {
        let operator = self.operator().start();
        self.settle(&operator)?;
        let is_ready =
            |ns: &Namespace| ns.get("volumepolicies", "fleet")["status"]["conditions"][0]["status"] == "True";
        patiently("every policy to be Ready", || self.fleet.namespaces.iter().all(is_ready))?;
        operator.stop().output.expect_code(0);
        Ok(())
    }

    fn settle(&self, operator: &Operator) -> Result<()> {
        patiently("the operator to settle", || gauges::is_settled(&operator.metrics(), self.fleet.claims()))
    }
}

/// Asks seldom, since rendering the fleet's metrics is work too.
fn patiently(what: &str, mut condition: impl FnMut() -> bool) -> Result<()> {
    let start = Instant::now();
    loop {
        let asked = Instant::now();
        if condition() {
            return Ok(());
        }
        ensure!(start.elapsed() < Duration::from_mins(10), "timed out waiting for {what}");
        sleep(Duration::from_secs(1).max(asked.elapsed() * 2));
    }
}

fn timed<T>(what: &str, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    eprintln!("fleet: {what} took {:.1?}", start.elapsed());
    result
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_operator_is_measured_with_the_charts_settings_of_the_allocator() {
        let deployment = include_str!("../../../../charts/claimkeeper/templates/deployment.yaml");
        assert!(deployment.contains(&format!("GLIBC_TUNABLES, value: {:?}", super::TUNABLES)));
    }
}
