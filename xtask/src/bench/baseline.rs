//! This build against another build of Portico, in paired rounds of one run.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::{
    Args, clients,
    contenders::{Launcher, Setup},
    load::Load,
    rounds::{self, CPU},
    tools::Tools,
    workload::Workload,
};

pub fn run(args: &Args, other: &Path) -> Result<()> {
    let tools = Tools::install(&args.portico()?)?;
    let launcher = Launcher::new(&tools)?;
    let copies = tempfile::tempdir_in(&tools.folder)?;
    let own_program = copy_of(&tools.portico, copies.path(), "own")?;
    let other_program = copy_of(other, copies.path(), "other")?;
    let other_program_again = copy_of(other, copies.path(), "other-again")?;
    println!("| Workload | This build | The other | Ratio | The other against itself |");
    println!("| --- | --- | --- | --- | --- |");
    for workload in args.workloads() {
        // These are measured against another proxy, or against this build.
        if workload == Workload::Latency || workload.is_variation() || workload.has_one_peer() {
            continue;
        }
        let title = match workload.setup() {
            Setup::Bare => format!("Bare: {}", workload.title()),
            Setup::Everyday => format!("Everyday: {}", workload.title()),
        };
        let manifests = launcher.manifests(workload.setup());
        let start = || {
            Ok([
                launcher.portico_at(&own_program, &manifests)?,
                launcher.portico_at(&other_program, &manifests)?,
                launcher.portico_at(&other_program_again, &manifests)?,
            ])
        };
        if workload == Workload::Idle {
            let [own, other, _] = start()?;
            let own_size = clients::idle_kibibytes(&own)?;
            let other_size = clients::idle_kibibytes(&other)?;
            println!("| {title} | {own_size:.1} KiB | {other_size:.1} KiB | | |");
            continue;
        }
        let load = Load {
            tools: &tools,
            workload,
            seconds: args.seconds,
            rate: 0.0,
        };
        let [own, other, other_again] = rounds::run(load, args.rounds, start)?;
        let cells = [own.micros(CPU), other.micros(CPU)].join(" | ");
        let ratio = own.ratio_to(&other, CPU);
        let noise = other_again.ratio_to(&other, CPU);
        println!("| {title} | {cells} | {ratio} | {noise} |");
    }
    Ok(())
}

/// Two processes of one file share its pages, and keep each other's code in the processor's caches.
fn copy_of(program: &Path, folder: &Path, name: &str) -> Result<PathBuf> {
    let copy = folder.join(name);
    fs::copy(program, &copy)?;
    Ok(copy)
}
