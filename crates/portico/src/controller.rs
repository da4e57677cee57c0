//! `portico controller`.

use std::{
    net::{IpAddr, SocketAddr},
    process::ExitCode,
    time::Duration,
};

use ipnet::IpNet;
use portico_api::{Name, acme};
use portico_controller::{Controller, FunctionOptions, MeshOptions, TenantOptions};
use prometheus_client::registry::Registry;
use serde_json::Value;

use crate::{
    admin::{ADMIN, Admin},
    allocator::PromptReturn,
    process::{Signals, parse_duration},
};

#[derive(clap::Args)]
pub struct Args {
    /// The namespace of the Lease and of the CA's Secret.
    #[arg(long, env = "POD_NAMESPACE")]
    namespace: String,
    /// Names the Lease and the Secret.
    #[arg(long, default_value = "portico")]
    name: String,
    /// This replica's name in the Lease.
    #[arg(long, env = "POD_NAME")]
    pod_name: String,
    /// The address at which proxies reach this replica.
    #[arg(long, env = "POD_IP")]
    pod_ip: IpAddr,
    /// The port of the config stream.
    #[arg(long, default_value_t = 18443)]
    port: u16,
    /// The Service through which proxies reach any replica.
    #[arg(long, value_name = "HOST:PORT")]
    service: String,
    /// The image that proxies run, unless their class names another.
    #[arg(long, value_name = "IMAGE")]
    proxy_image: String,
    #[arg(long, default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"], value_name = "POLICY")]
    proxy_pull_policy: String,
    /// Name no user in the proxies' pods, since the cluster assigns one, as OpenShift does.
    #[arg(long)]
    assigned_users: bool,
    /// Ends the full names of Services in policies.
    #[arg(long, default_value = "cluster.local", value_name = "DOMAIN")]
    cluster_domain: String,
    /// Let routes use ExternalName Services, and policies IP addresses and outside names.
    #[arg(long)]
    allow_external_addresses: bool,
    /// Let them use this one, even without that: a name, a wildcard such as *.example.com, or an IP address.
    #[arg(long = "allowed-external-host", value_parser = parse_host, value_name = "HOST")]
    allowed_external_hosts: Vec<Name>,
    /// The HTTPS_PROXY for calls to identity providers, CAs and other outside servers.
    #[arg(long, env = "PORTICO_HTTPS_PROXY", hide_env_values = true, value_name = "URL")]
    https_proxy: Option<String>,
    /// Its NO_PROXY.
    #[arg(long, value_name = "HOSTS")]
    no_proxy: Option<String>,
    /// Let this namespace's Gateways take the routes that ask for a default one. The name may end with *.
    #[arg(long = "default-gateway-namespace", value_name = "NAMESPACE")]
    default_gateway_namespaces: Vec<Name>,
    /// Serve routes whose parent is a Service, and give the pods of enrolled namespaces a sidecar.
    #[arg(long)]
    mesh: bool,
    /// The port of the webhook that adds sidecars.
    #[arg(long, default_value_t = 19443, value_name = "PORT")]
    webhook_port: u16,
    /// It is not needed, since sidecars capture every range.
    #[arg(long = "service-cidr", value_name = "CIDR")]
    _service_ranges: Vec<IpNet>,
    /// A range that pods call past their sidecars.
    #[arg(long = "excluded-cidr", value_name = "CIDR")]
    excluded_ranges: Vec<IpNet>,
    /// The first part of each identity in the mesh.
    #[arg(long, default_value = "cluster.local", value_parser = parse_trust_domain, value_name = "DOMAIN")]
    trust_domain: Name,
    /// How long a certificate of the mesh lasts.
    #[arg(long, default_value = "24h", value_parser = parse_lifetime, value_name = "DURATION")]
    certificate_lifetime: Duration,
    /// The Secret, in the controller's namespace, with a CA that signs them. The default is a CA of Portico's own.
    #[arg(long, value_name = "NAME")]
    ca_secret: Option<String>,
    /// A sidecar's requests and limits.
    #[arg(long, default_value = "{}", value_parser = parse_json::<Value>, value_name = "JSON")]
    sidecar_resources: Value,
    /// Get certificates from these issuers, with these settings of the chart's acme.
    #[arg(long, env = "PORTICO_ACME", hide_env_values = true, value_parser = parse_json::<acme::Options>, value_name = "JSON")]
    acme: Option<acme::Options>,
    /// Serve TenantGateways, with these trustedNamespaces.
    #[arg(long, env = "PORTICO_TENANTS", hide_env_values = true, value_parser = parse_json::<TenantOptions>, value_name = "JSON")]
    tenants: Option<TenantOptions>,
    /// Run Functions, with this defaultGateway and these build strategies.
    #[arg(long, env = "PORTICO_FUNCTIONS", hide_env_values = true, value_parser = parse_json::<FunctionOptions>, value_name = "JSON")]
    functions: Option<FunctionOptions>,
    /// Serve Ingresses, with this className, gateway, defaultCertificate and these settings for nginx.
    #[arg(long, env = "PORTICO_INGRESS", hide_env_values = true, value_parser = parse_json::<portico_ingress::Options>, value_name = "JSON")]
    ingress: Option<portico_ingress::Options>,
    /// Serve /healthz, /readyz and /metrics here.
    #[arg(long, default_value_t = ADMIN, value_name = "ADDR:PORT")]
    admin: SocketAddr,
}

