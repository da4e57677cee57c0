//! Which requests may switch protocols, and whether a backend has switched to one that was offered.

use http::{
    HeaderValue, Version,
    header::{CONNECTION, UPGRADE},
};
use portico_ir::{self as ir, Name};

use crate::{Error, Fields, RequestHead, ResponseHead};

/// A client's offer to switch protocols.
pub struct Offer {
    /// The list in `Upgrade`.
    protocols: Vec<u8>,
    connection: HeaderValue,
    has_body: bool,
}

impl Offer {
    pub(crate) fn of(head: &RequestHead, has_body: bool) -> Option<Self> {
        // h2 refuses these fields from a client, so a request of HTTP/2 has them only for a WebSocket.
        if head.version == Version::HTTP_10 {
            return None;
        }
        Some(Self {
            protocols: head.fields.joined(&UPGRADE, b",")?.into_owned(),
            connection: connection_option(&head.fields)?,
            has_body,
        })
    }

    /// Puts the offer back into the request, with WebSocket and the `listed` protocols only.
    ///
    /// If it has none of those, the request goes on as an ordinary one.
    pub fn restore(&self, listed: &[Name], fields: &mut Fields) {
        self.restore_if(|protocol| self.allows(protocol, listed), fields);
    }

    /// The same with any protocol that carries no HTTP, for a hop that nobody has configured.
    pub fn restore_any(&self, fields: &mut Fields) {
        self.restore_if(
            |protocol| self.allows(protocol, &[String::from_utf8_lossy(protocol).into()]),
            fields,
        );
    }

    fn restore_if(&self, is_allowed: impl Fn(&[u8]) -> bool, fields: &mut Fields) {
        let offered = self.protocols.split(|byte| *byte == b',').map(<[u8]>::trim_ascii);
        let allowed: Vec<&[u8]> = offered.filter(|protocol| is_allowed(protocol)).collect();
        if !allowed.is_empty()
            && let Ok(protocols) = HeaderValue::from_bytes(&allowed.join(&b", "[..]))
        {
            fields.append(&CONNECTION, self.connection.clone());
            fields.append(&UPGRADE, protocols);
        }
    }

    fn allows(&self, protocol: &[u8], listed: &[Name]) -> bool {
        if protocol.eq_ignore_ascii_case(b"websocket") {
            return !self.has_body;
        }
        listed
            .iter()
            .any(|name| name.as_bytes().eq_ignore_ascii_case(protocol) && !ir::carries_http(name))
    }
}

/// The word `upgrade` in `Connection`, as it was spelt.
pub(crate) fn connection_option(fields: &Fields) -> Option<HeaderValue> {
    HeaderValue::from_bytes(fields.find_token(&CONNECTION, "upgrade")?).ok()
}

/// Checks a 101 against the request that it answers. If it does not name its protocol, the one offered is filled in.
#[cold]
pub fn check_switch(request: &RequestHead, response: &mut ResponseHead) -> Result<(), Error> {
    let offered = request.fields.get_shared(&UPGRADE).ok_or(Error::InvalidResponse)?;
    if !response.fields.contains(&UPGRADE) {
        response.fields.append(&UPGRADE, offered);
    }
    for protocol in response.fields.tokens(&UPGRADE) {
        if !request
            .fields
            .tokens(&UPGRADE)
            .any(|offered| offered.eq_ignore_ascii_case(protocol))
        {
            return Err(Error::InvalidResponse);
        }
    }
    Ok(())
}
