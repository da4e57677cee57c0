//! The HTTPS client for CAs and DNS providers.

use std::{
    error::Error,
    io,
    time::{Duration, UNIX_EPOCH},
};

use bytes::Bytes;
use http::{HeaderMap, Response, header::RETRY_AFTER};
use http_body_util::{BodyExt, Limited};
use reqwest::{Client, ClientBuilder, NoProxy, Proxy, Request, redirect::Policy};
use rustls::{
    CertificateError, ClientConfig, RootCertStore,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, pem::PemObject},
};

use crate::{WEEK, now};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE: usize = 1 << 20;
const USER_AGENT: &str = concat!("portico/", env!("CARGO_PKG_VERSION"));

pub struct HttpsProxy {
    pub url: String,
    /// As in `NO_PROXY`.
    pub exceptions: String,
}

/// It follows no redirect.
pub(crate) fn builder(roots: RootCertStore) -> Result<ClientBuilder, String> {
    let versions = ClientConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
    let config = versions.map_err(|error| error.to_string())?;
    Ok(Client::builder()
        .tls_backend_preconfigured(config.with_root_certificates(roots).with_no_client_auth())
        .redirect(Policy::none())
        .user_agent(USER_AGENT)
        .timeout(TIMEOUT))
}

/// `ca_bundle` is in PEM, and empty for the system's CAs.
pub(crate) fn client(ca_bundle: &str, proxy: Option<&HttpsProxy>) -> Result<Client, String> {
    let mut roots = RootCertStore::empty();
    match ca_bundle.as_bytes() {
        [] => roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
        pem => roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten()),
    };
    let mut builder = builder(roots)?;
    if let Some(proxy) = proxy {
        // Its URL may hold a password.
        let through = Proxy::https(&proxy.url).map_err(|_| "httpsProxy is not a URL")?;
        builder = builder.proxy(through.no_proxy(NoProxy::from_string(&proxy.exceptions)));
    }
    builder.build().map_err(|error| root_cause(&error))
}

pub(crate) fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

/// Whether the server's certificate is from a CA that we do not trust.
pub(crate) fn is_unknown_issuer(error: &(dyn Error + 'static)) -> bool {
    if let Some(rustls::Error::InvalidCertificate(cause)) = error.downcast_ref() {
        return *cause == CertificateError::UnknownIssuer;
    }
    // The `source` of an I/O error skips the error that it wraps.
    if let Some(wrapper) = error.downcast_ref::<io::Error>()
        && let Some(wrapped) = wrapper.get_ref()
    {
        return is_unknown_issuer(wrapped);
    }
    error.source().is_some_and(is_unknown_issuer)
}

pub(crate) async fn send(client: &Client, request: Request) -> Result<Response<Bytes>, String> {
    exchange(client, request).await.map_err(|error| root_cause(&*error))
}

/// As [`send`], for a caller that looks into the error.
pub(crate) async fn exchange(
    client: &Client,
    request: Request,
) -> Result<Response<Bytes>, Box<dyn Error + Send + Sync>> {
    let response = client.execute(request).await?;
    let (parts, body) = Response::from(response).into_parts();
    let body = Limited::new(body, MAX_RESPONSE).collect().await?;
    Ok(Response::from_parts(parts, body.to_bytes()))
}

/// The time that the header names, in either form. No limit of a CA's lasts more than a week.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<i64> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let time = match text.parse::<u32>() {
        Ok(seconds) => now() + i64::from(seconds),
        Err(_) => {
            let date = httpdate::parse_http_date(text).ok()?;
            date.duration_since(UNIX_EPOCH).ok()?.as_secs().try_into().ok()?
        }
    };
    // Times are whole seconds, and this one must not come early.
    Some(time.clamp(now(), now() + WEEK) + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_unknown_issuer_is_found_among_the_causes() {
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = rustls::pki_types::PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
        let config = rustls::ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![own.cert.der().clone()], key)
            .unwrap();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("https://{}/", listener.local_addr().unwrap());
        let server = std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            let mut connection = rustls::ServerConnection::new(config.into()).unwrap();
            let _ = connection.complete_io(&mut stream);
        });

        let client = builder(RootCertStore::empty()).unwrap().no_proxy().build().unwrap();
        let error = exchange(&client, client.get(url).build().unwrap()).await.unwrap_err();
        assert!(is_unknown_issuer(&*error), "{error:?}");
        assert!(!is_unknown_issuer(&io::Error::other("UnknownIssuer")));
        server.join().unwrap();
    }

    #[test]
    fn retry_after_is_read_in_both_forms_and_bounded() {
        let wait = |text: &str| {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]);
            retry_after(&headers).map(|time| (time - now()) / 10)
        };
        let date = httpdate::fmt_http_date(std::time::SystemTime::now() + Duration::from_secs(305));
        assert_eq!(
            [wait("125"), wait(&date), wait("4000000000"), wait("soon")],
            [Some(12), Some(30), Some(WEEK / 10), None]
        );
    }
}
