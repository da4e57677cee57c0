//! Portico's own cluster tests, which are in `crates/portico/tests/cluster`.

use std::path::PathBuf;

use anyhow::Result;

use crate::{
    brokers, browser,
    cluster::{self, Cluster},
    dist, envoy, image, java,
    keycloak::{self, Keycloak},
    moto, release,
    released::{self, Released},
    runtimes,
    shell::{self, Artifacts, Run},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cluster: cluster::Args,
    #[command(flatten)]
    selection: Selection,
}

#[derive(clap::Args, Default)]
pub struct Selection {
    /// Add the long scenarios.
    #[arg(long)]
    full: bool,
    /// Run only the tests with one of these in their name.
    filters: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let mut suite = Suite::build()?;
    if args.selection.full {
        shell::install_packages("postgresql")?;
        suite.keycloak = Some(keycloak::install()?);
        suite.tools.extend([
            ("KAFKA", brokers::kafka()?),
            ("DUBBO", java::dubbo()?),
            ("ENVOY", envoy::install()?),
            ("GRPC_WEB", browser::install_grpc_web()?),
        ]);
        suite.released = Some(released::build()?);
        suite.runtime_images.extend([runtimes::node()?, runtimes::go()?]);
    }
    let cluster = Cluster::start(&args.cluster)?;
    suite.run(&cluster, &args.selection)?;
    if args.selection.full && args.selection.filters.is_empty() {
        dist::try_out()?;
        release::try_out()?;
    }
    Ok(())
}

/// The tests and their peers. They are built before the cluster starts, so that the two do not compete for cores.
pub struct Suite {
    tests: Artifacts,
    backend_image: PathBuf,
    runtime_images: Vec<PathBuf>,
    /// By the variable that tells the tests of each.
    tools: Vec<(&'static str, PathBuf)>,
    /// Only the long scenarios need these two.
    keycloak: Option<Keycloak>,
    released: Option<Released>,
}

impl Suite {
    pub fn build() -> Result<Self> {
        let tests = Artifacts::for_tests("--test cluster --test files")?;
        shell::install_packages("ngtcp2-client")?;
        browser::install()?;
        Ok(Self {
            tests,
            backend_image: image::test_backend()?,
            runtime_images: vec![runtimes::python()?],
            tools: vec![
                ("OTLP_RECEIVER", shell::go_build("otlp")?),
                ("PEERS", shell::go_build("peers")?),
                ("HTTP3_CLIENT", shell::go_build("http3-client")?),
                ("NATS_SERVER", brokers::nats_server()?),
                ("MOTO_SERVER", moto::install()?),
            ],
            keycloak: None,
            released: None,
        })
    }

    pub fn run(&self, cluster: &Cluster, selection: &Selection) -> Result<()> {
        cluster.load(&self.backend_image)?;
        if cluster.is_own() {
            cluster.load(&image::builder()?)?;
            for image in &self.runtime_images {
                cluster.load(image)?;
            }
        }
        if let Some(released) = &self.released {
            cluster.load(&released.image)?;
        }
        let run = |program: &str, flags: &str| {
            let mut tests = cluster.command(self.tests.executable(program)?);
            tests
                .env("GATEWAY_API", cluster::gateway_api()?)
                .env("PREVIOUS_GATEWAY_API", cluster::previous_gateway_api()?)
                .env("PORTICO_ROOT", shell::root())
                .envs(self.tools.clone());
            if let Some(keycloak) = &self.keycloak {
                tests
                    .env("KEYCLOAK", &keycloak.folder)
                    .env("JAVA_HOME", &keycloak.java_home);
            }
            if let Some(released) = &self.released {
                tests.env("RELEASED_SOURCE", &released.source);
            }
            tests
                .args(flags.split_whitespace())
                .args(&selection.filters)
                .run()
                .inspect_err(|_| cluster.show_logs())
        };
        run("cluster", "--test-threads=3 --skip alone::")?;
        // These stop controllers or change CRDs, which would disturb any other test.
        run("cluster", "--test-threads=1 --skip shared::")?;
        if selection.full {
            run("files", "--ignored --test-threads=8")?;
            run("cluster", "--ignored --test-threads=1 --nocapture")
        } else {
            run("files", "--ignored --skip long_")
        }
    }
}
