//! What an image is made of, in the CycloneDX format.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::VERSION;
use crate::shell::{self, Run};

/// The base image, and the crates that are linked into the binary for this target.
pub(super) fn list(target: &str, base: &str) -> Result<Value> {
    let mut tree = shell::cargo("tree --locked --package portico --edges normal,no-proc-macro --prefix none");
    let tree = tree.args(["--target", target, "--format", "{p}|{l}|"]).read()?;
    let mut crates = BTreeSet::new();
    for line in tree.lines() {
        crates.insert(parse(line).with_context(|| format!("cannot read this line of cargo tree: {line}"))?);
    }
    let mut components = vec![json!({"type": "container", "name": base})];
    for Crate { name, version, license } in crates {
        if !name.starts_with("portico") {
            components.push(json!({
                "type": "library",
                "name": name,
                "version": version,
                "purl": format!("pkg:cargo/{name}@{}", version.replace('+', "%2B")),
                // Older crates write a slash for a choice.
                "licenses": [{"expression": license.replace('/', " OR ")}],
            }));
        }
    }
    Ok(json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {"component": {"type": "application", "name": "portico", "version": VERSION}},
        "components": components,
    }))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Crate<'a> {
    name: &'a str,
    version: &'a str,
    license: &'a str,
}

fn parse(line: &str) -> Option<Crate<'_>> {
    let mut fields = line.split('|');
    let mut package = fields.next()?.split(' ');
    Some(Crate {
        name: package.next()?,
        version: package.next()?.strip_prefix('v')?,
        license: fields.next()?,
    })
}
