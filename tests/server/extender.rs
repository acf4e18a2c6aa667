//! The extender protocol, through the real router and controller.
//!
//! A stand-in for the API server lists fixed objects and never reports a change, so every pod that
//! a test asks about is ahead of the watch. The clock is paused, and skips ahead when all is idle.

use std::{
    convert::Infallible,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::Request,
    http::{Response, Uri},
};
use futures_util::stream;
use serde_json::{Value, json};
use slicekeeper::{
    admission::Rules,
    cluster::{controller::Controller, lease::Role},
    planner::Policy,
    server::{App, EXTENDER_LIMIT, Peer},
};
use tokio::{sync::watch, task::yield_now, time::sleep};
use tower::ServiceExt;

use crate::{
    harness::issue_tls,
    support::{
        Shape, Workload, nodes, pki::Authority, process::Folder, shape::TPU, wait::PATIENCE,
    },
};

const SHAPE: Shape = Shape::v6e("2x4");
/// The hosts of the two slices, `a` and `b`.
const HOSTS: [&str; 4] = ["a-0", "a-1", "b-0", "b-1"];
const ROUTES: [&str; 3] = ["/filter", "/prioritize", "/preempt"];
const DECIDER: Role = Role::Decider { term: 1 };
const LOOPBACK: &str = "127.0.0.1:1";

struct Extender(Arc<App>);

fn hosts() -> Vec<Value> {
    ["a", "b"].iter().flat_map(|pool| nodes::pool(pool, SHAPE)).map(|node| node.0).collect()
}

