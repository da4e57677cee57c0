//! Pages that take the place of errors' bodies.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::Name;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ErrorPage {
    pub statuses: Vec<RangeInclusive<u16>>,
    /// Otherwise it is for the proxy's own errors alone.
    pub replaces_backends: bool,
    pub content: PageContent,
    pub content_type: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum PageContent {
    Template(Name),
    Fetched { backend: Name, path: Name },
}
