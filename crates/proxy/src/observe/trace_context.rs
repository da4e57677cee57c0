//! W3C Trace Context, and the choice of what is sampled.

use http::{HeaderMap, HeaderName};
use portico_ir::Tracing;

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");

#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub trace: u128,
    pub id: u64,
    pub parent: Option<u64>,
    pub is_sampled: bool,
}

impl Span {
    pub fn begin(headers: &HeaderMap, tracing: &Tracing) -> Self {
        let mut given = headers.get_all(TRACEPARENT).iter();
        let caller = given
            .next()
            .filter(|_| given.next().is_none())
            .and_then(|value| parse(value.to_str().ok()?));
        let callers_choice = caller
            .filter(|_| tracing.follows_caller)
            .map(|caller| caller.is_sampled);
        Self {
            trace: caller.map_or_else(|| fastrand::u128(1..), |caller| caller.trace),
            id: fastrand::u64(1..),
            parent: caller.map(|caller| caller.id),
            is_sampled: callers_choice.unwrap_or_else(|| fastrand::u32(..tracing.sample_one_in.max(1)) == 0),
        }
    }

    pub fn propagate(&self, headers: &mut HeaderMap) {
        if let Ok(value) = format!(
            "00-{:032x}-{:016x}-{:02x}",
            self.trace,
            self.id,
            u8::from(self.is_sampled)
        )
        .parse()
        {
            headers.insert(TRACEPARENT, value);
        }
        if self.parent.is_none() {
            headers.remove("tracestate");
        }
    }
}

fn parse(text: &str) -> Option<Span> {
    let mut fields = text.split('-');
    let mut next = |digits: usize| {
        let is_hex =
            |field: &&str| field.len() == digits && field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        u128::from_str_radix(fields.next().filter(is_hex)?, 16).ok()
    };
    let (version, trace, id, flags) = (next(2)?, next(32)?, next(16)? as u64, next(2)?);
    // A later version may add fields.
    let is_valid = trace != 0 && id != 0 && version != 0xff && (version != 0 || fields.next().is_none());
    is_valid.then_some(Span {
        trace,
        id,
        parent: None,
        is_sampled: flags & 1 == 1,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_well_formed_parent_is_followed() {
        let (trace, id) = ("a".repeat(32), "b".repeat(16));
        let sampled = |text: String| super::parse(&text).map(|span| span.is_sampled);
        assert_eq!(
            [
                sampled(format!("00-{trace}-{id}-03")),
                sampled(format!("01-{trace}-{id}-00-more"))
            ],
            [Some(true), Some(false)]
        );
        for broken in [
            format!("00-{trace}-{id}-01-more"),
            format!("ff-{trace}-{id}-01"),
            format!("00-{:032}-{id}-01", 0),
            format!("00-{trace}-{id}-+1"),
            format!("00-{}-{id}-01", trace.to_uppercase()),
        ] {
            assert_eq!(sampled(broken), None);
        }
    }
}