/// A stored pod whose UID is its name, as kube-scheduler sends it: with no `kind`.
fn stored(workload: &Workload, index: usize) -> Value {
    let mut pod = workload.pod(index);
    pod["metadata"]["uid"] = pod["metadata"]["name"].clone();
    pod["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z".into();
    pod["spec"]["schedulerName"] = "slicekeeper".into();
    json!({ "metadata": pod["metadata"], "spec": pod["spec"] })
}

fn member(gang: &str, index: usize) -> Value {
    let pods = Workload::bare_pods(gang, SHAPE).label("slicekeeper.io/gang", gang);
    stored(&pods.tolerating(TPU), index)
}

fn bound(mut pod: Value, host: &str) -> Value {
    pod["spec"]["nodeName"] = host.into();
    pod
}

fn api_server(pods: &[Value]) -> kube::Client {
    let pods = pods.to_vec();
    let answer = async move |uri: Uri| {
        if uri.query().is_some_and(|query| query.contains("watch=true")) {
            return Body::from_stream(stream::pending::<Result<String, Infallible>>());
        }
        let items = match uri.path() {
            "/api/v1/nodes" => hosts(),
            "/api/v1/pods" => pods,
            _ => Vec::new(),
        };
        json!({ "metadata": { "resourceVersion": "1" }, "items": items }).to_string().into()
    };
    kube::Client::new(Router::new().fallback(answer), "default")
}

impl Extender {
    fn start(role: Role, pods: &[Value]) -> Self {
        let tls = issue_tls(&Authority::new(), &Folder::new());
        let app = Arc::new(App::new(Rules::default(), Controller::new(Policy::default()), tls));
        let (extender, client) = (Self(app.clone()), api_server(pods));
        tokio::spawn(async move { app.controller.run(client, watch::channel(role).1, drop).await });
        extender
    }

    async fn deciding(pods: &[Value]) -> Self {
        let extender = Self::start(DECIDER, pods);
        settle().await;
        extender
    }

    /// The address only labels the request. Nothing is sent to it.
    async fn call_from(
        &self,
        address: &str,
        certified: bool,
        route: &str,
        body: Body,
    ) -> Response<String> {
        let peer = Peer { address: address.parse().unwrap(), certified };
        let request = Request::post(route).extension(peer).body(body).unwrap();
        let (head, body) = self.0.clone().router().oneshot(request).await.unwrap().into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap();
        Response::from_parts(head, String::from_utf8(body.into()).unwrap())
    }

    async fn call(&self, route: &str, body: impl Into<Body>) -> Response<String> {
        self.call_from(LOOPBACK, false, route, body.into()).await
    }

    async fn ask(&self, route: &str, args: &Value) -> Value {
        let reply = self.call(route, args.to_string()).await;
        assert_eq!(reply.status(), 200, "{reply:?}");
        serde_json::from_str(reply.body()).unwrap()
    }

    async fn passed(&self, pod: &Value, offer: &[&str]) -> Value {
        self.ask("/filter", &by_name(pod, offer)).await["NodeNames"].take()
    }
}

async fn settle() {
    sleep(Duration::from_secs(3)).await;
}

fn by_name(pod: &Value, offer: &[&str]) -> Value {
    json!({ "Pod": pod, "Nodes": null, "NodeNames": offer })
}

fn in_full(pod: &Value, nodes: &[Value]) -> Value {
    json!({ "Pod": pod, "Nodes": { "metadata": {}, "items": nodes }, "NodeNames": null })
}

/// The victims of `/preempt` in the form of its reply, from nodes and UIDs.
fn victims(plans: &[(&str, &str)]) -> Value {
    let plan = |&(node, uid): &(&str, &str)| {
        (node.to_owned(), json!({ "Pods": [{ "UID": uid }], "NumPDBViolations": 1 }))
    };
    Value::Object(plans.iter().map(plan).collect())
}

#[tokio::test(start_paused = true)]
async fn gangs_that_the_watch_has_not_shown_get_a_slice_each_or_a_stable_refusal() {
    let extender = Extender::deciding(&[]).await;
    let reply = extender.ask("/filter", &by_name(&member("one", 0), &HOSTS)).await;
    let elsewhere = "not a free host of the slice that the pod's gang holds";
    let expected = json!({
        "Nodes": null,
        "NodeNames": ["a-0", "a-1"],
        "FailedNodes": {},
        "FailedAndUnresolvableNodes": { "b-0": elsewhere, "b-1": elsewhere },
        "Error": "",
    });
    assert_eq!(reply, expected);
    assert_eq!(extender.passed(&member("two", 0), &HOSTS).await, json!(["b-0", "b-1"]));
    assert_eq!(extender.passed(&member("one", 1), &HOSTS[1..]).await, json!(["a-1"]));

    let third = by_name(&member("three", 0), &HOSTS);
    let refusal = extender.ask("/filter", &third).await;
    assert_eq!(refusal["NodeNames"], json!([]));
    let reason = "needs 2 tpu-v6e-slice hosts in one 2x4 slice: every usable slice is in use";
    assert!(
        HOSTS.iter().all(|host| refusal["FailedAndUnresolvableNodes"][host] == reason),
        "{refusal}"
    );
    settle().await;
    assert_eq!(extender.ask("/filter", &third).await, refusal);
}

#[tokio::test(start_paused = true)]
async fn whole_nodes_are_answered_with_the_same_nodes() {
    let extender = Extender::deciding(&[]).await;
    let mut offer = hosts();
    offer.reverse();
    offer[2]["spec"]["fieldOfALaterRelease"] = json!([1, { "deep": true }]);
    let reply = extender.ask("/filter", &in_full(&member("one", 0), &offer)).await;
    assert_eq!(reply["Nodes"]["items"], json!(offer[2..]));
    assert_eq!(reply["NodeNames"], Value::Null);
}

#[tokio::test(start_paused = true)]
async fn a_host_missing_from_the_offer_moves_a_new_claim_but_not_one_in_use() {
    let extender = Extender::deciding(&[]).await;
    let pod = member("one", 0);
    // kube-scheduler tries a nominated node by itself, and the others if that is refused.
    assert_eq!(extender.passed(&pod, &["b-1"]).await, json!([]));
    assert_eq!(
        extender.passed(&pod, &["a-0", "b-0", "b-1", "unknown"]).await,
        json!(["b-0", "b-1"])
    );

    let sibling = member("one", 1);
    assert_eq!(extender.passed(&sibling, &["a-0"]).await, json!([]));
    assert_eq!(extender.passed(&sibling, &["b-1"]).await, json!(["b-1"]));
    assert_eq!(extender.passed(&sibling, &[]).await, json!([]));
    assert_eq!(extender.passed(&sibling, &HOSTS).await, json!(["b-0", "b-1"]));
}

/// The scheduler asks again when the reply to its binding was lost.
#[tokio::test(start_paused = true)]
async fn a_bound_pod_is_passed_to_its_own_host_and_claims_nothing_more() {
    let extender = Extender::deciding(&[bound(member("one", 0), "b-1")]).await;
    for _ in 0..3 {
        assert_eq!(extender.passed(&member("one", 0), &HOSTS).await, json!(["b-1"]));
    }
    assert_eq!(extender.passed(&member("one", 1), &HOSTS).await, json!(["b-0"]));
    assert_eq!(extender.passed(&member("two", 0), &HOSTS).await, json!(["a-0", "a-1"]));
}

#[tokio::test(start_paused = true)]
async fn prioritize_puts_the_gangs_slice_first_and_commits_nothing() {
    let extender = Extender::deciding(&[bound(member("one", 0), "b-1")]).await;
    let scores = |scores: [u8; 4]| {
        let pairs = HOSTS.iter().zip(scores);
        pairs.map(|(host, score)| json!({ "Host": host, "Score": score })).collect::<Value>()
    };
    let (sibling, stranger) = (member("one", 1), member("two", 0));
    extender.passed(&sibling, &HOSTS).await;
    for args in [by_name(&sibling, &HOSTS), in_full(&sibling, &hosts())] {
        assert_eq!(extender.ask("/prioritize", &args).await, scores([1, 1, 10, 10]));
    }
    assert_eq!(
        extender.ask("/prioritize", &by_name(&stranger, &HOSTS)).await,
        scores([1, 1, 0, 0])
    );
    assert_eq!(extender.passed(&member("three", 0), &HOSTS).await, json!(["a-0", "a-1"]));
}

#[tokio::test(start_paused = true)]
async fn preempt_allows_only_pods_without_chips_on_the_gangs_slice_in_either_form() {
    let cpu = |host| bound(stored(&Workload::cpu_pod(&format!("on-{host}"), "1"), 0), host);
    let pods = [cpu("a-0"), bound(member("other", 0), "b-0"), cpu("b-1")];
    let extender = Extender::deciding(&pods).await;
    let meta = victims(&[("a-0", "on-a-0-0"), ("b-0", "other-0"), ("b-1", "on-b-1-0")]);
    let plan = |pod: &Value| json!({ "Pods": [pod], "NumPDBViolations": 1 });
    let full = json!({ "a-0": plan(&pods[0]), "b-0": plan(&pods[1]), "b-1": plan(&pods[2]) });

    for (full, meta) in [(&full, &Value::Null), (&Value::Null, &meta)] {
        for (gang, allowed) in [("one", victims(&[("a-0", "on-a-0-0")])), ("two", json!({}))] {
            let args = json!({ "Pod": member(gang, 0), "NodeNameToVictims": full, "NodeNameToMetaVictims": meta });
            assert_eq!(
                extender.ask("/preempt", &args).await,
                json!({ "NodeNameToMetaVictims": allowed })
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn preempt_accepts_candidates_with_no_victims() {
    let extender = Extender::deciding(&[]).await;
    let none = json!({ "Pods": [], "NumPDBViolations": 0 });
    for empty in [none.clone(), json!({ "Pods": null }), json!({}), Value::Null] {
        for form in ["NodeNameToVictims", "NodeNameToMetaVictims"] {
            let args = json!({ "Pod": member("one", 0), form: { "a-0": empty, "b-0": empty } });
            let reply = extender.ask("/preempt", &args).await;
            assert_eq!(reply, json!({ "NodeNameToMetaVictims": { "a-0": none } }), "{args}");
        }
    }
    // Nobody was evicted or nominated, so the gang still starts only on a slice that is on offer whole.
    assert_eq!(extender.passed(&member("one", 0), &HOSTS[..1]).await, json!([]));
}

#[tokio::test(start_paused = true)]
async fn a_pod_with_no_chips_is_left_to_the_scheduler_even_by_a_standby() {
    let extender = Extender::start(Role::Standby, &[]);
    settle().await;
    let pod = stored(&Workload::bare_pods("none", SHAPE).limit(TPU, "0"), 0);
    assert_eq!(extender.passed(&pod, &["a-0", "unknown"]).await, json!(["a-0", "unknown"]));
    assert_eq!(
        extender.ask("/prioritize", &by_name(&pod, &["a-0"])).await,
        json!([{ "Host": "a-0", "Score": 0 }])
    );
    let plans = victims(&[("a-0", "anyone")]);
    let reply =
        extender.ask("/preempt", &json!({ "Pod": pod, "NodeNameToMetaVictims": plans })).await;
    assert_eq!(reply["NodeNameToMetaVictims"], plans);
}

#[tokio::test(start_paused = true)]
async fn a_decider_gives_an_error_until_it_has_synced() {
    let extender = Extender::start(DECIDER, &[]);
    let args = by_name(&member("one", 0), &HOSTS);
    let reply = extender.ask("/filter", &args).await;
    assert!(reply["Error"].as_str().unwrap().contains("not synced"), "{reply}");
    assert_eq!(reply["NodeNames"], Value::Null);
    assert_eq!(extender.call("/preempt", args.to_string()).await.status(), 503);
    settle().await;
    assert_eq!(extender.ask("/filter", &args).await["Error"], "");
}

#[tokio::test(start_paused = true)]
async fn a_standby_gives_an_error_and_sends_the_caller_to_find_the_decider() {
    let extender = Extender::start(Role::Standby, &[]);
    settle().await;
    let args = by_name(&member("one", 0), &HOSTS).to_string();
    for (route, status, text) in
        [("/filter", 200, "not the one that decides"), ("/preempt", 503, "not available")]
    {
        let reply = extender.call(route, args.clone()).await;
        assert!(reply.status() == status && reply.body().contains(text), "{reply:?}");
        assert_eq!(reply.headers()["connection"], "close");
    }
}

#[tokio::test(start_paused = true)]
async fn bad_bodies_are_refused_with_the_cause_and_claim_nothing() {
    let extender = Extender::deciding(&[]).await;
    let good = by_name(&member("bad", 0), &HOSTS).to_string();
    let deep = format!(r#"{{"Extra":{}{},{}"#, "[".repeat(5000), "]".repeat(5000), &good[1..]);
    let bodies = [
        (Vec::new(), 400, "EOF"),
        (good.as_bytes()[..good.len() - 1].to_vec(), 400, "EOF"),
        (br#"{"NodeNames":[]}"#.to_vec(), 400, "missing field `Pod`"),
        (br#"{"Pod":7}"#.to_vec(), 400, "invalid type"),
        (b"{\"Pod\":\"\xff\"}".to_vec(), 400, "utf-8"),
        (deep.into_bytes(), 400, "nested more than 1000 deep"),
        (vec![0; EXTENDER_LIMIT + 1], 413, "limit of 64 MiB"),
    ];
    for (body, status, cause) in bodies {
        let body = axum::body::Bytes::from(body);
        for route in ROUTES {
            let reply = extender.call(route, body.clone()).await;
            assert!(reply.status() == status && reply.body().contains(cause), "{route}: {reply:?}");
        }
    }
    assert_eq!(extender.passed(&member("one", 0), &HOSTS).await, json!(["a-0", "a-1"]));
}

#[tokio::test(start_paused = true)]
async fn only_the_extenders_routes_are_closed_to_a_stranger() {
    const STRANGER: &str = "192.0.2.1:1";
    let extender = Extender::deciding(&[]).await;
    let args = |gang| Body::from(by_name(&member(gang, 0), &HOSTS).to_string());
    for route in ROUTES {
        let reply = extender.call_from(STRANGER, false, route, args("stranger")).await;
        assert!(reply.status() == 403 && reply.body().contains("--client-ca"), "{reply:?}");
    }
    let reply = extender.call_from(STRANGER, true, "/filter", args("certified")).await;
    assert!(reply.body().contains(r#""NodeNames":["a-0","a-1"]"#), "{reply:?}");

    let review = json!({ "request": { "uid": "1", "operation": "CREATE" } }).to_string();
    for route in ["/mutate", "/validate"] {
        assert_eq!(
            extender.call_from(STRANGER, false, route, review.clone().into()).await.status(),
            200
        );
    }
}

/// The runtime has one thread, so anything that waited for the planner on it would stop the rest.
#[tokio::test(start_paused = true)]
async fn admission_is_answered_while_the_planner_is_busy() {
    let extender = Arc::new(Extender::deciding(&[]).await);
    let ((start, started), (end, ended)) = (mpsc::channel(), mpsc::channel());
    let app = extender.0.clone();
    let decision = thread::spawn(move || {
        app.controller.with_planner(|_, _| {
            start.send(()).unwrap();
            ended.recv_timeout(PATIENCE)
        })
    });
    started.recv().unwrap();
    let calls = [0, 1].map(|index| {
        let extender = extender.clone();
        tokio::spawn(async move { extender.passed(&member("one", index), &HOSTS).await })
    });
    tokio::time::advance(Duration::from_secs(2)).await;
    yield_now().await;

    let request = json!({
        "uid": "1",
        "operation": "CREATE",
        "kind": { "group": "", "version": "v1", "kind": "Pod" },
        "object": Workload::bare_pods("new", SHAPE).pod(0),
    });
    let review = json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request });
    assert_eq!(extender.ask("/mutate", &review).await["response"]["patchType"], "JSONPatch");
    end.send(()).expect("admission waited until the planner was done");
    assert_eq!(decision.join().unwrap(), Ok(Ok(())));
    for call in calls {
        assert_eq!(call.await.unwrap(), json!(["a-0", "a-1"]));
    }
}
