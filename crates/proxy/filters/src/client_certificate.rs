//! `clientCertificate`: judges the certificate that a client showed in its handshake, and tells the backend of it.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::HeaderName;
use portico_http::Error;
use portico_ir::{
    self as ir, InField, InvalidSetting,
    policy::{self, CertificateNeed},
};
use portico_net::tls::ClientValidation;
use regex::bytes::Regex;
use x509_parser::{
    objects::{oid_registry, oid2abbrev},
    x509::X509Name,
};

use crate::{
    FilterContext, Phase, Response,
    declaration::{Declaration, Declare, DryRun, Levels},
    template::{encode, header_value},
};

static HEADERS: [HeaderName; 4] = [
    HeaderName::from_static("ssl-client-verify"),
    HeaderName::from_static("ssl-client-subject-dn"),
    HeaderName::from_static("ssl-client-issuer-dn"),
    HeaderName::from_static("ssl-client-cert"),
];
const PEM_LINE: usize = 64;

pub(crate) struct ClientCertificate {
    validation: ClientValidation,
    subject: Option<Regex>,
    spec: policy::ClientCertificate,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Valid,
    Invalid,
    Absent,
}

impl Declare for ClientCertificate {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "clientCertificate",
            phase: Phase::Certificate,
            levels: Levels::EveryOneRuns,
            owned_headers: &HEADERS,
            holds_secrets: false,
            dry_run: DryRun::AssumePass,
        }
    }

    fn describe(&self) -> String {
        let need = match self.spec.need {
            CertificateNeed::Required => "required",
            CertificateNeed::Optional => "optional",
            CertificateNeed::ReportOnly => "only reported",
        };
        need.into()
    }
}

impl ClientCertificate {
    pub fn new(spec: &policy::ClientCertificate) -> Result<Self, InvalidSetting> {
        // The listener's rules are these too, if this policy gave it them. Its verdict then holds here.
        let rules = ir::ClientValidation {
            roots: spec.roots.clone(),
            insecure_fallback: true,
        };
        let subject = spec.subject_pattern.as_deref().map(ir::pattern::compile);
        Ok(Self {
            validation: ClientValidation::new(&rules).in_field("clientCertificate.caSecretRef")?,
            subject: subject.transpose().in_field("clientCertificate.subject")?,
            spec: spec.clone(),
        })
    }

    pub fn check(&self, context: &mut FilterContext<'_>) -> Result<Option<Response>, Error> {
        let verdict = self.judge(context);
        let is_refused = match self.spec.need {
            CertificateNeed::Required => verdict != Verdict::Valid,
            CertificateNeed::Optional => verdict == Verdict::Invalid,
            CertificateNeed::ReportOnly => false,
        };
        if is_refused {
            return match &self.spec.error_url {
                Some(url) => Response::redirect(url).map(Some),
                None => Err(Error::InvalidClientCertificate),
            };
        }

        let leaf = context.client.chain.first();
        let parsed = leaf.and_then(|leaf| x509_parser::parse_x509_certificate(leaf).ok());
        let (subject, issuer) = match &parsed {
            Some((_, leaf)) => (distinguished_name(leaf.subject()), distinguished_name(leaf.issuer())),
            None => Default::default(),
        };
        if let Some(pattern) = &self.subject
            && !(verdict == Verdict::Valid && pattern.is_match(subject.as_bytes()))
        {
            return Err(Error::Denied);
        }
        let word = match verdict {
            Verdict::Valid => "SUCCESS",
            Verdict::Invalid => "FAILED:certificate verify failed",
            Verdict::Absent => "NONE",
        };
        let certificate = leaf
            .filter(|_| self.spec.forwards_certificate)
            .map(|leaf| encoded_pem(leaf));
        let values = [word.into(), subject, issuer, certificate.unwrap_or_default()];
        for (name, value) in HEADERS.iter().zip(values) {
            if !value.is_empty() {
                context.head.fields.set(name, header_value(value.into())?);
            }
        }
        Ok(None)
    }

    fn judge(&self, context: &FilterContext<'_>) -> Verdict {
        let client = &context.client;
        let Some((_, others)) = client.chain.split_first() else {
            return Verdict::Absent;
        };
        let is_root = |der: &[u8]| self.spec.roots.iter().any(|root| *root.0 == *der);
        let intermediates = others.iter().filter(|der| !is_root(der)).count();
        let is_too_deep = self
            .spec
            .max_intermediates
            .is_some_and(|most| intermediates > most as usize);
        let is_trusted = client.verified_by == Some(self.validation.id) || self.validation.trusts(client.chain);
        if is_trusted && !is_too_deep {
            Verdict::Valid
        } else {
            Verdict::Invalid
        }
    }
}

/// In the form of RFC 2253, whose escapes keep a value from passing for a further attribute.
fn distinguished_name(name: &X509Name<'_>) -> String {
    let mut attributes = Vec::new();
    for attribute in name.iter_attributes() {
        let mut text = match oid2abbrev(attribute.attr_type(), oid_registry()) {
            Ok("Email") => "emailAddress=".to_owned(),
            Ok(abbreviation) => format!("{abbreviation}="),
            Err(_) => format!("{}=", attribute.attr_type()),
        };
        for byte in attribute.as_slice() {
            match byte {
                b',' | b'+' | b'"' | b'\\' | b'<' | b'>' | b';' => text.extend(['\\', char::from(*byte)]),
                b' '..=b'~' => text.push(char::from(*byte)),
                _ => text += &format!("\\{byte:02X}"),
            }
        }
        attributes.push(text);
    }
    attributes.reverse();
    attributes.join(",")
}

fn encoded_pem(der: &[u8]) -> String {
    let mut pem = b"-----BEGIN CERTIFICATE-----\n".to_vec();
    for line in BASE64_STANDARD.encode(der).as_bytes().chunks(PEM_LINE) {
        pem.extend(line);
        pem.push(b'\n');
    }
    pem.extend(b"-----END CERTIFICATE-----\n");
    encode(&pem)
}
