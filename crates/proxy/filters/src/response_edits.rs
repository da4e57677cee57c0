//! What a request's filters want of its response, whoever makes that.

use http::{HeaderName, HeaderValue};
use portico_http::{Fields, ResponseHead};

#[derive(Default)]
pub struct ResponseEdits(Vec<(Placement, HeaderName, HeaderValue)>);

/// What a new value does to those that a header has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Placement {
    Append,
    AppendUnlessError,
    AddIfAbsent,
    Replace,
    ReplaceIfPresent,
}

impl Placement {
    pub fn apply(self, name: &HeaderName, value: HeaderValue, fields: &mut Fields) {
        match self {
            Self::Append | Self::AppendUnlessError => fields.append(name, value),
            Self::Replace => fields.set(name, value),
            Self::AddIfAbsent if !fields.contains(name) => fields.append(name, value),
            Self::ReplaceIfPresent if fields.contains(name) => fields.set(name, value),
            Self::AddIfAbsent | Self::ReplaceIfPresent => {}
        }
    }
}

impl ResponseEdits {
    pub(crate) fn push(&mut self, placement: Placement, name: HeaderName, value: HeaderValue) {
        self.0.push((placement, name, value));
    }

    pub(crate) fn append(&mut self, name: HeaderName, value: HeaderValue) {
        self.push(Placement::Append, name, value);
    }

    pub(crate) fn withdraw(&mut self, name: &HeaderName) {
        self.0.retain(|(_, own, _)| own != name);
    }

    #[inline]
    pub fn apply(&self, response: &mut ResponseHead) {
        for (placement, name, value) in &self.0 {
            if *placement != Placement::AppendUnlessError || response.status.as_u16() < 400 {
                placement.apply(name, value.clone(), &mut response.fields);
            }
        }
    }
}
