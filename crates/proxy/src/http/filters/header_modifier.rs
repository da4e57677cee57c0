//! RequestHeaderModifier and ResponseHeaderModifier.

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{COOKIE, SET_COOKIE},
};
use portico_ir::{self as ir, Name};

use crate::http::request::join;

pub(super) struct HeaderModifier {
    set: Box<[(HeaderName, HeaderValue)]>,
    add: Box<[(HeaderName, HeaderValue)]>,
    remove: Box<[HeaderName]>,
}

impl HeaderModifier {
    pub fn new(spec: &ir::HeaderModifier) -> Option<Self> {
        let pairs = |pairs: &[(Name, Name)]| {
            pairs
                .iter()
                .map(|(name, value)| name.parse().ok().zip(value.parse().ok()))
                .collect::<Option<_>>()
        };
        let remove = spec
            .remove
            .iter()
            .map(|name| name.parse().ok())
            .collect::<Option<_>>()?;
        Some(Self {
            set: pairs(&spec.set)?,
            add: pairs(&spec.add)?,
            remove,
        })
    }

    pub fn apply(&self, headers: &mut HeaderMap, is_request: bool) {
        self.remove.iter().for_each(|name| drop(headers.remove(name)));
        self.set
            .iter()
            .for_each(|(name, value)| drop(headers.insert(name, value.clone())));
        for (name, value) in &self.add {
            // Joined as in the specification's example, because many servers read only a header's first line.
            if name != SET_COOKIE && headers.contains_key(name) {
                join(
                    headers,
                    name.clone(),
                    if is_request && name == COOKIE { b"; " } else { b"," },
                    Some(value),
                );
            } else {
                headers.append(name, value.clone());
            }
        }
    }
}
