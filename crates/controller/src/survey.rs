//! Reads a cluster once, as the controller sees it, for the command-line tools.

use std::collections::BTreeMap;

use kube::{Client, api::ListParams};
use portico_api::{Kind, Object, ObjectKey};
use portico_reconcile::json::{items, name_of, text};
use portico_translate::{Settings, Translator};
use serde_json::Value;

use crate::{
    PROXY_ADMIN_PORT, TenantOptions,
    backoff::{self, bounded},
    watch::{api, is_object_name, resource, resource_of, to_json},
};

pub struct Survey {
    client: Client,
    pub settings: Settings,
    pub objects: BTreeMap<ObjectKey, Value>,
    /// What could not be read, and what follows from that.
    pub warnings: Vec<String>,
}

impl Survey {
    /// All but Secrets and ConfigMaps.
    pub async fn take() -> Result<Self, String> {
        let client = crate::connect().await.map_err(|error| error.to_string())?;
        let (mut objects, mut warnings) = (BTreeMap::new(), Vec::new());
        for kind in Kind::ALL
            .into_iter()
            .filter(|kind| !matches!(kind, Kind::Secret | Kind::ConfigMap | Kind::Builder | Kind::Serving))
        {
            let listed = list(&client, kind)
                .await
                .map_err(|error| format!("cannot list {}: {}", kind.plural(), backoff::describe(&error)))?;
            objects.extend(
                listed
                    .into_iter()
                    .map(|object| (name_of(&object).of_kind(kind), object)),
            );
        }
        let controller = ListParams::default().labels("app.kubernetes.io/name=portico").limit(1);
        let found =
            bounded(api(&client, &resource("apps", "v1", "Deployment", "deployments"), "").list(&controller)).await;
        let deployment = found.ok().and_then(|list| list.items.into_iter().next()).map(to_json);
        warnings.extend(
            deployment
                .is_none()
                .then(|| "cannot read the controller's Deployment, so the chart's defaults are assumed".into()),
        );
        Ok(Self {
            client,
            settings: settings(deployment.as_ref()),
            objects,
            warnings,
        })
    }

    /// Adds the Secrets and ConfigMaps that are in use, or would be with `more` applied.
    pub async fn read_referenced(&mut self, more: impl IntoIterator<Item = (ObjectKey, Object)>) {
        let mut translator = Translator::new(self.settings.clone());
        self.objects
            .iter()
            .for_each(|(key, json)| translator.set(key.clone(), Object::decode(key.kind, json).ok()));
        more.into_iter()
            .for_each(|(key, object)| translator.set(key, Some(object)));
        for key in translator
            .take_wanted()
            .into_keys()
            .filter(|key| is_object_name(&key.name.name) && is_object_name(&key.name.namespace))
        {
            match bounded(api(&self.client, &resource_of(key.kind, "v1"), &key.name.namespace).get_opt(&key.name.name))
                .await
            {
                Ok(found) => self.objects.extend(found.map(|found| (key, to_json(found)))),
                Err(error) => self.warnings.push(format!(
                    "cannot read {key}, so what needs it looks broken: {}",
                    backoff::describe(&error)
                )),
            }
        }
    }
}

/// None, if the cluster serves no version that we know.
async fn list(client: &Client, kind: Kind) -> kube::Result<Vec<Value>> {
    for version in kind.versions() {
        let (api, mut page, mut all) = (
            api(client, &resource_of(kind, version), ""),
            ListParams::default().limit(500),
            Vec::new(),
        );
        loop {
            let listed = match bounded(api.list(&page)).await {
                Err(error) if backoff::code(&error) == Some(404) => break,
                listed => listed?,
            };
            all.extend(listed.items.into_iter().map(to_json));
            page.continue_token = listed.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                return Ok(all);
            }
        }
    }
    Ok(Vec::new())
}

/// From the flags that the chart gives the controller.
fn settings(deployment: Option<&Value>) -> Settings {
    let container = deployment.map_or(&Value::Null, |deployment| {
        &deployment["spec"]["template"]["spec"]["containers"][0]
    });
    let flag = |name: &str| {
        items(&container["args"])
            .iter()
            .find_map(|given| text(given).strip_prefix(name))
    };
    let tenants = items(&container["env"])
        .iter()
        .find(|variable| variable["name"] == "PORTICO_TENANTS");
    let tenants = tenants.and_then(|variable| serde_json::from_str::<TenantOptions>(text(&variable["value"])).ok());
    Settings {
        allow_external_addresses: flag("--allow-external-addresses").is_some(),
        cluster_domain: flag("--cluster-domain=").unwrap_or_default().into(),
        reserved_port: Some(PROXY_ADMIN_PORT),
        mesh: flag("--mesh").is_some(),
        trusted_namespaces: tenants
            .map(|tenants| tenants.trusted_namespaces)
            .or(deployment.is_none().then(Vec::new)),
        ..Settings::default()
    }
}
