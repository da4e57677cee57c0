//! A message's header or trailer fields.
//!
//! Those that came over HTTP/1 stay in the bytes that they came in, and those that came over HTTP/2 in the map that h2
//! made. Edits are a short overlay: a mark on each line that is removed, and a list of the fields that are added. Names
//! are compared without regard to case.

use std::{
    borrow::Cow,
    collections::{BTreeMap, btree_map::Entry},
    iter,
    ops::Range,
};

use bytes::Bytes;
use either::Either;
use foldhash::HashSet;
use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE},
};

use crate::names::is_same_for_cgi;

/// What a field takes in a map, apart from its text.
const FIELD_OVERHEAD: usize = 160;
/// Room for all of the forwarding headers.
const USUALLY_ADDED: usize = 6;

#[derive(Clone, Default)]
pub struct Fields {
    source: Bytes,
    lines: Vec<Line>,
    /// An HTTP/2 message has this in place of lines.
    map: Option<Box<HeaderMap>>,
    /// They follow those that came.
    added: Vec<(HeaderName, HeaderValue)>,
    name_lengths: NameLengths,
    /// Of the names and values that are not in `source`, removed ones included.
    other_bytes: usize,
}

/// The lengths of all the names that a message has had. Most lookups are for a field that is absent, and end here.
#[derive(Clone, Copy, Default)]
struct NameLengths(u64);

impl NameLengths {
    fn bit(length: usize) -> u64 {
        1 << length.min(63)
    }

    fn add(&mut self, length: usize) {
        self.0 |= Self::bit(length);
    }

    fn fit(self, name: &[u8]) -> bool {
        self.0 & Self::bit(name.len()) != 0
    }
}

/// Where one field is in the bytes that came.
#[derive(Clone)]
pub(crate) struct Line {
    name: Range<u32>,
    value: Range<u32>,
    /// A removed line is kept for its spelling, in case the name is set again.
    is_removed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Field<'a> {
    pub name: &'a [u8],
    pub value: &'a [u8],
}

impl<'a> Field<'a> {
    fn of(name: &'a HeaderName, value: &'a HeaderValue) -> Self {
        Self {
            name: name.as_ref(),
            value: value.as_bytes(),
        }
    }

    pub fn lower_case_name(&self) -> String {
        String::from_utf8_lossy(self.name).to_ascii_lowercase()
    }
}

impl Line {
    /// `name` and `value` are slices of `source`.
    pub fn within(source: &[u8], name: &[u8], value: &[u8]) -> Self {
        Self {
            name: range_within(source, name),
            value: range_within(source, value),
            is_removed: false,
        }
    }

