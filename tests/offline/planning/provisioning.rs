//! What is asked of the autoscaler, and who gets what it brings.

use serde_json::{Value, json};
use slicekeeper::{
    model::{
        Change,
        names::{
            autoscaler::{BEST_EFFORT_CLASS, CONSUMED_IN_BETA, CONSUMES},
            gke, kinds,
        },
    },
    planner::{Policy, Reason},
    translate::wire::{self, format_time},
};

use super::{Scene, at, member, outsider};
use crate::support::{Node, Object, Shape, Workload, nodes, queues, shape::TOPOLOGY};

const SHAPE: Shape = Shape::v6e("2x4");

fn provisioning(hosts: &[Node]) -> Scene {
    let policy = Policy { provision_class: Some(BEST_EFFORT_CLASS.into()), ..Policy::default() };
    Scene::with_policy(hosts, policy)
}

impl Scene {
    /// Gives the nth request a condition.
    fn answer(&mut self, nth: usize, kind: &str, status: &str, reason: &str) {
        let since = format_time(self.now);
        let condition = json!({ "type": kind, "status": status, "reason": reason, "lastTransitionTime": since });
        self.patch_request(nth, &json!({ "status": { "conditions": [condition] } }));
    }

    fn deliver(&mut self, nth: usize, hosts: Vec<Node>) {
        self.answer(nth, "Provisioned", "True", "CapacityIsProvisioned");
        self.register(hosts);
    }

    pub(super) fn register(&mut self, mut hosts: Vec<Node>) {
        for host in &mut hosts {
            host.patch(&json!({ "metadata": { "creationTimestamp": format_time(self.now) } }));
        }
        self.add_nodes(&hosts);
        self.pass(5);
    }

    fn template(&self, nth: usize) -> &Value {
        &self.requests[nth][0]["template"]["spec"]
    }
}

#[test]
fn a_bought_slice_goes_to_its_buyer_before_an_older_gang_or_a_short_reservation() {
    let mut scene = provisioning(&[]);
    scene.reserve("booking", SHAPE, &json!({}));
    let (older, buyer) = (outsider("older", SHAPE), outsider("buyer", SHAPE));
    scene.refuse(&older);
    assert!(scene.refuse(&buyer).contains("the autoscaler has been asked"));
    scene.restart();
    scene.pass(1);
    assert_eq!(scene.requests_made, 2);

    scene.deliver(1, nodes::pool("new", SHAPE));
    assert!(scene.runs(&buyer));
}

