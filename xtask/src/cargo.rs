//! Calling Cargo from within Cargo.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Profile {
    Debug,
    /// With link-time optimisation.
    Shipped,
}

impl Profile {
    pub fn debug_if(debug: bool) -> Self {
        if debug { Self::Debug } else { Self::Shipped }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Debug => "dev",
            Self::Shipped => "shipped",
        }
    }
}

pub fn workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a directory of the workspace")
}

pub fn command() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(workspace_root());
    // These describe xtask itself. Some build scripts watch them, and would rebuild at each turn.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// The target triple that builds are for.
pub fn host_target() -> Result<String> {
    let output = command().args(["--version", "--verbose"]).output().context("running cargo --version")?;
    let report = String::from_utf8_lossy(&output.stdout);
    Ok(report.lines().find_map(|line| line.strip_prefix("host: ")).context("cargo reported no host")?.into())
}

/// Returns the path of the program.
pub fn build_claimkeeper(profile: Profile) -> Result<PathBuf> {
    build("build", profile, &[])
}

/// Returns the content of [`build_static`]'s program.
pub fn build_portable(profile: Profile) -> Result<Vec<u8>> {
    let path = build_static(profile)?;
    fs::read(&path).with_context(|| format!("reading {}", path.display()))
}

/// Returns the path of a program that needs no library on Linux, and only the system's own elsewhere.
pub fn build_static(profile: Profile) -> Result<PathBuf> {
    // Unlike RUSTFLAGS, these reach the last crate alone, so the ordinary build's dependencies are reused.
    let mut flags = vec!["--locked", "--", "-Cstrip=symbols"];
    if cfg!(target_os = "linux") {
        flags.push("-Ctarget-feature=+crt-static");
    }
    build("rustc", profile, &flags)
}

fn build(subcommand: &str, profile: Profile, flags: &[&str]) -> Result<PathBuf> {
    let output = command()
        .args([subcommand, "--package", "claimkeeper", "--bin", "claimkeeper", "--profile", profile.name()])
        .arg("--message-format=json-render-diagnostics")
        .args(flags)
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("running cargo {subcommand}"))?;
    ensure!(output.status.success(), "claimkeeper did not build");
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .find_map(|message| message.ok()?["executable"].as_str().map(PathBuf::from))
        .context("cargo reported no executable")
}