    fn field<'a>(&self, source: &'a [u8]) -> Field<'a> {
        Field {
            name: &source[widen(&self.name)],
            value: &source[widen(&self.value)],
        }
    }

    fn is_named(&self, source: &[u8], name: &[u8]) -> bool {
        self.name.len() == name.len() && source[widen(&self.name)].eq_ignore_ascii_case(name)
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

impl Fields {
    pub(crate) fn received(source: Bytes, lines: Vec<Line>) -> Self {
        let mut name_lengths = NameLengths::default();
        for line in &lines {
            name_lengths.add(line.name.len());
        }
        Self {
            source,
            lines,
            name_lengths,
            ..Self::default()
        }
    }

    /// With the names as they came, and those that were added in lower case.
    pub fn iter(&self) -> impl Iterator<Item = Field<'_>> {
        let added = self.added.iter().map(|(name, value)| Field::of(name, value));
        self.iter_received().chain(added)
    }

    /// Like [`Self::iter`], but a field that has replaced one which came takes over its spelling.
    pub(crate) fn iter_for_http1(&self) -> impl Iterator<Item = Field<'_>> {
        let added = self.added.iter().map(|(name, value)| Field {
            name: self.spelling(name.as_ref()).unwrap_or(name.as_ref()),
            value: value.as_bytes(),
        });
        self.iter_received().chain(added)
    }

    fn iter_received(&self) -> impl Iterator<Item = Field<'_>> {
        match &self.map {
            None => Either::Left(self.kept_lines().map(|line| line.field(&self.source))),
            Some(map) => Either::Right(map.iter().map(|(name, value)| Field::of(name, value))),
        }
    }

    /// How an HTTP/1 peer wrote this name, if it did.
    pub(crate) fn spelling(&self, name: &[u8]) -> Option<&[u8]> {
        let line = self.lines.iter().find(|line| line.is_named(&self.source, name))?;
        Some(line.field(&self.source).name)
    }

    fn kept_lines(&self) -> impl DoubleEndedIterator<Item = &Line> {
        self.lines.iter().filter(|line| !line.is_removed)
    }

    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    /// About how much memory they take, at most, in either version of HTTP.
    pub fn footprint(&self) -> usize {
        let count = self.lines.len() + self.added.len() + self.map.as_ref().map_or(0, |map| map.len());
        self.source.len() + self.other_bytes + FIELD_OVERHEAD * count
    }

    pub fn get_all<'a>(&'a self, name: &HeaderName) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        let text = name.as_str().as_bytes();
        if !self.name_lengths.fit(text) {
            return Either::Left(iter::empty());
        }
        let received = match &self.map {
            None => {
                let lines = self.kept_lines().filter(move |line| line.is_named(&self.source, text));
                Either::Left(lines.map(|line| line.field(&self.source).value))
            }
            Some(map) => Either::Right(map.get_all(name).into_iter().map(HeaderValue::as_bytes)),
        };
        let added = self.added.iter().filter(move |(added, _)| added == name);
        Either::Right(received.chain(added.map(|(_, value)| value.as_bytes())))
    }

    /// The first value.
    pub fn get(&self, name: &HeaderName) -> Option<&[u8]> {
        if !self.name_lengths.fit(name.as_ref()) {
            return None;
        }
        match self.first_line(name) {
            Some(line) => Some(line.field(&self.source).value),
            None => self.first_value(name).map(HeaderValue::as_bytes),
        }
    }

    fn first_line(&self, name: &HeaderName) -> Option<&Line> {
        let name = name.as_str().as_bytes();
        self.kept_lines().find(|line| line.is_named(&self.source, name))
    }

    /// Among the fields that are not lines.
    fn first_value(&self, name: &HeaderName) -> Option<&HeaderValue> {
        if let Some(map) = &self.map
            && let Some(value) = map.get(name)
        {
            return Some(value);
        }
        let (_, value) = self.added.iter().find(|(added, _)| added == name)?;
        Some(value)
    }

    /// The value, unless there are several.
    pub fn get_only(&self, name: &HeaderName) -> Option<&[u8]> {
        let mut values = self.get_all(name);
        match (values.next(), values.next()) {
            (Some(only), None) => Some(only),
            _ => None,
        }
    }

    /// The first value, as one that can outlive an edit. It shares the head's bytes.
    pub fn get_shared(&self, name: &HeaderName) -> Option<HeaderValue> {
        if !self.name_lengths.fit(name.as_ref()) {
            return None;
        }
        match self.first_line(name) {
            Some(line) => self.value_of(line),
            None => self.first_value(name).cloned(),
        }
    }

    fn value_of(&self, line: &Line) -> Option<HeaderValue> {
        HeaderValue::from_maybe_shared(self.source.slice(widen(&line.value))).ok()
    }

    pub fn contains(&self, name: &HeaderName) -> bool {
        self.get(name).is_some()
    }

    /// All of a name's values as one, with `separator` between them.
    pub fn joined(&self, name: &HeaderName, separator: &[u8]) -> Option<Cow<'_, [u8]>> {
        let mut joined = Cow::Borrowed(self.get(name)?);
        for value in self.get_all(name).skip(1) {
            joined.to_mut().extend_from_slice(separator);
            joined.to_mut().extend_from_slice(value);
        }
        Some(joined)
    }

    /// The members of a comma-separated list, over all of its lines.
    pub fn tokens<'a>(&'a self, name: &HeaderName) -> impl Iterator<Item = &'a [u8]> {
        let members = self.get_all(name).flat_map(|list| list.split(|byte| *byte == b','));
        members.map(<[u8]>::trim_ascii).filter(|token| !token.is_empty())
    }

    /// The member of a list that is `token`, as it was spelt.
    pub fn find_token(&self, name: &HeaderName, token: &str) -> Option<&[u8]> {
        self.tokens(name)
            .find(|given| given.eq_ignore_ascii_case(token.as_bytes()))
    }

    pub fn has_token(&self, name: &HeaderName, token: &str) -> bool {
        self.find_token(name, token).is_some()
    }

    /// The values of the cookies with this name.
    pub fn cookies<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
        static NAME: HeaderName = COOKIE;
        let pairs = self.get_all(&NAME).flat_map(|line| line.split(|byte| *byte == b';'));
        pairs.filter_map(|pair| pair.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }

    /// For JSON and the like: each name in lower case, with its values joined by commas.
    pub fn to_text_map(&self) -> BTreeMap<String, String> {
        let mut map = BTreeMap::<String, String>::new();
        for field in self.iter() {
            let value = String::from_utf8_lossy(field.value);
            match map.entry(field.lower_case_name()) {
                Entry::Vacant(entry) => {
                    entry.insert(value.into());
                }
                Entry::Occupied(mut entry) => {
                    entry.get_mut().push(',');
                    entry.get_mut().push_str(&value);
                }
            }
        }
        map
    }

    pub fn content_length(&self) -> Option<u64> {
        decimal(self.get(&CONTENT_LENGTH)?)
    }

    pub fn is_grpc(&self) -> bool {
        self.get(&CONTENT_TYPE)
            .is_some_and(|kind| kind.starts_with(b"application/grpc"))
    }

    #[inline]
    pub fn append(&mut self, name: &HeaderName, value: HeaderValue) {
        self.name_lengths.add(name.as_str().len());
        self.other_bytes += name.as_str().len() + value.len();
        if self.added.capacity() == 0 {
            self.added = Vec::with_capacity(USUALLY_ADDED);
        }
        self.added.push((name.clone(), value));
    }

    /// Replaces all of the name's values.
    pub fn set(&mut self, name: &HeaderName, value: HeaderValue) {
        self.remove(name);
        self.append(name, value);
    }

    /// Makes one value of the name's values and `last`, because many servers read only a header's first line.
    pub fn append_joined(&mut self, name: &HeaderName, separator: &[u8], last: &HeaderValue) {
        let Some(earlier) = self.joined(name, separator) else {
            return self.append(name, last.clone());
        };
        if let Ok(joined) = HeaderValue::from_bytes(&[&earlier, separator, last.as_bytes()].concat()) {
            self.set(name, joined);
        }
    }

    pub fn remove(&mut self, name: &HeaderName) {
        if !self.name_lengths.fit(name.as_ref()) {
            return;
        }
        if let Some(map) = &mut self.map {
            map.remove(name);
        }
        for line in &mut self.lines {
            if line.is_named(&self.source, name.as_ref()) {
                line.is_removed = true;
            }
        }
        self.added.retain(|(added, _)| added != name);
    }

    /// Removes the name in each spelling that CGI takes for it.
    pub fn remove_every_spelling(&mut self, name: &HeaderName) {
        if self.name_lengths.fit(name.as_ref()) {
            self.remove_where(|field| is_same_for_cgi(field.name, name.as_ref()));
        }
    }

    /// Removes only the spellings that have another mark, such as `_`, in the place of a `-`.
    pub fn remove_twins(&mut self, name: &HeaderName) {
        let name: &[u8] = name.as_ref();
        let is_twin = |field: Field<'_>| {
            is_same_for_cgi(field.name, name)
                && iter::zip(field.name, name).any(|(given, own)| *own == b'-' && given != own)
        };
        if self.name_lengths.fit(name) {
            self.remove_where(is_twin);
        }
    }

    pub fn remove_where(&mut self, is_unwanted: impl Fn(Field<'_>) -> bool) {
        for line in &mut self.lines {
            if is_unwanted(line.field(&self.source)) {
                line.is_removed = true;
            }
        }
        // A map cannot lose one of a name's values, so its fields move to the list.
        if let Some(map) = &self.map
            && map.iter().any(|(name, value)| is_unwanted(Field::of(name, value)))
        {
            let received = map.iter().map(|(name, value)| (name.clone(), value.clone()));
            self.added.splice(..0, received);
            self.map = None;
        }
        self.added.retain(|(name, value)| !is_unwanted(Field::of(name, value)));
    }

    /// Removes the further fields that `Connection` declares hop-by-hop.
    pub(crate) fn remove_nominated(&mut self) {
        // A set, since both the list and the head may be long.
        let mut nominated = HashSet::default();
        for token in self.tokens(&CONNECTION) {
            let is_option = ["keep-alive", "close", "upgrade", "te"]
                .iter()
                .any(|known| token.eq_ignore_ascii_case(known.as_bytes()));
            if !is_option {
                nominated.insert(token.to_ascii_lowercase());
            }
        }
        if !nominated.is_empty() {
            self.remove_where(|field| nominated.contains(&field.name.to_ascii_lowercase()));
        }
    }

    /// Adds all of `other`'s fields after these.
    pub fn extend(&mut self, other: &Fields) {
        for line in other.kept_lines() {
            self.added.extend(other.typed(line));
        }
        if let Some(map) = &other.map {
            self.added
                .extend(map.iter().map(|(name, value)| (name.clone(), value.clone())));
        }
        self.added.extend_from_slice(&other.added);
        self.name_lengths.0 |= other.name_lengths.0;
        self.other_bytes += other.source.len() + other.other_bytes;
    }

    fn typed(&self, line: &Line) -> Option<(HeaderName, HeaderValue)> {
        let name = HeaderName::from_bytes(line.field(&self.source).name).ok()?;
        Some((name, self.value_of(line)?))
    }

    /// For HTTP/2. It is `None` if there are more fields, or a longer name, than a map can hold.
    pub fn into_header_map(self) -> Option<HeaderMap> {
        let mut map = match self.map {
            Some(map) => *map,
            None => self.map_of_lines()?,
        };
        for (name, value) in self.added {
            map.try_append(name, value).ok()?;
        }
        Some(map)
    }

    /// Like [`Self::into_header_map`], for a request that may have to be sent again.
    pub(crate) fn to_header_map_without(&self, omitted: &HeaderName) -> Option<HeaderMap> {
        let mut map = match &self.map {
            Some(map) => HeaderMap::clone(map),
            None => self.map_of_lines()?,
        };
        map.remove(omitted);
        for (name, value) in &self.added {
            if name != omitted {
                map.try_append(name, value.clone()).ok()?;
            }
        }
        Some(map)
    }

    /// With room for the added fields, and for one more.
    fn map_of_lines(&self) -> Option<HeaderMap> {
        let mut map = HeaderMap::try_with_capacity(self.lines.len() + self.added.len() + 1).ok()?;
        for line in self.kept_lines() {
            let (name, value) = self.typed(line)?;
            map.try_append(name, value).ok()?;
        }
        Some(map)
    }
}

impl From<HeaderMap> for Fields {
    fn from(map: HeaderMap) -> Self {
        let mut name_lengths = NameLengths::default();
        let mut other_bytes = 0;
        for (name, value) in &map {
            name_lengths.add(name.as_str().len());
            other_bytes += name.as_str().len() + value.len();
        }
        Self {
            map: Some(Box::new(map)),
            name_lengths,
            other_bytes,
            ..Self::default()
        }
    }
}

/// Unlike `str::parse`, it takes no sign.
pub(crate) fn decimal(digits: &[u8]) -> Option<u64> {
    if digits.is_empty() {
        return None;
    }
    let mut number: u64 = 0;
    for byte in digits {
        let digit = char::from(*byte).to_digit(10)?;
        number = number.checked_mul(10)?.checked_add(digit.into())?;
    }
    Some(number)
}
