//! Portico against other proxies, in interleaved rounds of one run.
//!
//! The proxy under test has one core to itself. The load generator and the backend share the other.

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::{
    Args, chart,
    contenders::{Contender, Tools},
    load::{self, Sample, Workload},
    many_routes, quartiles,
};

const ROUTES: usize = 5000;
/// Two processes of one program can differ by 3% for all their lives, so each has only a few rounds.
const ROUNDS_OF_A_PROCESS: usize = 3;

pub fn run(args: &Args) -> Result<()> {
    ensure!(
        std::thread::available_parallelism()?.get() >= 2,
        "the benchmark needs two cores"
    );
    let tools = Tools::install()?;
    let backend = Contender::backend(&tools)?;
    let start = || -> Result<_> {
        Ok([
            Contender::portico(&tools, &backend, None)?,
            Contender::nginx(&tools, &backend, "nginx")?,
            Contender::haproxy(&tools, &backend)?,
            Contender::traefik(&tools, &backend)?,
            Contender::nginx(&tools, &backend, "nginx again")?,
        ])
    };
    let is_chosen = |workload: &Workload| args.only.is_empty() || args.only.contains(workload);
    println!("{}\n", tools.versions()?);
    println!("| Workload | Portico | nginx | HAProxy | Traefik | Portico's ratio | nginx against itself |");
    println!("| --- | --- | --- | --- | --- | --- | --- |");
    let (mut bars, mut rates) = (Vec::new(), String::new());
    for workload in Workload::value_variants().iter().copied().filter(is_chosen) {
        if let Workload::ByHost | Workload::ByPath = workload {
            let routes = many_routes(ROUTES, workload == Workload::ByHost, backend.ports.plain);
            let portico = |routes| Contender::portico(&tools, &backend, routes);
            let start = || Ok([portico(Some(routes.clone()))?, portico(None)?]);
            let samples = rounds(args, &tools, start, workload, 0.0)?;
            let ratio = spread(&samples[0], &samples[1], |sample| sample.cpu_micros);
            println!(
                "| {} | {:.1} µs | | | | {ratio} of one route | |",
                workload.title(),
                median(&samples[0], |sample| sample.cpu_micros)
            );
        } else if workload == Workload::Idle {
            // New processes, which have no freed memory to use again.
            let sizes = start()?[..4]
                .iter()
                .map(|contender| Ok(format!("{:.1} KiB", load::idle_kibibytes(contender)?)))
                .collect::<Result<Vec<_>>>()?;
            println!("| {} | {} | | |", workload.title(), sizes.join(" | "));
        } else {
            let rate = if workload == Workload::Latency {
                load::measure(
                    &tools,
                    &[&Contender::nginx(&tools, &backend, "nginx")?],
                    Workload::Http1,
                    3,
                    0.0,
                )?[0]
                    .per_second
                    / 2.0
            } else {
                0.0
            };
            let samples = rounds(args, &tools, start, workload, rate)?;
            let figure = if workload == Workload::Latency {
                |sample: &Sample| sample.p99_micros
            } else {
                |sample: &Sample| sample.cpu_micros
            };
            let medians: Vec<_> = samples[..4].iter().map(|own| median(own, figure)).collect();
            let best = if medians[1] <= medians[2] { 1 } else { 2 };
            let cells: Vec<_> = medians
                .iter()
                .map(|value| format!("{value:.*} µs", usize::from(*value < 100.0)))
                .collect();
            let (ratio, noise) = (
                spread(&samples[0], &samples[best], figure),
                spread(&samples[4], &samples[1], figure),
            );
            let title = if rate > 0.0 {
                format!("{} ({rate:.0} a second)", workload.title())
            } else {
                workload.title().into()
            };
            println!("| {title} | {} | {ratio} | {noise} |", cells.join(" | "));
            if !workload.is_paced() {
                let cells: Vec<_> = samples[..4]
                    .iter()
                    .map(|own| format!("{:.0}", median(own, |sample| sample.per_second)))
                    .collect();
                rates += &format!("| {title} | {} |\n", cells.join(" | "));
            }
            bars.push((
                workload.title(),
                ["Portico", "nginx", "HAProxy", "Traefik"]
                    .into_iter()
                    .zip(&samples)
                    .map(|(name, its)| (name, ratios(its, &samples[best], figure)))
                    .collect(),
            ));
        }
    }
    println!("\n| Requests a second | Portico | nginx | HAProxy | Traefik |\n| --- | --- | --- | --- | --- |\n{rates}");
    let path = tools.folder.join("performance.svg");
    std::fs::write(&path, chart::draw(&bars)?)?;
    eprintln!("The chart is {}", path.display());
    Ok(())
}

pub fn rounds<const N: usize>(
    args: &Args,
    tools: &Tools,
    start: impl Fn() -> Result<[Contender; N]>,
    workload: Workload,
    rate: f64,
) -> Result<[Vec<Sample>; N]> {
    let mut samples: [Vec<_>; N] = std::array::from_fn(|_| Vec::new());
    for first in (0..usize::from(args.rounds)).step_by(ROUNDS_OF_A_PROCESS) {
        let all = start()?;
        load::warm_up(tools, &all, workload)?;
        for round in (first..usize::from(args.rounds)).take(ROUNDS_OF_A_PROCESS) {
            // The order changes, so that none always follows the same other.
            let mut order: [_; N] = std::array::from_fn(|at| (at + round / 2) % N);
            if round % 2 == 1 {
                order.reverse();
            }
            let measured = load::measure(tools, &order.map(|at| &all[at]), workload, args.seconds, rate)?;
            order
                .into_iter()
                .zip(measured)
                .for_each(|(at, sample)| samples[at].push(sample));
        }
    }
    Ok(samples)
}

pub fn median(samples: &[Sample], figure: fn(&Sample) -> f64) -> f64 {
    quartiles(samples.iter().map(figure))[1]
}

/// Round by round, since the machine's speed drifts.
fn ratios(own: &[Sample], other: &[Sample], figure: fn(&Sample) -> f64) -> [f64; 3] {
    quartiles(own.iter().zip(other).map(|(own, other)| figure(own) / figure(other)))
}

pub fn spread(own: &[Sample], other: &[Sample], figure: fn(&Sample) -> f64) -> String {
    let [low, ratio, high] = ratios(own, other, figure);
    format!("{ratio:.2} ({low:.2} to {high:.2})")
}
