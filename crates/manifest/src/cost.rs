//! Limits on what reading a file may cost. They count values rather than bytes of text, since two bytes of YAML can
//! become hundreds in memory, and an alias can stand for any number of them.

use crate::{diagnostic::Mistake, yaml::Position};

/// About what one value takes while its object is validated.
const VALUE_BYTES: usize = 256;
const MAX_OBJECT_BYTES: usize = 64 << 20;
/// A file's aliases may stand for this much more than the file itself holds.
const MAX_ALIAS_BYTES: usize = 64 << 20;
/// A document is held whole. A List of 50,000 routes has about three million.
const MAX_DOCUMENT_VALUES: usize = 4_000_000;
pub(crate) const MAX_DOCUMENTS: usize = 1_000_000;
/// Of each severity, in one file.
pub(crate) const MAX_DIAGNOSTICS: usize = 100;

/// The cost of one value, apart from any values inside it.
pub(crate) fn of_value(text_bytes: usize) -> usize {
    VALUE_BYTES + text_bytes
}

pub(crate) fn check_object(at: Position, bytes: usize) -> Result<(), Mistake> {
    if bytes <= MAX_OBJECT_BYTES {
        return Ok(());
    }
    let message = format!("this object would take more than {} MiB", MAX_OBJECT_BYTES >> 20);
    Err(Mistake::new(at, message, "split it into smaller objects"))
}

/// What one file has cost so far.
#[derive(Default)]
pub(crate) struct FileCost {
    written_bytes: usize,
    alias_bytes: usize,
    document_values: usize,
}

impl FileCost {
    pub fn begin_document(&mut self) {
        self.document_values = 0;
    }

    pub fn add_written(&mut self, at: Position, bytes: usize) -> Result<(), Mistake> {
        self.written_bytes += bytes;
        self.document_values += 1;
        if self.document_values <= MAX_DOCUMENT_VALUES {
            return Ok(());
        }
        let message = format!(
            "this document has more than {} million values",
            MAX_DOCUMENT_VALUES / 1_000_000
        );
        Err(Mistake::new(at, message, "put a line with --- between its objects"))
    }

    pub fn add_alias(&mut self, at: Position, bytes: usize) -> Result<(), Mistake> {
        self.alias_bytes += bytes;
        if self.has_too_many_aliases() {
            let message = format!("the file's aliases expand to more than {} MiB", MAX_ALIAS_BYTES >> 20);
            return Err(Mistake::new(at, message, "use fewer aliases, or split the file"));
        }
        self.add_written(at, 0)
    }

    pub fn has_too_many_aliases(&self) -> bool {
        self.alias_bytes > MAX_ALIAS_BYTES + self.written_bytes
    }
}
