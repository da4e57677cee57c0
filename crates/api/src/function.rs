//! Function, with its Builders and Servings. The comments on these types become the descriptions in their CRDs.

pub mod gateway;
pub mod logins;
pub mod status;
pub mod trigger;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use self::trigger::EventTriggers;
use crate::{
    Labels, Name,
    crd::{HOSTNAME, LeftOut},
    policy::{Duration, backend::ScaleOptions},
    tenant::LocalRef,
};

/// Source or an image, run behind a Gateway and scaled with its traffic, down to zero.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "has(self.build) || has(self.serving)", "message": "give build, serving or both"}]))]
pub struct FunctionSpec {
    #[serde(flatten)]
    pub image: Image,
    /// A change causes a rollout. The default is latest.
    #[schemars(length(max = 63))]
    pub version: Option<Name>,
    /// Only OCIContainer.
    pub workload_runtime: Option<WorkloadRuntime>,
    /// How the image is built. Without it, the image runs as it is.
    pub build: Option<Build>,
    /// How the image is run. An empty one is a complete HTTP function.
    pub serving: Option<Serving>,
}

impl FunctionSpec {
    /// The FunctionGateway that it names.
    pub fn gateway_ref(&self) -> Option<&NamespacedRef> {
        let triggers = &self.serving.as_ref()?.triggers;
        let of_route = triggers.http.as_ref().and_then(|http| http.route.gateway_ref.as_ref());
        of_route.or(triggers.gateway_ref.as_ref())
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Image {
    /// Where a build pushes to, and what is run.
    #[schemars(length(min = 1, max = 512))]
    pub image: String,
    /// A Secret of the type kubernetes.io/dockerconfigjson, for both.
    pub image_credentials: Option<LocalRef>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub enum WorkloadRuntime {
    OCIContainer,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub enum WorkloadType {
    Deployment,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.runtime) || !has(self.dockerfile) && !has(self.strategy)",
    "message": "runtime cannot go with dockerfile or strategy",
}]))]
pub struct Build {
    /// The source. New commits on a branch start no build.
    pub src_repo: SourceRepository,
    /// Builds plain source, with no privileges. With none of runtime, dockerfile and strategy, it is found from the source.
    pub runtime: Option<Runtime>,
    /// Builds the Dockerfile at this path, from sourceSubPath.
    #[schemars(length(min = 1, max = 1024))]
    pub dockerfile: Option<String>,
    /// One of those that the administrator has set up. With dockerfile, the default is the one of that name.
    #[schemars(length(min = 1, max = 63))]
    pub strategy: Option<Name>,
    /// Variables for the build. A Dockerfile gets them as ARGs. FUNC_NAME names a Functions Framework function.
    #[serde(default)]
    pub env: Labels,
    /// Counted from the Builder's creation. There is none by default.
    pub timeout: Option<Duration>,
    /// How many Builders that succeeded are kept. The default is 0.
    #[schemars(range(max = 100))]
    pub successful_builds_history_limit: Option<u32>,
    /// How many other finished Builders are kept. The default is 1.
    #[schemars(range(max = 100))]
    pub failed_builds_history_limit: Option<u32>,
    /// The age at which a finished Builder is deleted. 0s, the default, is no limit.
    pub builder_max_age: Option<Duration>,
    /// Not supported: the image that builds is the strategy's.
    pub builder: Option<LeftOut<String>>,
    /// Not supported: use strategy.
    pub shipwright: Option<LeftOut>,
}

impl Build {
    pub fn is_from_plain_source(&self) -> bool {
        self.dockerfile.is_none() && self.strategy.is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Runtime {
    Python,
    Node,
    Go,
}

impl Runtime {
    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::Node => "node",
            Self::Go => "go",
        }
    }

