//! Portico against other proxies, in interleaved rounds of one run.
//!
//! The proxy under test has one core to itself. The load generator and the backend share the other.

mod contenders;
mod load;

use anyhow::{Result, ensure};

use self::{
    contenders::{Contender, Tools},
    load::Sample,
};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The length of one measurement.
    #[arg(long, default_value_t = 3)]
    seconds: u16,
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(std::thread::available_parallelism()?.get() >= 2, "the benchmark needs two cores");
    let tools = Tools::install()?;
    let backend = Contender::backend(&tools)?;
    let all = [
        Contender::portico(&tools, backend.port)?,
        Contender::nginx(&tools, "nginx", backend.port)?,
        Contender::haproxy(&tools, backend.port)?,
        Contender::nginx(&tools, "nginx again", backend.port)?,
    ];
    all.iter().try_for_each(|contender| load::measure(contender, 1).map(drop))?;
    let mut samples: [Vec<Sample>; 4] = Default::default();
    for round in 0..usize::from(args.rounds) {
        eprintln!("round {} of {}", round + 1, args.rounds);
        // The order turns, so that none always follows the same other.
        for at in (0..all.len()).map(|at| (at + round) % all.len()) {
            samples[at].push(load::measure(&all[at], args.seconds)?);
        }
    }
    let cpu = |samples: &[Sample]| quartiles(samples.iter().map(|sample| sample.cpu_micros))[1];
    let best = if cpu(&samples[1]) <= cpu(&samples[2]) { 1 } else { 2 };
    println!("{}\n", tools.versions()?);
    println!("| Proxy | CPU per request | Against {} (quartiles) | Requests per second | p99 |", all[best].name);
    println!("| --- | --- | --- | --- | --- |");
    for (contender, own) in all.iter().zip(&samples) {
        let [low, ratio, high] =
            quartiles(own.iter().zip(&samples[best]).map(|(own, best)| own.cpu_micros / best.cpu_micros));
        let median = |field: fn(&Sample) -> f64| quartiles(own.iter().map(field))[1];
        let (rate, p99) = (median(|sample| sample.per_second), median(|sample| sample.p99_millis));
        println!(
            "| {} | {:.1} µs | {ratio:.2} ({low:.2} to {high:.2}) | {rate:.0} | {p99:.1} ms |",
            contender.name,
            cpu(own)
        );
    }
    Ok(())
}

fn quartiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[((values.len() - 1) * quarter + 2) / 4])
}
