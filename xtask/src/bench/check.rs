//! Whether `portico check` grows in step with its input.

use std::{fs, path::Path, process::Stdio};

use anyhow::{Context, Result};
use portico_testkit::manifests::gateway;

use super::{
    Args,
    manifests::{Routing, many_routes},
    rounds::Quartiles,
    tools::Tools,
};
use crate::shell::{Run, command};

const RUNS: usize = 5;

struct Cost {
    seconds: f64,
    mebibytes: f64,
}

pub fn run(args: &Args) -> Result<()> {
    for build in args.builds()? {
        let tools = Tools::install(&build)?;
        println!("{}:", build.display());
        println!("| Routes | Time | Peak memory |\n| --- | --- | --- |");
        let small = print_row(&tools, 5000)?;
        let large = print_row(&tools, 50_000)?;
        let time = large.seconds / small.seconds;
        let memory = large.mebibytes / small.mebibytes;
        println!("| Ratio | {time:.1} | {memory:.1} |");
    }
    Ok(())
}

/// Returns the medians.
fn print_row(tools: &Tools, routes: usize) -> Result<Cost> {
    let file = tools.folder.join("check.yaml");
    let manifests = gateway("{name: http, protocol: HTTP, port: 80}", "") + &many_routes(routes, Routing::ByHost, 8080);
    fs::write(&file, manifests)?;
    let mut costs = Vec::new();
    for _ in 0..RUNS {
        costs.push(measure(tools, &file)?);
    }
    let seconds = Quartiles::of(costs.iter().map(|cost| cost.seconds)).median;
    let mebibytes = Quartiles::of(costs.iter().map(|cost| cost.mebibytes)).median;
    println!("| {routes} | {seconds:.2} s | {mebibytes:.0} MiB |");
    Ok(Cost { seconds, mebibytes })
}

fn measure(tools: &Tools, file: &Path) -> Result<Cost> {
    let report = tools.folder.join("check.time");
    command("/usr/bin/time -f %e,%M -o")
        .arg(&report)
        .arg(&tools.portico)
        .arg("check")
        .arg(file)
        .stdout(Stdio::null())
        .run()?;
    let text = fs::read_to_string(&report)?;
    let (seconds, kibibytes) = text.trim().split_once(',').context("no figures")?;
    Ok(Cost {
        seconds: seconds.parse()?,
        mebibytes: kibibytes.parse::<f64>()? / 1024.0,
    })
}
