//! The access log's line, as JSON or as `key=value` text. Both escape all but printable ASCII.
//!
//! A line is written for every request, so the usual values do without `std::fmt`. Where that is used, its results are
//! ignored, since writing to a vector cannot fail.

use std::{
    io::Write,
    net::{IpAddr, SocketAddr},
    time::{Duration, SystemTime},
};

use http::Version;
use portico_ir::{LogFormat, USUAL_LOG_FIELDS};

use crate::entry::{Entry, MAX_METHOD_BYTES};

/// What comes between one value and the next, in each format.
struct Key {
    json: &'static str,
    text: &'static str,
    /// Its bit among those of the fields that are left out.
    bit: u32,
}

/// A name that is not among the usual fields does not compile.
const fn bit_of(name: &str) -> u32 {
    let mut index = 0;
    while !USUAL_LOG_FIELDS[index].eq_ignore_ascii_case(name) {
        index += 1;
    }
    1 << index
}

macro_rules! key {
    ($name:literal) => {
        Key {
            json: concat!(",\"", $name, "\":"),
            text: concat!(" ", $name, "="),
            bit: const { bit_of($name) },
        }
    };
}

#[derive(Default)]
pub(crate) struct LineEncoder {
    /// That of the latest line, since 1970.
    second: Option<u64>,
    /// The same as a date and a time.
    second_text: String,
}

impl LineEncoder {
    pub fn encode(&mut self, entry: &Entry, format: LogFormat, output: &mut Vec<u8>) {
        let mut line = Line {
            output,
            format,
            omitted: entry.omitted_fields,
        };
        let time = entry.time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        line.begin(self.second_text(time.as_secs()), time.subsec_millis());
        line.address(key!("client"), entry.client);
        line.number(key!("port"), entry.port);
        if !entry.texts.host().is_empty() {
            line.text(key!("host"), entry.texts.host());
        }
        if let Some(request) = &entry.request {
            let method = request.method.as_str().as_bytes();
            line.text(key!("method"), &method[..method.len().min(MAX_METHOD_BYTES)]);
            line.text(key!("path"), entry.texts.path());
            line.word(key!("protocol"), protocol(request.version));
        }
        if let Some(response) = &entry.response {
            line.number(key!("status"), response.status.as_u16());
        }
        if let Some(reason) = entry.reason() {
            line.word(key!("reason"), reason);
        }
        if let Some(gateway) = &entry.gateway {
            line.extra("gateway", gateway.as_bytes());
        }
        if let Some(rule) = &entry.rule {
            let [namespace, name, kind] = rule.route.key.route();
            line.text(key!("route_kind"), kind);
            line.qualified_name(key!("route"), namespace, name);
            line.number(key!("rule"), rule.index);
            if let Some(name) = &rule.name {
                line.text(key!("rule_name"), name.as_bytes());
            }
        }
        if let Some(endpoint) = entry.attempts.last_endpoint() {
            line.endpoint(key!("endpoint"), endpoint);
        }
        if let Some(identity) = entry.peer_identity() {
            line.text(key!("peer_identity"), identity.as_str());
        }
        line.number(key!("retries"), entry.attempts.retries());
        if let Some(response) = &entry.response {
            line.millis(key!("response_ms"), response.latency);
        }
        line.millis(key!("duration_ms"), entry.began.elapsed());
        if entry.request.is_some() || entry.response.is_some() {
            let bytes = entry.response.as_ref().map_or(0, |response| response.body_bytes);
            line.number(key!("bytes_sent"), bytes);
        }
        if let Some(request) = &entry.request {
            line.text(key!("request_id"), &request.id);
            if let Some(span) = &request.span {
                line.text(key!("trace_id"), format!("{:032x}", span.trace));
            }
            if !entry.texts.user_agent().is_empty() {
                line.text(key!("user_agent"), entry.texts.user_agent());
            }
        }
        for (key, value) in &entry.extra_fields {
            line.extra(key, value);
        }
        line.end();
    }

    fn second_text(&mut self, second: u64) -> &str {
        if self.second != Some(second) {
            let time = jiff::Timestamp::from_second(second as i64).unwrap_or_default();
            self.second = Some(second);
            self.second_text = time.strftime("%Y-%m-%dT%H:%M:%S").to_string();
        }
        &self.second_text
    }
}

fn protocol(version: Version) -> &'static str {
    match version {
        Version::HTTP_10 => "HTTP/1.0",
        Version::HTTP_2 => "HTTP/2.0",
        Version::HTTP_3 => "HTTP/3.0",
        _ => "HTTP/1.1",
    }
}

struct Line<'a> {
    output: &'a mut Vec<u8>,
    format: LogFormat,
    omitted: u32,
}

