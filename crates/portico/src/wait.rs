//! `portico wait`.

use std::{process::ExitCode, time::Duration};

use portico_api::Kind;
use portico_controller::{Strictness, Wait, WaitError};
use portico_manifest::printable;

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
    /// The kubeconfig context. The default is the current one.
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Also wait until the route's backends are resolved, its policies are valid, and a controller is running.
    #[arg(long)]
    strict: bool,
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

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (kind, name) = args.route;
    let wait = Wait {
        context: args.context,
        kind,
        namespace: args.namespace,
        name: name.clone(),
        strictness: if args.strict {
            Strictness::Working
        } else {
            Strictness::Live
        },
        timeout: args.timeout,
    };
    match wait.until_live().await {
        Ok(warnings) => {
            for warning in warnings {
                complain(format_args!("warning: {}", printable(&warning)));
            }
            say(format_args!("{kind} {name} is live"));
            Ok(ExitCode::SUCCESS)
        }
        Err(error @ WaitError::TimedOut(_)) => {
            complain(printable(&error.to_string()));
            Ok(ExitCode::FAILURE)
        }
        Err(error) => Err(anyhow::Error::msg(printable(&error.to_string()))),
    }
}
