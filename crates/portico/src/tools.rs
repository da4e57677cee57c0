//! `portico explain` and `portico diff`.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    net::IpAddr,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Error, Result, anyhow};
use http::{HeaderName, HeaderValue, Method};
use portico_inspect::{diff, explain, replay};
use serde::Serialize;

use crate::{
    ingress,
    report::{say, style},
    source::{Context, Source},
};

#[derive(clap::Args)]
pub struct ExplainArgs {
    /// Files and folders of manifests. With none, the cluster is read.
    #[arg(value_name = "PATH", conflicts_with = "context")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    context: Context,
    /// With the listener's port. The scheme may also be tls, tcp or udp. For a mesh route, the host is NAME.NAMESPACE.svc.
    #[arg(long)]
    url: String,
    /// The request's method.
    #[arg(short = 'X', long, default_value = "GET")]
    method: Method,
    /// A header of the request. Give it once for each.
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE", value_parser = explain::parse_header)]
    headers: Vec<(HeaderName, HeaderValue)>,
    /// Which Gateway to ask, if several would take the request.
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    gateway: Option<String>,
    /// The client's address, for address lists.
    #[arg(long, default_value = "127.0.0.1", value_name = "ADDR")]
    client: IpAddr,
    /// The caller in the mesh, for consumer routes and for the policies of Services. The default account is "default".
    #[arg(
        long,
        default_value = "",
        hide_default_value = true,
        value_name = "NAMESPACE[/SERVICEACCOUNT]"
    )]
    from: String,
    #[arg(short, long, value_enum, default_value_t = Format::Text, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    ingress: ingress::Args,
}

#[derive(clap::Args)]
pub struct DiffArgs {
    /// A file or folder. If it is the only one, the cluster is compared with itself with this applied.
    old: PathBuf,
    /// A file or folder.
    #[arg(conflicts_with = "context")]
    new: Option<PathBuf>,
    /// Count the requests of this access log that would change. It is Portico's in JSON or ingress-nginx's, and - is standard input.
    #[arg(long, value_name = "LOG")]
    replay: Option<PathBuf>,
    #[command(flatten)]
    context: Context,
    #[arg(short, long, value_enum, default_value_t = Format::Text, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    ingress: ingress::Args,
}

#[derive(Serialize)]
struct DiffReport {
    #[serde(flatten)]
    changes: diff::Diff,
    #[serde(skip_serializing_if = "Option::is_none")]
    replay: Option<replay::Replay>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn explain(args: ExplainArgs) -> Result<ExitCode> {
    let probe = explain::probe(&args.url, args.method, args.headers, args.client).map_err(Error::msg)?;
    let world = Source::new(args.context, args.ingress).once(|source| source.read(args.paths))?;
    let explanation = explain::explain(&world, &probe, args.gateway.as_deref(), &args.from).map_err(Error::msg)?;
    say(match args.output {
        Format::Text => explanation.text(style()),
        Format::Json => serde_json::to_string_pretty(&explanation)?,
    });
    Ok(ExitCode::SUCCESS)
}

pub fn diff(args: DiffArgs) -> Result<ExitCode> {
    let log = args.replay.as_deref().map(open_log).transpose()?;
    let [old, new] = Source::new(args.context, args.ingress).once(|source| match args.new {
        Some(new) => source.pair(args.old, new),
        None => source.cluster_with(args.old),
    })?;
    let changes = diff::diff(&old, &new);
    let replay = log.map(|log| replay::replay(&old, &new, log)).transpose();
    let replay = replay.map_err(|cause| anyhow!("cannot replay the log: {cause}"))?;
    let report = DiffReport { changes, replay };
    say(match (args.output, &report.replay) {
        (Format::Text, None) => report.changes.text(style()),
        (Format::Text, Some(replay)) => format!("{}\n\n{}", report.changes.text(style()), replay.text(style())),
        (Format::Json, _) => serde_json::to_string_pretty(&report)?,
    });
    Ok(u8::from(!report.changes.is_empty()).into())
}

fn open_log(path: &Path) -> Result<Box<dyn BufRead>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin().lock()));
    }
    let file = File::open(path).map_err(|error| anyhow!("cannot read {}: {error}", path.display()))?;
    Ok(Box::new(BufReader::new(file)))
}
