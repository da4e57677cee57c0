//! Response heads: decoded from backends, and encoded for clients.

use std::{mem::MaybeUninit, ops::Range, time::Duration};

use bytes::BytesMut;
use http::{
    HeaderValue, StatusCode, Version,
    header::{CONNECTION, CONTENT_LENGTH, DATE},
};
use portico_net::limits;

use super::{
    Framing,
    section::{self, EndSearch, Length, USUAL_FIELDS, encode_field, encode_fields, encode_own_field},
};
use crate::{
    Error, Fields, ResponseHead, date,
    fields::{Index, decimal, range_within, widen},
    names::{Role, Roles},
    upgrade,
};

/// Finds the heads of one connection's responses.
#[derive(Default)]
pub struct ResponseDecoder {
    search: EndSearch,
}

pub struct DecodedResponse {
    /// Without hop-by-hop fields, except for those of a 101.
    pub head: ResponseHead,
    pub framing: Framing,
    /// For how long the connection may be kept idle afterwards, if it can be used again.
    pub keep_alive: Option<Duration>,
}

impl ResponseDecoder {
    /// Takes one head off `input`, if all of it is there.
    pub fn decode(&mut self, input: &mut BytesMut, answers_head: bool) -> Result<Option<DecodedResponse>, Error> {
        let is_at_limit = input.len() >= limits::HEADER_BYTES;
        if input.is_empty() || !(is_at_limit || self.search.is_worth_parsing(input)) {
            return Ok(None);
        }
        let allowed = &input[..input.len().min(limits::HEADER_BYTES)];
        let parsed = match Parsed::new(allowed, &mut [MaybeUninit::uninit(); USUAL_FIELDS], Folding::Refused) {
            Err(_) => Parsed::unusual(allowed),
            outcome => outcome,
        };
        let parsed = match parsed {
            Ok(Some(parsed)) => parsed,
            Ok(None) if !is_at_limit => return Ok(None),
            Ok(None) | Err(_) => return Err(Error::InvalidResponse),
        };
        self.search = EndSearch::default();

        let mut source = input.split_to(parsed.end);
        for (place, value) in &parsed.unfolded {
            source[widen(place)].copy_from_slice(value);
        }
        let source = source.freeze();
        let mut head = ResponseHead::new(parsed.status);
        let usual_reason = parsed.status.canonical_reason().unwrap_or_default();
        if source[widen(&parsed.reason)] != *usual_reason.as_bytes() {
            head.reason = source.slice(widen(&parsed.reason));
        }
        head.fields = parsed.index.over(source);
        let hop = HopByHop::of(&head.fields)?;
        let framing = if answers_head || !head.allows_body() {
            Framing::Length(0)
        } else {
            hop.framing(parsed.version)?
        };
        let is_persistent =
            parsed.version == Version::HTTP_11 && !hop.closes && head.status != StatusCode::SWITCHING_PROTOCOLS;
        hop.remove_from(&mut head);
        Ok(Some(DecodedResponse {
            head,
            framing,
            keep_alive: is_persistent.then_some(hop.idle_timeout),
        }))
    }
}

/// Where the parts of a head are.
struct Parsed {
    version: Version,
    status: StatusCode,
    reason: Range<u32>,
    index: Index,
    /// Each value that ran over several lines, as one line, with the place where it is to be written over itself.
    unfolded: Vec<(Range<u32>, Vec<u8>)>,
    end: usize,
}

/// What becomes of a value that runs over several lines.
#[derive(Clone, Copy, PartialEq)]
enum Folding {
    Refused,
    Unfolded,
}

impl Parsed {
    /// For a head with many fields, or with folded ones.
    #[cold]
    fn unusual(input: &[u8]) -> Result<Option<Self>, httparse::Error> {
        let mut slots = vec![MaybeUninit::uninit(); section::most_fields(input)];
        Self::new(input, &mut slots, Folding::Unfolded)
    }

    /// What is forgiven here is not passed on, since the encoder writes each line anew.
    fn new<'a>(
        input: &'a [u8],
        slots: &mut [MaybeUninit<httparse::Header<'a>>],
        folding: Folding,
    ) -> Result<Option<Self>, httparse::Error> {
        let mut response = httparse::Response::new(&mut []);
        let status = httparse::ParserConfig::default()
            .allow_multiple_spaces_in_response_status_delimiters(true)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(folding == Folding::Unfolded)
            .parse_response_with_uninit_headers(&mut response, input, slots)?;
        let httparse::Status::Complete(end) = status else {
            return Ok(None);
        };
        let mut unfolded = Vec::new();
        if folding == Folding::Unfolded {
            for header in response.headers.iter_mut() {
                if header.value.contains(&b'\n') {
                    let value = unfold(header.value);
                    header.value = &header.value[..value.len()];
                    unfolded.push((range_within(input, header.value), value));
                }
            }
        }
        Ok(Some(Self {
            version: if response.version == Some(0) {
                Version::HTTP_10
            } else {
                Version::HTTP_11
            },
            status: StatusCode::from_u16(response.code.unwrap_or(0)).map_err(|_| httparse::Error::Status)?,
            reason: range_within(input, response.reason.unwrap_or_default().as_bytes()),
            index: Index::new(input, response.headers),
            unfolded,
            end,
        }))
    }
}

/// RFC 9112, section 5.2. The result is never longer than the value.
fn unfold(value: &[u8]) -> Vec<u8> {
    let parts: Vec<&[u8]> = value.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).collect();
    parts.join(&b' ').trim_ascii().to_vec()
}

