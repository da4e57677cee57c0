//! The cluster that the suites run on: the project's own, or one that the user names.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::Result;

use crate::{
    image::{self, Image},
    shell::{self, Run, command},
};

const SCRIPT: &str = "tests/cluster/cluster";

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Use this cluster, which must be disposable, rather than start one.
    #[arg(long, value_name = "PATH", requires = "load")]
    kubeconfig: Option<PathBuf>,
    /// How that cluster gets an image: a command that takes an archive's path, such as "kind load image-archive".
    #[arg(long, value_name = "COMMAND", requires = "kubeconfig")]
    load: Option<String>,
    /// Leave the project's cluster running afterwards. Reach it with `tests/cluster/cluster exec`.
    #[arg(long)]
    keep: bool,
    /// Test a debug build, which compiles sooner.
    #[arg(long)]
    debug: bool,
}

pub struct Cluster<'a>(&'a Args);

/// The source of the Go module with Gateway API's CRDs and examples.
pub fn gateway_api() -> Result<PathBuf> {
    go("mod download sigs.k8s.io/gateway-api").run()?;
    Ok(go("list -m -f {{.Dir}} sigs.k8s.io/gateway-api").read()?.into())
}

/// The folder of the previous release's module, whose CRDs must go on working.
pub fn previous_gateway_api() -> Result<PathBuf> {
    const MODULE: &str = "sigs.k8s.io/gateway-api@v1.6.1";
    go(&format!("mod download {MODULE}")).run()?;
    Ok(PathBuf::from(go("env GOMODCACHE").read()?).join(MODULE))
}

pub fn go(arguments: &str) -> Command {
    let mut go = command(&format!("go -C tests/conformance {arguments}"));
    // The suite needs a newer Go than many machines have, and this has it fetched.
    go.env("GOTOOLCHAIN", "auto");
    go
}

impl<'a> Cluster<'a> {
    /// Comes with Gateway API's experimental CRDs and with Portico.
    pub fn start(args: &'a Args) -> Result<Self> {
        Self::start_with(args, &shell::build(args.debug)?, &[])
    }

    /// The same, with a given build of Portico, and with further flags for Helm.
    pub fn start_with(args: &'a Args, binary: &Path, helm_flags: &[&str]) -> Result<Self> {
        let portico = image::portico(binary)?;
        let crds = gateway_api()?.join("config/crd/experimental");
        let cluster = Self(args);
        if cluster.is_own() {
            command(SCRIPT).arg("install").run()?;
            let pause = Image::of(Path::new("/bin/busybox"), &["sleep", "2147483647"])?.pack(&["localhost/pause:1"])?;
            command(SCRIPT).arg("up").arg(pause).run()?;
        }
        cluster.load(&portico)?;
        cluster
            .command("kubectl")
            .args(["apply", "--server-side", "-k"])
            .arg(crds)
            .stdout(Stdio::null())
            .run()?;
        cluster
            .command("kubectl")
            .args(["wait", "crd", "--all", "--for=condition=Established"])
            .stdout(Stdio::null())
            .run()?;
        let peers = cluster
            .is_own()
            .then(|| cluster.command("printenv").arg("PORTICO_NODE_STATE").read())
            .transpose()?;
        let install = "upgrade --install portico charts/portico --namespace portico-system --create-namespace --wait --timeout 3m";
        cluster
            .command("helm")
            .args(install.split(' '))
            .arg("--values=tests/cluster/values.yaml")
            .args(peers.map(|state| format!("--values={state}/values.yaml")))
            .args(helm_flags)
            .stdout(Stdio::null())
            .run()
            .inspect_err(|_| cluster.show_logs())?;
        Ok(cluster)
    }

    pub fn is_own(&self) -> bool {
        self.0.kubeconfig.is_none()
    }

    /// Runs where the cluster and its load balancers can be reached.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut wrapper = command(&if self.is_own() {
            format!("{SCRIPT} exec")
        } else {
            "env".into()
        });
        let kubeconfig = self
            .0
            .kubeconfig
            .as_ref()
            .and_then(|path| path.canonicalize().ok().or(Some(path.clone())));
        wrapper.envs(kubeconfig.map(|path| ("KUBECONFIG", path))).arg(program);
        wrapper
    }

    pub fn load(&self, archive: &Path) -> Result<()> {
        command(&self.0.load.clone().unwrap_or(format!("{SCRIPT} load")))
            .arg(archive)
            .run()
    }

    pub fn show_logs(&self) {
        for arguments in [
            "get pods -A",
            "logs -n portico-system -l app.kubernetes.io/name=portico --prefix --tail 60",
        ] {
            let _ = self.command("kubectl").args(arguments.split(' ')).run();
        }
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        if self.is_own() && !self.0.keep {
            let _ = command(SCRIPT).arg("down").run();
        }
    }
}
