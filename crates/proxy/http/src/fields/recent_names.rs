//! The names that this thread has lately made for HTTP/2. Most messages have the same few, and making one costs a pass
//! over its text and often an allocation.

use std::cell::RefCell;

use http::HeaderName;

const SLOTS: usize = 128;
const LONGEST: usize = 32;

struct Recent {
    spelling: [u8; LONGEST],
    length: usize,
    name: HeaderName,
}

thread_local! {
    static RECENT: RefCell<[Option<Recent>; SLOTS]> = const { RefCell::new([const { None }; SLOTS]) };
}

/// It is `None` if no map can hold the name.
pub(super) fn name_of(spelling: &[u8]) -> Option<HeaderName> {
    let length = spelling.len();
    if length > LONGEST {
        return HeaderName::from_bytes(spelling).ok();
    }
    let [first, last] = [spelling.first()?, spelling.last()?].map(|byte| usize::from(*byte));
    RECENT.with_borrow_mut(|all| {
        let slot = &mut all[(length * 31 + first * 7 + last) % SLOTS];
        if let Some(recent) = slot
            && recent.spelling[..recent.length] == *spelling
        {
            return Some(recent.name.clone());
        }
        let name = HeaderName::from_bytes(spelling).ok()?;
        let recent = slot.insert(Recent {
            spelling: [0; LONGEST],
            length,
            name: name.clone(),
        });
        recent.spelling[..length].copy_from_slice(spelling);
        Some(name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_share_a_slot_are_told_apart() {
        let long = "X".repeat(LONGEST + 1);
        for spelling in ["X-One-Id", "X-Two-Id", "X-Two-Id", "X-One-Id", &long] {
            assert_eq!(name_of(spelling.as_bytes()).unwrap(), spelling.to_lowercase().as_str());
        }
    }
}
