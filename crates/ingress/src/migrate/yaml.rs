//! Writes a manifest with its fields in the customary order, and each short part on one line.

use serde_json::{Map, Value};

const WIDTH: usize = 120;
/// These come first. Any other field follows them, by name.
const ORDER: &str = "apiVersion group kind metadata spec gatewayClassName parentRef parentRefs targetRefs hostnames \
    rules type name namespace hostname protocol port weight when value matches path pattern status url secretRef \
    requests per set add filters backendRefs listeners ingressNginx";
/// YAML 1.1, which Kubernetes reads, takes these for something other than text.
const KEYWORDS: [&str; 10] = ["true", "false", "yes", "no", "on", "off", "y", "n", "null", "nan"];

pub fn to_yaml(manifest: &Value) -> String {
    let mut text = String::new();
    if let Value::Object(fields) = manifest {
        for line in map_lines(fields, 0) {
            text += &line;
            text.push('\n');
        }
    }
    text
}

fn ordered(fields: &Map<String, Value>) -> Vec<(&String, &Value)> {
    let mut all: Vec<_> = fields.iter().collect();
    all.sort_by_key(|(name, _)| ORDER.split(' ').position(|known| known == *name).unwrap_or(usize::MAX));
    all
}

/// `depth` is how far they will be indented.
fn map_lines(fields: &Map<String, Value>, depth: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, value) in ordered(fields) {
        let name = scalar(name);
        match value {
            Value::Object(inner) if depth == 0 || !fits(value, depth + name.len()) => {
                lines.push(format!("{name}:"));
                lines.extend(map_lines(inner, depth + 2).iter().map(|line| format!("  {line}")));
            }
            Value::Array(items) if items.iter().any(Value::is_object) || !fits(value, depth + name.len()) => {
                lines.push(format!("{name}:"));
                lines.extend(items.iter().flat_map(|item| item_lines(item, depth + 2)));
            }
            _ => lines.push(format!("{name}: {}", flow(value))),
        }
    }
    lines
}

fn item_lines(item: &Value, depth: usize) -> Vec<String> {
    let lines = match item {
        Value::Object(fields) if !fits(item, depth) => map_lines(fields, depth),
        _ => vec![flow(item)],
    };
    let marked = lines.iter().enumerate();
    marked
        .map(|(index, line)| format!("{} {line}", if index == 0 { '-' } else { ' ' }))
        .collect()
}

/// Whether it reads well on one line, after so many characters.
fn fits(value: &Value, taken: usize) -> bool {
    fn has_list_of_maps(value: &Value) -> bool {
        match value {
            Value::Array(items) => items.iter().any(Value::is_object),
            Value::Object(fields) => fields.values().any(has_list_of_maps),
            _ => false,
        }
    }
    let line = flow(value);
    line.len() == 2 || (taken + line.len() + 2 <= WIDTH && !has_list_of_maps(value))
}

fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text),
        Value::Array(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(fields) => {
            let pairs = ordered(fields)
                .into_iter()
                .map(|(name, value)| format!("{}: {}", scalar(name), flow(value)));
            format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

fn scalar(text: &str) -> String {
    let has_plain_characters = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    let begins_as_word = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/');
    // Such as 60s or 8Mi. No number of YAML's ends with one of these.
    let is_quantity = text.starts_with(|c: char| c.is_ascii_digit()) && text.ends_with(['s', 'm', 'h', 'i']);
    if has_plain_characters && (begins_as_word || is_quantity) && !KEYWORDS.contains(&&*text.to_ascii_lowercase()) {
        return text.into();
    }
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return format!("'{}'", text.replace('\'', "''"));
    }
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            '\n' => quoted += "\\n",
            ' '..='~' => quoted.push(character),
            _ => quoted += &format!("\\U{:08x}", u32::from(character)),
        }
    }
    quoted + "\""
}
