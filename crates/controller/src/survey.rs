//! Reads a cluster once, as the controller sees it, for the command-line tools.

pub(crate) mod installation;
mod mirror;
mod proxies;

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, Client, ResourceExt, api::ListParams};
use portico_api::{
    Kind, NamespacedName, Object, ObjectKey, PORTICO_GROUP, Unread,
    acme::Progress,
    pod::SIDECAR_LABEL,
    running::{Controller, ProxyPod},
};
use portico_reconcile::{
    Meta,
    backoff::{self, bounded},
    watch::{api, is_object_name, resource_of, to_json},
};
use portico_translate::{Bundle, Settings, Translator};
use serde_json::Value;

use self::installation::Installation;
pub use self::mirror::{Mirror, Mirrored, Prober, WatchFailures};
use crate::{admin_port::Question, certificates, inputs, tail::Proxies};

const PAGE: u32 = 500;

pub struct Survey {
    client: Client,
    /// The kinds that were listed, each with its version.
    versions: Vec<(Kind, &'static str)>,
    pub controller: Controller,
    pub settings: Settings,
    /// `None` if the CRDs may not be listed.
    pub bundle: Option<Bundle>,
    pub objects: BTreeMap<ObjectKey, Value>,
    /// The Secrets and ConfigMaps that may well exist.
    pub unread: BTreeMap<ObjectKey, Object>,
    /// By Secret. It is read only where an Ingress needs it, since the other kinds have it in their status.
    pub progress: BTreeMap<NamespacedName, Progress>,
    /// What could not be read, and what follows from that.
    pub warnings: Vec<String>,
}

impl Survey {
    /// All but Secrets and ConfigMaps. `adjust` is given the controller's settings before anything is read.
    pub async fn take(context: Option<String>, adjust: impl FnOnce(&mut Settings)) -> Result<Self, String> {
        let client = crate::connect(context).await.map_err(|error| error.to_string())?;
        let installation = Installation::find(&client).await;
        let mut survey = Self {
            controller: installation.controller(),
            settings: installation.settings(),
            bundle: read_bundle(&client).await,
            versions: Vec::new(),
            objects: BTreeMap::new(),
            unread: BTreeMap::new(),
            progress: BTreeMap::new(),
            warnings: Vec::new(),
            client,
        };
        adjust(&mut survey.settings);
        for kind in Kind::ALL.into_iter().chain(survey.settings.mesh.then_some(Kind::Pod)) {
            let is_asked_for = survey.settings.ingress.is_some() || !kind.is_ingress();
            let is_shown = !matches!(kind, Kind::Builder | Kind::Serving | Kind::Tail);
            if is_asked_for && is_shown && !matches!(kind, Kind::Secret | Kind::ConfigMap) {
                survey.read_kind(kind).await?;
            }
        }
        if survey.controller == Controller::Unknown {
            let warning = "cannot read the controller's Deployment, so the chart's defaults are assumed";
            survey.warnings.push(warning.into());
        }
        Ok(survey)
    }

    async fn read_kind(&mut self, kind: Kind) -> Result<(), String> {
        // A role that was written before these kinds were read goes on working.
        let is_optional = kind.is_ingress()
            || matches!(
                kind,
                Kind::Pod
                    | Kind::ClusterTrustBundle
                    | Kind::XBackend
                    | Kind::XBackendTrafficPolicy
                    | Kind::XTelemetryPolicy
            );
        let listed = match list(&self.client, kind).await {
            Ok(Some((version, listed))) => {
                self.versions.push((kind, version));
                listed
            }
            Ok(None) => return Ok(()),
            Err(error) => {
                let cause = format!("cannot list {}: {}", kind.plural(), backoff::describe(&error));
                if !is_optional || backoff::code(&error) != Some(403) {
                    return Err(cause);
                }
                self.warnings.push(cause);
                return Ok(());
            }
        };
        if kind == Kind::ClusterTrustBundle
            && let Some(bundle) = &mut self.bundle
        {
            bundle.has_trust_bundles = true;
        }
        for object in listed {
            self.objects.insert(Meta::of(&object).key().of_kind(kind), object);
        }
        Ok(())
    }

