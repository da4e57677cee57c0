//! The objects in a set of files, kept up to date.
//!
//! A mistake loses nothing: a refused object keeps its last good version, and an unreadable file keeps all of them.
//! A refused policy that has no such version closes its targets.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fs::{self, File},
    hash::{DefaultHasher, Hasher},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use portico_api::ObjectKey;

use crate::{
    Diagnostic, Document, MAX_FILE_BYTES, Options, Severity,
    diagnostic::{Diagnostics, Mistake},
    discover::discover,
    document::parse_with,
    yaml::Position,
};

pub struct Manifests {
    paths: Vec<PathBuf>,
    options: Options,
    files: Vec<Source>,
    folders: BTreeSet<PathBuf>,
    objects: BTreeMap<ObjectKey, Arc<Document>>,
    diagnostics: Vec<Diagnostic>,
}

#[derive(Default)]
pub struct Reload {
    /// `None` for an object that is gone.
    pub changes: Vec<(ObjectKey, Option<Arc<Document>>)>,
    /// Those that the previous load did not have.
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Default)]
struct Source {
    path: PathBuf,
    stamp: Option<Stamp>,
    digest: Option<u64>,
    documents: Vec<Arc<Document>>,
    diagnostics: Vec<Diagnostic>,
    hides_a_policy: bool,
    skipped_ingresses: usize,
}

#[derive(PartialEq)]
struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl Manifests {
    /// Paths name files or folders, and `-` is standard input. Nothing is read before [`Self::reload`].
    pub fn new(paths: Vec<PathBuf>) -> Self {
        Self::with_options(paths, Options::default())
    }

    pub fn with_options(paths: Vec<PathBuf>, options: Options) -> Self {
        Self {
            paths,
            options,
            files: Vec::new(),
            folders: BTreeSet::new(),
            objects: BTreeMap::new(),
            diagnostics: Vec::new(),
        }
    }

    pub fn objects(&self) -> &BTreeMap<ObjectKey, Arc<Document>> {
        &self.objects
    }

    /// All that the files have now.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }

    pub fn has_errors(&self) -> bool {
        self.diagnostics
            .iter()
            .any(|diagnostic| diagnostic.severity == Severity::Error)
    }

    /// A file that seems to hold a policy, in a part that is too broken to tell its targets.
    pub fn file_with_hidden_policy(&self) -> Option<&Path> {
        let source = self.files.iter().find(|source| source.hides_a_policy)?;
        Some(&source.path)
    }

    pub fn skipped_ingresses(&self) -> usize {
        self.files.iter().map(|source| source.skipped_ingresses).sum()
    }

    pub(crate) fn folders(&self) -> &BTreeSet<PathBuf> {
        &self.folders
    }

    pub fn reload(&mut self) -> Reload {
        let found = discover(&self.paths, &self.options.excluded);
        self.folders = found.folders;
        let mut diagnostics: Vec<_> = found
            .errors
            .iter()
            .map(|(path, error)| unreadable(path, error))
            .collect();
        let mut old: HashMap<_, _> = self
            .files
            .drain(..)
            .map(|source| (source.path.clone(), source))
            .collect();
        let mut changed = false;
        for path in found.files {
            let mut source = old.remove(&path).unwrap_or_else(|| Source {
                path,
                ..Source::default()
            });
            changed |= source.refresh(&self.options);
            self.files.push(source);
        }
        // A folder that the user named is missing for a moment while it is swapped for a new one.
        let mut unreadable: Vec<_> = self.paths.iter().filter(|path| !path.exists()).collect();
        unreadable.extend(found.errors.iter().map(|(folder, _)| folder));
        let (kept, gone): (Vec<_>, Vec<_>) = old
            .into_values()
            .partition(|source| unreadable.iter().any(|folder| source.path.starts_with(folder)));
        self.files.extend(kept);
        if !changed && gone.is_empty() && diagnostics.is_empty() {
            return Reload::default();
        }
        let changes = self.merge(&mut diagnostics);
        let known: BTreeSet<_> = self.diagnostics.iter().collect();
        let new = diagnostics
            .iter()
            .filter(|diagnostic| !known.contains(diagnostic))
            .cloned()
            .collect();
        self.diagnostics = diagnostics;
        Reload {
            changes,
            diagnostics: new,
        }
    }

    fn merge(&mut self, diagnostics: &mut Vec<Diagnostic>) -> Vec<(ObjectKey, Option<Arc<Document>>)> {
        let mut objects = BTreeMap::new();
        let mut replacements = Diagnostics::default();
        for source in &self.files {
            diagnostics.extend_from_slice(&source.diagnostics);
            for document in &source.documents {
                if let Some(earlier) = objects.insert(document.key.clone(), document.clone()) {
                    replacements.push(Diagnostic {
                        place: document.place.clone(),
                        severity: Severity::Warning,
                        subject: document.key.to_string(),
                        message: format!("replaces the earlier definition at {}", earlier.place),
                        suggestion: "remove or rename one of the two".into(),
                    });
                }
            }
        }
        diagnostics.extend(replacements.into_sorted());
        let gone = self
            .objects
            .keys()
            .filter(|key| !objects.contains_key(key))
            .map(|key| (key.clone(), None));
        let differs = |new: &&Arc<Document>| self.objects.get(&new.key).is_none_or(|old| old.object != new.object);
        let changes = gone
            .chain(
                objects
                    .values()
                    .filter(differs)
                    .map(|new| (new.key.clone(), Some(new.clone()))),
            )
            .collect();
        self.objects = objects;
        changes
    }
}

