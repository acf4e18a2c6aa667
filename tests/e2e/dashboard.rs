//! The chart's Grafana dashboard, against a real Prometheus that scrapes the server.

use std::{fmt::Write, fs};

use serde_json::{Value, json};

use crate::support::{
    Api, Cluster, Mode, Shape, Workload, chart, nodes,
    process::{Folder, Port, Process},
    queues, reservations, tools, wait_for, wait_until,
};

const SHAPE: Shape = Shape::v6e("2x4");

struct Prometheus {
    client: Api,
    _process: Process,
    _folder: Folder,
    _port: Port,
}

impl Prometheus {
    /// Returns once it has a first sample, from which it can tell what counters do.
    fn scraping(cluster: &Cluster) -> Self {
        let (folder, port) = (Folder::new(), Port::reserve());
        let authority = cluster.plane.authority.pem();
        let config = json!({ "scrape_configs": [{
            "job_name": "slicekeeper",
            "scrape_interval": "1s",
            "scheme": "https",
            "tls_config": { "ca_file": folder.write("ca.crt", &authority) },
            "static_configs": [{ "targets": [cluster.replica().url.trim_start_matches("https://")] }],
        }] });
        let mut command = tools::command(tools::path("prometheus"));
        command.args(["--config.file", &folder.write("config.yaml", config.to_string())]);
        command.args(["--storage.tsdb.path", &folder.path("data")]);
        command.args(["--web.listen-address", &port.to_string()]);
        let process = Process::start("prometheus", command);
        let client = Api::new(&format!("http://{port}"), &authority, None);
        process.wait_until_ready(|| client.answers("/-/ready"));
        let prometheus = Self { client, _process: process, _folder: folder, _port: port };
        wait_until("the first scrape", || !prometheus.query("up == 1").is_empty());
        prometheus
    }

    /// The series that have a number now. Grafana's variables get values that it could give them.
    fn query(&self, expression: &str) -> Vec<Value> {
        let mut path = "/api/v1/query?query=".to_owned();
        for byte in expression.replace("$__rate_interval", "5m").bytes() {
            write!(path, "%{byte:02x}").unwrap();
        }
        let reply = self.client.must("GET", &path, &Value::Null);
        reply.items("/data/result").iter().filter(|it| it["value"][1] != "NaN").cloned().collect()
    }
}

#[test]
fn every_query_of_the_dashboard_draws_something() {
    let mut cluster = Cluster::bare();
    cluster.install_reservations();
    cluster.install_queues();
    cluster.create(&queues::manifest("research", &json!({ "namespaces": ["default"] })));
    cluster.serve(Mode::Gates, &[]);
    let prometheus = Prometheus::scraping(&cluster);

    cluster.add_nodes(nodes::pools("pool", 4, SHAPE));
    cluster.create(&reservations::manifest("launch", SHAPE, &json!({ "count": 2 })));
    cluster.wait_usage("launch", "Active", 0, 2);
    cluster.place(&Workload::job("first", SHAPE));
    // A queue's histogram starts with its first gang, so only a later one makes it grow.
    wait_until("a scrape of that", || {
        !prometheus.query("slicekeeper_queue_wait_seconds_count").is_empty()
    });
    cluster.place(&Workload::job("second", SHAPE));
    cluster.enqueue(&Workload::job("waits", SHAPE));

    let dashboard = fs::read(format!("{}/dashboards/slicekeeper.json", chart::path())).unwrap();
    let dashboard: Value = serde_json::from_slice(&dashboard).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    for panel in panels.iter().filter(|panel| panel["type"] != "row") {
        for target in panel["targets"].as_array().unwrap() {
            let expression = target["expr"].as_str().unwrap();
            let series = wait_for(expression, || prometheus.query(expression).pop());
            let legend = target["legendFormat"].as_str().unwrap_or_default();
            for (label, _) in legend.split("{{").filter_map(|part| part.split_once("}}")) {
                assert!(series["metric"][label].is_string(), "{expression} has no {label}");
            }
        }
    }
    for (title, expected) in [("Chips in use", "0.5"), ("Waiting gangs", "1"), ("Deciders", "1")] {
        let panel = panels.iter().find(|panel| panel["title"] == title).unwrap();
        let expression = panel["targets"][0]["expr"].as_str().unwrap();
        wait_until(&format!("{title} to be {expected}"), || {
            prometheus.query(expression)[0]["value"][1] == expected
        });
    }
}
