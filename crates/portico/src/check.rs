//! `portico check`.

use std::{
    collections::BTreeMap,
    io::{BufWriter, Write},
    path::PathBuf,
    process::ExitCode,
};

use portico_api::{Name, status::Status};
use portico_ir::{Key, Resource};
use portico_manifest::{Diagnostic, Document, Manifests, Severity};
use portico_server::inspect::{DeadRule, Inspector};
use portico_translate::{Mode, Output, Settings, Translator};
use serde_json::Value;

use crate::report::{self, complain};

#[derive(clap::Args)]
pub struct Args {
    /// Files and folders, or - for standard input.
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Look only at Gateways of this class.
    #[arg(long, value_name = "NAME")]
    class: Option<Name>,
    #[arg(short, long, value_enum, default_value_t = Format::Text, value_name = "FORMAT")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    /// A List of the objects, with their status.
    Json,
}

pub fn run(args: Args) -> ExitCode {
    let mut manifests = Manifests::new(args.paths);
    let reload = manifests.reload();
    reload.diagnostics.iter().for_each(complain);
    let mut translator = Translator::new(Settings {
        mode: Mode::Files {
            class: args.class,
            shared_ports: false,
        },
        mesh: true,
        ..Settings::default()
    });
    for (key, document) in reload.changes {
        translator.set(key, document.map(|document| document.object.clone()));
    }
    let Output {
        statuses, resources, ..
    } = translator.take_output();
    drop(translator);
    warn_of_dead_rules(resources, &manifests);
    let documents = manifests
        .objects()
        .values()
        .filter(|document| document.key.kind.has_status());
    let objects: Vec<_> = documents
        .map(|document| (&**document, statuses.get(&document.key).and_then(Option::as_deref)))
        .collect();
    let problems = objects
        .iter()
        .filter(|(_, status)| status.is_some_and(report::has_problem))
        .count();

    let mut output = BufWriter::new(std::io::stdout().lock());
    let _ = match args.output {
        Format::Text => print_text(&mut output, &objects, problems, &manifests),
        Format::Json => print_json(&mut output, &objects),
    };
    ExitCode::from(if manifests.has_errors() {
        2
    } else {
        u8::from(problems > 0)
    })
}

fn warn_of_dead_rules(resources: BTreeMap<Key, Option<Resource>>, manifests: &Manifests) {
    let routes = resources
        .into_iter()
        .filter_map(|(key, resource)| Some((key, resource.filter(|one| matches!(one, Resource::Route(_)))?)));
    for DeadRule { rule, cause } in Inspector::new(routes).iter().flat_map(Inspector::dead_rules) {
        let Some(document) = manifests.objects().get(&portico_inspect::object_of(&rule.route)) else {
            continue;
        };
        complain(Diagnostic {
            place: document.place.clone(),
            severity: Severity::Warning,
            subject: format!("{}: spec.rules[{}]", document.key, rule.rule.index),
            message: format!("can never match, because {cause}"),
            suggestion: "remove it, or change its matches".into(),
        });
    }
}

fn print_text(
    output: &mut impl Write,
    objects: &[(&Document, Option<&Status>)],
    problems: usize,
    manifests: &Manifests,
) -> std::io::Result<()> {
    for (document, status) in objects {
        writeln!(
            output,
            "{}",
            status.map_or_else(
                || report::describe_unserved(document),
                |status| report::describe(document, status)
            )
        )?;
    }
    match (manifests.has_errors(), objects.len(), problems) {
        (true, ..) => writeln!(
            output,
            "The manifests have errors. Objects with errors are left out of the status."
        ),
        _ if manifests.objects().is_empty() => writeln!(output, "No Gateway API objects were found."),
        (_, _, 0) => writeln!(output, "Nothing to fix."),
        (_, all, _) => writeln!(output, "Problems in {problems} of {all} objects."),
    }
}

/// One item at a time, so that memory does not grow with a second copy of everything.
fn print_json(output: &mut impl Write, objects: &[(&Document, Option<&Status>)]) -> std::io::Result<()> {
    let now = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
    write!(output, "{{\"apiVersion\": \"v1\", \"kind\": \"List\", \"items\": [")?;
    for (at, (document, status)) in objects.iter().enumerate() {
        let mut item: Value = serde_json::from_str(document.json.as_deref().unwrap_or("{}"))?;
        if let Some(status) = status {
            item["status"] = status.to_json();
            stamp(&mut item["status"], &now);
        }
        write!(output, "{}\n{item:#}", if at == 0 { "" } else { "," })?;
    }
    writeln!(output, "\n]}}")
}

/// A condition is not valid without a time.
fn stamp(status: &mut Value, now: &str) {
    match status {
        Value::Object(condition) if condition.contains_key("reason") => {
            drop(condition.insert("lastTransitionTime".into(), now.into()))
        }
        Value::Object(fields) => fields.values_mut().for_each(|field| stamp(field, now)),
        Value::Array(items) => items.iter_mut().for_each(|item| stamp(item, now)),
        _ => {}
    }
}
