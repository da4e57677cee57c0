//! RequestHeaderModifier and ResponseHeaderModifier, and a policy's `headers`.

use http::{
    HeaderName, HeaderValue,
    header::{COOKIE, SET_COOKIE},
};
use portico_http::{Fields, ResponseHead};
use portico_ir::{self as ir, InField, InvalidSetting, Name};

use crate::{
    FilterContext, Phase,
    declaration::{Declaration, Declare, DryRun, Levels},
};

pub(crate) struct RequestHeaders {
    name: &'static str,
    phase: Phase,
    edits: Edits,
}

impl Declare for RequestHeaders {
    // What it sets is no header of its own: authentication must still see the client's `Authorization`, say.
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: self.name,
            phase: self.phase,
            levels: Levels::EveryOneRuns,
            owned_headers: &[],
            holds_secrets: false,
            dry_run: DryRun::Run,
        }
    }

    fn describe(&self) -> String {
        self.edits.describe()
    }
}

impl RequestHeaders {
    pub fn new(name: &'static str, phase: Phase, spec: &ir::HeaderModifier) -> Result<Self, InvalidSetting> {
        let edits = Edits::new(spec, name)?;
        Ok(Self { name, phase, edits })
    }

    /// A header that is set or removed must not reach the backend in another spelling, or as a trailer.
    pub fn apply(&self, context: &mut FilterContext<'_>) {
        for edit in &self.edits.0 {
            if let Edit::Remove(name) | Edit::Set(name, _) = edit {
                context.head.fields.remove_twins(name);
                context.body.forbid_trailer(name);
            }
        }
        self.edits.apply(&mut context.head.fields);
    }
}

pub(crate) struct ResponseHeaders {
    name: &'static str,
    edits: Edits,
}

impl Declare for ResponseHeaders {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: self.name,
            phase: Phase::ResponseHeaders,
            levels: Levels::EveryOneRuns,
            owned_headers: &[],
            holds_secrets: false,
            dry_run: DryRun::Run,
        }
    }

    fn describe(&self) -> String {
        self.edits.describe()
    }
}

impl ResponseHeaders {
    pub fn new(name: &'static str, spec: &ir::HeaderModifier) -> Result<Self, InvalidSetting> {
        let edits = Edits::new(spec, name)?;
        Ok(Self { name, edits })
    }

    pub fn apply(&self, head: &mut ResponseHead) {
        self.edits.apply(&mut head.fields);
    }
}

pub(crate) fn header_names(names: &[Name], field: &'static str) -> Result<Vec<HeaderName>, InvalidSetting> {
    names
        .iter()
        .map(|name| name.parse::<HeaderName>().in_field(field))
        .collect()
}

/// In the order in which they are made.
struct Edits(Box<[Edit]>);

enum Edit {
    Remove(HeaderName),
    Set(HeaderName, HeaderValue),
    Add(HeaderName, HeaderValue),
}

impl Edits {
    fn new(spec: &ir::HeaderModifier, field: &'static str) -> Result<Self, InvalidSetting> {
        let parse_name = |name: &Name| name.parse::<HeaderName>().in_field(field);
        let parse_value = |value: &Name| value.parse::<HeaderValue>().in_field(field);
        let mut edits = Vec::new();
        for name in &spec.remove {
            edits.push(Edit::Remove(parse_name(name)?));
        }
        for (name, value) in &spec.set {
            edits.push(Edit::Set(parse_name(name)?, parse_value(value)?));
        }
        for (name, value) in &spec.add {
            edits.push(Edit::Add(parse_name(name)?, parse_value(value)?));
        }
        Ok(Self(edits.into()))
    }

    fn apply(&self, fields: &mut Fields) {
        for edit in &self.0 {
            match edit {
                Edit::Remove(name) => fields.remove(name),
                Edit::Set(name, value) => fields.set(name, value.clone()),
                // Cookies have rules of their own (RFC 6265).
                Edit::Add(name, value) if name == SET_COOKIE => fields.append(name, value.clone()),
                Edit::Add(name, value) if name == COOKIE => fields.append_joined(name, b"; ", value),
                Edit::Add(name, value) => fields.append_joined(name, b",", value),
            }
        }
    }

    fn describe(&self) -> String {
        let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let describe = |edit: &Edit| match edit {
            Edit::Remove(name) => format!("remove {name}"),
            Edit::Set(name, value) => format!("set {name}: {}", text(value)),
            Edit::Add(name, value) => format!("add {name}: {}", text(value)),
        };
        self.0.iter().map(describe).collect::<Vec<_>>().join("; ")
    }
}
