//! One tenant's flood neither fills etcd nor pushes out others' records.

use slicekeeper::{model::RunPhase, planner::Policy};

use super::{Rig, job};

const MOST: usize = 80;

fn small_rig() -> Rig {
    Rig::with(Policy { namespaces: None, ..Policy::default() }, MOST)
}

fn run_briefly(rig: &mut Rig, namespace: &str, nth: usize) {
    let started = rig.start(&job(&format!("j{nth}")).namespace(namespace), 0);
    rig.pass(3);
    rig.succeed(&started);
    rig.delete(&[&started.0[..], &started.1].concat());
    rig.pass(1);
}

#[test]
fn a_flood_is_summed_up_exactly_whenever_the_decider_dies() {
    let (mut rig, mut rng) = (small_rig(), fastrand::Rng::with_seed(1));
    (0..20).for_each(|nth| run_briefly(&mut rig, "quiet", nth));
    for nth in 0..400 {
        // This allows the run's own two writes, and cuts short the tidying that follows them.
        rig.write_budget = (nth % 7 == 0).then(|| rng.usize(3..6));
        run_briefly(&mut rig, "flood", nth);
        if rig.write_budget.take().is_some() {
            let is_open = rig.runs().iter().any(|run| run.status.phase.is_open());
            if !is_open && rig.used(9_000)["flood"].chip_time.used == (nth as u64 + 1) * 24 {
                rig.take_over();
            }
            rig.pass(1);
        }
        assert!(rig.stored.len() <= MOST, "{} records", rig.stored.len());
        assert_eq!(rig.used(9_000)["flood"].chip_time.used, (nth as u64 + 1) * 24, "after {nth}");
    }
    let runs = rig.runs();
    assert_eq!(runs.iter().filter(|run| *run.namespace == *"quiet").count(), 20);
    assert_eq!(runs.iter().map(|run| run.status.runs.max(1)).sum::<u64>(), 420);
    assert_eq!(runs.iter().filter(|run| run.status.phase == RunPhase::Total).count(), 1);
}

#[test]
fn a_flood_of_waiting_runs_leaves_room_for_others() {
    let mut rig = small_rig();
    let mut queue = |namespace: &str, count| {
        for nth in 0..count {
            let job = job(&format!("j{nth}")).namespace(namespace);
            let uid = rig.submit(&job);
            rig.add_pods(&job, &uid);
        }
        rig.pass(4);
        rig.runs().iter().filter(|run| *run.namespace == *namespace).count()
    };
    assert_eq!(queue("flood", 200), MOST / 2);
    assert_eq!(queue("quiet", 10), 10);
}