fn parse_host(text: &str) -> Result<Name, &'static str> {
    let host = portico_ir::bare_host(text).to_ascii_lowercase();
    match rustls::pki_types::ServerName::try_from(host.strip_prefix("*.").unwrap_or(&host)) {
        Ok(_) => Ok(host.into()),
        Err(_) => Err("write a host alone, such as id.example.com or *.example.com, with no scheme or port"),
    }
}

fn parse_trust_domain(text: &str) -> Result<Name, &'static str> {
    if !portico_ir::is_spiffe_name(text) {
        return Err("write a name in lower case, such as example.com, with no scheme");
    }
    Ok(text.into())
}

fn parse_lifetime(text: &str) -> Result<Duration, &'static str> {
    let lifetime = parse_duration(text)?;
    if !(Duration::from_secs(20)..=Duration::from_secs(168 * 3600)).contains(&lifetime) {
        return Err("it must be from 20s to 168h");
    }
    Ok(lifetime)
}

pub fn parse_json<T: serde::de::DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(text)
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::listen()?;
    let mut registry = Registry::with_prefix("portico_controller");
    let options = portico_controller::Options {
        namespace: args.namespace,
        name: args.name,
        pod_name: args.pod_name,
        advertise: SocketAddr::new(args.pod_ip, args.port),
        service: args.service,
        cluster_domain: args.cluster_domain,
        proxy_image: args.proxy_image,
        proxy_pull_policy: args.proxy_pull_policy,
        has_assigned_users: args.assigned_users,
        allow_external_addresses: args.allow_external_addresses,
        allowed_external_hosts: args.allowed_external_hosts,
        https_proxy: args.https_proxy,
        no_proxy: args.no_proxy,
        default_gateway_namespaces: args.default_gateway_namespaces,
        tenants: args.tenants,
        acme: args.acme,
        functions: args.functions,
        ingress: args.ingress,
        mesh: args.mesh.then_some(MeshOptions {
            webhook_port: args.webhook_port,
            excluded_ranges: args.excluded_ranges,
            trust_domain: args.trust_domain,
            certificate_lifetime: args.certificate_lifetime,
            ca_secret: args.ca_secret,
            sidecar_resources: args.sidecar_resources,
        }),
    };
    let until_ready = PromptReturn::begin();
    let controller = Controller::start(options, &mut registry).await?;
    let admin = Admin::new(registry, None);
    admin.listen(args.admin).await?;
    let on_ready = || {
        drop(until_ready);
        tracing::info!("ready");
        admin.set_ready(true);
    };
    controller.run(on_ready, signals.next()).await?;
    Ok(ExitCode::SUCCESS)
}
