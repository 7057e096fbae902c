//! The project's tasks, run as `cargo xtask`.

mod artifact;
mod bench;
mod cargo;
mod chaos;
mod crds;
mod demo;
mod dist;
mod fuzz;
mod image;
mod krew;
mod mutants;
mod parallel;
mod policies;
mod record_journals;
mod sim;
mod smoke;
mod test;
mod upgrade;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Run every test, installing Kubernetes and Helm first if need be
    Test {
        /// Passed on to `cargo test`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Show Claimkeeper at work on a throwaway local cluster
    Demo {
        /// Leave the cluster running until Ctrl-C
        #[arg(long)]
        keep: bool,
        /// Show nothing, and leave an empty namespace with an operator, for docs/start.md
        #[arg(long, conflicts_with = "keep")]
        empty: bool,
    },
    /// Measure a release build, and fail if it misses a target
    Bench(bench::Options),
    /// Run seeds against the model of Kubernetes
    #[command(disable_help_flag = true)]
    Sim {
        /// Passed on to the simulator
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Record what a release leaves after each write of each kind of operation
    RecordJournals(record_journals::Options),
    /// Drive every capability at once under faults, on a real control plane
    Chaos(chaos::Options),
    /// Take out one safeguard at a time, and fail unless the simulator catches each
    Mutants {
        /// Only these [default: all]
        names: Vec<String>,
    },
    /// Fuzz the parsers with libFuzzer
    Fuzz {
        /// How long each target runs
        #[arg(long, default_value_t = 60)]
        seconds: u32,
    },
    /// Write the container image as an OCI archive, without Docker
    Image {
        /// Use a debug build, uncompressed and of any size
        #[arg(long)]
        debug: bool,
    },
    /// Write this platform's release archive, its checksum and a krew manifest
    Dist(dist::Options),
    /// Install from Git and from the release archive, and grow a set with each
    Smoke,
    /// Install an earlier release on a real node, give it work, and upgrade it with Helm. It needs root
    Upgrade {
        /// The commit of that release
        #[arg(long, value_name = "COMMIT", default_value = "b2fcd4d")]
        from: String,
    },
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        // clap swallows a leading `--`, which `cargo test` needs to see.
        Task::Test { .. } => test::run(&std::env::args().skip(2).collect::<Vec<_>>()),
        Task::Demo { empty: true, .. } => demo::run_empty(),
        Task::Demo { keep, .. } => demo::run(keep),
        Task::Bench(options) => bench::run(&options),
        Task::Sim { args } => sim::run(&args),
        Task::RecordJournals(options) => record_journals::run(&options),
        Task::Chaos(options) => chaos::run(&options),
        Task::Mutants { names } => mutants::run(&names),
        Task::Fuzz { seconds } => fuzz::run(seconds),
        Task::Image { debug } => image::build(cargo::Profile::debug_if(debug)).map(drop),
        Task::Dist(options) => dist::run(&options),
        Task::Smoke => smoke::run(),
        Task::Upgrade { from } => upgrade::run(&from),
    }
}
