//! The flags that have Ingresses read.

use portico_api::{Name, NamespacedName};
use portico_ingress::Options;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Ingress")]
#[group(id = "ingress_flags")]
pub struct Args {
    /// Also take the Ingresses of this class, with ingress-nginx's behaviour. Give it once for each.
    #[arg(long = "ingress", value_name = "CLASS", value_delimiter = ',')]
    pub classes: Vec<Name>,
    /// Also take the Ingresses that name no class.
    #[arg(long)]
    ingress_without_class: bool,
    /// The ports that they are served on. The default is 80,443.
    #[arg(long, value_name = "HTTP,HTTPS", value_parser = parse_ports)]
    ingress_ports: Option<[u16; 2]>,
    /// The Gateway that serves them. The default is portico-system/ingress, or one that has the HTTP port.
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = Options::parse_name)]
    pub ingress_gateway: Option<NamespacedName>,
    /// ingress-nginx's ConfigMap. The default is ingress-nginx/ingress-nginx-controller, if that is there.
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = Options::parse_name)]
    ingress_config_map: Option<NamespacedName>,
    /// The ConfigMap of TCP ports. The default is ingress-nginx/tcp-services, if that is there.
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = Options::parse_name)]
    ingress_tcp_services: Option<NamespacedName>,
    /// The same for UDP.
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = Options::parse_name)]
    ingress_udp_services: Option<NamespacedName>,
    /// The Service for the requests that no Ingress takes.
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = Options::parse_name)]
    ingress_default_backend: Option<NamespacedName>,
    /// A Secret in the Gateway's namespace, for the hosts that have no certificate.
    #[arg(long, value_name = "NAME")]
    ingress_default_certificate: Option<Name>,
}

fn parse_ports(text: &str) -> Result<[u16; 2], &'static str> {
    let (http, https) = text.split_once(',').unwrap_or_default();
    match (http.trim().parse(), https.trim().parse()) {
        (Ok(http @ 1..), Ok(https @ 1..)) if http != https => Ok([http, https]),
        _ => Err("give two different ports, such as 8080,8443"),
    }
}

impl Args {
    pub fn is_given(&self) -> bool {
        !self.classes.is_empty() || self.ingress_without_class
    }

    /// `installed` are those of a cluster's controller, which the flags override. `None` if no Ingress is to be read.
    pub fn options(&self, installed: Option<Options>) -> Option<Options> {
        let mut options = installed.or_else(|| self.is_given().then(Options::default))?;
        let given = self.clone();
        options.ports = given.ingress_ports.unwrap_or(options.ports);
        options.gateway = given.ingress_gateway.unwrap_or(options.gateway);
        options.default_certificate = given.ingress_default_certificate.unwrap_or(options.default_certificate);
        let nginx = &mut options.nginx;
        if !given.classes.is_empty() {
            nginx.classes = given.classes;
        }
        nginx.watch_without_class |= given.ingress_without_class;
        nginx.config_map = given.ingress_config_map.or(nginx.config_map.take());
        nginx.tcp_services = given.ingress_tcp_services.or(nginx.tcp_services.take());
        nginx.udp_services = given.ingress_udp_services.or(nginx.udp_services.take());
        nginx.default_backend = given.ingress_default_backend.or(nginx.default_backend.take());
        Some(options)
    }

    pub fn manifest_options(&self) -> portico_manifest::Options {
        portico_manifest::Options {
            reads_ingress: self.is_given(),
            ..portico_manifest::Options::default()
        }
    }
}

/// For a command that was not asked to read them.
pub fn describe_skipped(count: usize) -> Option<String> {
    let ingresses = match count {
        0 => return None,
        1 => "1 Ingress".into(),
        _ => format!("{count} Ingresses"),
    };
    Some(format!(
        "skipped  {ingresses}: Ingresses are read only with --ingress CLASS, such as --ingress nginx"
    ))
}
