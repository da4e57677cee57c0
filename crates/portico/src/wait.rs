//! `portico wait`.

use std::{process::ExitCode, time::Duration};

use portico_api::Kind;
use portico_controller::WaitError;

use crate::{
    process::parse_duration,
    report::{complain, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// The route, such as httproute/shop.
    #[arg(value_name = "KIND/NAME", value_parser = parse_route)]
    route: (Kind, String),
    /// The default is the kubeconfig context's.
    #[arg(short, long)]
    namespace: Option<String>,
    /// Exit with 1 after this long.
    #[arg(long, default_value = "60s", value_parser = parse_duration, value_name = "DURATION")]
    timeout: Duration,
}

fn parse_route(text: &str) -> Result<(Kind, String), &'static str> {
    let advice = "write it like httproute/NAME, with httproute, grpcroute, tlsroute, tcproute or udproute";
    let (given, name) = text.split_once('/').ok_or(advice)?;
    // `kubectl -o name` adds the group.
    let given = given.split('.').next().unwrap_or(given);
    let is_named = |kind: &Kind| {
        kind.is_route()
            && [kind.name(), kind.plural()]
                .iter()
                .any(|known| known.eq_ignore_ascii_case(given))
    };
    Ok((Kind::ALL.into_iter().find(is_named).ok_or(advice)?, name.to_owned()))
}

pub async fn run(
    Args {
        route: (kind, name),
        namespace,
        timeout,
    }: Args,
) -> anyhow::Result<ExitCode> {
    match portico_controller::wait_until_live(kind, namespace, &name, timeout).await {
        Ok(()) => say(format_args!("{kind} {name} is live")),
        Err(error @ WaitError::TimedOut(_)) => {
            complain(error);
            return Ok(ExitCode::FAILURE);
        }
        Err(error) => return Err(error.into()),
    }
    Ok(ExitCode::SUCCESS)
}
