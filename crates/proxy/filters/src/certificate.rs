//! What a client's verified certificate says of it.

use serde_json::{Value, json};
use x509_parser::extensions::GeneralName;

#[derive(Default)]
pub(crate) struct ClientCertificate {
    /// Such as `O=Shop, CN=billing`.
    subject: String,
    common_name: Option<String>,
    dns_names: Vec<String>,
    uris: Vec<String>,
}

impl ClientCertificate {
    pub fn parse(der: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let common_name = certificate.subject().iter_common_name().next();
        let mut parsed = Self {
            subject: certificate.subject().to_string(),
            common_name: common_name.and_then(|name| name.as_str().ok()).map(String::from),
            ..Self::default()
        };
        if let Some(names) = certificate.subject_alternative_name().ok()? {
            for name in &names.value.general_names {
                match name {
                    GeneralName::DNSName(name) => parsed.dns_names.push((*name).into()),
                    GeneralName::URI(uri) => parsed.uris.push((*uri).into()),
                    _ => {}
                }
            }
        }
        Some(parsed)
    }

    /// The one name by which Envoy knows a peer.
    pub fn principal(&self) -> &str {
        self.uris.first().or(self.dns_names.first()).unwrap_or(&self.subject)
    }

    pub fn to_json(&self) -> Value {
        json!({
            "subject": self.subject,
            "commonName": self.common_name.as_deref().unwrap_or_default(),
            "dnsNames": self.dns_names,
            "uris": self.uris,
        })
    }
}