#[test]
fn only_the_slices_that_a_set_lacks_are_asked_for_and_one_that_comes_free_saves_a_request() {
    let mut scene = provisioning(&nodes::pools("p", 2, SHAPE));
    let (holder, replicas) = (outsider("holder", SHAPE), Workload::job_set("set", SHAPE, 4));
    scene.run(&holder);
    scene.submit(&replicas[0]);
    assert_eq!(scene.requests.len(), 3);
    let terms = &scene.template(0)["affinity"]["nodeAffinity"];
    assert!(terms.to_string().contains(r#""values":["p0","p1"]"#), "{terms}");

    scene.deliver(0, nodes::pool("first", SHAPE));
    assert_eq!(scene.requests.len(), 3);
    scene.end(&holder);
    assert_eq!(scene.requests.len(), 2);
    scene.deliver(1, nodes::pool("second", SHAPE));
    replicas[1..].iter().for_each(|replica| scene.run(replica));
    assert_eq!((scene.requests.len(), scene.requests_made), (0, 3));
}

#[test]
fn the_slices_of_a_set_that_stays_incomplete_are_let_go() {
    let mut scene = provisioning(&[]);
    scene.submit(&Workload::job_set("set", SHAPE, 2)[0]);
    scene.deliver(0, nodes::pool("first", SHAPE));
    let other = member("other", SHAPE);
    scene.refuse(&other);
    assert_eq!(scene.protected(), ["first-0"]);

    scene.pass(600);
    assert!(scene.runs(&other));
    assert!(scene.requests.is_empty() && scene.protected().is_empty());
}

#[test]
fn a_request_that_brings_no_hosts_is_made_again_after_a_pause_that_doubles() {
    let (mut scene, gang) = (provisioning(&[]), outsider("gang", SHAPE));
    scene.submit(&gang);
    scene.answer(0, "Provisioned", "True", "CapacityIsProvisioned");
    scene.skip_to("09:59");
    assert_eq!(scene.requests_made, 1);
    scene.skip_to("10:01");
    assert!(scene.told(&gang, Reason::ProvisioningFailed).unwrap().contains("no slice came"));
    scene.pass(6);
    assert_eq!(scene.requests_made, 2);

    scene.answer(0, "Failed", "True", "QuotaExceeded");
    scene.pass(19);
    assert!(scene.requests.is_empty());
    scene.pass(2);
    assert_eq!(scene.requests_made, 3);
    assert!(scene.told(&gang, Reason::ProvisioningFailed).unwrap().contains("QuotaExceeded"));
}

#[test]
fn a_gang_takes_the_hosts_that_were_bought_for_it_and_its_deadline_is_cut_to_theirs() {
    let gang = outsider("gang", SHAPE).annotation("slicekeeper.io/max-run", "7d");
    let (mut scene, mut hosts) = (provisioning(&[]), nodes::pool("new", SHAPE));
    hosts[1].annotation("node.gke.io/machine-termination-datetime", &at("20:00"));
    scene.submit(&gang);
    scene.deliver(0, hosts);
    assert_eq!(scene.running(&gang)[0].annotation("slicekeeper.io/deadline"), Some(&*at("20:00")));
}

#[test]
fn a_topology_that_only_an_annotation_states_is_selected_in_the_template() {
    let gang = outsider("gang", SHAPE).annotation("cloud.google.com/gke-tpu-slice-topology", "2x4");
    let mut scene = provisioning(&[]);
    scene.submit(&gang.without_selector(TOPOLOGY));
    assert_eq!(scene.template(0)["nodeSelector"][TOPOLOGY], "2x4");
}

#[test]
fn nothing_is_asked_for_a_gang_that_could_not_use_it_or_asks_too_much() {
    let volumes =
        json!({ "volumes": [{ "name": "a", "persistentVolumeClaim": { "claimName": "typo" } }] });
    let replica = Workload::job_set("set", SHAPE, 2).remove(0);
    let term =
        json!({ "topologyKey": "zone", "labelSelector": { "matchLabels": { "app": "absent" } } });
    let affinity =
        json!({ "podAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [term] } });
    for gang in [
        outsider("gang", SHAPE).pod_spec(&json!({ "affinity": affinity })),
        outsider("gang", SHAPE).pod_spec(&volumes),
        outsider("gang", SHAPE).annotation("slicekeeper.io/max-wait", "0"),
        replica.label("jobset.sigs.k8s.io/replicatedjob-replicas", "2000000000"),
    ] {
        let mut scene = provisioning(&[]);
        scene.submit(&gang);
        assert_eq!(scene.requests_made, 0, "{}", gang.name);
    }
}

#[test]
fn a_buyer_preempts_nobody_while_its_slices_are_on_their_way() {
    let (mut scene, low) = (provisioning(&nodes::pool("old", SHAPE)), outsider("low", SHAPE));
    scene.run(&low);
    let set = Workload::job_set("set", SHAPE, 2).remove(0).pod_spec(&json!({ "priority": 10 }));
    scene.submit(&set);
    scene.answer(1, "Provisioned", "True", "CapacityIsProvisioned");
    scene.answer(0, "Provisioned", "True", "CapacityIsProvisioned");
    scene.pass(1);
    scene.deliver(0, nodes::pool("first", SHAPE));
    assert!(scene.runs(&low) && scene.told(&low, Reason::Preempted).is_none());
}

#[test]
fn a_set_whose_requests_go_unanswered_keeps_them_and_keeps_no_free_slice() {
    let mut scene = provisioning(&nodes::pool("old", SHAPE));
    scene.submit(&Workload::job_set("set", SHAPE, 3)[0]);
    scene.skip_to("00:11");
    assert_eq!((scene.requests.len(), scene.requests_made), (2, 2));
    scene.run(&member("other", SHAPE));
}

#[test]
fn an_expired_request_is_made_again_only_if_no_host_is_coming_up() {
    for (is_coming, requests) in [(true, 1), (false, 2)] {
        let (mut scene, mut hosts) = (provisioning(&[]), nodes::pool("new", SHAPE));
        scene.submit(&outsider("gang", SHAPE));
        hosts.truncate(is_coming.into());
        scene.deliver(0, hosts);
        scene.answer(0, "BookingExpired", "True", "CapacityReservationTimeExpired");
        scene.pass(20);
        assert_eq!(scene.requests_made, requests);
    }
}

/// The autoscaler answers so when it serves a request again, because its first answer was lost.
#[test]
fn capacity_that_is_found_where_no_host_shows_is_waited_for() {
    let (mut scene, gang) = (provisioning(&[]), outsider("gang", SHAPE));
    let mut hosts = nodes::pool("new", SHAPE);
    scene.submit(&gang);
    scene.answer(0, "Provisioned", "True", "CapacityIsFound");
    scene.pass(5);
    scene.register(hosts.split_off(1));
    scene.pass(60);
    assert_eq!(scene.requests_made, 1, "a second request would rule the new pool out");
    scene.register(hosts);
    assert!(scene.runs(&gang) && scene.told(&gang, Reason::ProvisioningFailed).is_none());
}

#[test]
fn capacity_that_is_found_on_hosts_that_another_has_taken_is_asked_for_again() {
    let (mut scene, gang) = (provisioning(&[]), outsider("gang", SHAPE));
    let rival = member("rival", SHAPE);
    scene.submit(&gang);
    scene.submit(&rival);
    scene.deliver(1, nodes::pool("new", SHAPE));
    scene.answer(0, "Provisioned", "True", "CapacityIsFound");
    scene.pass(20);
    assert!(scene.runs(&rival));
    assert_eq!(scene.requests_made, 3);
}

#[test]
fn hosts_that_register_before_the_answer_shows_still_go_to_their_buyer() {
    let mut scene = provisioning(&[]);
    let (older, buyer) = (outsider("older", SHAPE), member("buyer", SHAPE));
    scene.submit(&older);
    scene.submit(&buyer);
    for host in &mut nodes::pool("new", SHAPE) {
        host.patch(&json!({ "metadata": { "creationTimestamp": format_time(scene.now) } }));
        scene.show::<wire::Node>(&host.0);
    }
    scene.pass(2);
    scene.answer(1, "Provisioned", "True", "CapacityIsProvisioned");
    scene.pass(5);
    assert!(scene.runs(&buyer));
}

#[test]
fn requests_outlast_a_kind_that_cannot_be_read() {
    let mut scene = provisioning(&[]);
    scene.submit(&Workload::job_set("set", SHAPE, 2)[0]);
    scene.planner.apply(Change::Blind(kinds::JOB_SETS, true));
    scene.pass(5);
    assert_eq!((scene.requests.len(), scene.requests_made), (2, 2));
}

#[test]
fn nothing_is_asked_for_a_gang_that_lacks_a_slice_for_a_moment() {
    let mut scene = provisioning(&[]);
    scene.add_pods(&outsider("gang", SHAPE), 0..2);
    scene.skip(60);
    scene.pass(1);
    assert_eq!(scene.requests_made, 0);
    scene.pass(3);
    assert_eq!(scene.requests_made, 1);
}

#[test]
fn a_gang_that_starves_behind_its_limit_asks_for_nothing() {
    let mut scene = provisioning(&nodes::pool("old", SHAPE));
    scene.set_queue("team", &queues::slices(SHAPE, 0, Some(1)));
    scene.run(&member("first", SHAPE));
    scene.refuse(&member("second", SHAPE));
    scene.skip_to("00:05");
    assert_eq!(scene.requests_made, 0);
}

#[test]
fn queued_slices_that_are_granted_hours_apart_are_kept_and_last_for_the_run() {
    let queued = |replica: Workload| {
        replica.selector(gke::QUEUED, "true").annotation("slicekeeper.io/max-run", "1h")
    };
    let replicas: Vec<_> = Workload::job_set("set", SHAPE, 2).into_iter().map(queued).collect();
    let pool = |name| {
        let mut hosts = nodes::pool(name, SHAPE);
        for host in &mut hosts {
            host.label(gke::QUEUED, "true");
        }
        hosts
    };
    let mut scene = provisioning(&[]);
    scene.submit_all(&replicas);
    let seconds = &scene.requests[0][1]["spec"]["parameters"]["maxRunDurationSeconds"];
    assert_eq!(*seconds, (11 * 3600 + 300).to_string());
    scene.deliver(0, pool("first"));
    scene.skip_to("03:00");
    assert_eq!(scene.protected(), ["first-0"]);
    scene.deliver(1, pool("second"));
    assert!(replicas.iter().all(|replica| scene.runs(replica)));
    assert_eq!(scene.requests_made, 2);
}

#[test]
fn a_pool_whose_hosts_take_an_hour_to_come_is_asked_for_once() {
    let (mut scene, gang) = (provisioning(&[]), outsider("gang", SHAPE));
    let mut hosts = nodes::pool("new", SHAPE);
    scene.submit(&gang);
    scene.deliver(0, hosts.split_off(1));
    scene.answer(0, "BookingExpired", "True", "CapacityReservationTimeExpired");
    scene.skip_to("01:00");
    scene.pass(20);
    scene.register(hosts);
    assert!(scene.runs(&gang) && scene.told(&gang, Reason::ProvisioningFailed).is_none());
    assert_eq!(scene.requests_made, 1);
}

#[test]
fn nothing_is_asked_for_a_gang_that_kueue_has_made_a_request_for() {
    for (key, request, made) in
        [(CONSUMES, "kueues", 0), (CONSUMED_IN_BETA, "kueues", 0), (CONSUMES, "slicekeeper", 1)]
    {
        let mut scene = provisioning(&[]);
        let job = Workload::job("job", SHAPE).patch(&json!({ "spec": { "backoffLimit": 6 } }));
        scene.submit(&job.clone().annotation(key, request));
        assert_eq!(scene.requests_made, made, "{key}={request}");
        assert!(scene.pods_of(&job).iter().all(Object::is_gated));
    }
}
