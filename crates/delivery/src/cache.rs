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
    /// The transaction that is being written, and whether it is in a new file.
    staged: Option<(Line, bool)>,
    /// The lengths of the log after the last commit, and after the last compaction.
    sizes: Option<(u64, u64)>,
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
        let (mut latest, mut changes, mut is_any) = (BTreeMap::new(), Vec::new(), false);
        while read_transaction(&mut reader, |change| changes.push(change)) {
            latest.extend(changes.drain(..).map(|change| (change.key.clone(), change)));
            // An empty config is a config too: a sidecar has one until there is a route.
            is_any = true;
        }
        is_any.then(|| latest.into_values().filter(|change| change.value.is_some()).collect())
    }

    /// Forgets a transaction that was never committed.
    pub fn abandon(&mut self) {
        self.staged = None;
    }

    pub fn stage(&mut self, change: &Change, running: Running) {
        self.attempt(|cache, path| cache.line(path, running)?.0.add(change));
    }

    pub fn commit(&mut self, running: Running) {
        self.attempt(|cache, path| {
            let (line, is_new) = cache.line(path, running)?;
            let (size, is_new) = (line.end()?, *is_new);
            if is_new {
                fs::rename(path.with_extension("new"), path)?;
            }
            cache.sizes = Some((
                size,
                cache.sizes.filter(|_| !is_new).map_or(size, |(_, compacted)| compacted),
            ));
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
                [path.with_extension("new"), path]
                    .iter()
                    .for_each(|path| drop(fs::remove_file(path)));
            }
        }
    }

    fn line(&mut self, path: &Path, running: Running) -> io::Result<&mut (Line, bool)> {
        let staged = match (self.staged.take(), running, self.sizes) {
            (Some(staged), ..) => staged,
            (None, None, _) => (Line::in_new_file(path)?, true),
            (None, Some(_), Some((size, compacted))) if size <= 2 * compacted + SLACK => (Line::at(path, size)?, false),
            (None, Some(running), _) => {
                let size = compact(path, running)?;
                self.sizes = Some((size, size));
                (Line::at(path, size)?, false)
            }
        };
        Ok(self.staged.insert(staged))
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
        self.file
            .write_all(if std::mem::take(&mut self.is_empty) { b"[" } else { b"," })?;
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
    let (mut reader, mut line) = (open(path).ok_or(io::ErrorKind::InvalidData)?, Line::in_new_file(path)?);
    let (mut kept, hasher) = (HashSet::new(), RandomState::new());
    let mut keep = |change: Change| {
        let is_in_force = change
            .value
            .as_ref()
            .is_some_and(|(hash, _)| running.get(&change.key) == Some(hash));
        let mark = hasher.hash_one(&change.key);
        kept.extend((is_in_force && !kept.contains(&mark) && line.add(&change).is_ok()).then_some(mark));
    };
    while read_transaction(&mut reader, &mut keep) {}
    if kept.len() != running.len() {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let size = line.end()?;
    fs::rename(path.with_extension("new"), path).map(|()| size)
}

fn open(path: &Path) -> Option<BufReader<File>> {
    let (mut reader, mut version) = (BufReader::new(File::open(path).ok()?), String::new());
    reader.read_line(&mut version).ok()?;
    (version.trim().parse() == Ok(SCHEMA_VERSION)).then_some(reader)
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
        let (mut cache, mut running) = (Cache::new(Some(path.clone())), BTreeMap::new());
        assert!(cache.stored().is_none());
        for round in 0..=1000 {
            let changes = [
                change("kept", Some(round % 3)),
                change("gone", (round == 0).then_some(0)),
            ];
            changes
                .iter()
                .for_each(|change| cache.stage(change, Some(&running).filter(|_| round > 0)));
            cache.commit(Some(&running).filter(|_| round > 0));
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
