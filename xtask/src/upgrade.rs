//! `cargo xtask upgrade`: builds an earlier release, and runs `crates/claimkeeper/tests/upgrade.rs` with it.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use claimkeeper_image::Compression;
use claimkeeper_testbed::{Tools, install_node_packages};

use crate::cargo::{self, Profile};
use crate::{artifact, image, sim};

fn check(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("running {command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

pub fn run(commit: &str) -> Result<()> {
    ensure!(
        commit.chars().all(|c| c.is_ascii_hexdigit()) && !commit.is_empty(),
        "{commit:?} is not a commit's hash"
    );
    Tools::install()?;
    install_node_packages()?;
    let release = artifact::directory(&format!("upgrade/{commit}"))?;
    let sources = release.join("sources.tar");
    check(
        Command::new("git")
            .args(["archive", commit, "--output"])
            .arg(&sources)
            .current_dir(cargo::workspace_root()),
    )?;
    check(Command::new("tar").arg("-xf").arg(&sources).current_dir(&release))?;
    let build =
        ["rustc", "--locked", "--package=claimkeeper", "--bin=claimkeeper", "--target-dir=target", "--"];
    check(
        cargo::command()
            .args(build)
            .args(["-Cstrip=symbols", "-Ctarget-feature=+crt-static"])
            .current_dir(&release),
    )?;
    let program =
        fs::read(release.join("target/debug/claimkeeper")).context("reading the release's program")?;
    let archive = image::archive("localhost/claimkeeper:released", program, Compression::None)?;
    artifact::write(&release, "image.tar", &archive.bytes)?;

    let mut test = cargo::command();
    test.args(["test", "--config", sim::CONFIG, "--package=claimkeeper", "--test=upgrade"]);
    check(
        test.env("CLAIMKEEPER_TEST_RELEASE", &release)
            .env("CLAIMKEEPER_TEST_IMAGE", image::build(Profile::Debug)?),
    )
}
