//! A user's text inside a message.

use std::fmt::{self, Write};

/// In quotes, on one line, and with no escape sequences. What cannot be seen is told in words.
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_line_break = |c| matches!(c, '\n' | '\r');
        f.write_char('"')?;
        for c in self.0.trim_end_matches(is_line_break).chars() {
            f.write_char(if c.is_control() { ' ' } else { c })?;
        }
        f.write_char('"')?;
        if self.0.contains(is_line_break) {
            f.write_str(" (with a line break)")?;
        } else if self.0.contains(char::is_control) {
            f.write_str(" (with a control character)")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_seen_is_told_in_words() {
        assert_eq!(Quoted(r"it's \d").to_string(), r#""it's \d""#);
        assert_eq!(
            Quoted("10.0.0.0/8\n").to_string(),
            r#""10.0.0.0/8" (with a line break)"#
        );
        assert_eq!(Quoted("a\x1b[2J").to_string(), r#""a [2J" (with a control character)"#);
    }
}
