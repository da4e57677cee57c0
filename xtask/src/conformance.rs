//! The official suite, unchanged. Which features it tests comes from the status of the GatewayClass and the XMesh.

use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::{
    cluster::{self, Cluster, go},
    image::Image,
    shell::{self, Artifacts, Run},
};

const PROFILES: &str = "GATEWAY-HTTP,GATEWAY-GRPC,GATEWAY-TLS,GATEWAY-TCP,GATEWAY-UDP,MESH-HTTP,MESH-GRPC";
const ALL_TESTS: usize = 170;

const IMAGES: &str = "registry.k8s.io/gateway-api/conformance";
const DEFAULT_ADDRESS: &str = "10.97.255.1";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cluster: cluster::Args,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Options {
    /// Run only this test, such as HTTPRouteWeight.
    #[arg(long, value_name = "NAME")]
    test: Option<String>,
    /// An address that the cluster's load balancer can assign.
    #[arg(long, default_value = DEFAULT_ADDRESS, value_name = "IP")]
    usable_address: String,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            test: None,
            usable_address: DEFAULT_ADDRESS.into(),
        }
    }
}

pub fn run(args: &Args) -> Result<()> {
    let suite = Suite::build()?;
    suite.run(&Cluster::start(&args.cluster)?, &args.options)
}

/// The project's cluster has no way out, so everything is downloaded and compiled first.
pub struct Suite {
    folder: PathBuf,
    echo: PathBuf,
    mesh_echo: PathBuf,
}

impl Suite {
    pub fn build() -> Result<Self> {
        let folder = shell::output_folder("conformance")?;
        go("test -c -o /dev/null").run()?;
        let echo = folder.join("echo-basic");
        go("build -o")
            .arg(&echo)
            .arg("sigs.k8s.io/gateway-api-conformance-images/echo-basic")
            .run()?;
        Ok(Self {
            folder,
            echo,
            mesh_echo: Artifacts::for_tests("")?.executable("mesh-echo")?,
        })
    }

    pub fn run(&self, cluster: &Cluster, options: &Options) -> Result<()> {
        if cluster.is_own() {
            self.load_images(cluster)?;
        }
        cluster
            .command("kubectl")
            .args([
                "wait",
                "gatewayclass/portico",
                "xmesh/portico",
                "--for=condition=Accepted",
            ])
            .run()?;

        let report = self.folder.join("report.yaml");
        let mut suite = suite_command(cluster, options, &report);
        let mut child = suite.stdout(Stdio::piped()).spawn()?;
        let mut log = File::create(self.folder.join("output.log"))?;
        let mut passed = 0;
        let mut not_passed = Vec::new();
        for line in BufReader::new(child.stdout.take().context("no output")?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            println!("{line}");
            writeln!(log, "{line}")?;
            let Some(result) = line.strip_prefix("    --- ") else {
                continue;
            };
            match result.split_once(": TestConformance/") {
                Some(("PASS", _)) => passed += 1,
                Some(("SKIP", _)) if options.test.is_some() => {}
                Some((verdict, test)) => not_passed.push(format!("{verdict} {test}")),
                None => {}
            }
        }
        let status = child.wait()?;
        let expected = if options.test.is_some() { 1 } else { ALL_TESTS };
        println!(
            "{passed} of {expected} tests passed. The report is {}",
            report.display()
        );
        if cluster.is_own() {
            println!("The mesh tests ran against a stand-in for the image echo-advanced.");
        }
        if !status.success() {
            cluster.show_logs();
        }
        ensure!(
            status.success() && passed == expected && not_passed.is_empty(),
            "the suite did not pass: {not_passed:#?}"
        );
        Ok(())
    }

    fn load_images(&self, cluster: &Cluster) -> Result<()> {
        let Self { echo, mesh_echo, .. } = self;
        let tags = ["v0.1.0", "v0.2.0"].map(|tag| format!("{IMAGES}/echo-basic:{tag}"));
        cluster.load(&Image::of(echo, &[])?.pack(&tags.each_ref().map(String::as_str))?)?;
        let mesh_image = Image::of(mesh_echo, &[])?.with_program("/bin/client", mesh_echo)?;
        cluster.load(&mesh_image.pack(&[&format!("{IMAGES}/echo-advanced:v0.1.0")])?)?;
        Ok(())
    }
}

fn suite_command(cluster: &Cluster, options: &Options, report: &Path) -> Command {
    let mut suite = cluster.command("env");
    suite.args(["GOTOOLCHAIN=auto", "go"]);
    suite.args("-C tests/conformance test -v -count=1 -timeout=40m -parallel=4 -run=TestConformance -args".split(' '));
    suite.args([
        "--gateway-class=portico",
        "--unusable-address=192.0.2.1",
        "--cleanup-base-resources=false",
    ]);
    suite.args([
        "--organization=portico",
        "--project=portico",
        "--url=https://portico.dev",
        "--contact=https://portico.dev",
    ]);
    suite.args([
        concat!("--version=v", env!("CARGO_PKG_VERSION")),
        "--usable-address",
        &options.usable_address,
    ]);
    suite.args(["--mesh-name=portico", "--namespace-labels=portico.dev/mesh=enabled"]);
    suite
        .args(["--conformance-profiles", PROFILES, "--report-output"])
        .arg(report);
    if let Some(test) = &options.test {
        suite.arg(format!("--run-test={test}"));
    }
    suite
}
