//! The public names that `tests/compatibility` holds each release to, one to a line.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

pub type Surface = BTreeSet<String>;

/// A folder for each release.
pub fn releases() -> Vec<PathBuf> {
    let folders = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/compatibility")).unwrap();
    let folders: Vec<_> = folders.map(|entry| entry.unwrap().path()).collect();
    assert!(!folders.is_empty());
    folders
}

/// The content of the file `name`, from each release that has one.
pub fn fixtures(name: &str) -> Vec<Vec<u8>> {
    let mut contents = Vec::new();
    for release in releases() {
        contents.extend(fs::read(release.join(name)).ok());
    }
    assert!(!contents.is_empty(), "no release has {name}");
    contents
}

/// Whether `PORTICO_RECORD` names this release's folder.
pub fn is_being_recorded(release: &Path) -> bool {
    std::env::var_os("PORTICO_RECORD").is_some_and(|recorded| release.ends_with(recorded))
}

/// Fails unless `now` has every line of each release's file `name`. A release that is being recorded gets the file first.
pub fn hold_to_releases(name: &str, now: &Surface) {
    for release in releases() {
        if is_being_recorded(&release) {
            let text: String = now.iter().map(|line| format!("{line}\n")).collect();
            fs::write(release.join(name), text).unwrap();
        }
        let then = fs::read_to_string(release.join(name)).unwrap();
        let lost: Vec<_> = then.lines().filter(|line| !now.contains(*line)).collect();
        assert!(
            lost.is_empty() && !then.is_empty(),
            "{} had these: {lost:#?}",
            release.display()
        );
    }
}

/// The path and type of each field that has a value.
pub fn shape(path: &str, value: &Value) -> Surface {
    match value {
        Value::Null => Surface::new(),
        Value::Object(fields) if !fields.is_empty() => fields
            .iter()
            .flat_map(|(name, field)| shape(&format!("{path}.{name}"), field))
            .collect(),
        Value::Array(items) if !items.is_empty() => items
            .iter()
            .flat_map(|item| shape(&format!("{path}[]"), item))
            .collect(),
        Value::Object(_) | Value::Array(_) => [path.to_owned()].into(),
        Value::Bool(_) => [format!("{path} boolean")].into(),
        Value::Number(_) => [format!("{path} number")].into(),
        Value::String(_) => [format!("{path} string")].into(),
    }
}

/// Each metric's type, and each of its series with its labels' names.
pub fn metrics(text: &str) -> Surface {
    let mut surface = Surface::new();
    for line in text.lines() {
        if let Some(declaration) = line.strip_prefix("# ")
            && declaration.starts_with("TYPE")
        {
            surface.insert(declaration.to_owned());
        } else if !line.starts_with('#') {
            surface.insert(series(line));
        }
    }
    surface
}

/// A sample's name, followed by its labels' names.
fn series(sample: &str) -> String {
    let without_value = sample.split(' ').next().unwrap_or_default();
    let Some((name, labels)) = without_value.split_once('{') else {
        return without_value.to_owned();
    };
    let mut series = name.to_owned();
    for pair in labels.split(',') {
        if let Some((label, _)) = pair.split_once('=') {
            series.push(' ');
            series.push_str(label);
        }
    }
    series
}
