//! The kinds of value that annotations and the ConfigMap have. Each error says what was expected.

use std::net::IpAddr;

use ipnet::IpNet;
use portico_api::{NamespacedName, Quoted};
use serde_json::Value;

pub(crate) type Parser<T> = fn(&str) -> Result<T, String>;

const LONGEST_TIMEOUT_SECONDS: u32 = 7 * 24 * 3600;

fn expected<T>(text: &str, what: &str) -> Result<T, String> {
    Err(format!(
        "{} is not {what}",
        Quoted(&text[..text.floor_char_boundary(80)])
    ))
}

/// Go's spellings.
pub(crate) fn boolean(text: &str) -> Result<bool, String> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => expected(text, "true or false"),
    }
}

pub(crate) fn switch(text: &str) -> Result<bool, String> {
    match text {
        "on" => Ok(true),
        "off" => Ok(false),
        _ => expected(text, "on or off"),
    }
}

pub(crate) fn number(text: &str) -> Result<u32, String> {
    text.parse().or_else(|_| expected(text, "a whole number"))
}

pub(crate) fn timeout(text: &str) -> Result<u32, String> {
    match text.parse::<u64>() {
        Ok(seconds @ 1..) => Ok(seconds.min(LONGEST_TIMEOUT_SECONDS.into()) as u32),
        _ => expected(text, "a number of seconds, with no unit"),
    }
}

pub(crate) fn redirect_status(text: &str) -> Result<u16, String> {
    match text.parse() {
        Ok(status @ (301..=303 | 307 | 308)) => Ok(status),
        _ => expected(text, "301, 302, 303, 307 or 308"),
    }
}

pub(crate) fn error_status(text: &str) -> Result<u16, String> {
    match text.parse() {
        Ok(status @ 400..=599) => Ok(status),
        _ => expected(text, "a status from 400 to 599"),
    }
}

/// As a policy's `maxBytes`.
pub(crate) fn size(text: &str) -> Result<Value, String> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    match (digits.parse::<u32>(), &*unit.to_ascii_lowercase()) {
        (Ok(0), "" | "k" | "m" | "g") => Ok("Unlimited".into()),
        (Ok(count), "") => Ok(count.to_string().into()),
        (Ok(count), "k") => Ok(format!("{count}Ki").into()),
        (Ok(count), "m") => Ok(format!("{count}Mi").into()),
        (Ok(count), "g") => Ok(format!("{count}Gi").into()),
        _ => expected(text, "a size such as 512k, 8m or 1g"),
    }
}

pub(crate) fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// Each in the form that the API server takes.
pub(crate) fn networks(text: &str) -> Result<Vec<String>, String> {
    let mut all = Vec::new();
    for item in list(text) {
        if let Ok(network) = item.parse::<IpNet>() {
            all.push(network.trunc().to_string());
        } else if let Ok(address) = item.parse::<IpAddr>() {
            all.push(address.to_canonical().to_string());
        } else {
            return expected(item, "a CIDR or an IP address");
        }
    }
    if all.is_empty() {
        return Err("it lists no address".into());
    }
    Ok(all)
}

pub(crate) fn header_name(text: &str) -> Result<String, String> {
    match text.parse::<http::HeaderName>() {
        Ok(_) if text.len() <= 256 => Ok(text.into()),
        _ => expected(text, "the name of a header"),
    }
}

pub(crate) fn is_dns_name(text: &str) -> bool {
    let is_label = |label: &str| {
        let has_valid_bytes = label
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        has_valid_bytes && !label.is_empty() && !label.starts_with('-') && !label.ends_with('-')
    };
    text.len() <= 253 && text.split('.').all(is_label)
}

/// `NAME`, or `NAMESPACE/NAME` with the owner's own namespace.
pub(crate) fn local_name<'a>(text: &'a str, owner: &NamespacedName) -> Result<&'a str, String> {
    match text.split_once('/').unwrap_or((&owner.namespace, text)) {
        (namespace, name) if !is_dns_name(namespace) || !is_dns_name(name) => expected(text, "the name of an object"),
        (namespace, _) if *namespace != *owner.namespace => Err(format!(
            "{text} is in another namespace; copy it to {}, and name the copy",
            owner.namespace
        )),
        _ => Ok(text.rsplit('/').next().unwrap_or(text)),
    }
}

/// In Gateway API's format, which has at most five digits for each unit.
pub(crate) fn duration(seconds: u32) -> String {
    let hours = (seconds / 3600).min(99_999);
    match (seconds % 3600, seconds) {
        (0, 3600..) => format!("{hours}h"),
        (_, ..=99_999) => format!("{seconds}s"),
        (rest, _) => format!("{hours}h{rest}s"),
    }
}
