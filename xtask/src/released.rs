//! Builds the last release from its commit, for the scenario of an upgrade.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::{
    image::Image,
    shell::{self, Run, command},
};

const COMMIT: &str = "5278718";

pub struct Released {
    pub source: PathBuf,
    /// An archive of `localhost/portico:released`.
    pub image: PathBuf,
}

pub fn build() -> Result<Released> {
    let source = shell::output_folder(&format!("releases/{COMMIT}"))?;
    let archive = source.with_extension("tar");
    let exported = command("git archive --output").arg(&archive).arg(COMMIT).run();
    exported.context("this needs a clone with the project's history")?;
    command("tar -xf").arg(&archive).current_dir(&source).run()?;
    shell::cargo("build --release --locked --target-dir target")
        .current_dir(&source)
        .run()?;
    let image = Image::of(&source.join("target/release/portico"), &[])?.pack(&["localhost/portico:released"])?;
    // This build's archive has the same name.
    let kept = source.join("image.tar");
    std::fs::rename(image, &kept)?;
    Ok(Released { source, image: kept })
}
