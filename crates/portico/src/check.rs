//! `portico check`.

use std::{
    io::{self, BufWriter, Write},
    mem::ManuallyDrop,
    path::PathBuf,
    process::ExitCode,
};

use anyhow::anyhow;
use jiff::Timestamp;
use portico_api::{Kind, Name, ObjectKey, ingress::IngressStatus, status::Status};
use portico_inspect::{World, lints};
use portico_manifest::{Channel, Diagnostic, Document, Excluded, Manifests, Options, Severity};
use serde_json::Value;

use crate::{
    ingress,
    report::{self, complain},
    source,
};

#[derive(clap::Args)]
pub struct Args {
    /// Files and folders, or - for standard input.
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Look only at Gateways of this class.
    #[arg(long, value_name = "NAME")]
    class: Option<Name>,
    /// The namespace of the objects that name none.
    #[arg(short, long, default_value = "default", value_parser = source::parse_namespace)]
    namespace: Name,
    /// Pass over the files and folders whose paths end like this, such as 'values*.yaml'. Give it once for each.
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// The Gateway API CRDs that the manifests must fit.
    #[arg(long, value_enum, default_value_t = ChannelName::Experimental)]
    channel: ChannelName,
    /// Exit with 1 if there is a warning.
    #[arg(long)]
    strict: bool,
    #[arg(short, long, value_enum, default_value_t = Format::Text, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    ingress: ingress::Args,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ChannelName {
    Standard,
    Experimental,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    /// A List of the objects, with their status.
    Json,
}

struct Findings<'a> {
    /// Of the kinds that get a status. Those that are not Portico's have none.
    objects: Vec<(&'a Document, Option<&'a Status>)>,
    /// What there is to say of ingress-nginx's ConfigMaps.
    nginx_config: Option<(&'a ObjectKey, &'a IngressStatus)>,
    problems: usize,
    warnings: usize,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let options = Options {
        namespace: args.namespace,
        channel: match args.channel {
            ChannelName::Standard => Channel::Standard,
            ChannelName::Experimental => Channel::Experimental,
        },
        excluded: Excluded::new(&args.exclude).map_err(|error| anyhow!("--exclude: {error}"))?,
        reads_ingress: args.ingress.is_given(),
    };
    // The process ends right after the check, and freeing each object of a large config would only delay that.
    let mut manifests = ManuallyDrop::new(Manifests::with_options(args.paths, options));
    let mut diagnostics = manifests.reload().diagnostics;
    let ingress = args.ingress.options(None);
    diagnostics.extend(
        ingress
            .iter()
            .flat_map(|options| source::unused_nginx_configs(&manifests, options)),
    );
    let items = source::items_of(&manifests);
    let world = ManuallyDrop::new(source::world_of_files(items, args.class, ingress));
    diagnostics.extend(lint(&world, &manifests));
    diagnostics.iter().for_each(complain);

    let mut findings = Findings {
        objects: Vec::new(),
        nginx_config: world.ingress_statuses().find(|(key, _)| key.kind == Kind::ConfigMap),
        problems: 0,
        warnings: diagnostics
            .iter()
            .filter(|one| one.severity == Severity::Warning)
            .count(),
    };
    for document in manifests.objects().values() {
        if document.key.kind.has_status() && !document.is_stand_in {
            let status = world.status(&document.key);
            findings.problems += usize::from(status.is_some_and(report::has_problem));
            findings.objects.push((document, status));
        }
    }

    for (_, status) in world.ingress_statuses() {
        findings.warnings += status.notes.iter().filter(|note| !note.level.is_problem()).count();
    }
    findings.problems += usize::from(findings.nginx_config.is_some_and(|(_, status)| status.has_problem()));

    // A wrong path, glob or class would otherwise pass any manifests.
    if args.strict && findings.objects.iter().all(|(_, status)| status.is_none()) && !manifests.has_errors() {
        complain("warning: nothing was checked, because none of these objects is served by a Gateway among them");
        findings.warnings += 1;
    }

    let mut output = BufWriter::new(io::stdout().lock());
    let _ = match args.output {
        Format::Text => print_text(&mut output, &findings, &manifests),
        Format::Json => {
            describe_rest(&findings, &manifests).into_iter().for_each(complain);
            print_json(&mut output, &findings)
        }
    };
    Ok(if manifests.has_errors() {
        ExitCode::from(2)
    } else if findings.problems > 0 || (args.strict && findings.warnings > 0) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn lint(world: &World, manifests: &Manifests) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    for lint in lints::lints(world, Timestamp::now()) {
        if let Some(document) = manifests.objects().get(&lint.object) {
            diagnostics.push(Diagnostic {
                place: document.place.clone(),
                severity: Severity::Warning,
                subject: format!("{}: {}", lint.object, lint.place),
                message: lint.message,
                suggestion: lint.suggestion,
            });
        }
    }
    diagnostics
}

