//! The filters that a listener runs before routing.

use portico_ir::{self as ir, InvalidSetting};

use crate::{Filter, PolicyRef, external_auth::ExternalAuth, filter::Kind};

pub enum ListenerFilter {
    Own(Filter),
    Policy(PolicyRef),
}

impl ListenerFilter {
    pub fn all(gateway: &str, specs: &[ir::ListenerFilter]) -> Result<Box<[Self]>, InvalidSetting> {
        let mut filters = Vec::new();
        for spec in specs {
            filters.push(match spec {
                ir::ListenerFilter::ExternalAuth(spec) => {
                    Self::Own(Filter(Kind::ExternalAuth(Box::new(ExternalAuth::new(gateway, spec)?))))
                }
                ir::ListenerFilter::Policy(name) => Self::Policy(PolicyRef::new(gateway, name)),
            });
        }
        Ok(filters.into())
    }
}
