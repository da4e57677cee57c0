//! The benchmarks. They print Markdown, which `docs/performance.md` takes its figures from.

mod baseline;
mod chart;
mod check;
mod contenders;
mod faults;
mod load;
mod requests;

use std::path::PathBuf;

use anyhow::Result;

use self::load::Workload;
use crate::{
    cluster::{self, Cluster},
    image,
    shell::{Artifacts, Run},
};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, default_value = "requests")]
    suites: Vec<Suite>,
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The length of one measurement.
    #[arg(long, default_value_t = 1)]
    seconds: u16,
    /// The length of `faults`.
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    minutes: u16,
    /// Of `requests`, measure only these.
    #[arg(long, value_enum, value_delimiter = ',')]
    only: Vec<Workload>,
    /// Of `requests`, compare with this other release build of Portico, in place of the other proxies.
    #[arg(long, value_name = "BINARY")]
    against: Option<PathBuf>,
    #[command(flatten)]
    cluster: cluster::Args,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Suite {
    /// CPU per request, latency and memory per connection, against nginx, HAProxy and Traefik.
    Requests,
    /// `portico check` on 5,000 and 50,000 routes.
    Check,
    /// 1,000 slow, paused, trickling and resetting peers, against a memory budget of 256 MiB.
    Faults,
    /// A sidecar's memory and latency. This and the rest start a cluster, and need root.
    Sidecar,
    /// The time to wake a function.
    Wake,
    /// 5,000 routes, against Traefik.
    Routes,
    /// 2,500 ListenerSets and 40,000 routes.
    Large,
    /// Twenty minutes of traffic and changes.
    Soak,
}

pub fn run(args: &Args) -> Result<()> {
    let mut cluster = None;
    for suite in &args.suites {
        match suite {
            Suite::Requests => match &args.against {
                Some(other) => baseline::run(args, other)?,
                None => requests::run(args)?,
            },
            Suite::Check => check::run()?,
            Suite::Faults => faults::run(args)?,
            _ => {
                let program = Artifacts::for_tests("--bench measure")?.executable("measure")?;
                let tools = contenders::Tools::install()?;
                let cluster = match &mut cluster {
                    Some(cluster) => cluster,
                    None => cluster.insert(Cluster::start(&args.cluster)?),
                };
                cluster.load(&image::test_backend()?)?;
                cluster
                    .command(program)
                    .arg(format!("{suite:?}"))
                    .env("TRAEFIK", tools.program("bin/traefik"))
                    .run()?;
            }
        }
    }
    Ok(())
}

fn quartiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[((values.len() - 1) * quarter + 2) / 4])
}

/// Routes with a host or path, a Service and an EndpointSlice each.
fn many_routes(count: usize, is_by_host: bool, backend: u16) -> String {
    use portico_testkit::manifests::{route, service, to};
    let one = |at: usize| {
        let name = format!("r{at}");
        let (host, path) = if is_by_host { (&*name, "") } else { ("one", &*name) };
        let fields = format!(
            "hostnames: [{host}.test], rules: [{{matches: [{{path: {{value: /{path}}}}}], {}}}]",
            to(&name)
        );
        route("HTTPRoute", &name, &fields) + &service(&name, &[([127, 0, 0, 1], backend).into()])
    };
    (0..count).map(one).collect()
}
