//! GatewayClasses that name our controller.

use portico_api::{
    CONTROLLER_NAME, Object, ObjectKey,
    parameters::GatewayParametersSpec,
    status::{Condition, ConditionType, Detail, Problem, Reason},
};

use super::parameters;
use crate::{Release, SUPPORTED_VERSION, engine::Cx, features};

#[derive(PartialEq)]
pub(crate) struct Class {
    pub parameters: Result<GatewayParametersSpec, Problem>,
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
        None => parameters::resolve(cx, class.spec.parameters_ref.as_ref(), None),
    };
    let bundle = cx.get(&cx.db.bundle, &());
    let is_supported = |version: &str| {
        version
            .strip_prefix(SUPPORTED_VERSION)
            .is_some_and(|rest| rest.starts_with('.'))
    };
    let unsupported = bundle
        .into_iter()
        .flatten()
        .find(|(_, release)| !is_supported(&release.version))
        .map(|(kind, Release { version, .. })| {
            let message = format!(
                "the {kind} CRD is of bundle {version:?}; Portico supports {SUPPORTED_VERSION}, and does its best"
            );
            Reason::UnsupportedVersion.because(message)
        });
    let (kind, reason) = (ConditionType::SupportedVersion, Reason::SupportedVersion);
    let conditions = vec![
        Condition::accepted(parameters.as_ref().err()),
        Condition::unless(
            unsupported.as_ref(),
            kind,
            reason,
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
    Some(Class { parameters })
}
