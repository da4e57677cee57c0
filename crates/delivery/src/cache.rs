//! The config that a restarted proxy serves while no controller is up.
//!
//! The file is a log: a line with the schema version, then a line for each transaction. A torn last line is ignored.
//! Changes pass through one at a time, so that a large config is never in memory twice.

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
    fs::{self, File},
    hash::{BuildHasher, RandomState},
    io::{self, BufRead, BufReader, BufWriter, Seek, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use portico_ir::{Key, SCHEMA_VERSION};
use serde::de::{Deserializer, SeqAccess, Visitor};

use crate::wire::{Change, Hash};

/// The log is compacted when it is this much longer than twice its compacted size.
const SLACK: u64 = 256 << 10;

pub(crate) struct Cache {
    path: Option<PathBuf>,
    staged: Option<Staged>,
    sizes: Option<Sizes>,
}

/// The transaction that is being written.
struct Staged {
    line: Line,
    destination: Destination,
}

#[derive(Clone, Copy, PartialEq)]
enum Destination {
    Log,
    /// It replaces the log at the commit.
    NewFile,
}

/// Lengths of the log.
#[derive(Clone, Copy)]
struct Sizes {
    after_commit: u64,
    after_compaction: u64,
}

impl Sizes {
    fn compacted(size: u64) -> Self {
        Self {
            after_commit: size,
            after_compaction: size,
        }
    }

    fn needs_compaction(self) -> bool {
        self.after_commit > 2 * self.after_compaction + SLACK
    }
}

/// What the proxy runs before a transaction. `None` if that one replaces all that is stored.
type Running<'a> = Option<&'a BTreeMap<Key, Hash>>;

struct Line {
    file: BufWriter<File>,
    is_empty: bool,
}

impl Cache {
    pub fn new(path: Option<PathBuf>) -> Self {
        Self {
            path,
            staged: None,
            sizes: None,
        }
    }

    pub fn stored(&self) -> Option<Vec<Change>> {
        let mut reader = open(self.path.as_ref()?)?;
        let mut latest = BTreeMap::new();
        let mut changes = Vec::new();
        let mut has_transaction = false;
        while read_transaction(&mut reader, |change| changes.push(change)) {
            for change in changes.drain(..) {
                latest.insert(change.key.clone(), change);
            }
            // An empty config is a config too: a sidecar has one until there is a route.
            has_transaction = true;
        }
        if !has_transaction {
            return None;
        }
        Some(latest.into_values().filter(|change| change.value.is_some()).collect())
    }

    /// Forgets a transaction that was never committed.
    pub fn abandon(&mut self) {
        self.staged = None;
    }

    pub fn stage(&mut self, change: &Change, running: Running) {
        self.attempt(|cache, path| cache.staged(path, running)?.line.add(change));
    }

    pub fn commit(&mut self, running: Running) {
        self.attempt(|cache, path| {
            let staged = cache.staged(path, running)?;
            let size = staged.line.end()?;
            let destination = staged.destination;
            if destination == Destination::NewFile {
                fs::rename(path.with_extension("new"), path)?;
            }
            let after_compaction = match (destination, cache.sizes) {
                (Destination::Log, Some(sizes)) => sizes.after_compaction,
                _ => size,
            };
            cache.sizes = Some(Sizes {
                after_commit: size,
                after_compaction,
            });
            Ok(())
        });
        self.staged = None;
    }

    fn attempt(&mut self, write: impl FnOnce(&mut Self, &Path) -> io::Result<()>) {
        let Some(path) = self.path.take() else { return };
        match write(self, &path) {
            Ok(()) => self.path = Some(path),
            // A log with a gap would bring back a config that never existed.
            Err(error) => {
                tracing::warn!(path = %path.display(), %error, "the config can no longer be stored");
                let _ = fs::remove_file(path.with_extension("new"));
                let _ = fs::remove_file(path);
            }
        }
    }

    fn staged(&mut self, path: &Path, running: Running) -> io::Result<&mut Staged> {
        let staged = match self.staged.take() {
            Some(staged) => staged,
            None => self.begin(path, running)?,
        };
        Ok(self.staged.insert(staged))
    }

    fn begin(&mut self, path: &Path, running: Running) -> io::Result<Staged> {
        let Some(running) = running else {
            return Ok(Staged {
                line: Line::in_new_file(path)?,
                destination: Destination::NewFile,
            });
        };
        let size = match self.sizes {
            Some(sizes) if !sizes.needs_compaction() => sizes.after_commit,
            _ => {
                let size = compact(path, running)?;
                self.sizes = Some(Sizes::compacted(size));
                size
            }
        };
        Ok(Staged {
            line: Line::at(path, size)?,
            destination: Destination::Log,
        })
    }
}

impl Line {
    fn in_new_file(path: &Path) -> io::Result<Self> {
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(path.with_extension("new"))?;
        writeln!(file, "{SCHEMA_VERSION}")?;
        Ok(Self {
            file: BufWriter::new(file),
            is_empty: true,
        })
    }

    fn at(path: &Path, size: u64) -> io::Result<Self> {
        let file = File::options().append(true).open(path)?;
        file.set_len(size)?;
        Ok(Self {
            file: BufWriter::new(file),
            is_empty: true,
        })
    }

    fn add(&mut self, change: &Change) -> io::Result<()> {
        let separator = if self.is_empty { b"[" } else { b"," };
        self.is_empty = false;
        self.file.write_all(separator)?;
        Ok(serde_json::to_writer(&mut self.file, change)?)
    }

    /// Returns the file's size.
    fn end(&mut self) -> io::Result<u64> {
        self.file.write_all(if self.is_empty { b"[]\n" } else { b"]\n" })?;
        self.file.stream_position()
    }
}

/// Leaves one transaction, of the changes that are still in force. Returns the file's size.
fn compact(path: &Path, running: &BTreeMap<Key, Hash>) -> io::Result<u64> {
    let mut reader = open(path).ok_or(io::ErrorKind::InvalidData)?;
    let mut line = Line::in_new_file(path)?;
    let mut kept = HashSet::new();
    let hasher = RandomState::new();
    let mut keep = |change: Change| {
        let is_in_force = change
            .value
            .as_ref()
            .is_some_and(|(hash, _)| running.get(&change.key) == Some(hash));
        let key_hash = hasher.hash_one(&change.key);
        if !is_in_force || kept.contains(&key_hash) {
            return;
        }
        // A failed write leaves `kept` short, which the count below finds.
        if line.add(&change).is_ok() {
            kept.insert(key_hash);
        }
    };
    while read_transaction(&mut reader, &mut keep) {}
    if kept.len() != running.len() {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let size = line.end()?;
    fs::rename(path.with_extension("new"), path)?;
    Ok(size)
}

fn open(path: &Path) -> Option<BufReader<File>> {
    let mut reader = BufReader::new(File::open(path).ok()?);
    let mut version = String::new();
    reader.read_line(&mut version).ok()?;
    if version.trim().parse() != Ok(SCHEMA_VERSION) {
        return None;
    }
    Some(reader)
}

/// Returns whether there was a whole one.
fn read_transaction(reader: &mut impl BufRead, take: impl FnMut(Change)) -> bool {
    struct Each<F>(F);
    impl<'de, F: FnMut(Change)> Visitor<'de> for Each<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("changes")
        }

        fn visit_seq<A: SeqAccess<'de>>(mut self, mut changes: A) -> Result<(), A::Error> {
            while let Some(change) = changes.next_element()? {
                self.0(change);
            }
            Ok(())
        }
    }
    serde_json::Deserializer::from_reader(reader)
        .deserialize_seq(Each(take))
        .is_ok()
}

