//! Finds the manifest files under the paths that the user named.

use std::{
    collections::{BTreeSet, HashSet},
    fs, io,
    path::{Path, PathBuf},
};

use crate::Excluded;

#[derive(Default)]
pub(crate) struct Found {
    /// In the order of the paths, and by name within a folder.
    pub files: Vec<PathBuf>,
    /// Every folder in which a change could matter.
    pub folders: BTreeSet<PathBuf>,
    pub errors: Vec<(PathBuf, io::Error)>,
    seen: HashSet<PathBuf>,
}

pub(crate) fn discover(paths: &[PathBuf], excluded: &Excluded) -> Found {
    let mut found = Found::default();
    for path in paths {
        // The parent sees an editor's rename, and the swap of a mounted ConfigMap's link.
        found.folders.extend(
            std::path::absolute(path)
                .ok()
                .and_then(|path| path.parent()?.canonicalize().ok()),
        );
        found.visit(path, excluded);
    }
    found
}

impl Found {
    fn visit(&mut self, path: &Path, excluded: &Excluded) {
        if excluded.contains(path) {
            return;
        }
        // A pipe has no real path, and for anything else reading reports the cause.
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if !self.seen.insert(real.clone()) {
            return;
        }
        if !real.is_dir() {
            self.folders
                .extend(real.parent().filter(|parent| parent.is_dir()).map(Path::to_owned));
            return self.files.push(path.to_owned());
        }
        self.folders.insert(real);
        match fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()) {
            Ok::<BTreeSet<_>, _>(children) => {
                for child in children.iter().filter(|child| is_wanted(child)) {
                    self.visit(child, excluded);
                }
            }
            Err(error) => self.errors.push((path.to_owned(), error)),
        }
    }
}

fn is_wanted(path: &Path) -> bool {
    let is_hidden = path
        .file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    !is_hidden && (path.is_dir() || (has_manifest_extension(path) && path.is_file()))
}

pub(crate) fn has_manifest_extension(path: &Path) -> bool {
    path.extension().is_some_and(|given| {
        ["yaml", "yml", "json"]
            .iter()
            .any(|known| given.eq_ignore_ascii_case(known))
    })
}
