//! GKE's slice controller. It panics where the real one would refuse.

use fastrand::Rng;

use crate::{
    cluster::{Cluster, Object, Slice},
    fleet::{DYNAMIC, Hosts, each, span},
};

/// The hosts of a partition id.
pub(crate) fn partition(id: &str) -> Hosts {
    let (first, size) = id.split_once('+').expect("a partition id");
    span(first.parse().expect("a host"), size.parse().expect("a size"))
}

pub(crate) fn create(
    cluster: &mut Cluster,
    name: &str,
    topology: &str,
    partitions: Vec<String>,
    formed_for: Option<String>,
) {
    if cluster.slices.contains_key(name) {
        return;
    }
    let shape = *DYNAMIC.iter().find(|shape| shape.topology == topology).expect("a known topology");
    let hosts = partitions.iter().map(|id| partition(id)).sum();
    assert!(
        cluster.fleet.sites(shape).any(|site| site == hosts),
        "{partitions:?} can't form a {topology}"
    );
    let overlap = cluster.slices.iter().find(|(_, other)| other.hosts & hosts != 0);
    assert!(overlap.is_none(), "Slice {name} overlaps {overlap:?}");

    let (uid, created) = (cluster.new_uid(), cluster.now);
    let slice = Slice {
        uid,
        shape,
        hosts,
        partitions,
        formed_for,
        created,
        reason: "ACTIVATING",
        deleting: false,
    };
    cluster.slices.insert(name.to_owned(), slice);
    cluster.changed.push(Object::Slice(name.to_owned()));
}

pub(crate) fn delete(cluster: &mut Cluster, name: &str, uid: &str) {
    let Some(slice) = cluster.slices.get_mut(name).filter(|slice| slice.uid.to_string() == uid)
    else {
        return;
    };
    assert!(slice.formed_for.is_some(), "Slice {name} is not ours to delete");
    let is_on_it = |host: usize| slice.hosts >> host & 1 == 1;
    let running =
        cluster.pods.values().find(|pod| pod.is_live() && pod.host().is_some_and(is_on_it));
    assert!(
        running.is_none() || slice.reason == "FAILED",
        "Slice {name} is deleted under {running:?}"
    );
    slice.deleting = true;
    cluster.changed.push(Object::Slice(name.to_owned()));
}

/// Moves each Slice one stage on, and returns the hosts of those that have just gone wrong.
pub(crate) fn advance(cluster: &mut Cluster, rng: &mut Rng) -> Hosts {
    let mut failed = 0;
    for (name, slice) in cluster.slices.clone() {
        let is_labelled = each(slice.hosts).all(|host| cluster.fleet.hosts[host].slice.is_some());
        let mut strikes =
            |odds| cluster.is_stormy() && slice.formed_for.is_some() && rng.usize(..odds) == 0;
        let reason = match slice.reason {
            _ if slice.deleting && is_labelled => {
                label(cluster, &slice, None);
                continue;
            }
            _ if slice.deleting => {
                cluster.log(format!("Slice {name} is gone"));
                cluster.slices.remove(&name);
                cluster.changed.push(Object::Slice(name));
                continue;
            }
            "ACTIVATING" if strikes(12) => "FAILED",
            "ACTIVATING" if strikes(20) => "SomethingNew",
            "ACTIVATING" => "ACTIVE",
            "ACTIVE" if !is_labelled => {
                label(cluster, &slice, Some(&name));
                continue;
            }
            "ACTIVE" if strikes(150) => "FAILED",
            _ => continue,
        };
        cluster.log(format!("Slice {name} is {reason}"));
        cluster.count(match reason {
            "ACTIVE" if slice.partitions.len() > 1 => "Slice of several cubes formed",
            "ACTIVE" => "Slice formed",
            _ => "Slice failed",
        });
        failed |= if reason == "ACTIVE" { 0 } else { slice.hosts };
        cluster.slices.insert(name.clone(), Slice { reason, ..slice });
        cluster.changed.push(Object::Slice(name));
    }
    failed
}

fn label(cluster: &mut Cluster, slice: &Slice, name: Option<&str>) {
    for host in each(slice.hosts) {
        cluster.fleet.hosts[host].slice = name.map(|name| (name.to_owned(), slice.shape));
        cluster.changed.push(Object::Node(host));
    }
}
