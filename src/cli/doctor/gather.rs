//! Reads the facts from a cluster. Its only writes are a dry run and questions about rights.

use futures_util::future::{OptionFuture, join_all};
use serde_json::Value;

use super::{
    api::{Api, Seen, name, text},
    discovery::{Apis, DEVICES, SCHEDULING},
    facts::{Definition, Facts, Node, Server, TpuPod, Webhooks, our_definitions},
    installation::Installation,
    probe::Probe,
    rights,
};
use crate::{
    cli::connection::Cluster,
    model::{
        Change, Time,
        names::{gke, ours},
    },
    translate::{
        index::{Indexed, wiring_fault},
        wire::{self, Metadata, parse_time},
        workload::request,
    },
};

pub(super) async fn facts(cluster: &Cluster) -> anyhow::Result<Facts> {
    let api = Api(cluster);
    // Every user may read these two, so a failure means that the cluster can't be used at all.
    let (version, groups): (Value, Value) =
        tokio::try_join!(api.send("/version", None), api.send("/apis", None))
            .map_err(|error| cluster.describe(&error))?;
    let (apis, installations, webhooks, namespaces) = tokio::join!(
        Apis::discover(api, &groups),
        installations(api),
        webhooks(api),
        api.list("/api/v1/namespaces", |it: wire::Namespace| Some(it.metadata)),
    );
    let apis = apis?;
    let installation = installations.as_ref().map(|all| all.first());
    let covered = webhooks.as_ref().ok().zip(namespaces.as_deref().ok());
    let namespace = covered.and_then(|(webhooks, all)| to_probe(webhooks, all, &cluster.namespace));
    let (probe, definitions, denied, nodes, pods, device_classes, pod_groups, admission_checks) = tokio::join!(
        Probe::send(api, namespace.unwrap_or(&cluster.namespace)),
        join_all(our_definitions().into_iter().map(|it| definition(api, it))),
        async { rights::denied(api, installation.map_err(Clone::clone)?, &apis).await },
        api.list("/api/v1/nodes", node),
        api.list("/api/v1/pods", tpu_pod),
        list_if_served(api, &apis, DEVICES, "deviceclasses", Some),
        pod_groups(api, &apis),
        list_if_served(api, &apis, "kueue.x-k8s.io", "admissionchecks", Some),
    );
    // The Lease is read after the time, so it can't look older than it is.
    let created = probe.outcome.as_ref().ok().map(|pod| &pod["metadata"]["creationTimestamp"]);
    let now = created.map(text).and_then(parse_time).unwrap_or_else(Time::now);
    let server = OptionFuture::from(installation.ok().flatten().map(|it| server(api, it))).await;
    Ok(Facts {
        now,
        version: text(&version["gitVersion"]).to_owned(),
        apis,
        definitions,
        installations,
        server,
        denied,
        webhooks,
        namespaces,
        probe,
        nodes,
        pods,
        device_classes,
        pod_groups,
        admission_checks,
    })
}

async fn list_if_served<T>(
    api: Api<'_>,
    apis: &Apis,
    group: &str,
    plural: &str,
    pick: impl Fn(Value) -> Option<T>,
) -> Seen<Vec<T>> {
    match apis.versions(group, plural).next() {
        Some(version) => api.list(&format!("/apis/{version}/{plural}"), pick).await,
        None => Ok(Vec::new()),
    }
}

async fn pod_groups(api: Api<'_>, apis: &Apis) -> Seen<Vec<String>> {
    // Kubernetes 1.35 keeps its groups inside Workloads.
    let has_groups = apis.versions(SCHEDULING, "podgroups").next().is_some();
    let plural = if has_groups { "podgroups" } else { "workloads" };
    let named = |it: Value| Some(format!("{}/{}", text(&it["metadata"]["namespace"]), name(&it)));
    list_if_served(api, apis, SCHEDULING, plural, named).await
}

async fn definition(api: Api<'_>, expected: Value) -> Definition {
    let name = name(&expected);
    let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}");
    Definition { stored: api.get(&path, &format!("the CRD {name}")).await, expected }
}

async fn installations(api: Api<'_>) -> Seen<Vec<Installation>> {
    let selector = format!("labelSelector=app.kubernetes.io/name%3D{}", ours::NAME);
    let mut all =
        api.list(&format!("/apis/apps/v1/deployments?{selector}"), Installation::read).await?;
    all.sort_by_key(|it| parse_time(text(&it.deployment["metadata"]["creationTimestamp"])));
    Ok(all)
}

async fn server(api: Api<'_>, installation: &Installation) -> Server {
    let home = format!("/api/v1/namespaces/{}", installation.namespace);
    let pods = format!("{home}/pods?labelSelector={}", installation.pod_selector());
    let lease = async {
        let Some(lease) = installation.lease() else { return Ok(Value::Null) };
        let (namespace, name) = (&lease.namespace, &lease.name);
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}");
        api.get(&path, &format!("the Lease {lease}")).await
    };
    let certificate = async {
        let Some(name) = installation.tls_secret() else { return Ok(Value::Null) };
        let secret =
            api.get(&format!("{home}/secrets/{name}"), &format!("the Secret {name}")).await;
        Ok(secret?["data"]["tls.crt"].clone())
    };
    let is_live = |pod: &Value| {
        pod["metadata"]["deletionTimestamp"].is_null() && pod["status"]["phase"] != "Failed"
    };
    let pods = api.list(&pods, |pod| Some(pod).filter(is_live));
    let (pods, lease, certificate) = tokio::join!(pods, lease, certificate);
    Server { pods, lease, certificate }
}

async fn webhooks(api: Api<'_>) -> Seen<Webhooks> {
    let list = async |kind: &str| {
        let path = format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations");
        api.list(&path, |it| Some(it).filter(|it| Webhooks::for_pods(it).is_some())).await
    };
    Ok(Webhooks { mutating: list("mutating").await?, validating: list("validating").await? })
}

/// The caller's namespace if the webhook covers it, else the first that it does.
fn to_probe<'a>(webhooks: &Webhooks, all: &'a [Metadata], own: &str) -> Option<&'a str> {
    let covered = all.iter().filter(|it| it.deletion_timestamp.is_none() && webhooks.cover(it));
    covered.map(|it| it.name.as_str()).min_by_key(|&name| (name != own, name.starts_with("kube-")))
}

fn node(node: wire::Node) -> Option<Node> {
    let metadata = node.metadata.clone();
    let Change::Host(_, host) = node.applied() else { return None };
    let host = *host?;
    let fault = (host.chips > 0).then(|| wiring_fault(&metadata, host.chips)).flatten();
    (host.chips > 0 || host.labels.get(gke::ACCELERATOR).is_some()).then_some(Node { host, fault })
}

fn tpu_pod(wire::Pod { metadata, spec, status }: wire::Pod) -> Option<TpuPod> {
    let has_ended = matches!(status.phase.as_str(), "Succeeded" | "Failed");
    (request::chips(&spec) > 0 && !has_ended).then(|| TpuPod {
        name: format!("{}/{}", metadata.namespace, metadata.name),
        scheduler: spec.scheduler_name.clone().unwrap_or_default(),
        has_our_gate: spec.gates().any(|gate| gate == ours::GATE),
        is_bound: spec.node_name.as_ref().is_some_and(|name| !name.is_empty()),
    })
}
