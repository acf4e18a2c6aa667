//! What the chart renders for Grafana and for GKE's managed Prometheus.

use std::fs;

use serde_json::{Value, json};

use crate::{chart::template, support::chart};

fn rendered(values: &Value) -> Vec<Value> {
    serde_saphyr::from_multiple(&template(values).success()).unwrap()
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> Option<&'a Value> {
    objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name)
}

#[test]
fn the_charts_dashboard_reaches_grafana_unchanged() {
    let file = fs::read_to_string(format!("{}/dashboards/slicekeeper.json", chart::path()));
    for (labels, key) in [(json!({}), "grafana_dashboard"), (json!({ "own": "1" }), "own")] {
        let objects = rendered(&json!({ "dashboard": { "enabled": true, "labels": labels } }));
        let map = find(&objects, "ConfigMap", "slicekeeper-dashboard").unwrap();
        assert_eq!(map["metadata"]["labels"][key], "1");
        assert_eq!(map["data"]["slicekeeper.json"], *file.as_ref().unwrap());
    }
}

#[test]
fn the_charts_pod_monitoring_may_read_the_ca_and_where_possible_no_key() {
    for (source, secret) in
        [("generated", "slicekeeper-metrics"), ("certManager", "slicekeeper-issued")]
    {
        let objects =
            rendered(&json!({ "podMonitoring": { "enabled": true }, "tls": { "source": source } }));
        let get = |kind, name| find(&objects, kind, name).unwrap();
        let (spec, servers) = (
            &get("PodMonitoring", "slicekeeper")["spec"],
            &get("Deployment", "slicekeeper")["spec"],
        );
        assert_eq!(
            spec["selector"]["matchLabels"],
            get("Service", "slicekeeper")["spec"]["selector"]
        );
        let endpoint = &spec["endpoints"][0];
        assert_eq!(
            endpoint["port"],
            servers["template"]["spec"]["containers"][0]["ports"][0]["containerPort"]
        );
        assert_eq!(endpoint["tls"]["serverName"], "slicekeeper.tpu.svc");
        assert_eq!(endpoint["tls"]["ca"]["secret"]["name"], secret);
        assert_eq!(
            get("Role", "slicekeeper-metrics")["rules"][0]["resourceNames"],
            json!([secret])
        );
        if source == "generated" {
            let authority = &get("Secret", "slicekeeper-tls")["data"]["ca.crt"];
            assert_eq!(get("Secret", secret)["data"], json!({ "ca.crt": authority }));
        }
    }
}

#[test]
fn the_chart_has_neither_unless_asked() {
    // A null removes the key, as reusing the first release's values does.
    for values in [json!({}), json!({ "dashboard": null, "podMonitoring": null })] {
        let objects = rendered(&values);
        assert_eq!(find(&objects, "ConfigMap", "slicekeeper-dashboard"), None);
        assert_eq!(find(&objects, "PodMonitoring", "slicekeeper"), None);
    }
}
