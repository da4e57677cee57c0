//! `portico tail`.

use std::{
    io::{self, Write},
    net::SocketAddr,
    process::ExitCode,
};

use anyhow::{Error, Result};
use portico_api::running::TailLine;
use portico_controller::{AdminPort, Proxies};
use portico_inspect::Style;
use portico_ir::tail::{Filter, Request, Statuses};
use portico_manifest::printable;
use serde::Serialize;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};

use crate::{
    process::Signals,
    report::{self, complain},
    source::Context,
    tools::Format,
};

const WAITING_LINES: usize = 256;

#[derive(clap::Args)]
pub struct Args {
    /// The Gateway. It may be left out if the namespace has only one, and with --admin.
    #[arg(value_name = "[NAMESPACE/]NAME", value_parser = parse_gateway)]
    gateway: Option<String>,
    /// The Gateway's namespace. The default is the kubeconfig context's.
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    context: Context,
    /// Watch a `portico run` on this machine, by the address of its --admin flag.
    #[arg(long, value_name = "ADDR:PORT", conflicts_with = "context")]
    admin: Option<SocketAddr>,
    /// Print only the requests of this route or Ingress.
    #[arg(long, value_name = "[NAMESPACE/]NAME", value_parser = parse_name)]
    route: Option<String>,
    /// Print only the requests for this host. It may begin with *.
    #[arg(long, value_parser = parse_host)]
    host: Option<String>,
    /// Print only the responses with one of these codes or classes, such as 404,5xx.
    #[arg(long, value_name = "CODES")]
    status: Option<Statuses>,
    #[arg(short, long, value_enum, default_value_t = Format::Text, value_name = "FORMAT")]
    output: Format,
}

#[derive(Serialize)]
struct JsonLine<'a> {
    proxy: &'a str,
    #[serde(flatten)]
    request: &'a Request,
}

/// It takes kubectl's `gateway/NAME` too, as `wait` and `logs` do.
fn parse_gateway(text: &str) -> Result<String, &'static str> {
    match text.split_once('/') {
        Some(("gateway" | "gateway.gateway.networking.k8s.io", name)) => parse_name(name),
        _ => parse_name(text),
    }
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    if text.split('/').any(str::is_empty) || text.split('/').count() > 2 {
        return Err("write it like edge or shop/edge");
    }
    Ok(text.into())
}

fn parse_host(text: &str) -> Result<String, &'static str> {
    let name = text.strip_prefix("*.").unwrap_or(text);
    if name.is_empty() || name.contains(['/', '*', ' ']) {
        return Err("write it like shop.example.com or *.example.com");
    }
    Ok(text.into())
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let mut signals = Signals::listen()?;
    let mut hangup = signal(SignalKind::hangup())?;
    let proxies = match args.admin {
        Some(address) => AdminPort::at(address).map(Proxies::Local),
        None => Proxies::in_cluster(args.context.name).await.map_err(|cause| {
            format!("{cause}\n  help: to watch `portico run`, give both commands the same --admin ADDR:PORT")
        }),
    };
    let proxies = proxies.map_err(Error::msg)?;
    let filter = Filter {
        gateway: args.gateway,
        route: args.route,
        host: args.host,
        status: args.status,
        ..Filter::default()
    };
    // Printing may block, and a signal must still end the tail in good order.
    let (lines, inbox) = mpsc::channel(WAITING_LINES);
    std::thread::Builder::new()
        .name("print".into())
        .spawn(move || print_all(inbox, args.output))?;
    let stop = async {
        tokio::select! {
            () = signals.next() => {}
            _ = hangup.recv() => {}
            () = lines.closed() => {}
        }
    };
    let outcome = proxies.tail(args.namespace.as_deref(), filter, &lines, stop).await;
    outcome.map_err(|cause| Error::msg(printable(&cause)))?;
    Ok(ExitCode::SUCCESS)
}

/// Returns when nobody reads the output any more.
fn print_all(mut inbox: mpsc::Receiver<TailLine>, format: Format) -> io::Result<()> {
    let style = report::style();
    while let Some(line) = inbox.blocking_recv() {
        match &line {
            TailLine::Request { proxy, request } => {
                writeln!(io::stdout(), "{}", describe(proxy, request, format, style))?
            }
            _ => complain(printable(&line.note().unwrap_or_default())),
        }
    }
    Ok(())
}

fn describe(proxy: &str, request: &Request, format: Format, style: Style) -> String {
    match format {
        Format::Text => portico_inspect::requests::line(request, style),
        Format::Json => printable(&serde_json::to_string(&JsonLine { proxy, request }).unwrap_or_default()),
    }
}
