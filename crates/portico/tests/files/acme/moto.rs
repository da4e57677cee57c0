//! Route 53, played by moto, which checks signatures too. Its public zone's TXT records are copied to Knot.

use std::{net::SocketAddr, process::Stdio};

use portico_testkit::client::{Client, request};
use tokio::{
    net::TcpStream,
    process::{Child, Command},
};

use super::rig::Rig;
use crate::harness::eventually;

const HOST: &str = "route53.amazonaws.com";
const XMLNS: &str = "xmlns=\"https://route53.amazonaws.com/doc/2013-04-01/\"";

pub struct Moto {
    address: SocketAddr,
    pub key_id: String,
    pub secret: String,
    _process: Child,
}

fn elements<'a>(xml: &'a str, name: &str) -> Vec<&'a str> {
    let start = format!("<{name}>");
    let end = format!("</{name}>");
    xml.split(&start)
        .skip(1)
        .map(|rest| rest.split(&end).next().unwrap())
        .collect()
}

impl Moto {
    /// With a private and a public zone `example.test`. The public one has this TXT value at `record`.
    pub async fn start(rig: &Rig, record: &str, value: &str) -> Self {
        let address = SocketAddr::new(rig.address, 5000);
        let mut command = Command::new(std::env::var("MOTO_SERVER").expect("run this through cargo xtask e2e"));
        command.args(["--host", &rig.address.to_string(), "--port", "5000"]);
        let process = command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn();
        let mut moto = Self {
            address,
            key_id: String::new(),
            secret: String::new(),
            _process: process.unwrap(),
        };
        eventually(async || TcpStream::connect(address).await.is_ok()).await;

        moto.create_zone(
            "private",
            "<VPC><VPCRegion>us-east-1</VPCRegion><VPCId>vpc-1</VPCId></VPC>",
        )
        .await;
        let public = moto.create_zone("public", "").await;
        let set = format!(
            "<Name>{record}.</Name><Type>TXT</Type><TTL>300</TTL>\
             <ResourceRecords><ResourceRecord><Value>{value}</Value></ResourceRecord></ResourceRecords>"
        );
        let batch = format!(
            "<ChangeResourceRecordSetsRequest {XMLNS}><ChangeBatch><Changes><Change><Action>CREATE</Action>\
             <ResourceRecordSet>{set}</ResourceRecordSet></Change></Changes></ChangeBatch></ChangeResourceRecordSetsRequest>"
        );
        moto.post("route53", &format!("{HOST}/2013-04-01{public}/rrset/"), batch)
            .await;
        rig.zones.set(record, "TXT", &[value]);
        moto.create_user().await;

        let zones = rig.zones;
        rig.outside.serve(HOST, move |call| {
            let is_public = call.target.path().contains(&public);
            async move {
                let reply = call.forward(Client::http1(address).await).await;
                if call.method == "POST" && is_public && reply.status() == 200 {
                    let body = str::from_utf8(&call.body).unwrap().replace("&quot;", "\"");
                    let last = elements(&body, "Change").pop().unwrap();
                    let values = if last.contains("DELETE") {
                        Vec::new()
                    } else {
                        elements(last, "Value")
                    };
                    zones.set(elements(last, "Name")[0].trim_end_matches('.'), "TXT", &values);
                }
                reply
            }
        });
        moto
    }

    async fn post(&self, service: &str, target: &str, body: String) -> String {
        let scope = format!(
            "AWS4-HMAC-SHA256 Credential=a/20260101/us-east-1/{service}/aws4_request, SignedHeaders=host, Signature=0"
        );
        let kind = if service == "iam" {
            "application/x-www-form-urlencoded"
        } else {
            "text/xml"
        };
        let head = request("POST", target)
            .header("authorization", scope)
            .header("content-type", kind);
        let reply = Client::http1(self.address).await.send_body(head, body).await;
        assert!(reply.status < 300, "{reply:?}");
        String::from_utf8(reply.body.into()).unwrap()
    }

    /// Returns its id.
    async fn create_zone(&self, reference: &str, network: &str) -> String {
        let body = format!(
            "<CreateHostedZoneRequest {XMLNS}><Name>example.test</Name><CallerReference>{reference}</CallerReference>{network}\
             <HostedZoneConfig><Comment>-</Comment><PrivateZone>{}</PrivateZone></HostedZoneConfig></CreateHostedZoneRequest>",
            !network.is_empty()
        );
        let created = self
            .post("route53", &format!("{HOST}/2013-04-01/hostedzone"), body)
            .await;
        elements(&created, "Id")
            .into_iter()
            .find(|id| id.starts_with("/hostedzone/"))
            .unwrap()
            .into()
    }

    /// From then on, every request must have its signature.
    async fn create_user(&mut self) {
        let policy =
            r#"{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "route53:*", "Resource": "*"}]}"#;
        let mut last = String::new();
        for fields in [
            &[("Action", "CreateUser")][..],
            &[
                ("Action", "PutUserPolicy"),
                ("PolicyName", "dns"),
                ("PolicyDocument", policy),
            ],
            &[("Action", "CreateAccessKey")],
        ] {
            let mut form = form_urlencoded::Serializer::new(String::new());
            let form = form
                .extend_pairs(fields)
                .append_pair("UserName", "portico")
                .append_pair("Version", "2010-05-08");
            last = self.post("iam", "iam.amazonaws.com/", form.finish()).await;
        }
        self.key_id = elements(&last, "AccessKeyId")[0].into();
        self.secret = elements(&last, "SecretAccessKey")[0].into();
        self.post("moto", &format!("{}/moto-api/reset-auth", self.address), "0".into())
            .await;
    }
}
