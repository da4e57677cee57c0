//! A release build with profile-guided optimisation: one build that counts, a run of the benchmark's loads, and a
//! second build that is laid out by those counts.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use crate::{
    bench,
    shell::{self, Run, command},
};

pub fn build() -> Result<PathBuf> {
    let target = command("rustc --print host-tuple").read()?;
    let profdata = install_profdata(&target)?;
    let folder = shell::output_folder("pgo")?;

    let counts = tempfile::tempdir_in(&folder)?;
    let counting = build_with(&target, "-Cprofile-generate", counts.path())?;
    bench::train(&counting)?;
    ensure!(
        fs::read_dir(counts.path())?.next().is_some(),
        "the proxy wrote no profile"
    );

    let profile = folder.join("portico.profdata");
    Command::new(profdata)
        .args(["merge", "-o"])
        .arg(&profile)
        .arg(counts.path())
        .run()?;
    build_with(&target, "-Cprofile-use", &profile)
}

/// It must come from the same LLVM as rustc.
fn install_profdata(target: &str) -> Result<PathBuf> {
    let sysroot = PathBuf::from(command("rustc --print sysroot").read()?);
    let program = sysroot.join(format!("lib/rustlib/{target}/bin/llvm-profdata"));
    if !program.exists() {
        command("rustup component add llvm-tools").run()?;
    }
    Ok(program)
}

/// Naming the target keeps the flag from build scripts, and leaves the plain release build as it is.
fn build_with(target: &str, flag: &str, path: &Path) -> Result<PathBuf> {
    // Unlike RUSTFLAGS, this adds to the project's own flags.
    let flags = serde_json::json!([format!("{flag}={}", path.display())]);
    shell::cargo(&format!("build --release --locked --target {target} --config"))
        .arg(format!("build.rustflags={flags}"))
        .run()?;
    Ok(shell::root().join(format!("target/{target}/release/portico")))
}