impl Source {
    /// Whether anything changed.
    fn refresh(&mut self, options: &Options) -> bool {
        let metadata = fs::metadata(&self.path).ok();
        let is_stream = self.path == Path::new("-") || metadata.as_ref().is_some_and(|metadata| !metadata.is_file());
        let stamp = metadata.and_then(|metadata| {
            // A file that changed a moment ago can change again within the same tick of the file system's clock.
            let changed = SystemTime::UNIX_EPOCH + Duration::from_secs(metadata.ctime().try_into().ok()?);
            let is_settled = changed.elapsed().ok()? > Duration::from_secs(2);
            let changed = (metadata.ctime(), metadata.ctime_nsec());
            is_settled.then(|| Stamp {
                inode: metadata.ino(),
                size: metadata.size(),
                changed,
            })
        });
        if self.digest.is_some() && (is_stream || (stamp.is_some() && stamp == self.stamp)) {
            return false;
        }
        self.stamp = stamp;
        match read(&self.path) {
            Ok(bytes) => self.update(&bytes, options),
            Err(error) => {
                let diagnostics = vec![unreadable(&self.path, &error)];
                self.digest = None;
                std::mem::replace(&mut self.diagnostics, diagnostics) != self.diagnostics
            }
        }
    }

    fn update(&mut self, bytes: &[u8], options: &Options) -> bool {
        let mut hasher = DefaultHasher::new();
        hasher.write(bytes);
        if self.digest.replace(hasher.finish()) == Some(hasher.finish()) {
            return false;
        }
        let parsed = parse_with(&self.path, bytes, options);
        self.diagnostics = parsed.diagnostics;
        self.hides_a_policy = parsed.hides_a_policy;
        self.skipped_ingresses = parsed.skipped_ingresses;
        if !parsed.unreadable || self.documents.is_empty() {
            let refused: HashSet<_> = parsed.refused.iter().collect();
            self.documents
                .retain(|document| refused.contains(&document.key) && !document.is_stand_in);
            self.documents.extend(parsed.documents.into_iter().map(Arc::new));
        }
        let mut known: HashSet<_> = self.documents.iter().map(|document| document.key.clone()).collect();
        for stand_in in parsed.stand_ins {
            if known.insert(stand_in.key.clone()) {
                self.documents.push(stand_in.into());
            }
        }
        true
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let too_large = || {
        io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("larger than {} MiB", MAX_FILE_BYTES >> 20),
        )
    };
    let input: Box<dyn Read> = match path {
        _ if path == Path::new("-") => Box::new(io::stdin()),
        _ if fs::metadata(path)?.len() > MAX_FILE_BYTES as u64 => return Err(too_large()),
        _ => Box::new(File::open(path)?),
    };
    let mut bytes = Vec::new();
    if input.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_FILE_BYTES {
        Err(too_large())
    } else {
        Ok(bytes)
    }
}

fn unreadable(path: &Path, error: &io::Error) -> Diagnostic {
    let suggestion = if error.kind() == io::ErrorKind::FileTooLarge {
        "split it"
    } else {
        "check the path and its permissions"
    };
    Mistake::new(Position::default(), format!("cannot be read: {error}"), suggestion).locate(&path.into(), "")
}
