//! The tenant's account with its issuer, and the HTTPS client that reaches it.

use std::{pin::Pin, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, header::USER_AGENT};
use http_body_util::Limited;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use instant_acme::{Account, AccountCredentials, BodyWrapper, BytesResponse, Error, HttpClient, NewAccount};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde_json::json;

use super::order::Setback;
use crate::{Issuer, ledger::Ledger};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE: usize = 1 << 20;

struct Https(Client<HttpsConnector<HttpConnector>, BodyWrapper<Bytes>>);

impl Https {
    fn new(issuer: &Issuer) -> Result<Self, rustls::Error> {
        let mut roots = RootCertStore::empty();
        match issuer.ca_bundle.as_bytes() {
            [] => roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
            pem => roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten()),
        };
        let config = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(config)
            .https_only()
            .enable_http1()
            .build();
        Ok(Self(Client::builder(TokioExecutor::new()).build(connector)))
    }
}

impl HttpClient for Https {
    fn request(
        &self,
        mut request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        request.headers_mut().insert(
            USER_AGENT,
            HeaderValue::from_static(concat!("portico/", env!("CARGO_PKG_VERSION"))),
        );
        let response = tokio::time::timeout(TIMEOUT, self.0.request(request));
        Box::pin(async move {
            let response = response
                .await
                .map_err(|_| Error::Other("the CA did not answer".into()))?
                .map_err(|error| {
                    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
                    Error::Other(format!("cannot reach the CA: {}", causes.last().unwrap_or(&error)).into())
                })?;
            Ok(response.map(|body| Limited::new(body, MAX_RESPONSE)).into())
        })
    }
}

/// It is registered on first use, and again for another directory.
pub(super) async fn account(issuer: &Issuer, ledger: &Ledger) -> Result<Account, Setback> {
    let https = Https::new(issuer).map_err(|error| Setback::Passing(error.to_string()))?;
    let (builder, turn) = (Account::builder_with_http(Box::new(https)), ledger.turn.lock().await);
    let stored = ledger
        .get::<(String, AccountCredentials)>("account")
        .filter(|(directory, _)| *directory == issuer.directory);
    if let Some((_, credentials)) = stored {
        drop(turn);
        return Ok(builder.from_credentials(credentials).await?);
    }
    let mailto = format!("mailto:{}", issuer.email);
    let contact = if issuer.email.is_empty() { &[][..] } else { &[&*mailto] };
    let new = NewAccount {
        contact,
        terms_of_service_agreed: true,
        only_return_existing: false,
    };
    let (account, credentials) = builder.create(&new, issuer.directory.clone(), None).await?;
    ledger
        .set("account", Some(json!([issuer.directory, credentials])))
        .await?;
    Ok(account)
}
