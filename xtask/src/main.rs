//! Project tasks. Run them with `cargo xtask`.

mod bench;
mod brokers;
mod browser;
mod cluster;
mod conformance;
mod dist;
mod e2e;
mod envoy;
mod image;
mod java;
mod keycloak;
mod moto;
mod pgo;
mod release;
mod released;
mod runtimes;
mod screenshots;
mod shell;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use portico_api::{Kind, crd};

#[derive(Parser)]
enum Task {
    /// Pack a release build into target/image/portico.tar, tagged localhost/portico:dev.
    Image(Build),
    /// Pack a release build, the chart, completions and the manual into target/dist.
    Dist(Build),
    /// Try out that tarball and `cargo install`, as `e2e --full` does.
    TryDist,
    /// Build the image for amd64 and arm64, and push it and the chart to a registry.
    Release(release::Args),
    /// Try that out with a registry on loopback, as `e2e --full` does.
    TryRelease,
    /// Run Portico's own tests on a real cluster.
    E2e(e2e::Args),
    /// Run the official Gateway API conformance suite on a real cluster.
    Conformance(conformance::Args),
    /// Run both of those on one cluster, as CI does.
    Suites(cluster::Args),
    /// Compare Portico with other proxies.
    Bench(bench::Args),
    /// Take the README's picture of the console, and one of each screen into target/screenshots.
    Screenshots(screenshots::Args),
    /// Write the chart's CRDs from the Rust types.
    Crds,
}

#[derive(clap::Args)]
struct Build {
    /// Use profile-guided optimisation. It builds twice, and needs what the benchmarks need.
    #[arg(long)]
    pgo: bool,
}

impl Build {
    fn build(&self) -> Result<PathBuf> {
        if self.pgo { pgo::build() } else { shell::release_build() }
    }
}

fn main() -> Result<()> {
    std::env::set_current_dir(shell::root())?;
    match Task::parse() {
        Task::Image(release) => {
            println!("{}", image::portico(&release.build()?)?.display());
            Ok(())
        }
        Task::Dist(release) => {
            println!("{}", dist::tarball(&release.build()?)?.display());
            Ok(())
        }
        Task::TryDist => dist::try_out(),
        Task::Release(args) => release::run(&args),
        Task::TryRelease => release::try_out(),
        Task::E2e(args) => e2e::run(&args),
        Task::Conformance(args) => conformance::run(&args),
        Task::Suites(args) => suites(&args),
        Task::Bench(args) => bench::run(&args),
        Task::Screenshots(args) => screenshots::run(&args),
        Task::Crds => write_crds(),
    }
}

fn suites(args: &cluster::Args) -> Result<()> {
    let e2e = e2e::Suite::build()?;
    let conformance = conformance::Suite::build()?;
    let cluster = cluster::Cluster::start(args)?;
    e2e.run(&cluster, &e2e::Selection::default())?;
    // It comes last, since it leaves its pods running.
    conformance.run(&cluster, &conformance::Options::default())
}

struct CrdFile {
    path: PathBuf,
    text: String,
}

fn crds() -> Vec<CrdFile> {
    let mut files = Vec::new();
    for kind in Kind::ALL {
        if let Some(definition) = crd::definition(kind) {
            files.push(CrdFile {
                path: shell::root().join(format!("charts/portico/crds/{}.yaml", kind.plural())),
                text: format!("# Written by `cargo xtask crds`.\n---\n{definition:#}\n"),
            });
        }
    }
    files
}

fn write_crds() -> Result<()> {
    for file in crds() {
        std::fs::write(file.path, file.text)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_charts_crds_match_the_types() {
        let files = super::crds();
        assert!(!files.is_empty());
        for file in files {
            assert!(
                std::fs::read_to_string(file.path).unwrap() == file.text,
                "run `cargo xtask crds`"
            );
        }
    }
}