impl Line<'_> {
    fn begin(&mut self, second: &str, millis: u32) {
        match self.format {
            LogFormat::Json => self.push("{\"time\":\""),
            LogFormat::Text => self.push("time=\""),
        }
        self.push(second);
        self.push(".");
        self.output.extend_from_slice(&three_digits(millis));
        self.push("Z\"");
    }

    fn end(&mut self) {
        match self.format {
            LogFormat::Json => self.push("}\n"),
            LogFormat::Text => self.push("\n"),
        }
    }

    /// Returns whether the field is wanted. Inlined, its copy has a known length.
    #[inline(always)]
    fn key(&mut self, key: Key) -> bool {
        if self.omitted & key.bit != 0 {
            return false;
        }
        match self.format {
            LogFormat::Json => self.push(key.json),
            LogFormat::Text => self.push(key.text),
        }
        true
    }

    fn extra(&mut self, key: &str, value: &[u8]) {
        let (before, after) = match self.format {
            LogFormat::Json => (",\"", "\":\""),
            LogFormat::Text => (" ", "=\""),
        };
        self.push(before);
        escape(key.as_bytes(), self.output);
        self.push(after);
        escape(value, self.output);
        self.push("\"");
    }

    #[inline(always)]
    fn push(&mut self, text: &str) {
        self.output.extend_from_slice(text.as_bytes());
    }

    fn push_number(&mut self, number: u64) {
        // A call to copy so few bytes would cost more than they do.
        for digit in itoa::Buffer::new().format(number).bytes() {
            self.output.push(digit);
        }
    }

    #[inline(always)]
    fn number(&mut self, key: Key, number: impl Into<u64>) {
        if !self.key(key) {
            return;
        }
        self.push_number(number.into());
    }

    /// To a microsecond, with no zeros at the end.
    fn millis(&mut self, key: Key, duration: Duration) {
        if !self.key(key) {
            return;
        }
        self.push_number(duration.as_millis() as u64);
        let fraction = three_digits(duration.subsec_micros() % 1000);
        if let Some(last) = fraction.iter().rposition(|digit| *digit != b'0') {
            self.push(".");
            self.output.extend_from_slice(&fraction[..=last]);
        }
    }

    #[inline(always)]
    fn text(&mut self, key: Key, text: impl AsRef<[u8]>) {
        if !self.key(key) {
            return;
        }
        self.push("\"");
        escape(text.as_ref(), self.output);
        self.push("\"");
    }

    /// For the program's own words, which need no escapes.
    #[inline(always)]
    fn word(&mut self, key: Key, word: &'static str) {
        if !self.key(key) {
            return;
        }
        self.push("\"");
        self.push(word);
        self.push("\"");
    }

    fn qualified_name(&mut self, key: Key, namespace: &str, name: &str) {
        if !self.key(key) {
            return;
        }
        self.push("\"");
        escape(namespace.as_bytes(), self.output);
        self.push("/");
        escape(name.as_bytes(), self.output);
        self.push("\"");
    }

    fn address(&mut self, key: Key, address: IpAddr) {
        if !self.key(key) {
            return;
        }
        self.push("\"");
        self.push_address(address);
        self.push("\"");
    }

    fn endpoint(&mut self, key: Key, endpoint: SocketAddr) {
        if !self.key(key) {
            return;
        }
        self.push("\"");
        if endpoint.is_ipv4() {
            self.push_address(endpoint.ip());
            self.push(":");
            self.push_number(endpoint.port().into());
        } else {
            let _ = write!(self.output, "{endpoint}");
        }
        self.push("\"");
    }

    fn push_address(&mut self, address: IpAddr) {
        let IpAddr::V4(v4) = address else {
            let _ = write!(self.output, "{address}");
            return;
        };
        let [first, others @ ..] = v4.octets();
        self.push_number(first.into());
        for octet in others {
            self.push(".");
            self.push_number(octet.into());
        }
    }
}

fn three_digits(number: u32) -> [u8; 3] {
    [number / 100, number / 10 % 10, number % 10].map(|digit| b'0' + digit as u8)
}

fn escape(text: &[u8], output: &mut Vec<u8>) {
    // With no early exit, the loop takes many bytes at a time.
    let mut needs_escapes = false;
    for byte in text {
        needs_escapes |= !(b' '..=b'~').contains(byte) | (*byte == b'"') | (*byte == b'\\');
    }
    if !needs_escapes {
        return output.extend_from_slice(text);
    }
    for character in String::from_utf8_lossy(text).chars() {
        match character {
            '"' | '\\' => output.extend_from_slice(&[b'\\', character as u8]),
            ' '..='~' => output.push(character as u8),
            _ => {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    let _ = write!(output, "\\u{unit:04x}");
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(write: impl FnOnce(&mut Line<'_>)) -> String {
        let mut output = Vec::new();
        write(&mut Line {
            output: &mut output,
            format: LogFormat::Text,
            omitted: 0,
        });
        String::from_utf8(output).unwrap()
    }

    #[test]
    fn values_read_as_the_standard_library_writes_them() {
        for micros in [0, 1, 10, 120, 999, 1000, 1001, 1500, 86_400_000_010] {
            let line = written(|line| line.millis(key!("host"), Duration::from_micros(micros)));
            assert_eq!(line, format!(" host={}", micros as f64 / 1000.0));
        }
        for endpoint in ["0.10.100.255:65535", "[2001:db8::1]:80"] {
            let line = written(|line| line.endpoint(key!("host"), endpoint.parse().unwrap()));
            assert_eq!(line, format!(" host=\"{endpoint}\""));
        }
    }

    #[test]
    fn each_line_has_its_own_time() {
        let mut encoder = LineEncoder::default();
        for (second, millis) in [(0, 0), (1_767_225_599, 7), (1_767_225_600, 990), (1_767_225_599, 45)] {
            let time = jiff::Timestamp::from_millisecond(second * 1000 + millis).unwrap();
            let line = written(|line| line.begin(encoder.second_text(second as u64), millis as u32));
            assert_eq!(line, format!("time=\"{time:.3}\""));
        }
    }

    #[test]
    fn any_byte_at_any_place_is_read_back_from_json() {
        for byte in 0..=u8::MAX {
            for place in [0, 15, 16, 40] {
                let mut text = vec![b'a'; 41];
                text[place] = byte;
                let line = written(|line| line.text(key!("host"), &text));
                assert!(line.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{line}");
                let read: String = serde_json::from_str(&line[" host=".len()..]).unwrap();
                assert_eq!(read, String::from_utf8_lossy(&text));
            }
        }
    }
}
