//! The command line.

mod admin;
mod allocator;
mod build;
mod check;
mod consume;
mod controller;
mod demo;
mod ingress;
mod logs;
mod migrate;
mod probe;
mod process;
mod proxy;
mod report;
mod run;
mod sidecar;
mod source;
mod status;
mod tail;
mod tools;
mod ui;
mod uninstall;
mod wait;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use portico_telemetry::LogWriter;

/// A Kubernetes Gateway API implementation: the controller and its own proxy.
#[derive(Parser)]
#[command(name = "portico", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// One of error, warn, info and debug.
    #[arg(
        long,
        global = true,
        env = "PORTICO_LOG",
        default_value = "info",
        value_name = "LEVEL"
    )]
    log_level: tracing::Level,
}

#[derive(Subcommand)]
enum Command {
    /// Serve example routes to two built-in backends.
    Demo(demo::Args),
    /// Serve manifests from files and folders, and follow edits.
    Run(Box<run::Args>),
    /// Validate manifests and print their status.
    ///
    /// Exits with 0 if there is nothing to fix, with 1 if a condition reports a problem, and with 2 if a file is
    /// unreadable or an API server would refuse it. With --strict, a warning makes it exit with 1 too.
    Check(check::Args),
    /// Show where a request goes, and why.
    Explain(tools::ExplainArgs),
    /// List example requests, and the conditions, that a change affects.
    ///
    /// Exits with 0 if there are none, with 1 if there are some, and with 2 if something cannot be read.
    Diff(tools::DiffArgs),
    /// Print the routes and policies that take the place of Ingresses, with a verdict on each.
    ///
    /// The class is nginx, unless --ingress names another. Exits with 2 if something cannot be read, and else with 0.
    Migrate(migrate::Args),
    /// Draw Gateways, listeners, routes and backends as a tree, with their problems.
    Status(status::Args),
    /// Serve a read-only console that shows the config, its problems and its traffic in a browser.
    Ui(ui::Args),
    /// Print a Gateway's requests as they happen, from all of its proxies.
    Tail(tail::Args),
    /// Print a script that completes commands in a shell.
    Completions { shell: clap_complete::Shell },
    /// Wait until every ready proxy serves a route's current generation.
    Wait(wait::Args),
    /// Print the output of a function's pods, or of its build while that is running or has failed.
    Logs(logs::Args),
    /// Remove the proxies, balancers and finalizers that are left after `helm uninstall`.
    Uninstall(uninstall::Args),
    /// Run the controller in a cluster. The Helm chart starts it.
    Controller(Box<controller::Args>),
    /// Run a Gateway's proxy, or a sidecar, in a cluster. The controller starts it.
    Proxy(proxy::Args),
    /// Redirect a pod's connections to its sidecar. The webhook adds this step.
    Capture(sidecar::CaptureArgs),
    /// Ask a proxy on the host's network how it is. The kubelet runs it.
    Probe(probe::Args),
    /// Bring a function the events of its queues. The controller starts it.
    Consume(consume::Args),
    /// Run one step of a function's build. The build's pod runs it.
    #[command(subcommand)]
    Build(build::Step),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    process::init(cli.log_level);
    let outcome = match cli.command {
        Command::Check(args) => check::run(args),
        Command::Explain(args) => tools::explain(args),
        Command::Diff(args) => tools::diff(args),
        Command::Migrate(args) => migrate::run(args),
        Command::Status(args) => status::run(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "portico", &mut script);
            report::say(String::from_utf8_lossy(&script).trim_end());
            Ok(ExitCode::SUCCESS)
        }
        Command::Demo(args) => process::block_on(0, demo::run(args)),
        Command::Run(args) => process::block_on(0, run::run(*args)),
        Command::Ui(args) => process::block_on(1, ui::run(args)),
        Command::Tail(args) => process::block_on(0, tail::run(args)),
        Command::Wait(args) => process::block_on(0, wait::run(args)),
        Command::Logs(args) => process::block_on(0, logs::run(args)),
        Command::Consume(args) => process::block_on(0, consume::run(args)),
        Command::Build(step) => process::block_on(0, build::run(step)),
        Command::Uninstall(args) => process::block_on(0, uninstall::run(args)),
        Command::Proxy(args) => {
            proxy::take_up_low_ports();
            process::block_on(1, proxy::run(args))
        }
        Command::Probe(args) => probe::run(&args),
        Command::Capture(args) => sidecar::capture(&args),
        Command::Controller(args) => process::block_on(2, controller::run(*args)),
    };
    LogWriter::flush_all();
    outcome.unwrap_or_else(|error| {
        report::complain(format_args!("error: {error}"));
        LogWriter::flush_all();
        ExitCode::from(2)
    })
}
