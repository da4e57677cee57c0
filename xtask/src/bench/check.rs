//! Whether `portico check` grows in step with its input.

use std::{fs, process::Stdio};

use anyhow::{Context, Result};
use portico_testkit::manifests::gateway;

use super::{contenders::Tools, many_routes, quartiles};
use crate::shell::{Run, command};

pub fn run() -> Result<()> {
    let tools = Tools::install()?;
    let (file, report) = (tools.folder.join("check.yaml"), tools.folder.join("check.time"));
    let mut medians = Vec::new();
    println!("| Routes | Time | Peak memory |\n| --- | --- | --- |");
    for count in [5000, 50_000] {
        fs::write(
            &file,
            gateway("{name: http, protocol: HTTP, port: 80}", "") + &many_routes(count, true, 8080),
        )?;
        let measure = |_| -> Result<(f64, f64)> {
            command("/usr/bin/time -f %e,%M -o")
                .arg(&report)
                .arg(&tools.portico)
                .arg("check")
                .arg(&file)
                .stdout(Stdio::null())
                .run()?;
            let text = fs::read_to_string(&report)?;
            let (seconds, kibibytes) = text.trim().split_once(',').context("no figures")?;
            Ok((seconds.parse()?, kibibytes.parse::<f64>()? / 1024.0))
        };
        let runs = (0..5).map(measure).collect::<Result<Vec<_>>>()?;
        let [time, memory] = [
            quartiles(runs.iter().map(|run| run.0))[1],
            quartiles(runs.iter().map(|run| run.1))[1],
        ];
        println!("| {count} | {time:.2} s | {memory:.0} MiB |");
        medians.push((time, memory));
    }
    println!(
        "| Ratio | {:.1} | {:.1} |",
        medians[1].0 / medians[0].0,
        medians[1].1 / medians[0].1
    );
    Ok(())
}
