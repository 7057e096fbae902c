//! Running a scene's commands as if typed.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use claimkeeper_testbed::{Cluster, Namespace, Operator, OperatorRun, Output, chart_dir};

use crate::crds;

pub struct Terminal<'a> {
    pub namespace: Namespace,
    programs: [(&'static str, PathBuf); 3],
    cluster: &'a Cluster,
    /// Outlives its scene, for whoever keeps the cluster.
    operator: OnceCell<Operator>,
}

impl<'a> Terminal<'a> {
    pub fn open(cluster: &'a Cluster, namespace: Namespace, claimkeeper: &Path) -> Self {
        let programs = [
            ("claimkeeper", claimkeeper.to_owned()),
            ("helm", cluster.tools().helm4.clone()),
            ("kubectl", cluster.tools().kubectl.clone()),
        ];
        Self { namespace, programs, cluster, operator: OnceCell::new() }
    }

    pub fn say(&self, text: &str) {
        println!("\n# {text}");
    }

    pub fn run(&self, line: &str) -> Result<()> {
        let status = self.echo(line)?.status().with_context(|| format!("running `{line}`"))?;
        ensure!(status.success(), "`{line}` failed with {status}");
        Ok(())
    }

    /// Runs a command that has to fail, and for the stated reason.
    pub fn run_refused(&self, line: &str, reason: &str) -> Result<()> {
        let output = self.capture(line)?;
        ensure!(!output.success() && output.contains(reason), "`{line}` should have failed with {reason:?}");
        Ok(())
    }

    /// Runs a command that has to pass, with a warning from admission.
    pub fn run_warned(&self, line: &str) -> Result<()> {
        let output = self.capture(line)?;
        ensure!(output.success() && output.contains("Warning"), "`{line}` should have passed with a warning");
        Ok(())
    }

    /// Starts an operator for this scene's namespace, and waits until it is ready.
    pub fn start_operator(&self) -> Result<()> {
        self.start_operator_with(|run| run)
    }

    pub fn start_operator_with(&self, edit: impl FnOnce(OperatorRun) -> OperatorRun) -> Result<()> {
        let claimkeeper = self.program("claimkeeper")?;
        crds::install(self.cluster, claimkeeper)?;
        println!("$ claimkeeper operator &");
        let trust = format!("--kubelet-ca-file={}", self.namespace.ca_file().display());
        self.operator.get_or_init(|| {
            edit(self.namespace.operator(claimkeeper).args(["--usage-interval=1s", &trust])).start()
        });
        Ok(())
    }

    pub fn operator_url(&self) -> Option<String> {
        self.operator.get().map(Operator::url)
    }

    pub fn metrics(&self) -> String {
        self.operator.get().map(Operator::metrics).unwrap_or_default()
    }

    /// Where the programs of a scene are, in the form of `PATH`.
    pub fn program_dirs(&self) -> Result<OsString> {
        Ok(std::env::join_paths(self.programs.iter().filter_map(|(_, path)| path.parent()))?)
    }

    fn program(&self, name: &str) -> Result<&Path> {
        Ok(&self.programs.iter().find(|it| it.0 == name).context("no such program in the demo")?.1)
    }

    fn capture(&self, line: &str) -> Result<Output> {
        let output = Output::from(self.echo(line)?.output().with_context(|| format!("running `{line}`"))?);
        print!("{}{}", output.stdout, output.stderr);
        Ok(output)
    }

    fn echo(&self, line: &str) -> Result<std::process::Command> {
        println!("$ {line}");
        let mut words = line.split_whitespace();
        let program = self.program(words.next().unwrap_or_default())?;
        let mut command = self.namespace.command(program);
        command.envs(self.operator_url().map(|url| ("CLAIMKEEPER_OPERATOR_URL", url)));
        // From here the chart is `./chart`.
        command.args(words).current_dir(chart_dir().join(".."));
        Ok(command)
    }
}
