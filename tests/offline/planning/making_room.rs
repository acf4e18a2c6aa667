//! Small parts that have agreed are moved, so that a large gang has its slice.

use serde_json::json;
use slicekeeper::{
    model::names::ours,
    planner::{Policy, report::Remedy},
};

use super::{Scene, outsider, with_jobs};
use crate::support::{Shape, Workload, nodes};

const POOL: Shape = Shape::v6e("4x4");

fn half(name: &str) -> Workload {
    Workload::job(name, Shape::v6e("2x4")).inside("4x4")
}

fn movable(name: &str) -> Workload {
    half(name).annotation(ours::MOVABLE, "true")
}

fn large() -> Workload {
    Workload::job("large", POOL)
}

/// Each job has half of a pool, the earlier ones having run longer. Then a large job comes.
fn scattered(jobs: &[Workload]) -> Scene {
    let pool = |nth| nodes::sub_sliced_pool(&format!("p{nth}"), POOL, &["2x4"]);
    let mut scene = with_jobs(&(0..jobs.len()).flat_map(pool).collect::<Vec<_>>());
    let filler = |nth| outsider(&format!("filler{nth}"), Shape::v6e("2x4")).inside("4x4");
    for (nth, job) in jobs.iter().enumerate() {
        scene.run(job);
        scene.run(&filler(nth));
        scene.skip(600);
    }
    (0..jobs.len()).for_each(|nth| scene.end(&filler(nth)));
    scene.refuse(&large());
    scene
}

fn remedy(scene: &Scene) -> Option<Remedy> {
    scene.forecast().remedy(&scene.prospects(&large()))
}

#[test]
fn the_movable_job_that_loses_least_moves_once_the_large_one_has_starved() {
    let jobs = [movable("old"), movable("young"), half("youngest")];
    let mut scene = scattered(&jobs);
    let Some(Remedy::Coming(moves, _)) = remedy(&scene) else { panic!("no move is announced") };
    assert_eq!(&*moves[0].title.workload, "job/young");
    scene.pass(45);
    assert_eq!(scene.suspended(), [""; 0]);
    scene.pass(20);
    assert_eq!(scene.suspended(), ["job/young"]);
    assert_eq!(scene.pools(&large()), ["p1"]);
    scene.recreate(&jobs[1]);
    assert!(jobs.iter().all(|job| scene.runs(job)));
}

#[test]
fn nothing_moves_without_consent_against_a_budget_or_with_preemption_off() {
    let mut unwilling = scattered(&[half("a"), half("b")]);
    let Some(Remedy::Possible { unwilling: names, .. }) = remedy(&unwilling) else { panic!() };
    assert_eq!(names.len(), 1);
    let [mut budgeted, mut gentle] = [(); 2].map(|()| scattered(&[movable("a"), movable("b")]));
    budgeted.set_budget(&json!({}), 1);
    gentle.restart_with(Policy { preemption: false, ..Policy::default() });
    for scene in [&mut unwilling, &mut budgeted, &mut gentle] {
        scene.pass(90);
        assert!(scene.suspended().is_empty() && !scene.runs(&large()));
    }
}

#[test]
fn nothing_moves_unless_it_has_somewhere_to_go() {
    let mut scene = scattered(&[movable("a")]);
    scene.pass(90);
    assert!(scene.suspended().is_empty() && remedy(&scene).is_none());
}

#[test]
fn a_crash_at_any_point_leaves_the_large_gang_its_slice_and_the_small_one_its_destination() {
    for steps in 0..8 {
        let jobs = [half("a"), movable("b")];
        let mut scene = scattered(&jobs);
        scene.pods_linger = true;
        scene.skip(60);
        scene.pass(1);
        for _ in 0..steps {
            scene.step();
        }
        scene.restart();
        scene.pass(5);
        scene.refuse(&half("rival"));
        scene.restart();
        scene.pass(2);
        scene.end(&jobs[1]);
        scene.recreate(&jobs[1]);
        assert_eq!([&large(), &jobs[1]].map(|it| scene.pools(it)), [["p1"], ["p0"]], "{steps}");
    }
}

#[test]
fn a_part_makes_room_at_most_once_an_hour_whoever_decides() {
    let jobs = [half("a"), movable("b"), half("c")];
    let mut scene = scattered(&jobs);
    scene.pass(70);
    scene.recreate(&jobs[1]);
    let neighbour =
        jobs.iter().find(|it| it.name != "b" && scene.pools(it) == scene.pools(&jobs[1]));
    scene.end(neighbour.unwrap());
    let second = Workload::job("second", POOL);
    scene.skip(130);
    scene.refuse(&second);
    scene.pass(90);
    scene.restart();
    scene.skip(3_200);
    scene.pass(5);
    assert!(!scene.runs(&second));
    scene.skip(300);
    scene.pass(10);
    assert!(scene.runs(&second));
}

#[test]
fn a_job_that_restarts_anyway_returns_to_another_slice_if_that_makes_the_room() {
    let jobs = [half("a"), half("b")];
    let mut scene = scattered(&jobs);
    scene.pass(70);
    scene.end(&jobs[1]);
    assert_eq!(scene.pools(&large()), ["p1"]);
    scene.refuse(&half("rival"));
    scene.run(&jobs[1]);
    assert_eq!(scene.suspended(), [""; 0]);
}

#[test]
fn the_fewest_workloads_to_move_are_named_only_if_they_would_fit_elsewhere() {
    let shaped = |name: &str, topology| outsider(name, Shape::tpu7x(topology));
    let mut scene = Scene::new(&nodes::cubes("b", 2));
    let gangs = [("a", "2x4x4"), ("b", "2x2x4"), ("c", "2x2x2"), ("d", "2x4x4"), ("e", "2x2x4")];
    let gangs = gangs.map(|(name, topology)| shaped(name, topology));
    for gang in &gangs {
        scene.run(gang);
    }
    let large = shaped("large", "4x4x4");
    scene.refuse(&large);
    let moves = |scene: &Scene| match scene.forecast().remedy(&scene.prospects(&large)) {
        Some(Remedy::Possible { all, .. }) => {
            all.iter().map(|it| it.workload.to_string()).collect()
        }
        _ => Vec::new(),
    };
    assert_eq!(moves(&scene), [""; 0]);
    scene.end(&gangs[0]);
    scene.end(&gangs[3]);
    assert_eq!(moves(&scene), ["gang/e"]);
    assert!(scene.runs(&gangs[4]));
}

#[test]
fn a_job_whose_grace_period_could_keep_both_slices_idle_for_long_is_not_moved() {
    let mut scene = scattered(&[half("fixed"), movable("slow").using_grace(86_400)]);
    scene.pass(70);
    assert_eq!(scene.suspended(), [""; 0]);
}
