//! Slim views of Ingress and IngressClass, and what Portico has to say about an Ingress.

use std::{collections::BTreeMap, fmt};

use portico_ir::names::{share, shared, shared_option};
use serde::{Deserialize, Serialize};

use crate::{Meta, Name, NamespacedName};

/// The `controller` of the IngressClasses that follow the specification.
pub const CONTROLLER: &str = "portico.dev/ingress";
/// Among a listener's `tls.options`. See `has_fallback_certificate` in the IR.
pub const FALLBACK_CERTIFICATE: &str = "portico.dev/fallback-certificate";
pub use portico_ir::LOWERED_MARK;
/// The name of a lowered rule that only stands in for a `/` which nobody has declared.
pub const LAST_RESORT: &str = "unmatched";

const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";
const DEFAULT_CLASS_ANNOTATION: &str = "ingressclass.kubernetes.io/is-default-class";

impl NamespacedName {
    pub fn is_lowered(&self) -> bool {
        self.name.contains(LOWERED_MARK)
    }

    /// The Ingress that this object is lowered from. `None` for a real object, and for one that many Ingresses share.
    pub fn ingress(&self) -> Option<NamespacedName> {
        let (owner, _) = self
            .name
            .split_once(LOWERED_MARK)
            .filter(|(owner, _)| !owner.is_empty())?;
        Some(NamespacedName::new(self.namespace.clone(), owner))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ingress {
    pub meta: Meta,
    /// From the field, or else from the annotation.
    pub class: Option<Name>,
    /// Those that are meant for some nginx, by name.
    pub annotations: Box<[(Name, Name)]>,
    pub spec: IngressSpec,
    /// Why a file's Ingress was refused. It then has only its hosts and paths, which are closed.
    pub refusal: Option<Box<str>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Annotated {
    annotations: BTreeMap<String, String>,
}

impl Ingress {
    pub(crate) fn new(meta: Meta, annotated: Annotated, spec: IngressSpec, refusal: Option<String>) -> Self {
        let mut annotations = Vec::new();
        for (name, value) in &annotated.annotations {
            if name.contains("nginx") || name.starts_with("ingress.kubernetes.io/") {
                annotations.push((share(name), share(value)));
            }
        }
        let by_annotation = annotated.annotations.get(CLASS_ANNOTATION).map(|class| share(class));
        Self {
            meta,
            class: spec.ingress_class_name.clone().or(by_annotation),
            annotations: annotations.into(),
            spec,
            refusal: refusal.map(Box::from),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct IngressSpec {
    #[serde(deserialize_with = "shared_option")]
    ingress_class_name: Option<Name>,
    pub default_backend: Option<Box<Backend>>,
    pub tls: Box<[Tls]>,
    pub rules: Box<[Rule]>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tls {
    pub hosts: Box<[Name]>,
    pub secret_name: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Rule {
    /// Empty for any host.
    pub host: Name,
    pub http: Http,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Http {
    pub paths: Box<[Path]>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Path {
    #[serde(deserialize_with = "shared")]
    pub path: Name,
    pub path_type: PathType,
    pub backend: Backend,
}

open_enum!(
    #[derive(Default)]
    PathType {
        Exact,
        Prefix,
        #[default]
        ImplementationSpecific
    }
);

/// Without a Service, it is some other resource.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Backend {
    pub service: Option<ServiceBackend>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ServiceBackend {
    pub name: Name,
    pub port: ServicePort,
}

/// With neither field, it is the Service's first.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ServicePort {
    #[serde(deserialize_with = "shared")]
    pub name: Name,
    pub number: u16,
}

#[derive(Clone, Debug, PartialEq)]
pub struct IngressClass {
    pub is_ours: bool,
    pub is_default: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct IngressClassSpec {
    controller: String,
}

impl IngressClass {
    pub(crate) fn new(annotated: &Annotated, spec: &IngressClassSpec) -> Self {
        Self {
            is_ours: spec.controller == CONTROLLER,
            is_default: annotated
                .annotations
                .get(DEFAULT_CLASS_ANNOTATION)
                .is_some_and(|value| value == "true"),
        }
    }
}

/// It judges the Ingress itself, whatever has become of the Services and Secrets that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Verdict {
    Exact,
    Differs,
    Closed,
}

named_enum!(
    /// The gravest comes first. Its name is the reason of an Event.
    #[derive(PartialOrd, Ord)]
    Level {
        /// Some paths answer 503, because what may guard them cannot be honoured.
        Closed,
        /// Something that the Ingress needs is missing or refused.
        Unresolved,
        Differs,
        /// It is most likely a mistake, which ingress-nginx passes over too.
        Warning,
    }
);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Note {
    pub level: Level,
    /// An annotation without its prefix, a key of the ConfigMap, a path or a host.
    pub subject: String,
    pub message: String,
}

impl Level {
    pub fn note(self, subject: impl ToString, message: impl Into<String>) -> Note {
        Note {
            level: self,
            subject: subject.to_string(),
            message: message.into(),
        }
    }

    pub fn is_problem(self) -> bool {
        self <= Self::Unresolved
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.subject {
            "" => f.write_str(&self.message),
            subject => write!(f, "{subject}: {}", self.message),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct IngressStatus {
    /// The gravest first.
    pub notes: Box<[Note]>,
    /// `None` while its status is another controller's to write.
    pub addresses: Option<Box<[Name]>>,
}

impl IngressStatus {
    pub fn verdict(&self) -> Verdict {
        let has = |level| self.notes.iter().any(|note| note.level == level);
        if has(Level::Closed) {
            Verdict::Closed
        } else if has(Level::Differs) {
            Verdict::Differs
        } else {
            Verdict::Exact
        }
    }

    pub fn has_problem(&self) -> bool {
        self.notes.iter().any(|note| note.level.is_problem())
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Exact => "Exact",
            Self::Differs => "Differs",
            Self::Closed => "Closed",
        })
    }
}
