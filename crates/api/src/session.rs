//! Session persistence, for a rule or for a backend, in the spellings of both v1.6 and v1.7.

use serde::Deserialize;

use crate::Name;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SessionPersistence {
    #[serde(rename = "type")]
    pub kind: SessionType,
    pub absolute_timeout: Option<Name>,
    #[serde(alias = "cookieConfig")]
    pub cookie: Cookie,
    header: Header,
    session_name: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cookie {
    name: Option<Name>,
    pub path: Option<Name>,
    pub lifetime_type: CookieLifetime,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
struct Header {
    name: Option<Name>,
}

open_enum!(
    #[derive(Default)]
    SessionType {
        #[default]
        Cookie,
        Header
    }
);
open_enum!(
    #[derive(Default)]
    CookieLifetime {
        #[default]
        Session,
        Permanent
    }
);

impl SessionPersistence {
    /// The name of the cookie or the header, and the field that gives it.
    pub fn name(&self) -> Option<(&'static str, &Name)> {
        let fields = [
            ("cookie.name", &self.cookie.name),
            ("header.name", &self.header.name),
            ("sessionName", &self.session_name),
        ];
        fields
            .into_iter()
            .find_map(|(field, name)| Some((field, name.as_ref()?)))
    }
}
