//! The names and labels of generated objects.

use portico_api::NamespacedName;

/// Marks an object as ours, and selects a Gateway's pods. Its value is the objects' name.
pub(crate) const PROXY_LABEL: &str = "portico.dev/proxy";
/// The annotation with the class that an object was made for.
pub(super) const CLASS: &str = "portico.dev/class";

const MAX_LABEL: usize = 63;

/// A name that a Service may have. Hashed names end differently from plain ones, so the two cannot meet.
pub(crate) fn of_objects(gateway: &NamespacedName) -> NamespacedName {
    let name = &*gateway.name;
    let plain = format!("{name}-portico");
    let is_valid =
        plain.len() <= MAX_LABEL && !name.contains('.') && name.starts_with(|c: char| c.is_ascii_lowercase());
    let hashed = || {
        let readable = name
            .trim_start_matches(|c: char| !c.is_ascii_lowercase())
            .replace('.', "-");
        format!(
            "{:.38}-portico-{:016x}",
            readable,
            portico_ir::digest(name.as_bytes()) as u64
        )
        .trim_start_matches('-')
        .to_owned()
    };
    NamespacedName::new(gateway.namespace.clone(), if is_valid { plain } else { hashed() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_valid_and_distinct() {
        let long = "a".repeat(252);
        let gateways = [
            "edge",
            "a.b",
            "a-b",
            "1a",
            "2a",
            "123",
            &format!("{long}a"),
            &format!("{long}b"),
        ];
        let names = gateways.map(|name| of_objects(&NamespacedName::new("ns", name)).name);
        assert_eq!(&*names[0], "edge-portico");
        for (at, name) in names.iter().enumerate() {
            assert!(
                name.len() <= MAX_LABEL && name.starts_with(char::is_lowercase) && !name.contains('.'),
                "{name}"
            );
            assert!(!names[..at].contains(name), "{name}");
        }
    }
}
