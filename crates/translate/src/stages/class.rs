//! GatewayClasses that name our controller.

use portico_api::{
    CONTROLLER_NAME, GROUP, Object, ObjectKey,
    fleet::Fleet,
    gateway::GatewayClassSpec,
    parameters::GatewayParametersSpec,
    status::{Condition, ConditionType, Detail, Problem, Reason},
};

use super::parameters;
use crate::{
    Bundle, Mode,
    engine::Cx,
    features::{self, SUPPORTED_MINORS},
};

#[derive(PartialEq)]
pub(crate) struct Class {
    pub parameters: Result<GatewayParametersSpec, Problem>,
    /// These two hold even if the parameters have a mistake, since the proxies then stay as they were.
    pub asks_for_host_network: bool,
    pub shared_fleet: Option<Fleet>,
}

pub(super) fn run(cx: &Cx, key: &ObjectKey) -> Option<Class> {
    let Object::GatewayClass(class) = cx.object(key)? else {
        return None;
    };
    if &*class.spec.controller_name != CONTROLLER_NAME {
        return None;
    }
    let parameters = match &class.undecodable {
        Some(cause) => Err(Reason::InvalidParameters.because(cause)),
        None => parameters::of_class(cx, &class.spec),
    };
    let bundle = cx.bundle();
    let conditions = vec![
        Condition::accepted(parameters.as_ref().err()),
        Condition::unless(
            bundle.and_then(unsupported_release).as_ref(),
            ConditionType::SupportedVersion,
            Reason::SupportedVersion,
            "The Gateway API CRDs are of a supported version",
        ),
    ];
    let supported_features = features::supported(bundle);
    cx.emit_status(
        key,
        class.meta.generation,
        Detail::GatewayClass {
            conditions,
            supported_features,
        },
    );
    let written = parameters::find(cx, &class.spec);
    Some(Class {
        shared_fleet: shared_fleet(cx, &key.name.name, &class.spec),
        parameters,
        asks_for_host_network: written.is_some_and(|spec| spec.deployment.has_host_network()),
    })
}

fn shared_fleet(cx: &Cx, name: &str, class: &GatewayClassSpec) -> Option<Fleet> {
    // One process that serves files has a single owner.
    if matches!(cx.settings.mode, Mode::Files { shared_ports: true, .. }) {
        return None;
    }
    match parameters::find(cx, class) {
        Some(written) => Fleet::shared_by(name, class, written),
        // With no parameters to say so, the class shares a fleet if it has one.
        None => Fleet::of_class(name, class).filter(|fleet| cx.service(&fleet.objects()).is_some()),
    }
}

fn unsupported_release(bundle: &Bundle) -> Option<Problem> {
    let [oldest, newest] = SUPPORTED_MINORS;
    for (kind, release) in &bundle.crds {
        if kind.group() == GROUP && !release.minor().is_some_and(|minor| SUPPORTED_MINORS.contains(&minor)) {
            return Some(Reason::UnsupportedVersion.because(format!(
                "the {kind} CRD is of bundle {}; Portico supports v1.{oldest} and v1.{newest}, and does its best",
                portico_api::Quoted(&release.version)
            )));
        }
    }
    None
}
