//! What to do about each reason of a condition.

use portico_api::status::Reason;

pub(super) struct Advice {
    /// For a message that names none itself.
    pub field: Option<&'static str>,
    pub fix: &'static str,
}

fn change(field: &'static str, fix: &'static str) -> Advice {
    Advice {
        field: Some(field),
        fix,
    }
}

fn act(fix: &'static str) -> Advice {
    Advice { field: None, fix }
}

/// `None` is a reason that the translator does not write, such as a function's.
pub(super) fn advice(reason: Option<Reason>) -> Advice {
    const AS_THE_MESSAGE_SAYS: &str =
        "Correct what the message names. `kubectl describe` shows the object's Events too.";
    let Some(reason) = reason else {
        return act(AS_THE_MESSAGE_SAYS);
    };
    match reason {
        Reason::AddressNotAssigned => act(
            "Wait for the load balancer. If the cluster has none, install one, or serve from the nodes' ports with GatewayParameters.",
        ),
        Reason::AddressNotUsable | Reason::NotAssigned | Reason::PartiallyAssigned => change(
            "spec.addresses",
            "Ask for an address that the load balancer can give, or ask for none.",
        ),
        Reason::UnsupportedAddress => change("spec.addresses", "Remove the address, or use a class that can give it."),
        Reason::BackendNotFound => {
            act("Create what is missing, or correct the name, namespace and port that refer to it.")
        }
        Reason::Bypassed => act("Change the network plugin's setting that the message names, and restart the pods."),
        Reason::Conflicted => change(
            "spec.targetRefs",
            "Merge the two policies, or give one of them another target.",
        ),
        Reason::Overridden => act("Remove the overridden fields, or move them to the older policy."),
        Reason::DNSNotReady => {
            act("Point the name's DNS record at the Gateway's address. The order is tried again by itself.")
        }
        Reason::OrderFailed => {
            act("Correct what the certificate authority objects to. The order is tried again by itself.")
        }
        Reason::RateLimited => act("Wait until the time that the message gives, or ask for fewer certificates."),
        Reason::NotFilled => change(
            "tls.certificateRefs",
            "Wait for the issuer to fill the Secret, or create the Secret yourself.",
        ),
        Reason::HostnameConflict => {
            act("Use another hostname or port, or remove the other claim that the message names.")
        }
        Reason::OverlappingHostnames => change("hostname", "Give the listeners hostnames that do not overlap."),
        Reason::ProtocolConflict => change("port", "Move one of the two listeners to another port."),
        Reason::PortUnavailable => change("port", "Use another port, or free this one."),
        Reason::Invalid | Reason::UnsupportedValue => {
            act("Correct the value as the message says. `portico check` finds such mistakes in files.")
        }
        Reason::InvalidCACertificateKind | Reason::InvalidCACertificateRef | Reason::NoValidCACertificate => change(
            "caCertificateRefs",
            "Refer to a ConfigMap that has the CA's certificate in PEM, under the key ca.crt.",
        ),
        Reason::InvalidCertificateRef => change(
            "tls.certificateRefs",
            "Create the Secret with a matching tls.crt and tls.key, or correct its name.",
        ),
        Reason::InvalidClientCertificateRef => change(
            "tls.backend.clientCertificateRef",
            "Create the Secret with a matching tls.crt and tls.key, or correct its name.",
        ),
        Reason::InvalidKind => act("Refer to a kind that is supported here, and check its group."),
        Reason::InvalidRouteKinds => change(
            "allowedRoutes.kinds",
            "List only the kinds of route that fit the listener's protocol.",
        ),
        Reason::InvalidParameters => change(
            "parametersRef",
            "Create the GatewayParameters, or correct them as the message says.",
        ),
        Reason::InvalidPolicy => {
            act("Mend the policy that the message names. Until then, the requests that it guards fail.")
        }
        Reason::ListenersNotResolved | Reason::ListenersNotValid => change(
            "spec.listeners",
            "Mend the listeners. Each has its own problem in this list.",
        ),
        Reason::NoAudiences => change(
            "spec.jwt.providers",
            "List this application's own audience under audiences.",
        ),
        Reason::NoMatchingListenerHostname => change(
            "spec.hostnames",
            "Use a hostname that the listener's own hostname covers.",
        ),
        Reason::NoMatchingParent => change(
            "spec.parentRefs",
            "Correct sectionName and port, or add such a listener to the Gateway.",
        ),
        Reason::NotAllowedByListeners => change(
            "spec.parentRefs",
            "Have the Gateway's owner admit this namespace and kind in the listener's allowedRoutes.",
        ),
        Reason::NotAllowed | Reason::SharedFleet => {
            act("Ask the owner of what the message names to allow it, or remove the setting.")
        }
        Reason::RefNotPermitted => act("Create a ReferenceGrant in the namespace that is referred to."),
        Reason::NoReadyProxy | Reason::Pending => {
            act("Wait a moment. If it stays so, mend the Gateway's own problems first.")
        }
        Reason::NoResources => {
            act("Remove what keeps the proxies from starting, such as a quota, or change the GatewayParameters.")
        }
        Reason::ProxiesLagging => {
            act("Wait a moment. If it stays so, read the logs of the proxies that the message names.")
        }
        Reason::NotAccepted => act("Mend the route's other problems, or those of its listeners."),
        Reason::NotEnforced => act("Restart the pods that the message names, so that they get a current sidecar."),
        Reason::ParentNotAccepted | Reason::ParentNotProgrammed => {
            change("spec.parentRef", "Mend the Gateway's own problems.")
        }
        Reason::TargetNotFound => change(
            "spec.targetRefs",
            "Correct the target's name and sectionName. Until then, the policy does nothing there.",
        ),
        Reason::UnsupportedProtocol => {
            act("Use a protocol that is supported. A backend that needs TLS needs a BackendTLSPolicy.")
        }
        Reason::UnsupportedVersion => act("Install Gateway API's CRDs in a version that this release supports."),
        // These come with conditions that are no problem.
        Reason::Accepted
        | Reason::AddressesAssigned
        | Reason::Allowed
        | Reason::AllowedEarlier
        | Reason::ConfigurationChanged
        | Reason::Issued
        | Reason::Live
        | Reason::NoConflicts
        | Reason::Programmed
        | Reason::ResolvedRefs
        | Reason::SupportedVersion => act(AS_THE_MESSAGE_SAYS),
    }
}
