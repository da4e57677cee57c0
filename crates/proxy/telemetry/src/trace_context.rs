//! W3C Trace Context, and the choice of what is sampled.

use http::HeaderName;
use portico_http::Fields;
use portico_ir::{Fraction, Tracing};

static TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
static TRACESTATE: HeaderName = HeaderName::from_static("tracestate");

#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub trace: u128,
    pub id: u64,
    pub parent: Option<u64>,
    pub is_sampled: bool,
    /// Whether the caller has said that the trace's ID is random, which samplers further on rely on.
    is_random: bool,
}

impl Span {
    pub fn begin(request: &Fields, settings: &Tracing) -> Self {
        let caller = request.get_only(&TRACEPARENT).and_then(parse);
        let is_sampled = match (caller, &settings.details) {
            (Some(caller), None) if settings.follows_caller => caller.is_sampled,
            (Some(caller), Some(details)) if settings.follows_caller => {
                caller.is_sampled && draw(details.caller_sampling)
            }
            (_, None) => fastrand::u32(..settings.sample_one_in.max(1)) == 0,
            (_, Some(details)) => draw(details.sampling),
        };
        Self {
            trace: caller.map_or_else(|| fastrand::u128(1..), |caller| caller.trace),
            id: fastrand::u64(1..),
            parent: caller.map(|caller| caller.id),
            is_sampled,
            is_random: caller.is_some_and(|caller| caller.is_random),
        }
    }

    /// Makes this span the backend's parent.
    pub fn propagate(&self, request: &mut Fields) {
        let text = format!(
            "00-{:032x}-{:016x}-{:02x}",
            self.trace,
            self.id,
            u8::from(self.is_sampled) | u8::from(self.is_random) << 1
        );
        if let Ok(value) = text.parse() {
            request.set(&TRACEPARENT, value);
        }
        // It belongs to a trace that has not been followed.
        if self.parent.is_none() {
            request.remove(&TRACESTATE);
        }
    }
}

fn draw(chance: Fraction) -> bool {
    fastrand::u32(..chance.denominator.max(1)) < chance.numerator
}

fn parse(traceparent: &[u8]) -> Option<Span> {
    let mut parts = str::from_utf8(traceparent).ok()?.split('-');
    let version = hex(parts.next()?, 2)?;
    let trace = hex(parts.next()?, 32)?;
    let id = hex(parts.next()?, 16)? as u64;
    let flags = hex(parts.next()?, 2)?;
    // A later version may add parts.
    let has_stray_part = version == 0 && parts.next().is_some();
    if trace == 0 || id == 0 || version == 0xff || has_stray_part {
        return None;
    }
    Some(Span {
        trace,
        id,
        parent: None,
        is_sampled: flags & 1 != 0,
        is_random: flags & 2 != 0,
    })
}

/// A number of exactly so many digits, in lower case.
fn hex(text: &str, digits: usize) -> Option<u128> {
    if text.len() != digits || !text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
        return None;
    }
    u128::from_str_radix(text, 16).ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_well_formed_parent_is_followed() {
        let trace = "a".repeat(32);
        let id = "b".repeat(16);
        let sampled = |text: String| super::parse(text.as_bytes()).map(|span| span.is_sampled);
        assert_eq!(sampled(format!("00-{trace}-{id}-03")), Some(true));
        assert_eq!(sampled(format!("01-{trace}-{id}-00-more")), Some(false));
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
