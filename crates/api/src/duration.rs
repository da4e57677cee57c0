//! Gateway API durations (GEP-2257), such as `1m30s`.

use std::time::Duration;

pub const PATTERN: &str = "^([0-9]{1,5}(h|m|s|ms)){1,4}$";

pub fn parse(mut text: &str) -> Option<Duration> {
    let mut total = Duration::ZERO;
    for _ in 0..4 {
        let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        let count: u64 = digits.parse().ok().filter(|_| digits.len() <= 5)?;
        let (unit, millis) = [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000)]
            .into_iter()
            .find(|u| rest.starts_with(u.0))?;
        total += Duration::from_millis(count * millis);
        text = &rest[unit.len()..];
        if text.is_empty() {
            return Some(total);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adds_up_to_four_units() {
        assert_eq!(parse("1h2m3s4ms"), Some(Duration::from_millis(3_723_004)));
        assert_eq!(parse("0s"), Some(Duration::ZERO));
        for invalid in ["", "1", "s", "1.5s", "-1s", "1d", "100000s", "1s1s1s1s1s"] {
            assert_eq!(parse(invalid), None, "{invalid}");
        }
    }
}
