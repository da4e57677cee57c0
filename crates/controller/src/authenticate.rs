//! Tells whose a token is: a Gateway's proxy's, or a sidecar's.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus};
use kube::{Api, Client, api::PostParams};
use portico_api::NamespacedName;
use portico_delivery::{AUDIENCE, Authenticator, Identity, MESH_AUDIENCE, Refusal};
use portico_ir::{Locality, Name, SpiffeId};
use portico_reconcile::backoff;
use portico_translate::{gateway_name, mesh_scopes, peers_scope, pod_scope};
use serde::Deserialize;

use crate::{
    mesh::{Issuing, Members, outside_scope},
    provision::Provisioner,
};

const POD_NAME: &str = "authentication.kubernetes.io/pod-name";

const NODE_NAME: &str = "authentication.kubernetes.io/node-name";

const STARTING: &str = "this replica is still starting";

struct Reviewer {
    api: Api<TokenReview>,
    provisioner: Arc<Provisioner>,
    members: Arc<Members>,
    issuing: Issuing,
}

pub(crate) fn by_token_review(
    client: Client,
    provisioner: Arc<Provisioner>,
    members: Arc<Members>,
    issuing: Issuing,
) -> Authenticator {
    let reviewer = Arc::new(Reviewer {
        api: Api::all(client),
        provisioner,
        members,
        issuing,
    });
    Box::new(move |token| Box::pin(reviewer.clone().authenticate(token)))
}

fn invalid() -> String {
    format!("the token is not valid for the audience {AUDIENCE}")
}

/// It checks no signature, so it is good only for refusing.
fn claims_to_be_a_sidecars(token: &str) -> bool {
    #[derive(Deserialize)]
    struct Claims {
        aud: Vec<String>,
    }

    let payload = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap_or_default());
    serde_json::from_slice(&payload.unwrap_or_default()).is_ok_and(|claims: Claims| claims.aud == [MESH_AUDIENCE])
}

impl Reviewer {
    async fn authenticate(self: Arc<Self>, token: String) -> Result<Identity, Refusal> {
        // Leftover sidecars ask again and again, and the API server is spared that.
        if !self.members.is_enabled() && claims_to_be_a_sidecars(&token) {
            return Err(Refusal::MeshIsOff);
        }
        let status = self.review(token).await.map_err(Refusal::Because)?;
        let identity = self.identify(status).map_err(Refusal::Because)?;
        if identity.is_sidecar && !self.members.is_enabled() {
            return Err(Refusal::MeshIsOff);
        }
        Ok(identity)
    }

    async fn review(&self, token: String) -> Result<TokenReviewStatus, String> {
        if token.is_empty() {
            return Err(invalid());
        }
        let review = TokenReview {
            spec: TokenReviewSpec {
                token: Some(token),
                audiences: Some(vec![AUDIENCE.into(), MESH_AUDIENCE.into()]),
            },
            ..TokenReview::default()
        };
        match self.api.create(&PostParams::default(), &review).await {
            Ok(TokenReview {
                status: Some(status), ..
            }) if status.authenticated == Some(true) => Ok(status),
            Ok(_) => Err(invalid()),
            Err(error) => {
                tracing::warn!(error = backoff::describe(&error), "cannot review a token");
                Err("the token could not be checked".into())
            }
        }
    }

    fn identify(&self, status: TokenReviewStatus) -> Result<Identity, String> {
        // An authenticator that knows nothing of audiences leaves them out of its answer.
        let audiences = status.audiences.unwrap_or_default();
        let is_for = |audience| audiences.iter().any(|given| given == audience);
        let is_sidecar = !is_for(AUDIENCE);
        if is_sidecar && !is_for(MESH_AUDIENCE) {
            return Err(invalid());
        }
        let user = status.user.ok_or_else(invalid)?;
        let name = user.username.unwrap_or_default();
        let unknown = || format!("{name} is not the service account of a Gateway");
        let (namespace, account) = name
            .strip_prefix("system:serviceaccount:")
            .and_then(|account| account.split_once(':'))
            .ok_or_else(unknown)?;
        let account = NamespacedName::new(namespace, account);
        let mut scopes = Vec::new();
        if !is_sidecar {
            let fleet = self
                .provisioner
                .fleet_of_account(&account, &user.uid.unwrap_or_default());
            scopes.push(fleet.ok_or_else(unknown)?.scope());
        }
        let mut extra = user.extra.unwrap_or_default();
        let mut take = |key| extra.remove(key)?.pop();
        let pod = take(POD_NAME).ok_or("the token is not bound to a pod")?;
        let node = take(NODE_NAME).map(Name::from);
        let zone = node.as_ref().and_then(|node| self.provisioner.zone_of(node));
        let trust_domain = self.members.trust_domain.as_ref();
        if trust_domain.is_some() && self.issuing.borrow().is_none() {
            return Err(STARTING.into());
        }
        let mut identity = Identity {
            scopes,
            locality: Locality { node, zone },
            workload: trust_domain.map(|domain| SpiffeId::new(domain, namespace, &account.name)),
            pod: pod.into(),
            is_sidecar,
            ..Identity::default()
        };
        if is_sidecar {
            self.place_sidecar(&mut identity, &account.namespace)?;
        }
        Ok(identity)
    }

    fn place_sidecar(&self, identity: &mut Identity, namespace: &Name) -> Result<(), &'static str> {
        let pod = NamespacedName::new(namespace.clone(), identity.pod.clone());
        identity.pod = pod.to_string().into();
        identity.mutual_tls_scopes = vec![gateway_name(&pod_scope(&pod))];
        if self.members.is_enrolled(namespace).ok_or(STARTING)? {
            identity.scopes = mesh_scopes(namespace).iter().map(gateway_name).collect();
            identity.mutual_tls_scopes.push(gateway_name(&peers_scope()));
        } else {
            identity.scopes = vec![outside_scope(namespace)];
            identity.workload = None;
        }
        Ok(())
    }
}
