//! Releases to a registry on loopback, and runs what that then serves.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{ARCHITECTURES, Architecture, Args, COMPONENTS, Tools, VERSION};
use crate::shell::{self, Run, command};

struct Registry {
    process: Child,
    address: String,
}

impl Registry {
    fn start(folder: &Path) -> Result<Self> {
        let address = shell::free_address()?.to_string();
        let config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": folder.join("registry")}},
            "http": {"addr": address},
        });
        let path = folder.join("registry.yaml");
        fs::write(&path, config.to_string())?;
        let mut serve = command("docker-registry serve");
        let process = serve.arg(path).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        let mut registry = Self { process, address };
        let log = registry.process.stderr.take().context("the registry has no log")?;
        let mut lines = BufReader::new(log).lines().map_while(Result::ok);
        ensure!(
            lines.any(|line| line.contains("listening on")),
            "the registry did not start"
        );
        std::thread::spawn(move || lines.count());
        Ok(registry)
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub fn try_out() -> Result<()> {
    shell::install_packages("docker-registry qemu-user-static")?;
    let folder = tempfile::tempdir()?;
    let registry = Registry::start(folder.path())?;
    let tools = Tools::install(true)?;
    let base = format!("{}/base:1", registry.address);
    push_base(&tools, &base, folder.path())?;
    super::run(&Args {
        registry: format!("{}/team", registry.address),
        base,
        plain_http: true,
        debug: true,
    })?;

    let image = format!("{}/team/portico:{VERSION}", registry.address);
    for architecture in ARCHITECTURES {
        run_image(&tools, &image, architecture)?;
    }
    let chart = format!("oci://{}/team/charts/portico", registry.address);
    let rendered = tools
        .helm(&format!("template portico {chart} --version={VERSION}"))
        .read()?;
    ensure!(rendered.contains(&image), "the chart does not name {image}");
    Ok(())
}

/// No test may reach a public registry, so Debian's C libraries stand in for the base image.
fn push_base(tools: &Tools, name: &str, folder: &Path) -> Result<()> {
    let mut index = tools.crane("index append");
    for architecture in ARCHITECTURES {
        shell::install_packages(&format!("libc6-{0}-cross libgcc-s1-{0}-cross", architecture.name))?;
        let layer = folder.join(format!("base-{}.tar", architecture.name));
        let libraries = format!("/usr/{}-linux-gnu", architecture.machine);
        let mut pack = command("tar --dereference --exclude=*.a --exclude=*san.so* -C");
        pack.arg(&libraries).arg("-cf").arg(&layer).arg("lib");
        // The loader of amd64 is there.
        pack.args(Path::new(&libraries).join("lib64").exists().then_some("lib64"))
            .run()?;
        let tag = format!("{name}-{}", architecture.name);
        tools
            .crane("append --oci-empty-base --new_tag")
            .arg(&tag)
            .arg("--new_layer")
            .arg(layer)
            .read()?;
        let platform = format!("--set-platform=linux/{}", architecture.name);
        index
            .arg("--manifest")
            .arg(tools.crane("mutate").args([platform, tag]).read()?);
    }
    index.args(["--tag", name]).read().map(drop)
}

fn run_image(tools: &Tools, image: &str, architecture: Architecture) -> Result<()> {
    let root = tempfile::tempdir()?;
    let platform = format!("--platform=linux/{}", architecture.name);
    let config: Value = serde_json::from_str(&tools.crane("config").args([&platform, image]).read()?)?;
    ensure!(config["config"]["User"] == crate::image::USER, "the image runs as root");
    let archive = root.path().join("all.tar");
    tools.crane("export").args([&platform, image]).arg(&archive).run()?;
    command("tar -xf").arg(&archive).current_dir(&root).run()?;

    let inside = |path: &str| root.path().join(path.trim_start_matches('/'));
    let components = fs::read_to_string(inside(COMPONENTS))?;
    ensure!(
        components.contains("pkg:cargo/rustls@"),
        "the list of components lacks rustls"
    );
    let entry_point = config["config"]["Entrypoint"][0]
        .as_str()
        .context("the image has no entry point")?;
    let mut emulator = command(&format!(
        "qemu-{}-static -E LD_LIBRARY_PATH=/lib -L",
        architecture.machine
    ));
    emulator.arg(root.path()).arg(inside(entry_point));
    crate::dist::serves_own_gateway(emulator)
}
