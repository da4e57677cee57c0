//! How manifests are to be read.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use portico_api::Name;

#[derive(Clone)]
pub struct Options {
    /// For the objects that name none.
    pub namespace: Name,
    pub channel: Channel,
    pub excluded: Excluded,
    /// Otherwise Ingresses are only counted.
    pub reads_ingress: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            namespace: "default".into(),
            channel: Channel::Experimental,
            excluded: Excluded::default(),
            reads_ingress: false,
        }
    }
}

/// Which of Gateway API's two sets of CRDs the manifests must fit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Channel {
    Standard,
    Experimental,
}

/// The files and folders that are passed over.
#[derive(Clone, Default)]
pub struct Excluded(GlobSet);

impl Excluded {
    /// A pattern matches the end of a path, by whole names.
    pub fn new(patterns: &[String]) -> Result<Self, globset::Error> {
        let mut set = GlobSetBuilder::new();
        for pattern in patterns {
            let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
            for glob in [pattern, &format!("**/{pattern}")] {
                set.add(GlobBuilder::new(glob).literal_separator(true).build()?);
            }
        }
        set.build().map(Self)
    }

    pub(crate) fn contains(&self, path: &std::path::Path) -> bool {
        self.0.is_match(path)
    }
}
