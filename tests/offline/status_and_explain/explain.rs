use insta::assert_snapshot;
use serde_json::{Value, json};

use super::{V6E, busy_cluster, fake_api::FakeApi};
use crate::support::{Shape, Workload, nodes, shape::TPU, tools};

#[test]
fn workloads_in_a_busy_cluster() {
    let mut cluster = busy_cluster();
    cluster.queue(&Workload::job("other", V6E).pod_spec(&json!({ "schedulerName": "volcano" })));
    cluster.add(Workload::job("refused", V6E).manifest().unwrap());
    cluster.warn("refused", "FailedCreate", "Error creating: exceeded quota: tpus");
    let failed = json!({ "type": "Failed", "status": "True", "message": "too many retries" });
    let failed = json!({ "status": { "conditions": [failed] } });
    cluster.add(Workload::job("failed", V6E).patch(&failed).manifest().unwrap());
    assert_snapshot!(cluster.serve().transcript(&[
        "explain job/eval",
        "explain pod/llm-2-7",
        "explain job/odd",
        "explain job/later -n research",
        "explain job/train",
        "explain job/short",
        "explain job/sweep",
        "explain job/other",
        "explain job/refused",
        "explain job/failed",
        "explain job/tune",
        "explain job/absent",
    ]));
}

#[test]
fn with_the_rights_of_one_namespace() {
    let mut cluster = busy_cluster();
    let busy = json!({ "reason": "Busy" });
    cluster.tell_wait("eval-0", "needs 4 hosts: every usable slice is in use", &busy);
    cluster.forbidden = vec!["/api/v1/nodes", "/api/v1/pods", "/api/v1/namespaces/research/pods"];
    let cluster = cluster.serve();
    cluster.folder.write("job.json", Workload::job("new", V6E).manifest().unwrap().to_string());
    assert_snapshot!(cluster.transcript(&[
        "status",
        "explain job/eval",
        "explain job/llm-2",
        "explain -f job.json",
        "status -n research",
    ]));
}

#[test]
fn an_event_of_another_release_is_quoted_unless_its_data_is_known() {
    let mut cluster = busy_cluster();
    cluster.warn("eval-0", "WaitingForSlice", "old words");
    cluster.tell_wait("odd-0", "new words", &json!({ "reason": "Eclipse", "detail": [1] }));
    cluster.tell_wait("llm-2-0", "other words", &json!({ "reason": "Busy", "since": 1 }));
    cluster.forbidden = vec!["/api/v1/nodes"];
    let cluster = cluster.serve();
    for (job, reason, message) in [
        ("eval", None, "old words"),
        ("odd", None, "new words"),
        ("llm-2", Some("Busy"), "every usable slice is in use"),
    ] {
        let text = tools::run(&mut cluster.command(&format!("explain job/{job} -ojson"))).success();
        let answer = &serde_json::from_str::<Value>(&text).unwrap()["answers"][0];
        let gang = &answer["gangs"][0];
        assert_eq!((gang["reason"].as_str(), gang["message"].as_str()), (reason, Some(message)));
        assert!(answer["summary"].as_str().unwrap().ends_with(&format!(": {message}.")), "{text}");
    }
}

fn object(version: &str, kind: &str, spec: &Value) -> Value {
    json!({ "apiVersion": version, "kind": kind, "metadata": { "name": "new" }, "spec": spec })
}

