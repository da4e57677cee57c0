//! Reads Kubernetes manifests from files, standing in for the API server's defaulting and validation.
//!
//! Input never makes this crate fail: every mistake becomes a [`Diagnostic`] with its place.

mod cost;
mod diagnostic;
mod discover;
mod document;
mod kinds;
mod manifests;
mod options;
mod salvage;
mod schema;
mod text;
mod watch;
mod yaml;

pub use diagnostic::{Diagnostic, Place, Severity, near_match, printable};
pub use document::{Document, Parsed, parse, parse_with};
pub use manifests::{Manifests, Reload};
pub use options::{Channel, Excluded, Options};
pub use watch::Watcher;

/// 50,000 routes take about 25 MiB.
pub const MAX_FILE_BYTES: usize = 256 << 20;
pub const MAX_NESTING: usize = 100;
