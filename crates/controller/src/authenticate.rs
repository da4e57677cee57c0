//! Tells whose a token is: a Gateway's proxy's, or a sidecar's.

use std::sync::Arc;

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kube::{Api, Client, api::PostParams};
use portico_api::NamespacedName;
use portico_delivery::{AUDIENCE, Authenticator, Identity, MESH_AUDIENCE};
use portico_translate::gateway_name;

use crate::{backoff, mesh::Members, provision::Provisioner};

const POD_NAME: &str = "authentication.kubernetes.io/pod-name";

pub(crate) fn by_token_review(client: Client, provisioner: Arc<Provisioner>, members: Arc<Members>) -> Authenticator {
    Box::new(move |token| {
        Box::pin(review(
            Api::all(client.clone()),
            provisioner.clone(),
            members.clone(),
            token,
        ))
    })
}

async fn review(
    api: Api<TokenReview>,
    provisioner: Arc<Provisioner>,
    members: Arc<Members>,
    token: String,
) -> Result<Identity, String> {
    let invalid = || format!("the token is not valid for the audience {AUDIENCE}");
    if token.is_empty() {
        return Err(invalid());
    }
    let spec = TokenReviewSpec {
        token: Some(token),
        audiences: Some(vec![AUDIENCE.into(), MESH_AUDIENCE.into()]),
    };
    let review = api
        .create(
            &PostParams::default(),
            &TokenReview {
                spec,
                ..TokenReview::default()
            },
        )
        .await
        .map_err(|error| {
            tracing::warn!(error = backoff::describe(&error), "cannot review a token");
            "the token could not be checked"
        })?;
    let status = review
        .status
        .filter(|status| status.authenticated == Some(true))
        .ok_or_else(invalid)?;
    // An authenticator that knows nothing of audiences leaves them out of its answer.
    let is_for = |audience| status.audiences.iter().flatten().any(|given| given == audience);
    let is_sidecar = !is_for(AUDIENCE);
    let is_ours = !is_sidecar || is_for(MESH_AUDIENCE);
    let user = status.user.filter(|_| is_ours).ok_or_else(invalid)?;
    let (name, uid) = (user.username.unwrap_or_default(), user.uid.unwrap_or_default());
    let unknown = || format!("{name} is not the service account of a Gateway");
    let account = name
        .strip_prefix("system:serviceaccount:")
        .and_then(|account| account.split_once(':'));
    let account = account
        .map(|(namespace, account)| NamespacedName::new(namespace, account))
        .ok_or_else(unknown)?;
    let scopes = match is_sidecar {
        true => members
            .scopes(&account.namespace)
            .ok_or("this replica is still starting")?,
        false => vec![gateway_name(
            &provisioner.gateway_of(&account, &uid).ok_or_else(unknown)?,
        )],
    };
    let pod = user
        .extra
        .unwrap_or_default()
        .remove(POD_NAME)
        .and_then(|mut names| names.pop());
    let pod = pod.ok_or("the token is not bound to a pod")?;
    let pod = if is_sidecar {
        format!("{}/{pod}", account.namespace)
    } else {
        pod
    };
    Ok(Identity {
        scopes,
        pod: pod.into(),
        is_sidecar,
    })
}
