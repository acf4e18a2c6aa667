//! The cluster autoscaler. It adds a pool for a request or, where none are made, for a pod that no
//! host matches. Where requests are made, it also removes idle pools.

use fastrand::Rng;
use slicekeeper::model::{RequestOwner, RequestSpec};

use crate::{
    checker::Checker,
    cluster::{Cluster, Object},
    fleet::each,
    scenario::{STORM, Second},
    wire,
};

/// How long it books the hosts of a request.
const BOOKING: Second = 20;
const UNNEEDED_FOR: Second = 12;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) uid: usize,
    pub(crate) job: usize,
    pub(crate) created: Second,
    pub(crate) answer: Option<Answer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Provisioned(Second),
    Expired,
    Failed,
}

pub(crate) fn advance(cluster: &mut Cluster, checker: &mut Checker, rng: &mut Rng) {
    if cluster.settings.provisions {
        answer_requests(cluster, checker, rng);
        remove_idle_pools(cluster, checker);
    } else if cluster.settings.autoscales {
        serve_pods(cluster);
    }
    let next = rng.choice(each(cluster.fleet.ordered()).collect::<Vec<_>>());
    if let Some(number) = next.filter(|_| cluster.settings.provisions || rng.usize(..3) == 0) {
        cluster.log(format!("n{number} registers"));
        let host = &mut cluster.fleet.hosts[number];
        (host.registered, host.needed_at, host.ready) = (Some(cluster.now), cluster.now, true);
        cluster.changed.push(Object::Node(number));
    }
}

fn serve_pods(cluster: &mut Cluster) {
    // It can't see gated pods, which are never marked unschedulable.
    for uid in cluster.uids(|pod| pod.is_waiting() && pod.unschedulable) {
        let shape = cluster.jobs[cluster.pods[&uid].gang.0].shape;
        if cluster.fleet.sites(shape).next().is_none() {
            cluster.log(format!("a pool is ordered for pod {uid}"));
            cluster.count("pool added");
            cluster.fleet.order_pool(shape.pool());
        }
    }
}

fn answer_requests(cluster: &mut Cluster, checker: &mut Checker, rng: &mut Rng) {
    let now = cluster.now;
    for (name, request) in cluster.requests.clone() {
        let shape = cluster.jobs[request.job].shape.pool();
        let mut strikes = |odds| now < STORM && rng.usize(..odds) == 0;
        let answer = match request.answer {
            None if strikes(2) => continue,
            None if strikes(8) || !cluster.fleet.can_add(shape) => Answer::Failed,
            None if strikes(8) => Answer::Provisioned(now),
            None => {
                checker.buying(cluster, request.job);
                cluster.count("slice bought");
                cluster.fleet.order_pool(shape);
                Answer::Provisioned(now)
            }
            Some(Answer::Provisioned(at))
                if at + BOOKING <= now && cluster.fleet.ordered() == 0 =>
            {
                Answer::Expired
            }
            Some(_) => continue,
        };
        cluster.log(format!("{name} of job{} is {answer:?}", request.job));
        if matches!(answer, Answer::Failed | Answer::Expired) {
            cluster.count("request came to nothing");
            checker.request_failed(cluster, request.job);
        }
        cluster.requests.insert(name.clone(), Request { answer: Some(answer), ..request });
        cluster.changed.push(Object::Request(request.job, name));
    }
}

fn remove_idle_pools(cluster: &mut Cluster, checker: &mut Checker) {
    let booked =
        cluster.requests.values().filter(|it| matches!(it.answer, Some(Answer::Provisioned(_))));
    let booked = booked.fold(0, |all, it| all | cluster.fleet.selected(cluster.jobs[it.job].shape));
    let used = cluster
        .pods
        .values()
        .filter_map(|pod| pod.bound.or(pod.assumed).filter(|_| !pod.is_finished()));
    let needed = used.fold(booked | cluster.filled(|_| true), |all, (host, _)| all | 1 << host);
    for host in each(needed | cluster.fleet.those(|host| host.is_protected || !host.ready)) {
        cluster.fleet.hosts[host].needed_at = cluster.now;
    }
    for pool in cluster.fleet.pools().collect::<Vec<_>>() {
        if each(pool).all(|host| cluster.fleet.hosts[host].needed_at + UNNEEDED_FOR <= cluster.now)
        {
            cluster.log(format!("{pool:#b} is removed"));
            cluster.count("pool removed");
            checker.removing(cluster, pool);
            cluster.fleet.remove_pool(pool);
            cluster.changed.extend(each(pool).map(Object::Node));
        }
    }
}

pub(crate) fn create(cluster: &mut Cluster, checker: &mut Checker, name: &str, spec: &RequestSpec) {
    let job = match &spec.owner {
        RequestOwner::Workload(workload) => wire::job_number(&workload.name),
        RequestOwner::Pod { name, .. } => wire::job_number(name),
    };
    if !cluster.requests.contains_key(name) {
        cluster.log(format!("{name} is made for job{job}"));
        let request = Request { uid: cluster.new_uid(), job, created: cluster.now, answer: None };
        cluster.requests.insert(name.to_owned(), request);
        cluster.changed.push(Object::Request(job, name.to_owned()));
        checker.asked(cluster, job);
    }
}

pub(crate) fn delete(cluster: &mut Cluster, name: &str, uid: &str) {
    if let Some(&Request { job, .. }) =
        cluster.requests.get(name).filter(|it| it.uid.to_string() == uid)
    {
        cluster.log(format!("{name} of job{job} is deleted"));
        cluster.requests.remove(name);
        cluster.changed.push(Object::Request(job, name.to_owned()));
    }
}
