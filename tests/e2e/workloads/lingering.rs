//! A preemptor is not tied to a victim that is slow to leave.

use super::{DAY, explain, is_bound, job, start, urgent, wait_stopping};
use crate::support::{Mode, in_both_modes};

in_both_modes!(
    a_preemptor_takes_a_slice_that_comes_free_before_its_victim_has_left,
    a_preemptor_looks_elsewhere_when_its_victim_outstays_its_grace,
);

fn a_preemptor_takes_a_slice_that_comes_free_before_its_victim_has_left(mode: Mode) {
    let cluster = start(mode, &[], 2, &[]);
    let (victim, equal) = (job("victim").using_grace(DAY), urgent("equal"));
    cluster.place(&victim);
    let slice = cluster.place(&equal);
    let (preemptor, later) = (urgent("urgent"), job("later").priority(50));
    cluster.submit(&preemptor);
    wait_stopping(&cluster, &victim);
    cluster.enqueue(&later);

    cluster.finish(&equal);
    assert_eq!(cluster.wait_whole(&preemptor), slice);
    assert!(!is_bound(&cluster, &later));
    assert_eq!(cluster.all_pods_of(&victim).len(), 2, "the victim's grace was cut short");
}

fn a_preemptor_looks_elsewhere_when_its_victim_outstays_its_grace(mode: Mode) {
    let cluster = start(mode, &[], 2, &["--bind-timeout=6s"]);
    let stuck = job("stuck").using_grace(1);
    cluster.place(&stuck);
    let slice = cluster.place(&job("second-choice").priority(10));
    cluster.kubelet.hold_terminating_only(cluster.pods_of(&stuck));

    let preemptor = urgent("urgent");
    cluster.submit(&preemptor);
    wait_stopping(&cluster, &stuck);
    assert_eq!(cluster.wait_whole(&preemptor), slice);

    let next = urgent("next");
    cluster.enqueue(&next);
    let answer = explain(&cluster, "job/next --server-flags=--bind-timeout=6s");
    assert!(!answer.contains("can start now"), "{answer}");
}
