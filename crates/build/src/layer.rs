//! Packs a folder as a layer. The same files give the same bytes, whenever and by whomever they were written.

use std::{
    fs::File,
    io::{self, Seek, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use aws_lc_rs::digest::{Context as Hasher, SHA256};
use flate2::{Compression, write::GzEncoder};
use tar::{EntryType, Header};
use walkdir::{DirEntry, WalkDir};

use crate::image::USER;

/// The start of 1980. Some programs refuse a file that is older.
const MODIFIED: u64 = 315_532_801;

pub(crate) struct Tree {
    /// If it is missing or a link, the layer is empty.
    pub folder: PathBuf,
    /// Its path in the image.
    pub place: PathBuf,
    /// An entry at the top of the folder.
    pub leaves_out: Option<&'static str>,
}

pub(crate) struct Archive {
    pub file: File,
    pub size: u64,
    pub digest: String,
    /// The digest before compression.
    pub diff_id: String,
}

impl Archive {
    pub fn of(tree: &Tree) -> Result<Self> {
        let compressed = Hashing::new(tempfile::tempfile().context("cannot make a temporary file")?);
        let plain = Hashing::new(GzEncoder::new(compressed, Compression::default()));
        let mut builder = tar::Builder::new(plain);
        if tree.folder.is_dir() && !tree.folder.is_symlink() {
            // Links are stored and never followed, so nothing from outside the folder gets in.
            let entries = WalkDir::new(&tree.folder).sort_by_file_name().into_iter();
            for entry in entries.filter_entry(|entry| tree.includes(entry)) {
                let entry = entry?;
                let path = tree.place.join(entry.path().strip_prefix(&tree.folder)?);
                let appended = append(&mut builder, &entry, path.strip_prefix("/")?);
                appended.with_context(|| format!("cannot pack {}", entry.path().display()))?;
            }
        }
        let (encoder, diff_id) = builder.into_inner()?.finish();
        let (mut file, digest) = encoder.finish()?.finish();
        let size = file.stream_position()?;
        file.rewind()?;
        Ok(Self {
            file,
            size,
            digest,
            diff_id,
        })
    }
}

impl Tree {
    fn includes(&self, entry: &DirEntry) -> bool {
        let name = entry.file_name();
        let is_left_out = entry.depth() == 1 && self.leaves_out.is_some_and(|left_out| name == left_out);
        name != ".git" && !is_left_out
    }
}

fn append(builder: &mut tar::Builder<impl Write>, entry: &DirEntry, path: &Path) -> io::Result<()> {
    let metadata = entry.metadata()?;
    let is_executable = metadata.permissions().mode() & 0o100 != 0;
    let mut header = Header::new_gnu();
    header.set_uid(USER);
    header.set_gid(USER);
    header.set_mtime(MODIFIED);
    header.set_mode(if is_executable { 0o755 } else { 0o644 });
    header.set_size(0);
    if metadata.is_dir() {
        header.set_entry_type(EntryType::Directory);
        builder.append_data(&mut header, path, io::empty())
    } else if metadata.is_symlink() {
        header.set_entry_type(EntryType::Symlink);
        builder.append_link(&mut header, path, entry.path().read_link()?)
    } else if metadata.is_file() {
        header.set_size(metadata.len());
        builder.append_data(&mut header, path, File::open(entry.path())?)
    } else {
        // A socket or a pipe that an installer left.
        Ok(())
    }
}

pub(crate) fn digest(bytes: &[u8]) -> String {
    let mut hasher = Hasher::new(&SHA256);
    hasher.update(bytes);
    digest_text(hasher)
}

fn digest_text(hasher: Hasher) -> String {
    format!("sha256:{}", hex::encode(hasher.finish()))
}

struct Hashing<W> {
    output: W,
    hasher: Hasher,
}

impl<W> Hashing<W> {
    fn new(output: W) -> Self {
        Self {
            output,
            hasher: Hasher::new(&SHA256),
        }
    }

    fn finish(self) -> (W, String) {
        (self.output, digest_text(self.hasher))
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.output.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}
