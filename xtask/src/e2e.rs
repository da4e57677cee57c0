//! Portico's own cluster tests, which are in `crates/portico/tests/cluster`.

use anyhow::Result;

use crate::{
    cluster::{self, Cluster},
    dist, image,
    shell::{self, Artifacts, Run, command},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cluster: cluster::Args,
    /// Add the long scenarios.
    #[arg(long)]
    full: bool,
    /// Run only the tests with one of these in their name.
    filters: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let built = Artifacts::for_tests("--test cluster --test files")?;
    let backend = image::test_backend()?;
    let receiver = shell::output_folder("tools")?.join("otlp");
    command("go -C tests/otlp build -o").arg(&receiver).run()?;
    let cluster = Cluster::start(&args.cluster)?;
    cluster.load(&backend)?;
    if cluster.is_own() {
        cluster.load(&image::builder()?)?;
    }
    let suite = |name: &str, selection: &str| {
        let mut tests = cluster.command(built.executable(name)?);
        tests
            .env("GATEWAY_API", cluster::gateway_api()?)
            .env("PORTICO_ROOT", shell::root())
            .env("OTLP_RECEIVER", &receiver);
        tests
            .args(selection.split_whitespace())
            .args(&args.filters)
            .run()
            .inspect_err(|_| cluster.show_logs())
    };
    suite("cluster", "--test-threads=3 --skip alone::")?;
    // These stop controllers or change CRDs, which would disturb any other test.
    suite("cluster", "--test-threads=1 --skip shared::")?;
    suite(
        "files",
        if args.full {
            "--ignored --test-threads=8"
        } else {
            "--ignored --skip long_"
        },
    )?;
    if args.full {
        suite("cluster", "--ignored --test-threads=1")?;
    }
    if args.full && args.filters.is_empty() {
        dist::try_out()?;
    }
    Ok(())
}
