//! Shares the names that thousands of objects repeat, such as a namespace or a Gateway.

use std::{cell::RefCell, fmt};

use serde::{Deserialize, Deserializer, de::Visitor};

use crate::Name;

const SLOTS: usize = 1024;
const LONGEST: usize = 128;

thread_local! {
    /// A name takes the place of any other in its slot, so this never grows.
    static RECENT: RefCell<Vec<Option<Name>>> = RefCell::new(vec![None; SLOTS]);
}

pub fn share(text: &str) -> Name {
    if text.len() > LONGEST {
        return text.into();
    }
    let slot = text
        .bytes()
        .fold(0_usize, |hash, byte| hash.wrapping_mul(33) ^ usize::from(byte))
        % SLOTS;
    RECENT.with_borrow_mut(|recent| {
        if let Some(known) = &recent[slot]
            && **known == *text
        {
            return known.clone();
        }
        let name = Name::from(text);
        recent[slot] = Some(name.clone());
        name
    })
}

struct Shared(Name);

impl<'de> Deserialize<'de> for Shared {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;
        impl Visitor<'_> for Text {
            type Value = Shared;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_str<E>(self, text: &str) -> Result<Shared, E> {
                Ok(Shared(share(text)))
            }
        }
        deserializer.deserialize_str(Text)
    }
}

/// For `deserialize_with`.
pub fn shared<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Name, D::Error> {
    Shared::deserialize(deserializer).map(|shared| shared.0)
}

pub fn shared_option<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Name>, D::Error> {
    Ok(Option::<Shared>::deserialize(deserializer)?.map(|shared| shared.0))
}