/// What a response's fields say about its framing and its connection.
struct HopByHop {
    length: Option<u64>,
    /// Whether the same length was given more than once.
    is_length_repeated: bool,
    is_chunked: bool,
    closes: bool,
    idle_timeout: Duration,
    /// Whether `Connection` may name further fields.
    may_nominate: bool,
}

impl HopByHop {
    fn of(fields: &Fields) -> Result<Self, Error> {
        let mut hop = Self {
            length: None,
            is_length_repeated: false,
            is_chunked: false,
            closes: false,
            idle_timeout: limits::POOL_IDLE,
            may_nominate: false,
        };
        for (role, value) in fields.lines_with(Roles::FRAMING.with(Role::Connection).with(Role::KeepAlive)) {
            for member in value.split(|byte| *byte == b',') {
                hop.note(role, member.trim_ascii())?;
            }
        }
        Ok(hop)
    }

    fn note(&mut self, role: Role, member: &[u8]) -> Result<(), Error> {
        match role {
            Role::ContentLength => {
                let length = decimal(member).ok_or(Error::InvalidResponse)?;
                match self.length {
                    None => self.length = Some(length),
                    Some(earlier) if earlier == length => self.is_length_repeated = true,
                    Some(_) => return Err(Error::InvalidResponse),
                }
            }
            Role::TransferEncoding if member.eq_ignore_ascii_case(b"identity") => {}
            Role::TransferEncoding if member.eq_ignore_ascii_case(b"chunked") && !self.is_chunked => {
                self.is_chunked = true
            }
            // Any other coding would be lost along with this field.
            Role::TransferEncoding => return Err(Error::InvalidResponse),
            Role::Connection if member.eq_ignore_ascii_case(b"keep-alive") => {}
            Role::Connection if member.eq_ignore_ascii_case(b"close") => self.closes = true,
            Role::Connection => self.may_nominate = true,
            Role::KeepAlive => {
                if let Some(seconds) = member.strip_prefix(b"timeout=").and_then(decimal) {
                    // Giving the connection up a little before the backend does avoids the race that fails a POST.
                    let timeout = Duration::from_secs(seconds).saturating_sub(Duration::from_millis(500));
                    self.idle_timeout = self.idle_timeout.min(timeout);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn framing(&self, version: Version) -> Result<Framing, Error> {
        match (self.is_chunked, self.length) {
            (true, None) if version == Version::HTTP_11 => Ok(Framing::Chunked),
            (true, _) => Err(Error::InvalidResponse),
            (false, Some(length)) => Ok(Framing::Length(length)),
            (false, None) => Ok(Framing::UntilClose),
        }
    }

    fn remove_from(&self, head: &mut ResponseHead) {
        let fields = &mut head.fields;
        if head.status == StatusCode::SWITCHING_PROTOCOLS {
            let option = upgrade::connection_option(fields).unwrap_or(HeaderValue::from_static("Upgrade"));
            if self.may_nominate {
                fields.remove_nominated();
            }
            fields.remove_roles(Roles::HOP_BY_HOP.without(Role::Upgrade));
            fields.append(&CONNECTION, option);
        } else {
            if self.may_nominate {
                fields.remove_nominated();
            }
            fields.remove_roles(Roles::HOP_BY_HOP);
        }
        if self.is_length_repeated
            && let Some(length) = self.length
        {
            fields.set(&CONTENT_LENGTH, length.into());
        }
        head.remove_forbidden_length();
    }
}

/// What happens to a client's connection after a response.
#[derive(Clone, Copy, PartialEq)]
pub enum Persistence {
    KeepAlive,
    Close,
    /// The response is a 101, and has its own `Connection`.
    Upgrade,
}

pub struct ResponseOptions {
    /// The client's.
    pub version: Version,
    /// `None` if no body follows. A `Content-Length` then only describes one, as for HEAD, and is passed on.
    pub framing: Option<Framing>,
    pub persistence: Persistence,
}

/// Appends a final response's head.
pub fn encode_response(head: &ResponseHead, options: &ResponseOptions, output: &mut Vec<u8>) {
    encode_status_line(head, options.version, output);
    let length = match options.framing {
        Some(_) => Length::LeftOut,
        None => Length::Kept,
    };
    encode_fields(&head.fields, length, output);
    if !head.fields.contains(&DATE) {
        encode_field(b"date", date::now().as_bytes(), output);
    }
    if let Some(framing) = options.framing {
        framing.encode_field(&head.fields, output);
    }
    match options.persistence {
        Persistence::Close => encode_own_field(&head.fields, "connection", b"close", output),
        Persistence::KeepAlive if options.version == Version::HTTP_10 => {
            encode_own_field(&head.fields, "connection", b"keep-alive", output);
        }
        Persistence::KeepAlive | Persistence::Upgrade => {}
    }
    output.extend_from_slice(b"\r\n");
}

/// Appends an interim response. Only an HTTP/1.1 client may get one.
pub fn encode_interim(head: &ResponseHead, output: &mut Vec<u8>) {
    encode_status_line(head, Version::HTTP_11, output);
    encode_fields(&head.fields, Length::Kept, output);
    output.extend_from_slice(b"\r\n");
}

fn encode_status_line(head: &ResponseHead, version: Version, output: &mut Vec<u8>) {
    output.extend_from_slice(if version == Version::HTTP_10 {
        b"HTTP/1.0 "
    } else {
        b"HTTP/1.1 "
    });
    output.extend_from_slice(head.status.as_str().as_bytes());
    output.push(b' ');
    if head.reason.is_empty() {
        output.extend_from_slice(head.status.canonical_reason().unwrap_or_default().as_bytes());
    } else {
        output.extend_from_slice(&head.reason);
    }
    output.extend_from_slice(b"\r\n");
}
