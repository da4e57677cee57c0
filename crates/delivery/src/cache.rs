//! The config that a restarted proxy serves while no controller is up.
//!
//! The file is a log: a line with the schema version, then a line for each transaction. A torn last line is ignored.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use portico_ir::SCHEMA_VERSION;

use crate::wire::Change;

/// The log is compacted when it is this much longer than twice its compacted size.
const SLACK: u64 = 256 << 10;

pub(crate) struct Cache {
    path: Option<PathBuf>,
    log: Option<File>,
    compacted_size: u64,
}

impl Cache {
    /// Also returns what was stored.
    pub fn open(path: Option<PathBuf>) -> (Self, Option<Vec<Change>>) {
        let stored = path.as_deref().and_then(replay);
        (Self { path, log: None, compacted_size: 0 }, stored)
    }

    /// `is_whole` says that the changes replace all that is stored.
    pub fn record(&mut self, changes: &[Change], is_whole: bool) {
        let Some(path) = self.path.clone() else { return };
        if let Err(error) = self.write(&path, changes, is_whole) {
            // A log with a gap would bring back a config that never existed.
            tracing::warn!(path = %path.display(), %error, "the config can no longer be stored");
            let _ = fs::remove_file(&path);
            self.path = None;
        }
    }

    fn write(&mut self, path: &Path, changes: &[Change], is_whole: bool) -> io::Result<()> {
        if is_whole {
            return self.rewrite(path, changes);
        }
        let size = self.log.as_ref().map(File::metadata).transpose()?.map(|metadata| metadata.len());
        if size.is_none_or(|size| size > 2 * self.compacted_size + SLACK) {
            self.rewrite(path, &replay(path).ok_or(io::ErrorKind::InvalidData)?)?;
        }
        self.log.as_ref().map_or(Ok(()), |log| append(log, changes))
    }

    fn rewrite(&mut self, path: &Path, changes: &[Change]) -> io::Result<()> {
        let temporary = path.with_extension("new");
        let mut log = File::options().write(true).create(true).truncate(true).mode(0o600).open(&temporary)?;
        writeln!(log, "{SCHEMA_VERSION}")?;
        append(&log, changes)?;
        fs::rename(temporary, path)?;
        self.compacted_size = log.metadata()?.len();
        self.log = Some(log);
        Ok(())
    }
}

fn append(log: &File, changes: &[Change]) -> io::Result<()> {
    let mut writer = BufWriter::new(log);
    serde_json::to_writer(&mut writer, changes)?;
    writer.write_all(b"\n")?;
    writer.flush()
}

fn replay(path: &Path) -> Option<Vec<Change>> {
    let mut lines = BufReader::new(File::open(path).ok()?).lines().map_while(Result::ok);
    lines.next().filter(|version| version.parse() == Ok(SCHEMA_VERSION))?;
    let mut transactions = lines.map_while(|line| serde_json::from_str::<Vec<Change>>(&line).ok()).peekable();
    // An empty config is a config too: a sidecar has one until there is a route.
    transactions.peek()?;
    let changes = transactions.flatten();
    let latest: BTreeMap<_, _> = changes.map(|change| (change.key.clone(), change)).collect();
    Some(latest.into_values().filter(|change| change.value.is_some()).collect())
}

#[cfg(test)]
mod tests {
    use portico_ir::{Key, Kind};

    use super::*;

    fn change(name: &str, hash: Option<u128>) -> Change {
        let raw = serde_json::value::to_raw_value(&"x".repeat(1000)).unwrap();
        Change {
            key: Key { gateway: "g".into(), kind: Kind::Route, name: name.into() },
            value: hash.map(|hash| (hash, raw)),
        }
    }

    #[test]
    fn the_log_stays_small_and_survives_a_torn_write() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config");
        let (mut cache, stored) = Cache::open(Some(path.clone()));
        assert!(stored.is_none());
        cache.record(&[change("kept", Some(0)), change("gone", Some(0))], true);
        (1..=2000).for_each(|hash| cache.record(&[change("kept", Some(hash)), change("gone", None)], false));
        assert!(fs::metadata(&path).unwrap().len() < 2 * SLACK);
        cache.log.unwrap().write_all(b"[{\"key\":").unwrap();

        let stored = Cache::open(Some(path)).1.unwrap();
        let stored: Vec<_> =
            stored.iter().map(|change| (&*change.key.name, change.value.as_ref().unwrap().0)).collect();
        assert_eq!(stored, [("kept", 2000)]);
    }
}
