//! Turns fields into the maps that h2 takes, and back.

use http::{HeaderMap, HeaderName};

use super::Fields;
use crate::names::Role;

impl Fields {
    /// It is `None` if there are more fields, or a longer name, than a map can hold.
    pub fn into_header_map(mut self) -> Option<HeaderMap> {
        let mut map = match self.0.map.take() {
            Some(map) => map,
            None => self.map_of_lines()?,
        };
        for (name, value) in self.0.added.drain(..) {
            map.try_append(name, value).ok()?;
        }
        Some(map)
    }

    /// Like [`Self::into_header_map`], for a request that may have to be sent again.
    pub(crate) fn to_header_map_without(&self, omitted: &HeaderName) -> Option<HeaderMap> {
        let mut map = self.map_of_lines()?;
        if !map.is_empty() {
            map.remove(omitted);
        }
        for (name, value) in self.typed_beyond_lines() {
            if name != omitted {
                map.try_append(name, value.clone()).ok()?;
            }
        }
        Some(map)
    }

    /// With room for all the other fields.
    fn map_of_lines(&self) -> Option<HeaderMap> {
        let mut map = HeaderMap::try_with_capacity(self.count()).ok()?;
        for line in self.kept_lines() {
            let (name, value) = self.typed(line)?;
            map.try_append(name, value).ok()?;
        }
        Some(map)
    }
}

impl From<HeaderMap> for Fields {
    fn from(map: HeaderMap) -> Self {
        let mut fields = Self::default();
        let storage = &mut *fields.0;
        for (name, value) in &map {
            let name = name.as_str().as_bytes();
            storage.names.add(name);
            storage.roles = storage.roles.with(Role::of(name));
            storage.other_bytes += name.len() + value.len();
        }
        storage.names.end_received();
        storage.map = Some(map);
        fields
    }
}