/// What is about no object that has a status.
fn describe_rest(findings: &Findings, manifests: &Manifests) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some((key, status)) = findings.nginx_config {
        let place = manifests.objects().get(key).map(|document| &document.place);
        lines.push(report::describe_notes(key, place, status));
    }
    lines.extend(ingress::describe_skipped(manifests.skipped_ingresses()));
    lines
}

fn print_text(output: &mut impl Write, findings: &Findings, manifests: &Manifests) -> io::Result<()> {
    for (document, status) in &findings.objects {
        let description = match status {
            Some(status) => report::describe(document, status),
            None => report::describe_unserved(document),
        };
        writeln!(output, "{description}")?;
    }
    for line in describe_rest(findings, manifests) {
        writeln!(output, "{line}")?;
    }
    let summary = if manifests.has_errors() {
        "The manifests have errors. Objects with errors are left out of the status.".into()
    } else if manifests.objects().is_empty() {
        "No Gateway API objects were found.".into()
    } else if findings.problems > 0 {
        format!(
            "Problems in {} of {} objects.",
            findings.problems,
            findings.objects.len() + findings.nginx_config.iter().len()
        )
    } else {
        match findings.warnings {
            0 if manifests.skipped_ingresses() > 0 => "No problems in the objects that were checked.".into(),
            0 => "Nothing to fix.".into(),
            1 => "No problems, and 1 warning.".into(),
            count => format!("No problems, and {count} warnings."),
        }
    };
    writeln!(output, "{summary}")
}

/// One item at a time, so that memory does not grow with a second copy of everything.
fn print_json(output: &mut impl Write, findings: &Findings) -> io::Result<()> {
    let now = Timestamp::now().strftime("%FT%TZ").to_string();
    write!(output, "{{\"apiVersion\": \"v1\", \"kind\": \"List\", \"items\": [")?;
    let mut separator = "";
    for (document, status) in &findings.objects {
        let mut item: Value = serde_json::from_str(document.json.as_deref().unwrap_or("{}"))?;
        if let Some(status) = status.and_then(Status::ingress) {
            let notes: Vec<_> = status
                .notes
                .iter()
                .map(|note| format!("{}: {note}", note.level))
                .collect();
            item["status"] = serde_json::json!({"verdict": status.verdict(), "notes": notes});
        } else if let Some(status) = status {
            let mut status = status.to_json();
            stamp(&mut status, &now);
            item["status"] = status;
        }
        write!(output, "{separator}\n{item:#}")?;
        separator = ",";
    }
    writeln!(output, "\n]}}")
}

/// A condition is not valid without a time.
fn stamp(status: &mut Value, now: &str) {
    match status {
        Value::Object(condition) if condition.contains_key("reason") => {
            condition.insert("lastTransitionTime".into(), now.into());
        }
        Value::Object(fields) => fields.values_mut().for_each(|field| stamp(field, now)),
        Value::Array(items) => items.iter_mut().for_each(|item| stamp(item, now)),
        _ => {}
    }
}
