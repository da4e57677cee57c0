//! The command line.

mod admin;
mod check;
mod controller;
mod demo;
mod process;
mod proxy;
mod report;
mod run;
mod wait;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A Kubernetes Gateway API implementation: the controller and its own proxy.
#[derive(Parser)]
#[command(name = "portico", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// One of error, warn, info and debug.
    #[arg(long, global = true, env = "PORTICO_LOG", default_value = "info", value_name = "LEVEL")]
    log_level: tracing::Level,
}

#[derive(Subcommand)]
enum Command {
    /// Serve example routes to two built-in backends.
    Demo(demo::Args),
    /// Serve manifests from files and folders, and follow edits.
    Run(run::Args),
    /// Validate manifests and print their status.
    ///
    /// Exits with 0 if there is nothing to fix, with 1 if a condition reports a problem, and with 2 if a file is
    /// unreadable or an API server would refuse it.
    Check(check::Args),
    /// Wait until every ready proxy serves a route's current generation.
    Wait(wait::Args),
    /// Run the controller in a cluster. The Helm chart starts it.
    Controller(Box<controller::Args>),
    /// Run a Gateway's proxy, or a sidecar, in a cluster. The controller starts it.
    Proxy(proxy::Args),
    /// Redirect a pod's connections to its sidecar. The webhook adds this step.
    Capture(proxy::CaptureArgs),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    process::init(cli.log_level);
    let outcome = match cli.command {
        Command::Check(args) => Ok(check::run(args)),
        Command::Demo(args) => process::block_on(0, demo::run(args)),
        Command::Run(args) => process::block_on(0, run::run(args)),
        Command::Wait(args) => process::block_on(0, wait::run(args)),
        Command::Proxy(args) => process::block_on(1, proxy::run(args)),
        Command::Capture(args) => proxy::capture(&args),
        Command::Controller(args) => process::block_on(2, controller::run(*args)),
    };
    outcome.unwrap_or_else(|error| {
        report::complain(format_args!("error: {error}"));
        ExitCode::from(2)
    })
}
