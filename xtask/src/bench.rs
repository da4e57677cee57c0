//! The benchmarks. They print Markdown, which `docs/performance.md` takes its figures from.

mod baseline;
mod chart;
mod check;
mod clients;
mod console;
mod contenders;
mod everyday;
mod faults;
mod load;
mod manifests;
mod memory;
mod requests;
mod rounds;
mod session;
mod tools;
mod training;
mod workload;

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use clap::ValueEnum;

pub use self::training::train;
use self::{tools::Tools, workload::Workload};
use crate::{
    brokers,
    cluster::{self, Cluster},
    image::{self, Image},
    java,
    shell::{self, Artifacts, Run},
};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, default_value = "requests")]
    suites: Vec<Suite>,
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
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
    /// Compare with this other release build of Portico, in place of the other proxies. `faults` ignores it.
    #[arg(long, value_name = "BINARY")]
    against: Option<PathBuf>,
    /// Measure this build of Portico, in place of making one.
    #[arg(long)]
    binary: Option<PathBuf>,
    #[command(flatten)]
    cluster: cluster::Args,
}

impl Args {
    fn portico(&self) -> Result<PathBuf> {
        match &self.binary {
            Some(given) => Ok(given.canonicalize()?),
            None => shell::release_build(),
        }
    }

    /// This build, and then the one that it is compared with, if there is one.
    fn builds(&self) -> Result<Vec<PathBuf>> {
        let mut builds = vec![self.portico()?];
        if let Some(other) = &self.against {
            builds.push(other.canonicalize()?);
        }
        Ok(builds)
    }

    fn workloads(&self) -> Vec<Workload> {
        let mut chosen = Workload::value_variants().to_vec();
        if !self.only.is_empty() {
            chosen.retain(|workload| self.only.contains(workload));
        }
        chosen
    }
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Suite {
    /// CPU per request, latency and memory per connection, against nginx, HAProxy, Envoy and Traefik.
    Requests,
    /// `portico check` on 5,000 and 50,000 routes.
    Check,
    /// The console's pages, with 5,000 routes.
    Console,
    /// 1,000 slow, paused, trickling and resetting peers, against a memory budget of 256 MiB.
    Faults,
    /// A sidecar's latency, CPU and memory, against HAProxy. This and the rest start a cluster, and need root.
    Sidecar,
    /// The time to wake a function, by a request and by an event.
    Wake,
    /// Events a second from each broker, against a bare consumer.
    Events,
    /// 5,000 routes, against Traefik.
    Routes,
    /// 5,000 Ingresses, against as many routes.
    Ingresses,
    /// 2,500 ListenerSets and 40,000 routes.
    Large,
    /// Twenty minutes of traffic and changes.
    Soak,
}

pub fn run(args: &Args) -> Result<()> {
    for suite in &args.suites {
        match suite {
            Suite::Requests => match &args.against {
                Some(other) => baseline::run(args, other)?,
                None => requests::run(args)?,
            },
            Suite::Check => check::run(args)?,
            Suite::Console => console::run(args)?,
            Suite::Faults => faults::run(args)?,
            _ => in_cluster(args, *suite)?,
        }
    }
    Ok(())
}

fn add_brokers(cluster: &Cluster, measure: &mut Command) -> Result<()> {
    let consumer = shell::go_build("bare-consumer")?;
    cluster.load(&Image::of(&consumer, &[])?.pack(&["localhost/bare-consumer:dev"])?)?;
    measure
        .env("BARE_CONSUMER", consumer)
        .env("NATS_SERVER", brokers::nats_server()?)
        .env("JAVA_HOME", java::install()?)
        .env("KAFKA", brokers::kafka()?);
    Ok(())
}

/// Each build gets a fresh cluster.
fn in_cluster(args: &Args, suite: Suite) -> Result<()> {
    let program = Artifacts::for_tests("--bench measure")?.executable("measure")?;
    if suite == Suite::Sidecar {
        shell::install_packages("haproxy")?;
    }
    for build in args.builds()? {
        println!("{}:", build.display());
        // The last release lacks the settings that these values give the controller.
        let older = vec![
            "--set=allowedExternalHosts=null,tenants.enabled=false",
            "--set=functions.builds.enabled=false,functions.sourceBuilds.enabled=false,functions.triggers.enabled=false",
            "--set=mesh.trustDomain=null,mesh.certificateLifetime=null",
        ];
        let has_brokers = matches!(suite, Suite::Wake | Suite::Events);
        let flags = if args.against.is_some() { older } else { Vec::new() };
        let cluster = Cluster::start_with(&args.cluster, &build, &flags)?;
        cluster.load(&image::test_backend()?)?;
        if suite == Suite::Sidecar {
            cluster.load(&Image::of(Path::new("/usr/sbin/haproxy"), &[])?.pack(&["localhost/haproxy:dev"])?)?;
        }
        let mut measure = cluster.command(&program);
        if has_brokers {
            add_brokers(&cluster, &mut measure)?;
        }
        measure.arg(format!("{suite:?}")).env("PORTICO_ROOT", shell::root());
        if suite == Suite::Routes && args.against.is_none() {
            measure.env("TRAEFIK", Tools::install(&build)?.traefik());
        }
        measure.run()?;
    }
    Ok(())
}
