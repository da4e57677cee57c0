//! `portico migrate`.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, BufWriter, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Result;
use portico_api::{
    Kind, Name, NamespacedName, ObjectKey,
    ingress::{IngressStatus, Level, Note, Verdict},
};
use portico_ingress::migrate::{Document, needed_by, to_yaml};
use portico_inspect::World;
use portico_manifest::printable;
use serde_json::json;

use crate::{
    ingress,
    report::complain,
    source::{self, Context, Source},
};

#[derive(clap::Args)]
pub struct Args {
    /// Files and folders of manifests, or - for standard input. With none, the cluster is read.
    #[arg(value_name = "PATH", conflicts_with = "context")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    context: Context,
    /// In files, the namespace of the objects that name none.
    #[arg(short, long, default_value = "default", value_parser = source::parse_namespace)]
    namespace: Name,
    /// Print only what these hosts need, with any other hosts of their Ingresses. Give it once for each.
    #[arg(long = "host", value_name = "HOST")]
    hosts: Vec<String>,
    #[arg(short, long, value_enum, default_value_t = Format::Yaml, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    ingress: ingress::Args,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Yaml,
    /// Only each Ingress's verdict and notes.
    Json,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    if args.ingress.classes.is_empty() {
        args.ingress.classes.push("nginx".into());
    }
    let mut source = Source::new(args.context, args.ingress);
    let read = source.read_for_migration(args.paths, args.namespace);
    source.notes.iter().for_each(complain);
    let (world, is_whole) = read?;
    // All are lowered, since even an Ingress that is not printed decides what the others get, and which names are free.
    let migration = Migration {
        chosen: (!args.hosts.is_empty()).then(|| world.ingresses_for(&args.hosts)),
        world,
    };

    let mut output = BufWriter::new(io::stdout().lock());
    let _ = match args.output {
        Format::Yaml => print_yaml(&mut output, &migration).and_then(|()| output.flush()),
        Format::Json => print_json(&mut output, &migration).and_then(|()| output.flush()),
    };
    complain(summary(&migration));
    Ok(if is_whole { ExitCode::SUCCESS } else { ExitCode::from(2) })
}

struct Migration {
    world: World,
    /// `None` stands for all Ingresses.
    chosen: Option<BTreeSet<NamespacedName>>,
}

impl Migration {
    /// Those of the chosen Ingresses, and of what all share.
    fn statuses(&self) -> impl Iterator<Item = (&ObjectKey, &IngressStatus)> {
        self.world.ingress_statuses().filter(|(key, _)| {
            key.kind != Kind::Ingress || self.chosen.as_ref().is_none_or(|chosen| chosen.contains(&key.name))
        })
    }

    fn ingresses(&self) -> impl Iterator<Item = (&NamespacedName, &IngressStatus)> {
        let own = self.statuses().filter(|(key, _)| key.kind == Kind::Ingress);
        own.map(|(key, status)| (&key.name, status))
    }

    fn documents(&self) -> Vec<Document> {
        match &self.chosen {
            Some(chosen) => needed_by(chosen, self.world.migration()),
            None => self.world.migration(),
        }
    }
}

/// A Service or a Secret that is not in the files is no news here.
fn notes(status: &IngressStatus) -> impl Iterator<Item = &Note> {
    status.notes.iter().filter(|note| note.level != Level::Unresolved)
}

fn summary(migration: &Migration) -> String {
    let count = |verdict| {
        migration
            .ingresses()
            .filter(|(_, status)| status.verdict() == verdict)
            .count()
    };
    let [exact, differs, closed] = [Verdict::Exact, Verdict::Differs, Verdict::Closed].map(count);
    let mut text = format!("Ingresses: {exact} Exact, {differs} Differs, {closed} Closed.");
    let all = match &migration.chosen {
        Some(chosen) => chosen.len(),
        None => migration.world.count_of(Kind::Ingress),
    };
    match all - (exact + differs + closed) {
        0 => {}
        others => text += &format!(" Left out, for having another class or none: {others}."),
    }
    text
}

fn print_json(output: &mut impl Write, migration: &Migration) -> io::Result<()> {
    let mut all = Vec::new();
    for (name, status) in migration.ingresses() {
        all.push(json!({
            "namespace": name.namespace,
            "name": name.name,
            "verdict": status.verdict(),
            "notes": notes(status).map(Note::to_string).collect::<Vec<_>>(),
        }));
    }
    writeln!(output, "{:#}", json!({"ingresses": all}))
}

fn print_yaml(output: &mut impl Write, migration: &Migration) -> io::Result<()> {
    let mut by_ingress = BTreeMap::<_, Vec<_>>::new();
    for document in migration.documents() {
        by_ingress
            .entry(document.ingress)
            .or_default()
            .push(to_yaml(&document.json));
    }
    let mut sections = vec![(
        "What the Ingresses share".to_owned(),
        Vec::new(),
        by_ingress.remove(&None),
    )];
    for (key, status) in migration.statuses() {
        let lines = notes(status).map(|note| format!("{}: {note}", note.level));
        if key.kind == Kind::Ingress {
            let title = format!("{key}: {}", status.verdict());
            sections.push((title, lines.collect(), by_ingress.remove(&Some(key.name.clone()))));
        } else {
            sections[0].1.extend(lines.map(|line| format!("{key}: {line}")));
        }
    }

    let mut separator = "";
    for (title, lines, documents) in sections {
        // A canary has no objects of its own. Its comment stands above those of the next Ingress.
        write!(output, "{separator}")?;
        writeln!(output, "# {}", printable(&title))?;
        for line in lines {
            writeln!(
                output,
                "# - {}",
                printable(&line).replace(['\u{2028}', '\u{2029}'], " ")
            )?;
        }
        let documents = documents.unwrap_or_default();
        write!(output, "{}", documents.join("---\n"))?;
        separator = if documents.is_empty() { "" } else { "---\n" };
    }
    Ok(())
}
