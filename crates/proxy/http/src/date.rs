//! The value for a response that has no `Date`.

use std::{
    cell::RefCell,
    time::{SystemTime, UNIX_EPOCH},
};

use http::HeaderValue;

struct Formatted {
    second: u64,
    value: HeaderValue,
}

thread_local! {
    static LATEST: RefCell<Formatted> =
        const { RefCell::new(Formatted { second: u64::MAX, value: HeaderValue::from_static("") }) };
}

/// It is formatted once a second.
pub(crate) fn now() -> HeaderValue {
    let now = SystemTime::now().max(UNIX_EPOCH);
    let second = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    LATEST.with_borrow_mut(|latest| {
        if latest.second != second
            && let Ok(value) = httpdate::fmt_http_date(now).try_into()
        {
            *latest = Formatted { second, value };
        }
        latest.value.clone()
    })
}
