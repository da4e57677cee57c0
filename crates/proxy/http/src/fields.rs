//! A message's header or trailer fields.
//!
//! Those that came over HTTP/1 stay in the bytes that they came in, and those that came over HTTP/2 in the map that h2
//! made. Edits are a short overlay: a mark on each line that is removed, and a list of the fields that are added. Names
//! are compared without regard to case.

mod line;
mod maps;
mod name_filter;
mod recent_names;
mod storage;

use std::{
    borrow::Cow,
    collections::{BTreeMap, btree_map::Entry},
    iter,
};

use bytes::Bytes;
use either::Either;
use foldhash::HashSet;
use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE},
};

pub(crate) use self::line::{range_within, widen};
pub use self::storage::free_spare_fields;
use self::{line::Line, name_filter::NameFilter, storage::LazyStorage};
use crate::names::{Role, Roles, is_same_for_cgi};

/// What a field takes in a map, apart from its text.
const FIELD_OVERHEAD: usize = 160;

#[derive(Clone, Default)]
pub struct Fields(LazyStorage);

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

/// The places of an HTTP/1 message's fields, before the bytes that hold them have been taken from the input.
pub(crate) struct Index(Fields);

impl Index {
    /// The names and the values are slices of `input`.
    pub fn new(input: &[u8], parsed: &[httparse::Header<'_>]) -> Self {
        let mut fields = Fields::default();
        let storage = &mut *fields.0;
        // As local values, these two stay in registers.
        let mut names = NameFilter::EMPTY;
        let mut roles = Roles::NONE;
        storage.lines.reserve_exact(parsed.len());
        for header in parsed {
            let field = Field {
                name: header.name.as_bytes(),
                value: header.value,
            };
            let line = Line::within(input, field);
            names.add(field.name);
            roles = roles.with(line.role);
            storage.lines.push(line);
        }
        names.end_received();
        storage.names = names;
        storage.roles = roles;
        Self(fields)
    }

    /// `source` begins where the input did.
    pub fn over(mut self, source: Bytes) -> Fields {
        self.0.0.source = source;
        self.0
    }
}

impl Fields {
    /// With the names as they came, and those that were added in lower case.
    pub fn iter(&self) -> impl Iterator<Item = Field<'_>> {
        let added = self.0.added.iter().map(|(name, value)| Field::of(name, value));
        self.iter_received().chain(added)
    }

    /// The bytes that an HTTP/1 message came in.
    pub(crate) fn source(&self) -> &[u8] {
        &self.0.source
    }

    /// Visits the fields that are not lines. One that has replaced a line takes over its spelling.
    pub(crate) fn visit_beyond_lines(&self, mut visit: impl FnMut(Field<'_>)) {
        if let Some(map) = &self.0.map {
            for (name, value) in map {
                visit(Field::of(name, value));
            }
        }
        for (name, value) in &self.0.added {
            let mut field = Field::of(name, value);
            if !self.0.lines.is_empty() && self.0.names.may_have_received(field.name) {
                field.name = self.spelling(field.name).unwrap_or(field.name);
            }
            visit(field);
        }
    }

    /// If it is false, no field has any of these roles.
    pub(crate) fn may_have(&self, roles: Roles) -> bool {
        self.0.roles.overlaps(roles) || !self.0.added.is_empty()
    }

    /// The role and the value of each line that has one of these roles.
    pub(crate) fn lines_with(&self, roles: Roles) -> impl Iterator<Item = (Role, &[u8])> {
        let lines = self.kept_lines().filter(move |line| roles.contains(line.role));
        lines.map(|line| (line.role, line.field(&self.0.source).value))
    }

    fn iter_received(&self) -> impl Iterator<Item = Field<'_>> {
        match &self.0.map {
            None => Either::Left(self.kept_lines().map(|line| line.field(&self.0.source))),
            Some(map) => Either::Right(map.iter().map(|(name, value)| Field::of(name, value))),
        }
    }

