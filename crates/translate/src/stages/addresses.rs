//! A Gateway's `addresses`: what they ask of its Service, and which of them it satisfies.

use std::net::IpAddr;

use portico_api::{
    gateway::{Address, AddressType, GatewaySpec, Routability},
    status::{self, Condition, ConditionType, Problem, Reason},
};

use crate::{Exposure, Observation};

const NO_BALANCER: &str = "the load balancer has not assigned an address yet. If the cluster has none, install one such as \
    MetalLB, or set deployment.hostNetwork or service.type: NodePort in the GatewayParameters";

pub(super) fn check_types(spec: &GatewaySpec) -> Result<(), Problem> {
    for (index, address) in spec.addresses.iter().enumerate() {
        if let AddressType::Unknown(kind) = &address.kind {
            let message = format!("addresses[{index}]: only an IPAddress can be asked for, not {kind}");
            return Err(Reason::UnsupportedAddress.because(message));
        }
    }
    Ok(())
}

fn takes_any_kind(address: &Address) -> bool {
    matches!(address.routability, Routability::Default | Routability::Sentinel)
}

pub(super) fn exposure(spec: &GatewaySpec) -> Exposure {
    let mut exposure = Exposure {
        is_internal: !spec.addresses.is_empty() && !spec.addresses.iter().any(takes_any_kind),
        ..Exposure::default()
    };
    for address in spec.addresses.iter().filter(|address| !address.value.is_empty()) {
        if takes_any_kind(address) {
            exposure.load_balancer_ip.get_or_insert(address.value.clone());
        } else if address.routability == Routability::Cluster {
            exposure.cluster_ip.get_or_insert(address.value.clone());
        }
    }
    exposure
}

#[derive(Default)]
pub(super) struct Assignment {
    pub addresses: Vec<status::Address>,
    unsatisfied: Vec<Problem>,
    /// A value that the load balancer has been asked for, and has not given.
    unusable: Option<Problem>,
    is_on_nodes: bool,
}

fn fits(request: &Address, given: &str) -> bool {
    request.value.is_empty()
        || given
            .parse::<IpAddr>()
            .is_ok_and(|given| request.value.parse() == Ok(given))
}

pub(super) fn assign(spec: &GatewaySpec, seen: &Observation) -> Assignment {
    let mut assignment = Assignment {
        is_on_nodes: seen.is_on_nodes,
        ..Assignment::default()
    };
    let mut requests: Vec<_> = spec.addresses.iter().enumerate().collect();
    // Those that name a value or a routability have the least choice.
    requests.sort_by_key(|(_, request)| (request.value.is_empty(), takes_any_kind(request)));
    for (index, request) in requests {
        if let Err(problem) = assignment.satisfy(request, seen) {
            assignment
                .unsatisfied
                .push(problem.at(format_args!("addresses[{index}]")));
        }
    }
    // Without a word of routability, a Gateway shows all that its Service has, such as a second family.
    if spec
        .addresses
        .iter()
        .all(|address| address.routability == Routability::Default)
    {
        assignment.addresses = seen.addresses.iter().map(|value| report(value, seen)).collect();
    }
    assignment
}

fn report(value: &String, seen: &Observation) -> status::Address {
    let routability = if seen.cluster_ips.contains(value) {
        Routability::Cluster
    } else {
        Routability::Default
    };
    status::Address {
        value: value.clone(),
        routability: Some(routability),
    }
}

impl Assignment {
    fn satisfy(&mut self, request: &Address, seen: &Observation) -> Result<(), Problem> {
        let (pool, source) = match &request.routability {
            Routability::Default | Routability::Sentinel if seen.is_on_nodes => {
                (&seen.addresses, "the set of ready nodes")
            }
            Routability::Default | Routability::Sentinel => (&seen.addresses, "the load balancer"),
            Routability::Cluster => (&seen.cluster_ips, "the cluster"),
            Routability::Unknown(name) => {
                return Err(Reason::AddressNotAssigned.because(format!("Portico does not know the routability {name}")));
            }
        };
        let is_free = |value: &String| self.addresses.iter().all(|taken| taken.value != *value);
        if let Some(value) = pool.iter().find(|value| fits(request, value) && is_free(value)) {
            let mut address = report(value, seen);
            if request.routability == Routability::Sentinel {
                address.routability = Some(Routability::Sentinel);
            }
            self.addresses.push(address);
            return Ok(());
        }
        if request.value.is_empty() {
            return Err(Reason::AddressNotAssigned.because(format!("{source} has not assigned an address yet")));
        }
        let problem = Reason::AddressNotUsable.because(format!("{source} has not assigned {}", request.value));
        if takes_any_kind(request) {
            self.unusable.get_or_insert(problem.clone());
        }
        Err(problem)
    }

    /// Why the Gateway cannot be programmed. One that has some of its addresses can.
    pub fn obstacle(&self) -> Option<Problem> {
        if self.unusable.is_some() || !self.addresses.is_empty() {
            return self.unusable.clone();
        }
        Some(Reason::AddressNotAssigned.because(self.causes()))
    }

    fn causes(&self) -> String {
        match Problem::join(self.unsatisfied.iter().cloned()) {
            Some(all) => all.message,
            None if self.is_on_nodes => "no node has a ready proxy".into(),
            None => NO_BALANCER.into(),
        }
    }

    pub fn condition(&self, spec: &GatewaySpec) -> Condition {
        let problem = if self.unsatisfied.is_empty() && !self.addresses.is_empty() {
            None
        } else if self.unsatisfied.len() < spec.addresses.len() {
            Some(Reason::PartiallyAssigned.because(self.causes()))
        } else {
            Some(Reason::NotAssigned.because(self.causes()))
        };
        Condition::unless(
            problem.as_ref(),
            ConditionType::AddressesAssigned,
            Reason::AddressesAssigned,
            "All addresses are assigned",
        )
    }
}
