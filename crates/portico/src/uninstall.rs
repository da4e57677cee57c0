//! `portico uninstall`.

use std::{process::ExitCode, time::Duration};

use anyhow::anyhow;
use portico_controller::Uninstaller;
use portico_manifest::printable;

use crate::{
    process::parse_duration,
    report::{complain, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// Only print what would be done.
    #[arg(long)]
    dry_run: bool,
    /// The kubeconfig context. The default is the current one.
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Exit with 1 if the balancers and proxies are not gone after this long.
    #[arg(long, default_value = "10m", value_parser = parse_duration, value_name = "DURATION")]
    timeout: Duration,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let fail = |cause: String| anyhow!("{}", printable(&cause));
    let uninstaller = Uninstaller::connect(args.context).await.map_err(fail)?;
    let steps = uninstaller.plan().await.map_err(fail)?;
    if args.dry_run {
        for step in &steps {
            say(format_args!("would {step}"));
        }
        return Ok(ExitCode::SUCCESS);
    }
    uninstaller.check_controller_is_gone().await.map_err(fail)?;
    for step in &steps {
        say(step);
        uninstaller.take(step).await.map_err(fail)?;
    }
    if let Some(leftover) = uninstaller.wait(args.timeout).await.map_err(fail)? {
        complain(format_args!("{leftover} is still there"));
        return Ok(ExitCode::FAILURE);
    }
    say("No proxy, balancer or finalizer of Portico's is left.");
    Ok(ExitCode::SUCCESS)
}
