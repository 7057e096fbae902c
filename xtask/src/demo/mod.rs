//! `cargo xtask demo`. Ctrl-C needs no handler: the testbed cleans up however this process ends.

mod autoscale;
mod cluster_policy;
mod evacuate;
mod grow;
mod migrate;
mod operator;
mod pool;
mod recover;
mod snapshot;
mod template;
mod terminal;

use std::path::PathBuf;

use anyhow::Result;
use claimkeeper_testbed::{Cluster, chart_dir};

use self::terminal::Terminal;
use crate::cargo::{self, Profile};

type Scene = fn(&Terminal) -> Result<()>;

/// Played in order, each in a namespace of its own.
const SCENES: &[(&str, Scene)] = &[
    ("grow", grow::play),
    ("operator", operator::play),
    ("recover", recover::play),
    ("pool", pool::play),
    ("autoscale", autoscale::play),
    ("everything", cluster_policy::play),
    ("template", template::play),
    ("migrate", migrate::play),
    ("evacuate", evacuate::play),
    ("snapshot", snapshot::play),
];

fn start() -> Result<(Cluster, PathBuf)> {
    let claimkeeper = cargo::build_claimkeeper(Profile::Debug)?;
    println!("# Starting a local Kubernetes, with simulated nodes and storage.");
    let cluster = Cluster::start()?;
    cluster.install_snapshots();
    Ok((cluster, claimkeeper))
}

pub fn run(keep: bool) -> Result<()> {
    let (cluster, claimkeeper) = start()?;
    let terminals: Vec<_> = SCENES
        .iter()
        .map(|(name, _)| Terminal::open(&cluster, cluster.namespace(name), &claimkeeper))
        .collect();
    for ((_, play), terminal) in SCENES.iter().zip(&terminals) {
        play(terminal)?;
    }
    terminals.last().filter(|_| keep).map(hand_over).transpose()?;
    println!("\n# Removing the cluster.");
    Ok(())
}

pub fn run_empty() -> Result<()> {
    let (cluster, claimkeeper) = start()?;
    let terminal = Terminal::open(&cluster, cluster.namespace_named("shop"), &claimkeeper);
    // `doctor` finds the operator by its Lease, and the shared nodes have no kubelet to report usage.
    terminal.start_operator_with(|run| run.leader_elect().args(["--usage-source=none"]))?;
    hand_over(&terminal)
}

/// Returns only with an error.
fn hand_over(terminal: &Terminal) -> Result<()> {
    let kubeconfig = terminal.namespace.kubeconfig();
    let directory = kubeconfig.with_file_name("work");
    std::fs::create_dir(&directory)?;
    std::os::unix::fs::symlink(chart_dir(), directory.join("chart"))?;
    println!("\n# The cluster runs until Ctrl-C. In another terminal:");
    println!("export KUBECONFIG={}", kubeconfig.display());
    println!("export PATH={}:\"$PATH\"", terminal.program_dirs()?.display());
    terminal.operator_url().inspect(|url| println!("export CLAIMKEEPER_OPERATOR_URL={url}"));
    println!("cd {}", directory.display());
    loop {
        std::thread::park();
    }
}