    /// How an HTTP/1 peer wrote this lower-case name, if it did.
    pub(crate) fn spelling(&self, name: &[u8]) -> Option<&[u8]> {
        let line = self.0.lines.iter().find(|line| line.is_named(&self.0.source, name))?;
        Some(line.field(&self.0.source).name)
    }

    pub(crate) fn kept_lines(&self) -> impl DoubleEndedIterator<Item = &Line> {
        self.0.lines.iter().filter(|line| !line.is_removed)
    }

    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    /// Removed lines count too.
    fn count(&self) -> usize {
        self.0.lines.len() + self.0.added.len() + self.0.map.as_ref().map_or(0, HeaderMap::len)
    }

    /// About how much memory they take, at most, in either version of HTTP.
    pub fn footprint(&self) -> usize {
        self.0.source.len() + self.0.other_bytes + FIELD_OVERHEAD * self.count()
    }

    #[inline]
    pub fn get_all<'a>(&'a self, name: &HeaderName) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        let text = name.as_str().as_bytes();
        if !self.0.names.may_have(text) {
            return Either::Left(iter::empty());
        }
        let received = match &self.0.map {
            None => {
                let lines = self
                    .kept_lines()
                    .filter(move |line| line.is_named(&self.0.source, text));
                Either::Left(lines.map(|line| line.field(&self.0.source).value))
            }
            Some(map) => Either::Right(map.get_all(name).into_iter().map(HeaderValue::as_bytes)),
        };
        let added = self.0.added.iter().filter(move |(added, _)| added == name);
        Either::Right(received.chain(added.map(|(_, value)| value.as_bytes())))
    }

    /// The first value. Inlined, the lookup of a known name that is absent is the test of one bit.
    #[inline(always)]
    pub fn get(&self, name: &HeaderName) -> Option<&[u8]> {
        let text = name.as_str().as_bytes();
        if !self.0.names.may_have(text) {
            return None;
        }
        self.find(name, text)
    }

    /// `text` is the name's own, which the caller mostly has as a constant.
    #[inline(never)]
    fn find(&self, name: &HeaderName, text: &[u8]) -> Option<&[u8]> {
        if !self.0.names.may_have_received(text) {
            return self.first_added(name).map(HeaderValue::as_bytes);
        }
        match self.first_line(text) {
            Some(line) => Some(line.field(&self.0.source).value),
            None => self.first_value(name).map(HeaderValue::as_bytes),
        }
    }

    fn first_line(&self, name: &[u8]) -> Option<&Line> {
        self.kept_lines().find(|line| line.is_named(&self.0.source, name))
    }

    /// Among the fields that are not lines.
    fn first_value(&self, name: &HeaderName) -> Option<&HeaderValue> {
        if let Some(map) = &self.0.map
            && let Some(value) = map.get(name)
        {
            return Some(value);
        }
        self.first_added(name)
    }

    fn first_added(&self, name: &HeaderName) -> Option<&HeaderValue> {
        let (_, value) = self.0.added.iter().find(|(added, _)| added == name)?;
        Some(value)
    }

    pub(crate) fn has_several(&self, name: &HeaderName) -> bool {
        self.0.names.may_have_several(name.as_ref()) && self.get_all(name).nth(1).is_some()
    }

    /// The value, unless there are several.
    pub fn get_only(&self, name: &HeaderName) -> Option<&[u8]> {
        if !self.0.names.may_have_several(name.as_ref()) {
            return self.get(name);
        }
        let mut values = self.get_all(name);
        match (values.next(), values.next()) {
            (Some(only), None) => Some(only),
            _ => None,
        }
    }

    /// The first value, as one that can outlive an edit. It shares the head's bytes.
    pub fn get_shared(&self, name: &HeaderName) -> Option<HeaderValue> {
        if !self.0.names.may_have(name.as_ref()) {
            return None;
        }
        match self.first_line(name.as_ref()) {
            Some(line) => self.value_of(line),
            None => self.first_value(name).cloned(),
        }
    }

    fn value_of(&self, line: &Line) -> Option<HeaderValue> {
        HeaderValue::from_maybe_shared(self.0.source.slice(widen(&line.value))).ok()
    }

    #[inline(always)]
    pub fn contains(&self, name: &HeaderName) -> bool {
        self.get(name).is_some()
    }

    /// All of a name's values as one, with `separator` between them.
    pub fn joined(&self, name: &HeaderName, separator: &[u8]) -> Option<Cow<'_, [u8]>> {
        let mut joined = Cow::Borrowed(self.get(name)?);
        if !self.0.names.may_have_several(name.as_ref()) {
            return Some(joined);
        }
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
        self.0.names.may_have(name.as_ref()) && self.find_token(name, token).is_some()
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
        let storage = &mut *self.0;
        let text = name.as_str().as_bytes();
        storage.names.add(text);
        storage.other_bytes += text.len() + value.len();
        storage.added.push((name.clone(), value));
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

    #[inline(always)]
    pub fn remove(&mut self, name: &HeaderName) {
        if self.0.names.may_have(name.as_ref()) {
            self.remove_present(name);
        }
    }

    #[inline(never)]
    fn remove_present(&mut self, name: &HeaderName) {
        let storage = &mut *self.0;
        if let Some(map) = &mut storage.map {
            map.remove(name);
        }
        for line in &mut storage.lines {
            if line.is_named(&storage.source, name.as_ref()) {
                line.is_removed = true;
            }
        }
        storage.added.retain(|(added, _)| added != name);
    }

    /// Removes the name in each spelling that CGI takes for it.
    pub fn remove_every_spelling(&mut self, name: &HeaderName) {
        if self.0.names.may_have(name.as_ref()) {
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
        if self.0.names.may_have(name) {
            self.remove_where(is_twin);
        }
    }

    pub fn remove_where(&mut self, is_unwanted: impl Fn(Field<'_>) -> bool) {
        let storage = &mut *self.0;
        for line in &mut storage.lines {
            if is_unwanted(line.field(&storage.source)) {
                line.is_removed = true;
            }
        }
        self.remove_beyond_lines(is_unwanted);
    }

    pub(crate) fn remove_roles(&mut self, roles: Roles) {
        if !self.may_have(roles) {
            return;
        }
        for line in &mut self.0.lines {
            if roles.contains(line.role) {
                line.is_removed = true;
            }
        }
        self.remove_beyond_lines(|field| roles.contains(Role::of(field.name)));
    }

    fn remove_beyond_lines(&mut self, is_unwanted: impl Fn(Field<'_>) -> bool) {
        let storage = &mut *self.0;
        // A map cannot lose one of a name's values, so its fields move to the list.
        if let Some(map) = &storage.map
            && map.iter().any(|(name, value)| is_unwanted(Field::of(name, value)))
        {
            let received = map.iter().map(|(name, value)| (name.clone(), value.clone()));
            storage.added.splice(..0, received);
            storage.map = None;
        }
        storage
            .added
            .retain(|(name, value)| !is_unwanted(Field::of(name, value)));
    }

    /// Removes the further fields that `Connection` declares hop-by-hop.
    pub(crate) fn remove_nominated(&mut self) {
        if self.get_only(&CONNECTION) == Some(b"keep-alive") {
            return;
        }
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
        if other.0.is_unused() {
            return;
        }
        for (name, value) in other.kept_lines().filter_map(|line| other.typed(line)) {
            self.append(&name, value);
        }
        for (name, value) in other.typed_beyond_lines() {
            self.append(name, value.clone());
        }
        // The values keep it alive.
        self.0.other_bytes += other.0.source.len();
    }

    fn typed(&self, line: &Line) -> Option<(HeaderName, HeaderValue)> {
        let name = recent_names::name_of(line.field(&self.0.source).name)?;
        Some((name, self.value_of(line)?))
    }

    fn typed_beyond_lines(&self) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
        let added = self.0.added.iter().map(|(name, value)| (name, value));
        self.0.map.iter().flatten().chain(added)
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
