//! Whether `portico check` grows in step with its input.

use std::{fs, path::Path, process::Stdio};

use anyhow::{Context, Result};
use portico_testkit::manifests::gateway;

use super::{
    Args,
    manifests::{Routing, many_routes},
    rounds::Quartiles,
};
use crate::shell::{self, Run, command};

const RUNS: usize = 5;

struct Cost {
    seconds: f64,
    mebibytes: f64,
}

pub fn run(args: &Args) -> Result<()> {
    if !Path::new("/usr/bin/time").exists() {
        shell::install_packages("time")?;
    }
    let builds = args.builds()?;
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("check.yaml");
    println!("| Routes | Build | Time | Peak memory |\n| --- | --- | --- | --- |");
    for routes in [5000, 50_000] {
        let edge = gateway("{name: http, protocol: HTTP, port: 80}", "");
        fs::write(&file, edge + &many_routes(routes, Routing::ByHost, 8080))?;
        // The builds take turns, so that both meet the same drift.
        let mut costs: Vec<Vec<Cost>> = builds.iter().map(|_| Vec::new()).collect();
        for _ in 0..RUNS {
            for (build, costs) in builds.iter().zip(&mut costs) {
                costs.push(measure(build, &file)?);
            }
        }
        for (build, costs) in builds.iter().zip(&costs) {
            let seconds = Quartiles::of(costs.iter().map(|cost| cost.seconds)).median;
            let mebibytes = Quartiles::of(costs.iter().map(|cost| cost.mebibytes)).median;
            println!(
                "| {routes} | {} | {seconds:.2} s | {mebibytes:.0} MiB |",
                build.display()
            );
        }
    }
    Ok(())
}

fn measure(portico: &Path, file: &Path) -> Result<Cost> {
    let report = file.with_extension("time");
    command("/usr/bin/time -f %e,%M -o")
        .arg(&report)
        .arg(portico)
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
