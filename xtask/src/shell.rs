//! Running other programs.

use std::{
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, getrlimit, setrlimit};
use serde_json::Value;

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap_or(Path::new("."))
}

/// A folder under `target`, made if need be.
pub fn output_folder(name: &str) -> Result<PathBuf> {
    let folder = root().join("target").join(name);
    std::fs::create_dir_all(&folder)?;
    Ok(folder)
}

/// For this process, and for those that it starts.
pub fn raise_file_limit() -> Result<()> {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    Ok(setrlimit(Resource::Nofile, limit)?)
}

/// The program and its arguments, with spaces between them. Add paths and users' text with `arg`.
pub fn command(words: &str) -> Command {
    let mut words = words.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    command
}

pub fn cargo(arguments: &str) -> Command {
    let mut cargo = command(&format!("cargo {arguments}"));
    // Build scripts watch the variables that cargo set for this program, and would run again.
    let is_inherited = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_inherited)) {
        cargo.env_remove(name);
    }
    cargo
}

pub trait Run {
    fn run(&mut self) -> Result<()>;
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self
            .status()
            .with_context(|| format!("cannot start {:?}", self.get_program()))?;
        ensure!(status.success(), "{self:?} ended with {status}");
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self
            .stderr(Stdio::inherit())
            .output()
            .with_context(|| format!("cannot start {:?}", self.get_program()))?;
        ensure!(output.status.success(), "{self:?} ended with {}", output.status);
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }
}

/// What a run of cargo built.
pub struct Artifacts(Vec<Value>);

impl Artifacts {
    pub fn build(arguments: &str) -> Result<Self> {
        let mut cargo = cargo(&format!("{arguments} --message-format json-render-diagnostics"));
        Ok(Self(
            cargo
                .read()?
                .lines()
                .filter_map(|line| serde_json::from_str(line).ok())
                .collect(),
        ))
    }

    /// With the features of `cargo test --workspace`, so that nothing is compiled twice. The testkit's programs come too.
    pub fn for_tests(targets: &str) -> Result<Self> {
        Self::build(&format!("test --workspace --locked --no-run --test backend {targets}"))
    }

    pub fn executable(&self, name: &str) -> Result<PathBuf> {
        let is_it = |message: &&Value| {
            message["target"]["name"] == name
                && (message["profile"]["test"] == false
                    || message["target"]["kind"][0] != "bin" && message["target"]["kind"][0] != "lib")
        };
        let found = self
            .0
            .iter()
            .filter(is_it)
            .find_map(|message| message["executable"].as_str());
        found
            .map(PathBuf::from)
            .with_context(|| format!("cargo built no {name}"))
    }
}

pub fn release_build() -> Result<PathBuf> {
    Artifacts::build("build --release --locked")?.executable("portico")
}

/// A debug build is the one that the tests use.
pub fn build(is_debug: bool) -> Result<PathBuf> {
    if is_debug {
        Artifacts::for_tests("--test files")?.executable("portico")
    } else {
        release_build()
    }
}

/// Debian's, with spaces between their names.
pub fn install_packages(names: &str) -> Result<()> {
    let installed = command(&format!("dpkg -s {names}")).output()?;
    if installed.status.success() {
        return Ok(());
    }
    command("apt-get update -qq").run()?;
    command(&format!("apt-get install -y -qq --no-install-recommends {names}"))
        .env("DEBIAN_FRONTEND", "noninteractive")
        .stdout(Stdio::null())
        .run()
}

/// Builds the Go program in this folder of `tests`, and returns it.
pub fn go_build(name: &str) -> Result<PathBuf> {
    let program = output_folder("tools")?.join(name);
    let mut build = command(&format!("go -C tests/{name} build -o"));
    build.arg(&program).env("GOTOOLCHAIN", "auto").run()?;
    Ok(program)
}

pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}
