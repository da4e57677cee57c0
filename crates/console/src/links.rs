//! The URL of each object.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use portico_api::{Kind, NamespacedName, ObjectKey};

pub(crate) const OBJECTS: &str = "/objects/";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// `/objects/KIND/NAMESPACE/NAME`, without the namespace for a kind that has none.
pub(crate) fn url_of(key: &ObjectKey) -> String {
    let mut url = format!("{OBJECTS}{}", key.kind);
    for part in [&key.name.namespace, &key.name.name] {
        if !part.is_empty() {
            url += &format!("/{}", utf8_percent_encode(part, ESCAPED));
        }
    }
    url
}

pub(crate) fn object_at(path: &str) -> Option<ObjectKey> {
    let segments = path.strip_prefix(OBJECTS)?.split('/');
    let parts: Vec<_> = segments
        .map(|part| percent_decode_str(part).decode_utf8_lossy())
        .collect();
    let (kind, name) = match &parts[..] {
        [kind, name] => (kind, NamespacedName::new("", &**name)),
        [kind, namespace, name] => (kind, NamespacedName::new(&**namespace, &**name)),
        _ => return None,
    };
    Some(name.of_kind(kind_named(kind)?))
}

/// The opposite of an [`ObjectKey`]'s `Display`.
pub(crate) fn object_named(text: &str) -> Option<ObjectKey> {
    let (kind, name) = text.split_once(' ')?;
    let (namespace, name) = name.split_once('/').unwrap_or(("", name));
    Some(NamespacedName::new(namespace, name).of_kind(kind_named(kind)?))
}

pub(crate) fn kind_named(name: &str) -> Option<Kind> {
    let mut kinds = Kind::ALL.into_iter().chain([Kind::Pod]);
    kinds.find(|kind| kind.name().eq_ignore_ascii_case(name))
}
