//! Builds the image for each architecture, and pushes it and the chart to a registry. No container engine is involved.

mod components;
mod trial;

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

pub use self::trial::try_out;
use crate::{
    image::{self, Image},
    shell::{self, Artifacts, Run, command},
};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMPONENTS: &str = "/usr/share/doc/portico/components.cdx.json";

#[derive(clap::Args)]
pub struct Args {
    /// Such as registry.example/team. The image goes to portico below it, and the chart to charts/portico.
    registry: String,
    /// It must have glibc, libgcc and the public CAs, for both architectures.
    #[arg(long, default_value = "gcr.io/distroless/cc-debian13:nonroot")]
    base: String,
    /// For registries without TLS.
    #[arg(long)]
    plain_http: bool,
    /// Push a debug build, which compiles sooner.
    #[arg(long)]
    debug: bool,
}

#[derive(Clone, Copy)]
struct Architecture {
    /// As images name it.
    name: &'static str,
    /// As compilers do.
    machine: &'static str,
}

const ARCHITECTURES: [Architecture; 2] = [
    Architecture {
        name: "amd64",
        machine: "x86_64",
    },
    Architecture {
        name: "arm64",
        machine: "aarch64",
    },
];

impl Architecture {
    fn is_native(self) -> bool {
        self.machine == std::env::consts::ARCH
    }

    fn target(self) -> String {
        format!("{}-unknown-linux-gnu", self.machine)
    }

    fn build(self, is_debug: bool) -> Result<PathBuf> {
        if self.is_native() {
            return shell::build(is_debug);
        }
        let target = self.target();
        let compiler = format!("{}-linux-gnu-gcc", self.machine);
        if command("which").arg(&compiler).read().is_err() {
            let machine = self.machine.replace('_', "-");
            shell::install_packages(&format!("gcc-{machine}-linux-gnu libc6-dev-{}-cross", self.name))?;
        }
        command("rustup target add").arg(&target).run()?;
        let profile = if is_debug { "dev" } else { "release" };
        let linker = format!("target.{target}.linker='{compiler}'");
        Artifacts::build(&format!(
            "build --locked --profile {profile} --target {target} --config {linker}"
        ))?
        .executable("portico")
    }
}

/// The programs that talk to registries. They use the logins of `docker login` and `helm registry login`.
struct Tools {
    folder: PathBuf,
    plain_http: bool,
}

impl Tools {
    fn install(plain_http: bool) -> Result<Self> {
        let folder = shell::output_folder("tools")?.join("release");
        if !folder.join("bin/crane").exists() {
            command("micromamba create -q -y -c conda-forge crane kubernetes-helm -p")
                .arg(&folder)
                .run()?;
        }
        Ok(Self { folder, plain_http })
    }

    fn crane(&self, words: &str) -> Command {
        let mut crane = Command::new(self.folder.join("bin/crane"));
        crane
            .args(self.plain_http.then_some("--insecure"))
            .args(words.split(' '));
        crane
    }

    fn helm(&self, words: &str) -> Command {
        let mut helm = Command::new(self.folder.join("bin/helm"));
        helm.args(words.split(' '))
            .args(self.plain_http.then_some("--plain-http"));
        helm
    }
}

pub fn run(args: &Args) -> Result<()> {
    let registry = args.registry.trim_start_matches("oci://").trim_end_matches('/');
    ensure!(
        !registry.contains("://"),
        "write the registry with no scheme, such as registry.example/team"
    );
    let tools = Tools::install(args.plain_http)?;
    let output = shell::output_folder("dist")?;
    let repository = format!("{registry}/portico");

    // Everything is built first, so that a failure leaves no half of a release in the registry.
    let mut layers = Vec::new();
    for architecture in ARCHITECTURES {
        let platform = format!("--platform=linux/{}", architecture.name);
        let digest = tools.crane("digest --full-ref").args([&platform, &args.base]).read();
        let base = digest.with_context(|| format!("cannot find the base image for {}", architecture.name))?;
        let components = format!("{:#}\n", components::list(&architecture.target(), &base)?);
        let stem = format!("portico-{VERSION}-{}", architecture.name);
        fs::write(output.join(format!("{stem}.cdx.json")), &components)?;
        let layer = Image::of_portico_alone(&architecture.build(args.debug)?)?
            .with_data(COMPONENTS, components)
            .with_data("/usr/share/doc/portico/LICENSE", fs::read("LICENSE")?)
            .layer()?;
        let path = output.join(format!("{stem}.layer.tar"));
        fs::write(&path, layer)?;
        layers.push((architecture, base, path));
    }
    let chart = package_chart(&tools, &repository, &output)?;

    let mut index = tools.crane("index append");
    for (architecture, base, layer) in layers {
        let tag = format!("{repository}:{VERSION}-{}", architecture.name);
        let mut mutate = tools.crane("mutate --entrypoint=/bin/portico");
        mutate
            .args([&base, "--user", image::USER, "--tag", &tag, "--append"])
            .arg(layer);
        index.arg("--manifest").arg(mutate.read()?);
    }
    let image = index.arg("--tag").arg(format!("{repository}:{VERSION}")).read()?;
    tools
        .helm("push")
        .arg(chart)
        .arg(format!("oci://{registry}/charts"))
        .stdout(Stdio::null())
        .run()?;
    println!("Image: {image}\nChart: oci://{registry}/charts/portico, version {VERSION}");
    Ok(())
}

/// Its default image is the one that goes with it.
fn package_chart(tools: &Tools, repository: &str, output: &Path) -> Result<PathBuf> {
    const DEFAULT_IMAGE: &str = "repository: localhost/portico\n  tag: dev\n";
    let copy = tempfile::tempdir()?;
    command("cp -R charts/portico/.").arg(copy.path()).run()?;
    let values = fs::read_to_string("charts/portico/values.yaml")?;
    ensure!(values.contains(DEFAULT_IMAGE), "the chart's default image has changed");
    let image = format!("repository: {repository:?}\n  tag: {VERSION:?}\n");
    fs::write(copy.path().join("values.yaml"), values.replace(DEFAULT_IMAGE, &image))?;
    let mut package = tools.helm(&format!("package --version={VERSION} --app-version={VERSION}"));
    package.arg(copy.path()).arg("--destination").arg(output).read()?;
    Ok(output.join(format!("portico-{VERSION}.tgz")))
}
