use std::io;

use insta::assert_snapshot;
use serde_json::{Value, json};

use super::{V6E, busy_cluster, fake_api::FakeApi};
use crate::support::{
    Shape, Workload, nodes,
    shape::{SLICE, TOPOLOGY},
    slices, tools,
};

#[test]
fn a_suspension_a_cordon_and_a_slice_of_ours_are_named_for_people() {
    const OURS: &str = "slicekeeper-0123456789abcdef";
    let (mut cluster, mut hosts) = (FakeApi::default(), nodes::cubes("b1", 1));
    for host in &mut hosts {
        host.label(SLICE, OURS).label(TOPOLOGY, "4x4x4");
    }
    hosts[3].0["spec"]["unschedulable"] = true.into();
    cluster.add_nodes(hosts);
    cluster.add(slices::manifest(OURS, "4x4x4", &[nodes::partition_id("b1-c0", "4x4x4", 0)]));
    let llm = Workload::job("llm", Shape::tpu7x("4x4x4"));
    cluster.run(&llm, &(0..16).map(|host| format!("b1-c0-{host}")).collect::<Vec<_>>());
    let paused = Workload::job("paused", V6E).patch(&json!({ "spec": { "suspend": true } }));
    cluster.add(paused.manifest().unwrap());

    let text = cluster.serve().transcript(&["status"]);
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in ["job/paused suspended", "b1-c0-3 job/llm cordoned", "abcdef in cube b1-c0"] {
        assert!(words.contains(expected), "{text}");
    }
}

#[test]
fn a_busy_cluster() {
    assert_snapshot!(busy_cluster().serve().transcript(&["status", "status -A", "status -n idle"]));
}

#[test]
fn an_empty_cluster() {
    assert_snapshot!(FakeApi::default().serve().transcript(&["status"]));
}

#[test]
fn json() {
    let mut cluster = FakeApi::default();
    let shape = Shape::v6e("2x4");
    cluster.add_nodes(nodes::pool("a", shape));
    cluster.run(&Workload::job("train", shape), &["a-0".into(), "a-1".into()]);
    cluster.queue(&Workload::job("eval", shape));
    let text = cluster.serve().transcript(&["status -o json", "explain job/eval -o json"]);
    let steady: Vec<_> = text
        .lines()
        .map(|line| match line.split_once("\"ageSeconds\"") {
            Some((indent, _)) => format!("{indent}\"ageSeconds\": AGE,"),
            None => line.to_owned(),
        })
        .collect();
    assert_snapshot!(steady.join("\n"));
}

#[test]
fn a_block_of_144_cubes_fits_the_terminal() {
    let mut cluster = FakeApi::default();
    let mut hosts = nodes::cubes("b", 144);
    for (name, topology, first) in
        [("pretrain", "8x16x16", 0), ("distil", "4x4x8", 650), ("eval", "2x2x4", 1_504)]
    {
        let shape = Shape::tpu7x(topology);
        let first = first / shape.hosts().min(16) * shape.hosts().min(16);
        let (unit, size) =
            if shape.hosts() > 16 { ("4x4x4", 16) } else { (topology, shape.hosts()) };
        let range = first..first + shape.hosts();
        let cube = |host: usize| format!("b-c{}", host / 16);
        let ids = range
            .clone()
            .step_by(size)
            .map(|it| nodes::partition_id(&cube(it), unit, it % 16 / size));
        let mut slice = crate::support::slices::manifest(name, topology, &ids.collect::<Vec<_>>());
        slice["status"] = json!({ "conditions": [{ "type": "Ready", "status": "True" }] });
        cluster.add(slice);
        for host in &mut hosts[range.clone()] {
            host.label(SLICE, name).label(TOPOLOGY, topology);
        }
        let names: Vec<_> = range.map(|it| format!("{}-{}", cube(it), it % 16)).collect();
        cluster.run(&Workload::job(name, shape), &names);
    }
    hosts[1_000].ready(false);
    hosts.remove(2_000);
    cluster.add_nodes(hosts);
    let cluster = cluster.serve();
    for columns in [80, 160] {
        let text =
            tools::run(cluster.command("status").env("COLUMNS", columns.to_string())).success();
        assert!(text.lines().all(|line| line.chars().count() <= columns), "{text}");
        assert_snapshot!(format!("144_cubes_in_{columns}_columns"), text);
    }
}

#[test]
fn colour_adds_nothing_but_colour() {
    let cluster = busy_cluster().serve();
    let run = |variables: &[&str]| {
        tools::run(cluster.command("status").envs(variables.iter().map(|it| (it, "1")))).success()
    };
    let (plain, coloured) = (run(&[]), run(&["CLICOLOR_FORCE"]));
    assert!(coloured.contains("\x1b[") && !plain.contains('\x1b'));
    assert_eq!(anstream::adapter::strip_str(&coloured).to_string(), plain);
    assert_eq!(run(&["CLICOLOR_FORCE", "NO_COLOR"]), plain);
}

#[test]
fn text_from_the_cluster_cannot_steer_the_terminal() {
    const HOSTILE: &str = "x\x1b[2J\u{9b}\r\u{202e}y";
    let mut cluster = FakeApi::default();
    let mut pool = nodes::pool(HOSTILE, V6E);
    pool[0].taint(HOSTILE, "");
    cluster.add_nodes(pool);
    cluster.queue(
        &Workload::job("a", V6E)
            .annotation("ray.io/x", HOSTILE)
            .label("slicekeeper.io/gang", HOSTILE),
    );
    cluster.add(Workload::job("b", V6E).manifest().unwrap());
    cluster.warn("b", HOSTILE, HOSTILE);
    let cluster = cluster.serve();
    for line in ["status", "explain pod/a-0", "explain job/b"] {
        for format in ["text", "json"] {
            let text = tools::run(&mut cluster.command(&format!("{line} -o {format}"))).success();
            assert!(text.contains("[2J"), "{line}: {text}");
            assert!(!text.contains(['\x1b', '\u{9b}', '\r', '\u{202e}']), "{line}: {text:?}");
        }
    }
}

