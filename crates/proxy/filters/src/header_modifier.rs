//! RequestHeaderModifier and ResponseHeaderModifier, and a policy's `headers`.

use http::{
    HeaderName, HeaderValue,
    header::{COOKIE, HOST, SET_COOKIE},
    uri::Authority,
};
use portico_http::{Error, Fields, RequestHead, ResponseHead};
use portico_ir::{self as ir, InField, InvalidSetting, Name};

use crate::{
    FilterContext, Phase,
    declaration::{Declaration, Declare, DryRun, Levels},
    template::{Template, header_value},
};

pub(crate) struct RequestHeaders {
    pub name: &'static str,
    pub phase: Phase,
    pub edits: Edits,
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

    fn describe_without_values(&self) -> String {
        self.edits.describe_without_values()
    }
}

impl RequestHeaders {
    /// A header that is set or removed must not reach the backend in another spelling, or as a trailer.
    pub fn apply(&self, context: &mut FilterContext<'_>) -> Result<(), Error> {
        let mut filled = self.fill_templates(context)?.into_iter();
        for edit in &self.edits.0 {
            let value = match &edit.value {
                Value::None => None,
                Value::Fixed(value) => Some(value.clone()),
                Value::Filled(_) => filled.next().flatten(),
            };
            if edit.action == Action::Replace {
                context.head.fields.remove_twins(&edit.name);
                context.body.forbid_trailer(&edit.name);
            }
            let action = if edit.action == Action::AddLine {
                Action::Join
            } else {
                edit.action
            };
            action.apply(&edit.name, value, &mut context.head.fields);
        }
        Ok(())
    }

    /// They read the headers as they were before any of these edits.
    fn fill_templates(&self, context: &FilterContext<'_>) -> Result<Vec<Option<HeaderValue>>, Error> {
        let mut values = Vec::new();
        for edit in &self.edits.0 {
            let Value::Filled(template) = &edit.value else {
                continue;
            };
            let filled = template.fill(context, None);
            if edit.name == HOST && !filled.is_empty() && !is_host(&filled) {
                return Err(Error::InvalidHost);
            }
            values.push(unless_empty(filled)?);
        }
        Ok(values)
    }
}

pub(crate) struct ResponseHeaders {
    pub name: &'static str,
    pub edits: Edits,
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

    fn describe_without_values(&self) -> String {
        self.edits.describe_without_values()
    }
}

impl ResponseHeaders {
    pub fn apply(&self, request: &RequestHead, response: &mut ResponseHead) {
        for edit in &self.edits.0 {
            if edit.skips_errors && response.status.as_u16() >= 400 {
                continue;
            }
            let value = match &edit.value {
                Value::None => None,
                Value::Fixed(value) => Some(value.clone()),
                Value::Filled(template) => {
                    unless_empty(template.fill_from_headers(&request.fields)).unwrap_or_default()
                }
            };
            edit.action.apply(&edit.name, value, &mut response.fields);
        }
    }
}

fn is_host(text: &[u8]) -> bool {
    !text.contains(&b'@') && Authority::try_from(text).is_ok()
}

fn unless_empty(filled: Vec<u8>) -> Result<Option<HeaderValue>, Error> {
    if filled.is_empty() {
        return Ok(None);
    }
    header_value(filled).map(Some)
}

pub(crate) fn header_names(names: &[Name], field: &'static str) -> Result<Vec<HeaderName>, InvalidSetting> {
    names
        .iter()
        .map(|name| name.parse::<HeaderName>().in_field(field))
        .collect()
}

/// In the order in which they are made.
pub(crate) struct Edits(Box<[Edit]>);

struct Edit {
    action: Action,
    name: HeaderName,
    value: Value,
    skips_errors: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Replace,
    /// Many servers read only the first line of a request's header.
    Join,
    /// Some of a response's headers are no lists, and a comma would spoil them.
    AddLine,
}

enum Value {
    None,
    Fixed(HeaderValue),
    Filled(Template),
}

impl Action {
    fn apply(self, name: &HeaderName, value: Option<HeaderValue>, fields: &mut Fields) {
        match (self, value) {
            (Self::Replace, None) => fields.remove(name),
            (Self::Replace, Some(value)) => fields.set(name, value),
            (Self::Join | Self::AddLine, None) => {}
            (Self::AddLine, Some(value)) => fields.append(name, value),
            // Cookies have rules of their own (RFC 6265).
            (Self::Join, Some(value)) if name == SET_COOKIE => fields.append(name, value),
            (Self::Join, Some(value)) if name == COOKIE => fields.append_joined(name, b"; ", &value),
            (Self::Join, Some(value)) => fields.append_joined(name, b",", &value),
        }
    }
}

impl Edits {
    pub fn of_route(spec: &ir::HeaderModifier, field: &'static str) -> Result<Self, InvalidSetting> {
        let mut edits = removals(&spec.remove, field)?;
        for (action, pairs) in [(Action::Replace, &spec.set), (Action::Join, &spec.add)] {
            for (name, value) in pairs {
                edits.push(Edit {
                    action,
                    name: name.parse::<HeaderName>().in_field(field)?,
                    value: Value::Fixed(value.parse::<HeaderValue>().in_field(field)?),
                    skips_errors: false,
                });
            }
        }
        Ok(Self(edits.into()))
    }

    pub fn of_policy(spec: &ir::HeaderEdits, field: &'static str) -> Result<Self, InvalidSetting> {
        let mut edits = removals(&spec.remove, field)?;
        for (action, headers) in [(Action::Replace, &spec.set), (Action::AddLine, &spec.add)] {
            for header in headers {
                let template = Template::new(&header.value, field)?;
                let value = match template.constant() {
                    Some(text) => Value::Fixed(text.parse::<HeaderValue>().in_field(field)?),
                    None => Value::Filled(template),
                };
                edits.push(Edit {
                    action,
                    name: header.name.parse::<HeaderName>().in_field(field)?,
                    value,
                    skips_errors: header.skips_errors,
                });
            }
        }
        Ok(Self(edits.into()))
    }

    fn describe(&self) -> String {
        let mut each = Vec::new();
        for edit in &self.0 {
            each.push(match &edit.value {
                Value::None => edit.describe(),
                Value::Fixed(value) => format!("{}: {}", edit.describe(), String::from_utf8_lossy(value.as_bytes())),
                Value::Filled(template) => format!("{}: {}", edit.describe(), template.source),
            });
        }
        each.join("; ")
    }

    fn describe_without_values(&self) -> String {
        self.0.iter().map(Edit::describe).collect::<Vec<_>>().join("; ")
    }
}

impl Edit {
    fn describe(&self) -> String {
        let verb = match self.value {
            Value::None => "remove",
            _ if self.action == Action::Replace => "set",
            _ => "add",
        };
        format!("{verb} {}", self.name)
    }
}

fn removals(names: &[Name], field: &'static str) -> Result<Vec<Edit>, InvalidSetting> {
    let mut edits = Vec::new();
    for name in header_names(names, field)? {
        edits.push(Edit {
            action: Action::Replace,
            name,
            value: Value::None,
            skips_errors: false,
        });
    }
    Ok(edits)
}
