//! `cargo xtask bench`. Where there is a hand procedure, times are held against it in the same run, so that
//! their targets mean the same on any machine. Other figures have absolute limits.

mod copy;
mod fleet;
mod grow;
mod pool;
mod recover;
mod table;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::cargo::{self, Profile};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Benchmark {
    /// A whole grow of three replicas, against the hand procedure with kubectl
    Grow,
    /// The operator's memory, rest and speed with 10,000 claims in sets
    Fleet,
    /// The operator on 100,000 claims and 5,000 nodes, with every feature on. It needs 16 GiB of memory
    Large,
    /// Standalone claims under one cluster policy, against as many claims of sets, and `report -A`
    Claims,
    /// From the end of a Lost claim's grace period to a new claim and pod
    Recover,
    /// From the end of a pod to its volume being ready for reuse
    Pool,
    /// A verified copy against rsync, the last pass against one read, and the memory for a million files
    Copy,
    /// A verified copy between two network namespaces against rsync over ssh, and the bytes of its last pass
    Network,
}

#[derive(Args)]
pub struct Options {
    /// The benchmark to run [default: all]
    name: Option<Benchmark>,
    /// The size of the fleet, in sets of five replicas
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = clap::value_parser!(u16).range(fleet::FEWEST_SETS as i64..))]
    sets: u16,
    /// The size of the large cluster, in thousands of claims
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u16).range(4..200))]
    thousands: u16,
    /// Use a debug build: a trial of the benchmark, whose figures mean little
    #[arg(long)]
    debug: bool,
    /// Measure this claimkeeper program, and build none
    #[arg(long, value_name = "PATH", conflicts_with = "debug")]
    program: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let build = || cargo::build_static(Profile::debug_if(options.debug));
    let claimkeeper = options.program.as_ref().map_or_else(build, |program| Ok(program.canonicalize()?))?;
    let mut rows = Vec::new();
    for benchmark in
        Benchmark::value_variants().iter().filter(|it| options.name.is_none_or(|only| only == **it))
    {
        rows.extend(match benchmark {
            Benchmark::Grow => grow::measure(&claimkeeper)?,
            Benchmark::Fleet => fleet::measure(&claimkeeper, options.sets.into())?,
            Benchmark::Large => fleet::large::measure(&claimkeeper, usize::from(options.thousands) * 1000)?,
            Benchmark::Claims => fleet::claims::measure(&claimkeeper, options.sets.into())?,
            Benchmark::Pool => pool::measure(&claimkeeper)?,
            Benchmark::Copy => copy::measure(&claimkeeper)?,
            Benchmark::Network => copy::network::measure(&claimkeeper)?,
            Benchmark::Recover => recover::measure(&claimkeeper)?,
        });
    }
    table::report(&rows)
}

fn median(samples: impl Iterator<Item = Duration>) -> Duration {
    let mut samples: Vec<_> = samples.collect();
    samples.sort();
    samples[samples.len() / 2]
}
