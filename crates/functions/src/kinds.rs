//! The objects that the reconcilers of functions read.

use portico_api::{
    function::{
        BuilderSpec, FunctionSpec, ServingSpec,
        gateway::{FunctionGatewaySpec, FunctionGatewayStatus},
        status::{BuilderStatus, FunctionStatus, ServingStatus},
    },
    gateway::{GatewayClassSpec, GatewaySpec},
    parameters::GatewayParametersSpec,
    reference::ReferenceGrantSpec,
    route::RouteSpec,
    status::stored,
};
use portico_reconcile::Custom;
use serde::de::IgnoredAny;

pub(crate) type Function = Custom<FunctionSpec, FunctionStatus>;
pub(crate) type Builder = Custom<BuilderSpec, BuilderStatus>;
pub(crate) type Serving = Custom<ServingSpec, ServingStatus>;
pub(crate) type FunctionGateway = Custom<FunctionGatewaySpec, FunctionGatewayStatus>;
pub(crate) type Gateway = Custom<GatewaySpec, stored::Status>;
pub(crate) type Class = Custom<GatewayClassSpec, IgnoredAny>;
pub(crate) type Parameters = Custom<GatewayParametersSpec, IgnoredAny>;
pub(crate) type Grant = Custom<ReferenceGrantSpec, IgnoredAny>;
pub(crate) type HttpRoute = Custom<RouteSpec, stored::Status>;
pub(crate) type Policy = Custom<IgnoredAny, stored::Status>;
