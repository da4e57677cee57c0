//! `portico build`: the steps of a build's pod. Their settings are the variables that every strategy gets.

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, anyhow};
use portico_api::{Labels, function::Runtime};
use portico_build::{Build, INSTALLED, Source, read_logins};

use crate::report::say;

#[derive(clap::Subcommand)]
pub enum Step {
    /// Find the source's runtime.
    Detect(SourceArgs),
    /// Decide how the function starts, and whether its dependencies can be reused.
    Plan(BuildArgs),
    /// Put the dependencies and the code on the base image, and push the result.
    Push(BuildArgs),
    /// Copy a Docker configuration, with `auth` filled in from each username and password.
    Credentials { from: PathBuf, to: PathBuf },
}

#[derive(clap::Args)]
pub struct SourceArgs {
    #[arg(long, default_value = "/workspace/source", value_name = "DIR")]
    repository: PathBuf,
    #[arg(long, env = "SOURCE_SUB_PATH", default_value = "", value_name = "PATH")]
    sub_path: String,
    /// Where the step's result is written.
    #[arg(long, default_value = "/dev/termination-log", value_name = "FILE")]
    report: PathBuf,
}

#[derive(clap::Args)]
pub struct BuildArgs {
    #[command(flatten)]
    source: SourceArgs,
    #[arg(long, env = "RUNTIME", value_parser = Runtime::parse)]
    runtime: Runtime,
    #[arg(long, env = "IMAGE")]
    image: String,
    #[arg(long, env = "BASE_IMAGE", value_name = "IMAGE")]
    base_image: String,
    /// Any text that changes when the installer does.
    #[arg(long, env = "INSTALLER", default_value = "", value_name = "TEXT")]
    installer: String,
    /// Those that are reached without TLS, with spaces between them.
    #[arg(long, env = "INSECURE_REGISTRIES", default_value = "", value_name = "HOSTS")]
    insecure_registries: String,
    #[arg(long, default_value = "/credentials/.dockerconfigjson", value_name = "FILE")]
    credentials: PathBuf,
    /// Where the plan is kept between the steps.
    #[arg(long, default_value = "/plan", value_name = "DIR")]
    plan: PathBuf,
    /// What the installer has put outside the source.
    #[arg(long, default_value = INSTALLED, value_name = "DIR")]
    installed: PathBuf,
}

impl SourceArgs {
    fn open(&self) -> Result<Source> {
        Source::open(&self.repository, &self.sub_path)
    }

    fn report(&self, key: &str, value: &str) -> Result<()> {
        say(format_args!("The {key} is {value}."));
        fs::write(&self.report, format!("{key}={value}\n")).context("cannot write the report")
    }
}

impl BuildArgs {
    fn open(&self) -> Result<Build> {
        Ok(Build {
            source: self.source.open()?,
            runtime: self.runtime,
            variables: variables(),
            image: self.image.clone(),
            base_image: self.base_image.clone(),
            installer: self.installer.clone(),
            insecure_registries: self.insecure_registries.split_whitespace().map(String::from).collect(),
            credentials: self.credentials.clone(),
            plan_folder: self.plan.clone(),
            installed_folder: self.installed.clone(),
        })
    }
}

/// The Function's `build.env`.
fn variables() -> Labels {
    let mut variables = Labels::new();
    for (name, value) in std::env::vars_os() {
        if let Some(name) = name.to_string_lossy().strip_prefix("BUILD_ARG_") {
            variables.insert(name.into(), value.to_string_lossy().into());
        }
    }
    variables
}

pub async fn run(step: Step) -> Result<ExitCode> {
    // The log is all that the author sees, so it has every cause.
    take(step).await.map_err(|error| anyhow!("{error:#}"))?;
    Ok(ExitCode::SUCCESS)
}

async fn take(step: Step) -> Result<()> {
    match step {
        Step::Detect(args) => args.report("runtime", args.open()?.runtime()?.name()),
        Step::Plan(args) => {
            say(args.open()?.plan().await?);
            Ok(())
        }
        Step::Push(args) => args.source.report("digest", &args.open()?.push().await?),
        Step::Credentials { from, to } => {
            let mut logins = read_logins(&from)?;
            logins.fill_in_auth();
            fs::write(to, serde_json::to_vec(&logins)?).context("cannot write the credentials")
        }
    }
}
