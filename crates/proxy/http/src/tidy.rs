//! The paths that a backend might take a request's path for.
//!
//! Servers differ in whether they merge slashes, decode `%2F` and drop `;` parameters, in the order in which they do
//! it, and in whether they resolve dot segments afterwards. So every combination is tried.

use std::collections::BTreeSet;

#[derive(Clone, Copy, PartialEq)]
enum Step {
    MergeSlashes,
    DecodeSlashes,
    DropParameters,
    ResolveDots,
}

const STEPS: [Step; 4] = [
    Step::MergeSlashes,
    Step::DecodeSlashes,
    Step::DropParameters,
    Step::ResolveDots,
];

/// Whether [`readings`] could find any. It is quick, and false for nearly every path.
pub fn is_untidy(path: &[u8]) -> bool {
    for (index, byte) in path.iter().enumerate() {
        let is_odd = match byte {
            b';' => true,
            b'/' => path.get(index + 1) == Some(&b'/'),
            b'%' => matches!(path[index..], [_, b'2', b'f' | b'F', ..]),
            _ => false,
        };
        if is_odd {
            return true;
        }
    }
    false
}

/// All that differ from `path`, which is normalised.
pub fn readings(path: &str) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    add_readings(path, &STEPS, &mut found);
    found
}

fn add_readings(path: &str, steps: &[Step], found: &mut BTreeSet<String>) {
    for &step in steps {
        let tidied = step.apply(path);
        if tidied != path {
            let others: Vec<_> = steps.iter().copied().filter(|other| *other != step).collect();
            add_readings(&tidied, &others, found);
            found.insert(tidied);
        }
    }
}

impl Step {
    fn apply(self, path: &str) -> String {
        match self {
            Self::MergeSlashes => {
                let mut merged = String::with_capacity(path.len());
                for character in path.chars() {
                    if character != '/' || !merged.ends_with('/') {
                        merged.push(character);
                    }
                }
                merged
            }
            Self::DecodeSlashes => path.replace("%2F", "/").replace("%2f", "/"),
            Self::DropParameters => {
                let names = path
                    .split('/')
                    .map(|segment| segment.split(';').next().unwrap_or_default());
                names.collect::<Vec<_>>().join("/")
            }
            Self::ResolveDots => portico_ir::path::normalize(path).unwrap_or(path.into()).into_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_tidying_is_found_alone_and_with_the_others() {
        for path in [
            "//admin",
            "/x/..%2Fadmin",
            "/x/..;/admin",
            "/admin;v=1",
            "/%2fadmin",
            "/;a/admin",
            "/x//..%2fadmin",
            "/x/..;a%2F/admin",
        ] {
            assert!(is_untidy(path.as_bytes()), "{path}");
            assert!(readings(path).contains("/admin"), "{path}: {:?}", readings(path));
        }
    }

    #[test]
    fn a_tidy_path_has_no_other_reading() {
        for path in ["/", "/a/b/", "/a%252Fb", "/a%20b", "/a%3Bb", "/a%2"] {
            assert!(!is_untidy(path.as_bytes()), "{path}");
            assert!(readings(path).is_empty(), "{path}");
        }
    }
}
