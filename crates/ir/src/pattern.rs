//! Regular expressions. The translator and the proxy compile them here, so they agree on which are valid.

use regex::bytes::{Regex, RegexBuilder};
use regex_automata::{meta, util::syntax};

const MAX_COMPILED_BYTES: usize = 256 << 10;
/// What even the simplest pattern takes once it is in use.
const OVERHEAD_BYTES: usize = 8 << 10;

/// Compiles a pattern that must match the whole text. As in RE2, `\w`, `\d` and `\s` are ASCII classes.
pub fn compile(pattern: &str) -> Result<Regex, String> {
    let build = |pattern: &str| {
        let built = RegexBuilder::new(pattern)
            .unicode(false)
            .size_limit(MAX_COMPILED_BYTES)
            .dfa_size_limit(MAX_COMPILED_BYTES)
            .build();
        built.map_err(|error| {
            let text = error.to_string();
            text.lines()
                .last()
                .unwrap_or_default()
                .trim_start_matches("error: ")
                .to_owned()
        })
    };
    // Checked alone first, or `a)|(b` would escape the anchors.
    build(pattern)?;
    build(&anchored(pattern))
}

fn anchored(pattern: &str) -> String {
    format!("^(?:{pattern})$")
}

/// The memory that a valid pattern takes. Only the engine behind [`Regex`] can tell.
pub fn footprint(pattern: &str) -> Result<usize, String> {
    compile(pattern)?;
    let engine = meta::Regex::builder()
        .syntax(syntax::Config::new().unicode(false).utf8(false))
        .configure(meta::Config::new().utf8_empty(false))
        .build(&anchored(pattern))
        .map_err(|error| error.to_string())?;
    Ok(OVERHEAD_BYTES + engine.memory_usage())
}

#[cfg(test)]
mod tests {
    use super::compile;

    #[test]
    fn patterns_match_the_whole_text() {
        let regex = compile("/a|/b").unwrap();
        assert!(regex.is_match(b"/b") && !regex.is_match(b"/a/x") && !regex.is_match(b"/x/b"));
    }

    #[test]
    fn broken_and_huge_patterns_are_refused() {
        assert_eq!(compile("/v(1").unwrap_err(), "unclosed group");
        assert!(compile("a)|(b").is_err());
        assert!(compile("(a{1000}){1000}").unwrap_err().contains("size limit"));
    }
}