#[cfg(test)]
mod tests {
    use portico_ir::Kind;

    use super::*;

    fn change(name: &str, hash: Option<u128>) -> Change {
        let raw = serde_json::value::to_raw_value(&"x".repeat(1000)).unwrap();
        Change {
            key: Key {
                gateway: "g".into(),
                kind: Kind::Route,
                name: name.into(),
            },
            value: hash.map(|hash| (hash, raw)),
        }
    }

    #[test]
    fn the_log_stays_small_and_survives_torn_writes() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config");
        let mut cache = Cache::new(Some(path.clone()));
        let mut running = BTreeMap::new();
        assert!(cache.stored().is_none());
        for round in 0..=1000 {
            let changes = [
                change("kept", Some(round % 3)),
                change("gone", (round == 0).then_some(0)),
            ];
            let before = if round > 0 { Some(&running) } else { None };
            for change in &changes {
                cache.stage(change, before);
            }
            cache.commit(before);
            running = changes
                .into_iter()
                .filter_map(|change| Some((change.key, change.value?.0)))
                .collect();
            cache.stage(&change("torn", Some(0)), Some(&running));
            cache.abandon();
        }
        assert!(fs::metadata(&path).unwrap().len() < 2 * SLACK);
        let stored = Cache::new(Some(path)).stored().unwrap();
        let stored: Vec<_> = stored
            .iter()
            .map(|change| (&*change.key.name, change.value.as_ref().unwrap().0))
            .collect();
        assert_eq!(stored, [("kept", 1)]);
    }
}
