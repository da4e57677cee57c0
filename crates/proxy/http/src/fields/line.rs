//! Where an HTTP/1 message's fields are in the bytes that came.

use std::ops::Range;

use super::Field;
use crate::names::Role;

#[derive(Clone)]
pub(crate) struct Line {
    name: Range<u32>,
    pub(super) value: Range<u32>,
    pub role: Role,
    /// A removed line is kept for its spelling, in case the name is set again.
    pub(super) is_removed: bool,
}

impl Line {
    /// The field's name and value are slices of `source`.
    pub(super) fn within(source: &[u8], Field { name, value }: Field<'_>) -> Self {
        Self {
            name: range_within(source, name),
            value: range_within(source, value),
            role: Role::of(name),
            is_removed: false,
        }
    }

    pub fn field<'a>(&self, source: &'a [u8]) -> Field<'a> {
        Field {
            name: &source[widen(&self.name)],
            value: &source[widen(&self.value)],
        }
    }

    fn name_length(&self) -> usize {
        (self.name.end - self.name.start) as usize
    }

    /// `name` is in lower case.
    #[inline(always)]
    pub(super) fn is_named(&self, source: &[u8], name: &[u8]) -> bool {
        self.name_length() == name.len() && self.is_spelling_of(source, name)
    }

    #[inline(never)]
    fn is_spelling_of(&self, source: &[u8], name: &[u8]) -> bool {
        // The names that are looked up for every message are those with a role, and need no folding of case.
        match self.role.name() {
            Some(known) => known.as_bytes() == name,
            None => source[widen(&self.name)].eq_ignore_ascii_case(name),
        }
    }

    /// Where the whole line is, if it was written exactly as the encoder would write it.
    pub fn as_encoded(&self, source: &[u8]) -> Option<Range<usize>> {
        let name = widen(&self.name);
        let value = widen(&self.value);
        let end = value.end + 2;
        let is_tidy = source.get(name.end..value.start) == Some(b": ") && source.get(value.end..end) == Some(b"\r\n");
        is_tidy.then_some(name.start..end)
    }
}

pub(crate) fn range_within(source: &[u8], part: &[u8]) -> Range<u32> {
    if part.is_empty() {
        return 0..0;
    }
    let start = (part.as_ptr().addr() - source.as_ptr().addr()) as u32;
    start..start + part.len() as u32
}

pub(crate) fn widen(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}
