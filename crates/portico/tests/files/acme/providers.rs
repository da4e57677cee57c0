//! Stand-ins for Cloudflare's and DigitalOcean's APIs, written from their references. Each serves `example.test` through
//! Knot, and puts only two records on a page, whatever is asked for.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{
    outside::{Call, Reply, reply},
    rig::Rig,
    zone::Zones,
};

pub const TOKEN: &str = "right-token";
const ZONE: &str = "example.test";
const PAGE: usize = 2;

struct Record {
    id: usize,
    name: String,
    value: String,
}

pub struct Records {
    zones: Zones,
    all: Vec<Record>,
    last_id: usize,
}

impl Records {
    pub fn add(&mut self, name: &str, value: &str) -> usize {
        self.last_id += 1;
        self.all.push(Record {
            id: self.last_id,
            name: name.into(),
            value: value.into(),
        });
        self.publish(name);
        self.last_id
    }

    fn remove(&mut self, id: &str) -> bool {
        let Some(index) = self.all.iter().position(|record| record.id.to_string() == id) else {
            return false;
        };
        let name = self.all.remove(index).name;
        self.publish(&name);
        true
    }

    fn publish(&self, name: &str) {
        let own = self.all.iter().filter(|record| record.name == name);
        let values: Vec<_> = own.map(|record| &*record.value).collect();
        self.zones.set(name, "TXT", &values);
    }

    /// With the number of the page, and that of all pages.
    fn page(&self, call: &Call, name: Option<String>) -> (Vec<&Record>, usize, usize) {
        let matching = self
            .all
            .iter()
            .filter(|record| name.as_ref().is_none_or(|name| record.name == *name));
        let matching: Vec<_> = matching.collect();
        let number: usize = call.query("page").map_or(1, |page| page.parse().unwrap());
        let pages = matching.len().div_ceil(PAGE);
        (
            matching.into_iter().skip((number - 1) * PAGE).take(PAGE).collect(),
            number,
            pages,
        )
    }
}

fn json_reply(status: u16, body: Value) -> Reply {
    reply(status, &[("content-type", "application/json")], body)
}

fn token_of(call: &Call) -> &str {
    call.headers["authorization"]
        .to_str()
        .unwrap()
        .trim_start_matches("Bearer ")
}

pub fn cloudflare_failure(code: u32, message: &str) -> Value {
    json!({"success": false, "errors": [{"code": code, "message": message}], "messages": [], "result": null})
}

pub fn cloudflare(records: &mut Records, call: &Call) -> Reply {
    let success = |result: Value, page: usize, pages: usize| {
        let info = json!({"page": page, "per_page": PAGE, "total_pages": pages});
        json_reply(
            200,
            json!({"success": true, "errors": [], "messages": [], "result": result, "result_info": info}),
        )
    };
    if token_of(call) != TOKEN {
        return json_reply(
            403,
            cloudflare_failure(9109, &format!("Invalid access token {}", token_of(call))),
        );
    }
    let path: Vec<_> = call
        .target
        .path()
        .trim_start_matches("/client/v4/")
        .split('/')
        .collect();
    match (&*call.method, &*path) {
        ("GET", ["zones"]) if call.query("name").as_deref() == Some(ZONE) => {
            let zone = |id, status| json!({"id": id, "name": ZONE, "status": status});
            success(json!([zone("z0", "pending"), zone("z1", "active")]), 1, 1)
        }
        ("GET", ["zones"]) => success(json!([]), 1, 0),
        ("GET", ["zones", "z1", "dns_records"]) => {
            let (page, number, pages) = records.page(call, call.query("name.exact"));
            let item = |record: &&Record| json!({"id": record.id.to_string(), "type": "TXT", "name": record.name, "content": record.value});
            success(page.iter().map(item).collect(), number, pages)
        }
        ("POST", ["zones", "z1", "dns_records"]) => {
            let body = call.json();
            let name = body["name"].as_str().unwrap();
            let content = body["content"].as_str().unwrap();
            assert!(body["type"] == "TXT" && content.starts_with('"') && body["ttl"].as_u64() >= Some(60));
            if records
                .all
                .iter()
                .any(|record| record.name == name && record.value == content)
            {
                return json_reply(400, cloudflare_failure(81058, "An identical record already exists."));
            }
            success(json!({"id": records.add(name, content).to_string()}), 1, 1)
        }
        ("DELETE", ["zones", "z1", "dns_records", id]) if records.remove(id) => success(json!({"id": id}), 1, 1),
        _ => json_reply(404, cloudflare_failure(7003, "Could not route to this path")),
    }
}

pub fn digitalocean(records: &mut Records, call: &Call) -> Reply {
    if token_of(call) != TOKEN {
        return json_reply(
            401,
            json!({"id": "unauthorized", "message": "Unable to authenticate you."}),
        );
    }
    let path: Vec<_> = call
        .target
        .path()
        .trim_start_matches("/v2/domains/")
        .split('/')
        .collect();
    match (&*call.method, &*path) {
        ("GET", [ZONE]) => json_reply(200, json!({"domain": {"name": ZONE, "ttl": 1800}})),
        ("GET", [ZONE, "records"]) => {
            let (page, number, pages) = records.page(call, call.query("name"));
            let item = |record: &&Record| {
                let name = record.name.trim_end_matches(ZONE).trim_end_matches('.');
                json!({"id": record.id, "type": "TXT", "name": name, "data": record.value, "port": null})
            };
            let next = format!(
                "https://api.digitalocean.com/v2/domains/{ZONE}/records?page={}",
                number + 1
            );
            let links = if number < pages {
                json!({"pages": {"next": next}})
            } else {
                json!({})
            };
            json_reply(
                200,
                json!({"domain_records": page.iter().map(item).collect::<Value>(), "links": links}),
            )
        }
        ("POST", [ZONE, "records"]) => {
            let body = call.json();
            let id = records.add(
                &format!("{}.{ZONE}", body["name"].as_str().unwrap()),
                body["data"].as_str().unwrap(),
            );
            json_reply(201, json!({"domain_record": {"id": id}}))
        }
        ("DELETE", [ZONE, "records", id]) if records.remove(id) => reply(204, &[], ""),
        _ => json_reply(
            404,
            json!({"id": "not_found", "message": "The resource you requested could not be found."}),
        ),
    }
}

pub fn serve(rig: &Rig, host: &'static str, api: fn(&mut Records, &Call) -> Reply) -> Arc<Mutex<Records>> {
    let records = Arc::new(Mutex::new(Records {
        zones: rig.zones,
        all: Vec::new(),
        last_id: 0,
    }));
    let shared = records.clone();
    rig.outside.serve(host, move |call| {
        std::future::ready(api(&mut shared.lock().unwrap(), &call))
    });
    records
}
