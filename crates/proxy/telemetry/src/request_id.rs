//! The ID by which a request is found in the proxy's log, and in its backend's.

use std::cell::RefCell;

use bytes::BytesMut;
use http::{HeaderName, HeaderValue};
use portico_http::Fields;

pub(crate) static X_REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const MAX_BYTES: usize = 128;
const BLOCK_BYTES: usize = 1 << 10;

/// One thread's.
#[derive(Default)]
pub(crate) struct RequestIds {
    /// Many IDs share one allocation. A client's own is copied here too, or it would keep its whole head alive.
    block: RefCell<BytesMut>,
}

impl RequestIds {
    /// The client's own if that is fit for a log, or else a new one.
    pub fn of(&self, request: &Fields) -> HeaderValue {
        let block = &mut *self.block.borrow_mut();
        if block.capacity() < MAX_BYTES {
            block.reserve(BLOCK_BYTES);
        }
        match request.get(&X_REQUEST_ID) {
            Some(given) if is_fit(given) => block.extend_from_slice(given),
            _ => block.extend_from_slice(&new_id()),
        }
        let mut id = HeaderValue::from_maybe_shared(block.split().freeze()).unwrap_or(HeaderValue::from_static("0"));
        // This keeps it out of HTTP/2's tables for header compression, where it would push out what does recur.
        id.set_sensitive(true);
        id
    }
}

fn new_id() -> [u8; 32] {
    let mut digits = [0; 32];
    // It fails only for another length.
    let _ = hex::encode_to_slice(fastrand::u128(..).to_ne_bytes(), &mut digits);
    digits
}

fn is_fit(id: &[u8]) -> bool {
    (1..=MAX_BYTES).contains(&id.len()) && id.iter().all(u8::is_ascii_graphic)
}
