//! What the API server has of an object's status. One is kept for every route, so it is packed.

use std::cell::RefCell;

use portico_reconcile::Meta;
use serde_json::Value;
use zstd::bulk::{Compressor, Decompressor};

/// The words of a healthy route's status. Any other status packs less well, and is none the worse for it.
const DICTIONARY: &[u8] = br#"{"parents":[{"conditions":[{"lastTransitionTime":"2026-01-01T00:00:00Z","message":"Accepted by Portico","observedGeneration":1,"reason":"Accepted","status":"True","type":"Accepted"},{"lastTransitionTime":"2026-01-01T00:00:00Z","message":"All references are resolved","observedGeneration":1,"reason":"ResolvedRefs","status":"True","type":"ResolvedRefs"},{"lastTransitionTime":"2026-01-01T00:00:00Z","message":"Every ready proxy serves this generation","observedGeneration":1,"reason":"Live","status":"True","type":"portico.dev/Live"}],"controllerName":"portico.dev/gateway","parentRef":{"group":"gateway.networking.k8s.io","kind":"Gateway","name":"","namespace":"","sectionName":""}}]}"#;

thread_local! {
    static PACKER: RefCell<Option<Compressor<'static>>> = Compressor::with_dictionary(1, DICTIONARY).ok().into();
    static UNPACKER: RefCell<Option<Decompressor<'static>>> = Decompressor::with_dictionary(DICTIONARY).ok().into();
}

#[derive(Clone)]
pub(crate) struct Stored {
    pub(super) version: &'static str,
    pub(super) uid: Box<str>,
    pub(super) resource_version: Box<str>,
    /// Whether the text of its `Programmed` condition is ours, and not that of a controller that has taken over.
    pub(super) has_our_programmed: bool,
    /// With its length as text.
    status: (Box<[u8]>, usize),
}

/// A watch keeps only our own records of managed fields.
fn has_our_programmed(meta: &Meta) -> bool {
    const MESSAGE: &str = r#"/f:status/f:conditions/k:{"type":"Programmed"}/f:message"#;
    let records = meta.managed_fields.iter().flatten();
    records
        .filter_map(|record| record.fields_v1.as_ref())
        .any(|fields| fields.0.pointer(MESSAGE).is_some())
}

impl Stored {
    pub fn new(version: &'static str, object: &Value) -> Self {
        let meta = Meta::of(object);
        let text = object.get("status").unwrap_or(&Value::Null).to_string();
        let packed = PACKER
            .with_borrow_mut(|packer| packer.as_mut()?.compress(text.as_bytes()).ok())
            .unwrap_or_default();
        Self {
            version,
            uid: meta.uid().into(),
            resource_version: meta.resource_version.as_deref().unwrap_or_default().into(),
            has_our_programmed: has_our_programmed(&meta),
            status: (packed[..].into(), text.len()),
        }
    }

    pub(super) fn status(&self) -> Option<Value> {
        let (packed, length) = &self.status;
        let text = UNPACKER.with_borrow_mut(|unpacker| unpacker.as_mut()?.decompress(packed, *length).ok())?;
        serde_json::from_slice(&text).ok()
    }
}