    /// Adds the Secrets and ConfigMaps that are in use, or would be with `more` applied.
    pub async fn read_referenced(&mut self, more: impl IntoIterator<Item = (ObjectKey, Object)>) {
        let mut translator = Translator::new(self.settings.clone());
        for (key, json) in &self.objects {
            translator.set(key.clone(), Object::decode(key.kind, json).ok());
        }
        for (key, object) in more {
            translator.set(key, Some(object));
        }
        // A ConfigMap of ingress-nginx's can name further ones.
        let mut asked = BTreeSet::new();
        loop {
            let mut wanted = translator.take_wanted();
            wanted.retain(|key, is_wanted| *is_wanted && asked.insert(key.clone()));
            if wanted.is_empty() {
                return self.warn_of_unread();
            }
            for key in wanted.into_keys() {
                if let Some(json) = self.read_one(&key).await {
                    translator.set(key.clone(), Object::decode(key.kind, &json).ok());
                    self.objects.insert(key, json);
                }
            }
        }
    }

    /// One warning stands for all, since they usually have one cause.
    fn warn_of_unread(&mut self) {
        let Some((key, Object::Unread(Unread::Refused(cause)))) = self.unread.first_key_value() else {
            return;
        };
        let others = match self.unread.len() - 1 {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        let warning = format!("cannot read {key}{others}, so what needs them may look broken here: {cause}");
        self.warnings.push(warning);
    }

    async fn read_one(&mut self, key: &ObjectKey) -> Option<Value> {
        if !is_object_name(&key.name.name) || !is_object_name(&key.name.namespace) {
            return None;
        }
        let api = api(&self.client, &resource_of(key.kind, "v1"), &key.name.namespace);
        match bounded(api.get_opt(&key.name.name)).await {
            Ok(found) => found.map(to_json),
            Err(error) => {
                let cause = backoff::describe(&error);
                self.unread.insert(key.clone(), Object::Unread(Unread::Refused(cause)));
                None
            }
        }
    }

    pub async fn read_progress(&mut self) {
        let asks = |(key, json): (&ObjectKey, &Value)| {
            key.kind == Kind::Ingress
                && Meta::of(json)
                    .annotation(portico_api::acme::ISSUER_ANNOTATION)
                    .is_some()
        };
        let Some(options) = self.settings.acme.as_ref().filter(|_| self.objects.iter().any(asks)) else {
            return;
        };
        match certificates::Ledger::new(&self.client, &options.namespace).load().await {
            Ok(records) => self.progress = portico_acme::progress_in(&records),
            Err(cause) => self.warnings.push(format!(
                "cannot read the ledger of certificates, so only an Ingress's Events say why one is missing: {cause}"
            )),
        }
    }

    /// Finds the proxies and sidecars, and asks each how it is.
    pub async fn ask_proxies(&mut self) -> Vec<ProxyPod> {
        proxies::ask_all(&self.client, &self.objects, Question::Troubles, &mut self.warnings).await
    }

    pub fn proxies(&self) -> Proxies {
        Proxies::Cluster(self.client.clone())
    }
}

/// `None` if the cluster serves no version that we know.
async fn list(client: &Client, kind: Kind) -> kube::Result<Option<(&'static str, Vec<Value>)>> {
    let mut params = ListParams::default();
    if kind == Kind::Pod {
        params = params.labels(SIDECAR_LABEL);
    }
    for version in kind.versions() {
        let api = api(client, &resource_of(kind, version), "");
        match list_all(&api, params.clone()).await {
            Ok(objects) => return Ok(Some((version, objects.into_iter().map(to_json).collect()))),
            Err(error) if backoff::code(&error) == Some(404) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}

pub(crate) async fn list_all<K>(api: &Api<K>, params: ListParams) -> kube::Result<Vec<K>>
where
    K: Clone + serde::de::DeserializeOwned + std::fmt::Debug,
{
    let mut page = params.limit(PAGE);
    let mut all = Vec::new();
    loop {
        let listed = bounded(api.list(&page)).await?;
        all.extend(listed.items);
        page.continue_token = listed.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(all);
        }
    }
}

async fn read_bundle(client: &Client) -> Option<Bundle> {
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    let crds = bounded(api.list_metadata(&ListParams::default())).await.ok()?;
    let mut bundle = Bundle::default();
    for kind in Kind::ALL {
        let name = format!("{}.{}", kind.plural(), kind.group());
        if kind.group() != PORTICO_GROUP
            && let Some(crd) = crds.iter().find(|crd| crd.name_any() == name)
        {
            bundle.crds.insert(kind, inputs::release(&crd.metadata));
        }
    }
    Some(bundle)
}