#[test]
fn manifests_before_they_are_applied() {
    let mut cluster = FakeApi::default();
    cluster.add_nodes(nodes::pools("pool-", 3, V6E));
    cluster.run(&Workload::job("low", V6E), &[0, 1, 2, 3].map(|host| format!("pool-0-{host}")));
    let class = json!({ "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass" });
    let mut class = class.as_object().unwrap().clone();
    class
        .extend([("metadata".into(), json!({ "name": "priority-9" })), ("value".into(), 9.into())]);
    cluster.add(class.into());
    let cluster = cluster.serve();

    let job = Workload::job("new", V6E);
    let manifest = |job: Workload| job.manifest().unwrap();
    let spec = &manifest(job.clone())["spec"];
    let set = |replicas: u32, job: &Workload| {
        let template = json!({ "spec": manifest(job.clone())["spec"] });
        let jobs = json!({ "replicatedJobs": [{ "replicas": replicas, "template": template }] });
        object("jobset.x-k8s.io/v1alpha2", "JobSet", &jobs)
    };
    let group = json!({ "size": 8, "subGroupPolicy": { "subGroupSize": 4 }, "workerTemplate": spec["template"] });
    let workers = json!([{ "replicas": 3, "numOfHosts": 4, "template": spec["template"] }]);
    let files = [
        ("job", manifest(job.clone())),
        ("pod", Workload::bare_pods("new", Shape::v6e("2x2")).pod(0)),
        ("three-slices", set(3, &job)),
        ("urgent", set(3, &job.clone().priority(9))),
        (
            "lws",
            object(
                "leaderworkerset.x-k8s.io/v1",
                "LeaderWorkerSet",
                &json!({ "leaderWorkerTemplate": group }),
            ),
        ),
        ("ray", object("ray.io/v1", "RayCluster", &json!({ "workerGroupSpecs": workers }))),
        ("now-or-never", set(3, &job.clone().annotation("slicekeeper.io/max-wait", "0"))),
        ("half", manifest(job.clone().limit(TPU, 2))),
        ("no-class", manifest(job.clone().priority(1))),
        ("vast", manifest(job.clone().size(4_000_000_000))),
        ("unknown-kind", object("batch/v1", "job", spec)),
        ("nameless", json!({ "apiVersion": "batch/v1", "kind": "Job", "spec": spec })),
        ("no-tpus", Workload::cpu_pod("new", "1").pod(0)),
    ];
    let mut lines = Vec::new();
    for (name, manifest) in files {
        cluster.folder.write(name, manifest.to_string());
        lines.push(format!("explain -f {name}"));
    }
    lines.push("explain -f urgent --server-flags=--no-preemption".to_owned());
    lines.push("explain -f absent".to_owned());
    assert_snapshot!(cluster.transcript(&lines.iter().map(String::as_str).collect::<Vec<_>>()));
}

#[test]
fn a_manifest_may_bring_its_own_volume_claims() {
    let mut cluster = FakeApi::default();
    cluster.add_nodes(nodes::pool("pool", V6E));
    cluster.run(&Workload::job("old", V6E), &[0, 1, 2, 3].map(|host| format!("pool-{host}")));
    let cluster = cluster.serve();
    let job = |volume: Value| {
        Workload::job("new", V6E).pod_spec(&json!({ "volumes": [volume] })).manifest().unwrap()
    };
    let mounts = job(json!({ "name": "a", "persistentVolumeClaim": { "claimName": "new" } }));
    for (text, is_hopeless) in [
        (mounts.to_string(), true),
        (format!("{mounts}\n{}", object("v1", "PersistentVolumeClaim", &json!({}))), false),
        (job(json!({ "name": "a", "ephemeral": {} })).to_string(), false),
    ] {
        cluster.folder.write("job.json", &text);
        let answer = cluster.transcript(&["explain -f job.json"]);
        assert_eq!(answer.contains("never"), is_hopeless, "{answer}");
    }
}

#[test]
fn a_train_job_or_a_pathways_job_is_explained_by_its_job_set() {
    let mut cluster = FakeApi::default();
    cluster.queue(&Workload::job_set("llm", V6E, 1)[0]);
    let cluster = cluster.serve();
    let answer = |kind: &str| {
        cluster.transcript(&[&format!("explain {kind}/llm")]).replace(&format!("{kind}/"), "")
    };
    assert!(answer("jobset").contains("no such slice"), "{}", answer("jobset"));
    assert_eq!([answer("trainjob"), answer("pathwaysjob")], [answer("jobset"), answer("jobset")]);
    assert!(answer("rayjob").contains("no TPU pod in default belongs directly to llm"));
}
