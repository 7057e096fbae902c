//! `cargo xtask image`. The Dockerfile builds the same image: change them together.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use claimkeeper_image::{Archive, Compression, Config, Tree, oci_archive};

use crate::artifact::{self, LICENSE, mebibytes};
use crate::cargo::{self, Profile};

const NAME: &str = "localhost/claimkeeper:dev";
const PROGRAM: &str = "/claimkeeper";
/// Numeric, or the kubelet could not verify `runAsNonRoot`.
const USER: &str = "65532:65532";
const LABELS: [(&str, &str); 2] = [
    ("org.opencontainers.image.title", "Claimkeeper"),
    ("org.opencontainers.image.licenses", env!("CARGO_PKG_LICENSE")),
];
const SIZE_LIMIT: usize = 15 << 20;

/// Returns the path of the archive.
pub fn build(profile: Profile) -> Result<PathBuf> {
    ensure!(
        cfg!(target_os = "linux"),
        "the image holds a Linux program: build it on Linux, or with the Dockerfile"
    );
    let (file, compression) = match profile {
        Profile::Debug => ("claimkeeper-debug.tar", Compression::None),
        Profile::Shipped => ("claimkeeper.tar", Compression::Gzip),
    };
    let archive = archive(NAME, cargo::build_portable(profile)?, compression)?;
    let size = mebibytes(archive.layer_size);
    ensure!(
        profile == Profile::Debug || archive.layer_size <= SIZE_LIMIT,
        "the image is {size} compressed, over the limit of {}",
        mebibytes(SIZE_LIMIT),
    );
    let path = artifact::write(&artifact::directory("image")?, file, &archive.bytes)?;
    println!("{}: {NAME}, {size}, {}", path.display(), archive.digest);
    Ok(path)
}

pub fn archive(name: &str, program: Vec<u8>, compression: Compression) -> Result<Archive> {
    let root = Tree::new().executable(PROGRAM, program).file("/LICENSE", LICENSE);
    let config = Config {
        user: Some(USER.into()),
        entrypoint: vec![PROGRAM.into()],
        labels: LABELS.map(|(key, value)| (key.into(), value.into())).into(),
        ..Config::named(name)
    };
    Ok(oci_archive(&config, &root, compression)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_dockerfile_describes_the_same_image() {
        let (_, last_stage) = include_str!("../../Dockerfile").split_once("FROM scratch\n").unwrap();
        let expected = format!(
            "COPY --from=build /source/target/shipped/claimkeeper {PROGRAM}\n\
             COPY LICENSE /LICENSE\n\
             {}\
             USER {USER}\n\
             ENTRYPOINT [\"{PROGRAM}\"]\n",
            LABELS.map(|(key, value)| format!("LABEL {key}={value}\n")).concat(),
        );
        assert_eq!(last_stage, expected);
    }
}
