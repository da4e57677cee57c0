//! `portico logs`.

use std::{
    io::{self, Write},
    ops::ControlFlow,
    process::ExitCode,
};

use portico_api::Kind;
use portico_controller::{LogLine, Logs};
use portico_manifest::printable;

use crate::report::complain;

#[derive(clap::Args)]
pub struct Args {
    /// The function, such as function/thumbnail.
    #[arg(value_name = "function/NAME", value_parser = parse_function)]
    function: String,
    /// The default is the kubeconfig context's.
    #[arg(short, long)]
    namespace: Option<String>,
    /// The kubeconfig context. The default is the current one.
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Print only the output of the build.
    #[arg(long, conflicts_with = "serving")]
    build: bool,
    /// Print only the output of the pods that serve.
    #[arg(long)]
    serving: bool,
    /// Keep printing, from every build and pod as it starts, until interrupted.
    #[arg(short, long)]
    follow: bool,
    /// Print only the last so many lines that each container has written so far.
    #[arg(long, value_name = "LINES")]
    tail: Option<u32>,
}

fn parse_function(text: &str) -> Result<String, &'static str> {
    let (kind, name) = text.split_once('/').unwrap_or(("function", text));
    // `kubectl -o name` adds the group.
    let kind = kind.split('.').next().unwrap_or(kind);
    let known = [Kind::Function.name(), Kind::Function.plural(), "fn"];
    if !known.iter().any(|known| known.eq_ignore_ascii_case(kind)) {
        return Err("write it like function/NAME");
    }
    Ok(name.into())
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let logs = Logs {
        context: args.context,
        namespace: args.namespace,
        name: args.function,
        only: if args.build {
            Some(Kind::Builder)
        } else {
            args.serving.then_some(Kind::Serving)
        },
        follows: args.follow,
        tail: args.tail,
    };
    let read = logs.read(&print).await;
    read.map_err(|error| anyhow::Error::msg(printable(&error.to_string())))?;
    Ok(ExitCode::SUCCESS)
}

fn print(line: LogLine) -> ControlFlow<()> {
    match line {
        LogLine::Note(note) => {
            for line in note.lines() {
                complain(printable(line));
            }
        }
        LogLine::Output { origin, text } => {
            if writeln!(io::stdout(), "[{origin}] {}", printable(text)).is_err() {
                return ControlFlow::Break(());
            }
        }
    }
    ControlFlow::Continue(())
}
