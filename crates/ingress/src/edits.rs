//! Collects edits of headers, from annotations, snippets and ConfigMaps alike.

use portico_ir::{is_managed_header, template::Variable};
use serde_json::{Map, Value, json};

use crate::{
    draft::{Draft, tidy},
    values,
    variables::Template,
};

/// A policy's limits.
const MOST_EDITS: usize = 64;
const LONGEST_VALUE: usize = 8192;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Edits {
    set: Vec<Header>,
    add: Vec<Header>,
    remove: Vec<String>,
    origins: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Header {
    name: String,
    value: Template,
    skips_errors: bool,
}

impl Header {
    pub fn of_request(name: &str, value: Template) -> Result<Self, String> {
        let name = values::header_name(name)?;
        if is_managed_header(&name) {
            return Err(format!("the proxy manages the header {name} itself"));
        }
        if value.0.len() > LONGEST_VALUE || !value.0.is_ascii() || http::HeaderValue::from_str(&value.0).is_err() {
            return Err(format!("the value for {name} is too long, or is not printable ASCII"));
        }
        Ok(Self {
            name,
            value,
            skips_errors: false,
        })
    }

    pub fn of_response(name: &str, value: Template, skips_errors: bool) -> Result<Self, String> {
        if !value.has_only(|variable| matches!(variable, Variable::Header(_))) {
            return Err(format!(
                "the value for {name} has a variable that a response cannot use"
            ));
        }
        Ok(Self {
            skips_errors,
            ..Self::of_request(name, value)?
        })
    }

    pub fn to_json(&self) -> Value {
        let constant = self.value.constant();
        tidy(json!({
            "name": self.name,
            "template": constant.is_none().then_some(&self.value.0),
            "value": constant,
            "skipErrors": self.skips_errors.then_some(true),
        }))
    }
}

impl Edits {
    /// To nginx, an empty value removes the header.
    pub fn set(&mut self, header: Header, origin: &str) {
        if header.value.0.is_empty() {
            return self.remove(&header.name, origin);
        }
        self.set
            .retain(|earlier| !earlier.name.eq_ignore_ascii_case(&header.name));
        self.set.push(header);
        self.origins.push(origin.into());
    }

    pub fn add(&mut self, header: Header, origin: &str) {
        if !header.value.0.is_empty() {
            self.add.push(header);
            self.origins.push(origin.into());
        }
    }

    pub fn remove(&mut self, name: &str, origin: &str) {
        self.set.retain(|earlier| !earlier.name.eq_ignore_ascii_case(name));
        if !self.remove.iter().any(|earlier| earlier.eq_ignore_ascii_case(name)) {
            self.remove.push(name.into());
        }
        self.origins.push(origin.into());
    }

    pub fn has_additions(&self) -> bool {
        !self.add.is_empty()
    }

    pub fn drop_additions(&mut self) {
        self.add.clear();
    }

    /// Those of `later` win.
    pub fn merge(&mut self, later: Self) {
        for name in &later.remove {
            self.remove(name, "");
        }
        for header in later.set {
            self.set(header, "");
        }
        self.add.extend(later.add);
        self.origins.extend(later.origins);
    }

    pub fn set_json(&self) -> Vec<Value> {
        self.set.iter().map(Header::to_json).collect()
    }

    pub fn removals(&self) -> &[String] {
        &self.remove
    }

    fn to_json(&self) -> Result<Option<Value>, String> {
        let lengths = [self.set.len(), self.add.len(), self.remove.len()];
        if lengths.iter().any(|length| *length > MOST_EDITS) {
            return Err(format!("more than {MOST_EDITS} headers are edited"));
        }
        let add: Vec<_> = self.add.iter().map(Header::to_json).collect();
        Ok((lengths != [0; 3]).then(|| tidy(json!({"set": self.set_json(), "add": add, "remove": self.remove}))))
    }
}

/// Gives a policy its field `headers`.
pub(crate) fn write(request: &Edits, response: &Edits, policy: &mut Draft) -> Result<(), String> {
    let mut headers = Map::new();
    for (name, field, edits) in [
        ("request", "headers.request", request),
        ("response", "headers.response", response),
    ] {
        if let Some(json) = edits.to_json()? {
            headers.insert(name.into(), json);
            let origins = edits.origins.iter().filter(|origin| !origin.is_empty());
            policy.origins.extend(origins.map(|origin| (field, origin.clone())));
        }
    }
    if !headers.is_empty() {
        policy.spec.insert("headers".into(), headers.into());
    }
    Ok(())
}
