//! `portico status`.

use std::{
    io::{IsTerminal, Write},
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use portico_inspect::tree::{self, Node};
use serde_json::json;

use crate::{
    ingress,
    report::{self, complain, say},
    source::{Context, Source},
};

const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// Files and folders of manifests. With none, the cluster is read.
    #[arg(value_name = "PATH", conflicts_with = "context")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    context: Context,
    /// Show only this namespace's objects, with the Gateways and listeners above its routes.
    #[arg(short, long)]
    namespace: Option<String>,
    /// Show only what has a problem or a warning.
    #[arg(long)]
    problems: bool,
    /// Draw the tree again whenever it changes, until interrupted.
    #[arg(short, long)]
    watch: bool,
    #[arg(short, long, value_enum, default_value_t = Format::Text, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    ingress: ingress::Args,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Mermaid,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if args.watch {
        watch(args)?;
    } else {
        say(Source::new(args.context.clone(), args.ingress.clone()).once(|source| draw(args, source))?);
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns when nobody reads the output any more. A failure to read ends it only at the first attempt.
fn watch(args: &Args) -> Result<()> {
    let reads_input = args.paths.iter().any(|path| path.as_os_str() == "-");
    ensure!(!reads_input, "standard input cannot be watched");
    let mut output = std::io::stdout();
    let redraws = output.is_terminal() && args.output == Format::Text;
    let mut shown = None;
    loop {
        let started = Instant::now();
        let mut source = Source::new(args.context.clone(), args.ingress.clone());
        let drawing = match draw(args, &mut source) {
            Ok(drawing) => drawing + "\n",
            Err(error) if shown.is_none() => {
                source.notes.iter().for_each(complain);
                return Err(error);
            }
            Err(error) => {
                source.notes.push(format!("error: {error}"));
                String::new()
            }
        };
        let frame = (source.notes, drawing);
        if shown.as_ref() != Some(&frame) {
            let (notes, drawing) = &frame;
            let separator = match shown {
                _ if redraws => CLEAR_SCREEN,
                Some(_) => "\n",
                None => "",
            };
            if write!(output, "{separator}{drawing}").is_err() {
                return Ok(());
            }
            notes.iter().for_each(complain);
            shown = Some(frame);
        }
        // A large cluster is read less often, to spare its API server.
        std::thread::sleep(SHORTEST_PAUSE.max(started.elapsed() * 3));
    }
}

fn draw(args: &Args, source: &mut Source) -> Result<String> {
    let (world, running) = source.read_running(args.paths.clone())?;
    let mut roots = tree::tree(&world, &running, Timestamp::now());
    if let Some(namespace) = &args.namespace {
        tree::keep_namespace(&mut roots, namespace);
    }
    let has_objects = !roots.is_empty();
    if args.problems {
        tree::keep_problems(&mut roots);
    }
    Ok(match args.output {
        Format::Text => text(&roots, has_objects, args),
        Format::Json => format!("{:#}", json!({"items": roots})),
        Format::Mermaid => tree::mermaid(&roots),
    })
}

fn text(roots: &[Node], has_objects: bool, args: &Args) -> String {
    if !roots.is_empty() {
        tree::text(roots, report::style())
    } else if has_objects {
        "There are no problems.".into()
    } else if args.namespace.is_some() {
        "There are no Gateways or routes in this namespace.".into()
    } else {
        "There are no Gateways or routes.".into()
    }
}
