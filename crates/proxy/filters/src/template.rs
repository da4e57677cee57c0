//! Fills in the variables of a text from a request.

use http::{HeaderValue, header::HOST};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use portico_http::{Error, Fields, tidy};
use portico_ir::{
    InField, InvalidSetting, Name,
    template::{self, Part, Variable},
};
use regex::bytes::Captures;

use crate::FilterContext;

const ALL_BUT_UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(crate) struct Template {
    pub source: Name,
    parts: Box<[Part]>,
}

impl Template {
    pub fn new(source: &Name, field: &'static str) -> Result<Self, InvalidSetting> {
        Ok(Self {
            source: source.clone(),
            parts: template::parse(source).in_field(field)?.into(),
        })
    }

    /// `None` if it has a variable.
    pub fn constant(&self) -> Option<&str> {
        match &*self.parts {
            [] => Some(""),
            [Part::Text(text)] => Some(text),
            _ => None,
        }
    }

    pub fn fill(&self, context: &FilterContext<'_>, captures: Option<&Captures<'_>>) -> Vec<u8> {
        let mut filled = Vec::new();
        for part in &self.parts {
            match part {
                Part::Text(text) => filled.extend(text.as_bytes()),
                Part::Variable(Variable::Capture(group)) => {
                    let capture = captures.and_then(|captures| captures.get(*group));
                    filled.extend(capture.map_or(&[][..], |capture| capture.as_bytes()));
                }
                Part::Variable(variable) => push_value(variable, context, &mut filled),
            }
        }
        filled
    }

    /// For a response, when only the request's headers are left. Any other variable is empty.
    pub fn fill_from_headers(&self, request: &Fields) -> Vec<u8> {
        let mut filled = Vec::new();
        for part in &self.parts {
            match part {
                Part::Text(text) => filled.extend(text.as_bytes()),
                Part::Variable(Variable::Header(name)) => {
                    filled.extend(&*request.joined(name, b", ").unwrap_or_default())
                }
                Part::Variable(_) => {}
            }
        }
        filled
    }
}

pub(crate) fn header_value(bytes: Vec<u8>) -> Result<HeaderValue, Error> {
    HeaderValue::try_from(bytes).map_err(|_| Error::InvalidPath)
}

/// As a value within a URL's query.
pub(crate) fn encode(bytes: &[u8]) -> String {
    percent_encode(bytes, ALL_BUT_UNRESERVED).to_string()
}

fn push_value(variable: &Variable, context: &FilterContext<'_>, filled: &mut Vec<u8>) {
    let fields = &context.head.fields;
    let target = &context.routed_target;
    match variable {
        Variable::Scheme => filled.extend(context.outer_scheme().as_str().as_bytes()),
        Variable::Host => filled.extend(context.routing.host.as_bytes()),
        Variable::Authority => filled.extend(fields.get(&HOST).unwrap_or_default()),
        Variable::Port => filled.extend(context.client.listener_port.to_string().as_bytes()),
        Variable::Method => filled.extend(context.head.method.as_str().as_bytes()),
        Variable::Path => filled.extend(tidy::decoded(&target.path()).as_bytes()),
        Variable::Query => filled.extend(target.query().unwrap_or_default()),
        Variable::Search => {
            if let Some(query) = target.query().filter(|query| !query.is_empty()) {
                filled.push(b'?');
                filled.extend(query);
            }
        }
        Variable::Uri => filled.extend(target.as_bytes()),
        Variable::EncodedUri => filled.extend(encode(target.as_bytes()).as_bytes()),
        Variable::ClientAddress => filled.extend(context.client.address.to_string().as_bytes()),
        Variable::Header(name) => filled.extend(&*fields.joined(name, b", ").unwrap_or_default()),
        Variable::Cookie(name) => filled.extend(fields.cookies(name).next().unwrap_or_default()),
        Variable::Capture(_) => {}
    }
}