    pub fn parse(name: &str) -> Result<Self, &'static str> {
        let mut all = [Self::Python, Self::Node, Self::Go].into_iter();
        all.find(|runtime| runtime.name() == name)
            .ok_or("it must be python, node or go")
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SourceRepository {
    /// A Git URL with the scheme https, http, ssh or git, or of the form USER@HOST:PATH.
    #[schemars(length(min = 1, max = 2048))]
    pub url: String,
    /// A branch, tag or commit. The default is the repository's HEAD.
    #[schemars(length(min = 1, max = 255))]
    pub revision: Option<String>,
    /// The folder to build in.
    #[schemars(length(max = 1024))]
    pub source_sub_path: Option<String>,
    /// A Secret with username and password, or with ssh-privatekey and known_hosts.
    pub credentials: Option<LocalRef>,
    /// Not supported: the source must be in Git.
    pub bundle_container: Option<LeftOut>,
}

/// One build of an image. A Function makes these.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct BuilderSpec {
    #[serde(flatten)]
    pub image: Image,
    #[serde(flatten)]
    pub build: Build,
    /// Cancelled asks it to stop.
    pub state: Option<Request>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub enum Request {
    Cancelled,
}

/// One revision of a workload. A Function makes these, and replaces them rather than editing them.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct ServingSpec {
    #[serde(flatten)]
    pub image: Image,
    /// The Function's.
    #[schemars(length(max = 63))]
    pub version: Option<Name>,
    #[serde(flatten)]
    pub serving: Serving,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Serving {
    /// What calls the function. With no other trigger, HTTP does.
    pub triggers: Triggers,
    /// Where results go, through Dapr.
    #[schemars(length(max = 64))]
    pub outputs: Vec<DaprLink>,
    /// Dapr bindings to create, by name.
    pub bindings: BTreeMap<String, Map<String, Value>>,
    /// Dapr pub/sub components to create, by name.
    pub pubsub: BTreeMap<String, Map<String, Value>>,
    /// Dapr state stores, by name. One with no spec exists already.
    pub states: BTreeMap<String, StateStore>,
    /// The bounds and targets of scaling.
    pub scale_options: FunctionScaleOptions,
    /// A pod's spec, of which only safe fields are admitted. The container named function gets the image.
    pub template: Map<String, Value>,
    /// Environment variables.
    pub params: Labels,
    /// For the pods.
    pub labels: Labels,
    /// For the pods.
    pub annotations: Labels,
    /// How long the first pod may take to become ready. There is no limit by default.
    pub timeout: Option<Duration>,
    /// Only Deployment.
    pub workload_type: Option<WorkloadType>,
    /// Not supported.
    pub hooks: Option<LeftOut>,
    /// Not supported.
    pub tracing: Option<LeftOut>,
}

impl Serving {
    pub fn http(&self) -> Option<HttpTrigger> {
        let is_implied = self.triggers.dapr.is_empty() && self.triggers.events.is_empty();
        self.triggers
            .http
            .clone()
            .or_else(|| is_implied.then(HttpTrigger::default))
    }

    /// Whether anything reaches it through a Gateway, which can wake and scale it.
    pub fn is_behind_gateway(&self) -> bool {
        self.http().is_some() || !self.triggers.events.is_empty()
    }

    pub fn port(&self) -> u16 {
        self.triggers.http.as_ref().and_then(|http| http.port).unwrap_or(8080)
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.minReplicas) || self.minReplicas <= (has(self.maxReplicas) ? self.maxReplicas : 10)",
    "message": "minReplicas must be at most maxReplicas",
}]))]
pub struct FunctionScaleOptions {
    #[serde(flatten)]
    pub options: ScaleOptions,
    /// Not supported: Portico does the scaling.
    pub knative: Option<LeftOut>,
    /// Not supported: Portico does the scaling.
    pub keda: Option<LeftOut>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Triggers {
    /// Requests through a FunctionGateway.
    pub http: Option<HttpTrigger>,
    #[serde(flatten)]
    pub events: EventTriggers,
    /// The FunctionGateway that events pass, if http.route names none. The default is the administrator's choice.
    pub gateway_ref: Option<NamespacedRef>,
    /// Dapr components whose events call the function.
    #[schemars(length(max = 64))]
    pub dapr: Vec<DaprComponent>,
    /// Dapr components that the function may read.
    #[schemars(length(max = 64))]
    pub inputs: Vec<DaprLink>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HttpTrigger {
    /// The container's. The default is 8080.
    #[schemars(range(min = 1, max = 65_535))]
    pub port: Option<u16>,
    /// A change here needs no rollout.
    pub route: Route,
    /// Not supported: Portico is the engine.
    pub engine: Option<LeftOut<String>>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Route {
    /// A FunctionGateway. The default is the administrator's choice.
    pub gateway_ref: Option<NamespacedRef>,
    /// The default comes from the FunctionGateway's hostTemplate.
    #[schemars(length(max = 15), inner(length(max = 253), regex(pattern = HOSTNAME)))]
    pub hostnames: Vec<String>,
    /// As in an HTTPRoute. Their backendRefs are replaced.
    #[schemars(length(max = 16))]
    pub rules: Vec<Map<String, Value>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NamespacedRef {
    /// The object's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: Name,
    /// The object's namespace.
    #[schemars(length(min = 1, max = 63))]
    pub namespace: Name,
}

impl NamespacedRef {
    pub fn target(&self) -> crate::NamespacedName {
        crate::NamespacedName::new(self.namespace.clone(), self.name.clone())
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct DaprLink {
    /// The component.
    pub dapr: DaprComponent,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DaprComponent {
    /// A key of bindings or pubsub, or a Component that exists.
    pub name: String,
    /// Such as bindings.cron. It is needed only for a Component that exists.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// For pub/sub.
    pub topic: Option<String>,
    /// For an output binding.
    pub operation: Option<String>,
    /// For an output.
    pub metadata: Option<Labels>,
    /// What the function calls this input. The default is name.
    pub input_name: Option<String>,
    /// What the function calls this output. The default is name.
    pub output_name: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct StateStore {
    /// As in a Dapr Component.
    pub spec: Option<Map<String, Value>>,
}
