//! Slices that don't form, or that fail in use.

use std::collections::BTreeSet;

use super::{SMALL, gang, nth_slice, partitions, run, slice_under, start};
use crate::support::{Mode, Workload, in_both_modes, nodes, slices::Fault, wait_until};

in_both_modes!(
    after_a_failure_or_a_timeout_other_partitions_are_tried,
    a_failed_slices_job_ends_up_running_elsewhere,
    a_gang_whose_slice_is_deleted_gets_another,
);

fn after_a_failure_or_a_timeout_other_partitions_are_tried(mode: Mode) {
    let (cluster, gke) = start(mode, &["--slice-timeout", "4s"], nodes::cubes("b", 1));
    gke.fail_next(Fault::Report("FAILED"));
    gke.fail_next(Fault::Hang);
    let job = gang("job", SMALL);
    let slice = run(&cluster, &gke, &job);

    let tried = [nth_slice(&gke, 0), nth_slice(&gke, 1), slice];
    assert_eq!(tried.iter().flat_map(partitions).collect::<BTreeSet<_>>().len(), 3);
    assert!(cluster.wait_event(&job, "SliceFailed").contains("not Ready within 4s"));
    wait_until("the failed Slices to go", || gke.slices().len() == 1);
}

fn a_failed_slices_job_ends_up_running_elsewhere(mode: Mode) {
    let (cluster, gke) = start(mode, &[], nodes::cubes("b", 1));
    let job = Workload::job("job", SMALL);
    let broken = run(&cluster, &gke, &job);
    gke.report(broken.name(), "FAILED");
    assert!(cluster.wait_event(&job, "SliceFailed").starts_with("requeued"));
    wait_until("the failed Slice to go", || gke.slice(broken.name()).is_none());
    assert_ne!(partitions(&slice_under(&cluster, &gke, &job)), partitions(&broken));
}

fn a_gang_whose_slice_is_deleted_gets_another(mode: Mode) {
    let (cluster, gke) = start(mode, &[], nodes::cubes("b", 1));
    let servers = Workload::deployment("servers", SMALL);
    let deleted = run(&cluster, &gke, &servers);
    let before = cluster.pods_of(&servers);
    cluster.delete(&deleted);
    wait_until("the old pods to go", || {
        cluster.pods().iter().all(|pod| before.iter().all(|old| old.uid() != pod.uid()))
    });
    assert_ne!(slice_under(&cluster, &gke, &servers).uid(), deleted.uid());
}