#[test]
fn a_closed_pipe_ends_even_a_watch() {
    let cluster = busy_cluster().serve();
    for line in ["status", "status --watch", "status -w -o json", "explain job/eval"] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let output = tools::run(cluster.command(line).stdout(writer));
        assert_eq!((output.code, output.stderr.as_str()), (Some(0), ""), "{line}");
    }
}

#[test]
fn the_servers_flags_are_read_from_its_deployment_or_said_to_be_assumed() {
    let status = |args: Option<Value>| {
        let mut cluster = FakeApi::default();
        cluster.add_nodes(nodes::pool("a", V6E));
        cluster.queue(&Workload::job("train", V6E).pod_spec(&json!({ "schedulerName": "tpu" })));
        if let Some(args) = args {
            let server = Workload::deployment("slicekeeper", V6E);
            cluster.add(
                server.pod_spec(&json!({ "containers": [{ "args": args }] })).manifest().unwrap(),
            );
        }
        let cluster = cluster.serve();
        tools::run(cluster.command("status").env_remove("SLICEKEEPER_SERVER_FLAGS")).success()
    };
    let read = status(Some(json!(["serve", "--listen=:1", "--scheduler-name=tpu"])));
    assert!(read.contains("can start on node pool a") && !read.contains("assumed"), "{read}");
    let assumed = status(None);
    assert!(!assumed.contains("job/train") && assumed.contains("assumed"), "{assumed}");
}

#[test]
fn the_flags_that_running_servers_publish_come_before_the_deployments() {
    let status = |servers: &[(&str, &Value)]| {
        let mut cluster = FakeApi::default();
        cluster.add_nodes(nodes::pool("a", V6E));
        cluster.queue(&Workload::job("train", V6E).pod_spec(&json!({ "schedulerName": "tpu" })));
        let containers = json!({ "containers": [{ "args": ["serve"] }] });
        cluster.add(Workload::deployment("server", V6E).pod_spec(&containers).manifest().unwrap());
        for (index, (phase, settings)) in servers.iter().enumerate() {
            let mut pod = Workload::cpu_pod("server", "1").pod(index);
            pod["metadata"]["annotations"]["slicekeeper.io/settings"] = settings.to_string().into();
            pod["status"]["phase"] = json!(phase);
            cluster.add(pod);
        }
        let cluster = cluster.serve();
        let text = tools::run(cluster.command("status").env_remove("SLICEKEEPER_SERVER_FLAGS"));
        ["job/train", "differ", "assumed"].map(|word| text.stdout.contains(word))
    };
    let tpu = json!({ "scheduler-name": "tpu", "bind-timeout": "1m", "of-a-later-release": [1] });
    let (plain, unknown) = (json!({}), json!({ "mode": "of-a-later-release" }));
    assert_eq!(status(&[("Running", &tpu), ("Running", &tpu)]), [true, false, false]);
    assert_eq!(status(&[("Failed", &plain), ("Running", &tpu)]), [true, false, false]);
    assert_eq!(status(&[("Running", &tpu), ("Running", &plain)]), [true, true, false]);
    assert_eq!(status(&[("Failed", &tpu)]), [false, false, false]);
    assert_eq!(status(&[("Running", &unknown)]), [false, false, true]);
}

#[test]
fn other_projects_kinds_may_be_hidden() {
    let mut cluster = busy_cluster();
    cluster.forbidden = vec![
        "/apis/jobset.x-k8s.io/v1alpha2/jobsets",
        "/apis/jobset.x-k8s.io/v1alpha2/namespaces/default/jobsets",
        "/apis/leaderworkerset.x-k8s.io/v1/leaderworkersets",
        "/apis/kueue.x-k8s.io/v1beta2/workloads",
        "/apis/kueue.x-k8s.io/v1beta2/namespaces/default/workloads",
    ];
    let shown = cluster.serve().transcript(&["status"]);
    assert_eq!(shown, busy_cluster().serve().transcript(&["status"]));
}

#[test]
fn what_the_server_or_the_caller_cannot_read_is_a_note() {
    let mut api = FakeApi::default();
    api.failing.push("/apis/accelerator.gke.io/v1beta1/slices");
    let degraded = json!([
        { "resource": "jobsets", "cause": "missing", "effect": "they play no part" },
        { "resource": "poddisruptionbudgets", "cause": "forbidden", "effect": "nobody is evicted" },
    ]);
    let annotations =
        json!({ "slicekeeper.io/settings": "{}", "slicekeeper.io/degraded": degraded.to_string() });
    api.add(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": "server", "namespace": "ops", "annotations": annotations },
        "status": { "phase": "Running" },
    }));
    let printed = tools::run(&mut api.serve().command("status -ojson")).success();
    let status: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(status["degraded"], degraded);
    let [server, own] = [0, 1].map(|nth| status["notes"][nth].as_str().unwrap());
    assert_eq!(server, "The server may not read poddisruptionbudgets, so nobody is evicted.");
    assert!(own.starts_with("Cannot read slices") && own.ends_with("500: broken."), "{own}");
}
