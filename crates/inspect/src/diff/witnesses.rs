//! Texts that tell patterns apart: one for each set of patterns that some text matches together.

use std::collections::{BTreeSet, HashSet, VecDeque};

use regex_automata::{
    Anchored, MatchKind,
    hybrid::dfa::DFA,
    util::{start, syntax},
};

const MAX_STATES: usize = 20_000;
/// The plainest come first, so that examples are easy to read.
pub(super) const IN_PATHS: &str = "xabcdefghijklmnopqrstuvwyz0123456789/-_~ABCDEFGHIJKLMNOPQRSTUVWXYZ.!$&'()*+,;=:@%";
pub(super) const IN_VALUES: &str =
    "xabcdefghijklmnopqrstuvwyz0123456789/-_~ABCDEFGHIJKLMNOPQRSTUVWXYZ.!$&'()*+,;=:@%?#\"<>[\\]^`{|} ";

/// Each begins with `start`. `None` if the patterns have too many combinations.
///
/// It walks the automaton of all the patterns together, breadth first, so each text is among the shortest of its kind.
pub(super) fn witnesses(patterns: &BTreeSet<String>, start: &str, alphabet: &str) -> Option<Vec<String>> {
    let anchored: Vec<_> = patterns.iter().map(|pattern| format!("(?:{pattern})$")).collect();
    let config = DFA::config()
        .match_kind(MatchKind::All)
        .cache_capacity(64 << 20)
        .minimum_cache_clear_count(Some(0));
    let automaton = DFA::builder()
        .configure(config)
        .syntax(syntax::Config::new().unicode(false).utf8(false))
        .build_many(&anchored)
        .ok()?;
    let cache = &mut automaton.create_cache();
    let mut first = automaton
        .start_state(cache, &start::Config::new().anchored(Anchored::Yes))
        .ok()?;
    for byte in start.bytes() {
        first = automaton.next_state(cache, first, byte).ok()?;
    }
    let mut queue = VecDeque::from([(first, start.to_owned())]);
    let mut visited = HashSet::from([first]);
    let mut kinds = HashSet::new();
    let mut found = Vec::new();
    while let Some((state, text)) = queue.pop_front() {
        let end = automaton.next_eoi_state(cache, state).ok()?;
        let mut matched = BTreeSet::new();
        if end.is_match() {
            for at in 0..automaton.match_len(cache, end) {
                matched.insert(automaton.match_pattern(cache, end, at));
            }
        }
        if kinds.insert(matched) {
            found.push(text.clone());
        }
        for next in alphabet.bytes() {
            let state = automaton.next_state(cache, state, next).ok()?;
            if visited.insert(state) {
                queue.push_back((state, format!("{text}{}", char::from(next))));
            }
        }
        if visited.len() > MAX_STATES {
            return None;
        }
    }
    Some(found)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_one_text_that_only_one_pattern_takes_is_found() {
        let patterns = ["/v[0-9]/.+", "/v[0-8]/.+"].map(String::from).into();
        assert_eq!(
            super::witnesses(&patterns, "/", super::IN_PATHS).unwrap(),
            ["/", "/v0/x", "/v9/x"]
        );
    }
}
