//! This build against another build of Portico, in paired rounds of one run.

use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;

use super::{
    Args,
    contenders::{Contender, Tools},
    load::{self, Sample, Workload},
    requests::{median, rounds, spread},
};

pub fn run(args: &Args, other: &Path) -> Result<()> {
    let other = other.canonicalize()?;
    let tools = Tools::install()?;
    let backend = Contender::backend(&tools)?;
    let start = || -> Result<_> {
        Ok([
            Contender::portico(&tools, &backend, None)?,
            Contender::portico_at(&other, &tools, &backend, None)?,
            Contender::portico_at(&other, &tools, &backend, None)?,
        ])
    };
    println!("| Workload | This build | The other | Ratio | The other against itself |");
    println!("| --- | --- | --- | --- | --- |");
    for &workload in Workload::value_variants() {
        if !args.only.is_empty() && !args.only.contains(&workload) {
            continue;
        }
        match workload {
            // These are measured against nginx, or against one route.
            Workload::Latency | Workload::ByHost | Workload::ByPath => {}
            Workload::Idle => {
                let [own, other, _] = start()?;
                let own_size = load::idle_kibibytes(&own)?;
                let other_size = load::idle_kibibytes(&other)?;
                println!("| {} | {own_size:.1} KiB | {other_size:.1} KiB | | |", workload.title());
            }
            _ => {
                let [own, other, other_again] = rounds(args, &tools, start, workload, 0.0)?;
                let cpu = |sample: &Sample| sample.cpu_micros;
                println!(
                    "| {} | {:.1} µs | {:.1} µs | {} | {} |",
                    workload.title(),
                    median(&own, cpu),
                    median(&other, cpu),
                    spread(&own, &other, cpu),
                    spread(&other_again, &other, cpu),
                );
            }
        }
    }
    Ok(())
}
