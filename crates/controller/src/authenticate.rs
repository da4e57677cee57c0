//! Tells which Gateway's proxy a token belongs to.

use std::sync::Arc;

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kube::{Api, Client, api::PostParams};
use portico_api::NamespacedName;
use portico_delivery::{AUDIENCE, Authenticator, Identity};

use crate::{backoff, provision::Provisioner};

const POD_NAME: &str = "authentication.kubernetes.io/pod-name";

pub(crate) fn by_token_review(client: Client, provisioner: Arc<Provisioner>) -> Authenticator {
    Box::new(move |token| Box::pin(review(Api::all(client.clone()), provisioner.clone(), token)))
}

async fn review(api: Api<TokenReview>, provisioner: Arc<Provisioner>, token: String) -> Result<Identity, String> {
    let invalid = || format!("the token is not valid for the audience {AUDIENCE}");
    if token.is_empty() {
        return Err(invalid());
    }
    let spec = TokenReviewSpec { token: Some(token), audiences: Some(vec![AUDIENCE.into()]) };
    let review =
        api.create(&PostParams::default(), &TokenReview { spec, ..TokenReview::default() }).await.map_err(|error| {
            tracing::warn!(error = backoff::describe(&error), "cannot review a token");
            "the token could not be checked"
        })?;
    // An authenticator that knows nothing of audiences leaves them out of its answer.
    let status = review.status.filter(|status| {
        status.authenticated == Some(true) && status.audiences.iter().flatten().any(|a| a == AUDIENCE)
    });
    let user = status.and_then(|status| status.user).ok_or_else(invalid)?;
    let (name, uid) = (user.username.unwrap_or_default(), user.uid.unwrap_or_default());
    let account = name.strip_prefix("system:serviceaccount:").and_then(|account| account.split_once(':'));
    let gateway =
        account.and_then(|(namespace, account)| provisioner.gateway_of(&NamespacedName::new(namespace, account), &uid));
    let gateway = gateway.ok_or_else(|| format!("{name} is not the service account of a Gateway"))?;
    let pod = user.extra.unwrap_or_default().remove(POD_NAME).and_then(|mut names| names.pop());
    Ok(Identity {
        gateway: portico_translate::gateway_name(&gateway),
        pod: pod.ok_or("the token is not bound to a pod")?.into(),
    })
}
