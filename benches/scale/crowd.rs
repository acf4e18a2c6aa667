//! The planner under a queue of gangs that are all unlike, beside many reservations.

use std::time::Duration;

use serde_json::json;
use slicekeeper::{
    model::Time,
    planner::{Planner, Reason, TICK},
    translate::{
        index::{Indexed, TpuReservation},
        queue, wire,
    },
};

use crate::{
    Fleet, NAMESPACES, ROUNDS, SHAPE, gang,
    harness::{
        objects::{applied, deleted, job_and_pods},
        report::Targets,
        timed,
    },
    pool_name,
    support::{Workload, queues, reservations, shape::NODE_POOL},
};

const POOLS: usize = 1_440;
const WAITING: usize = 3_000;
const RESERVATIONS: usize = 20;
const BOOKED: usize = 30;
const RUNNING: usize = POOLS - RESERVATIONS * BOOKED;

/// Each has its own run limit and CPU request. A tenth also want one pool, and a tenth want none
/// that exists.
fn unlike(number: usize, teams: usize) -> Workload {
    let job = Workload::job(&format!("waiting-{number}"), SHAPE)
        .namespace(&format!("team-{}", number % teams))
        .annotation("slicekeeper.io/max-run", &format!("{}m", 60 + number))
        .limit("cpu", format!("{}m", 1_000 + number))
        .pod_spec(&json!({ "schedulerName": "slicekeeper" }));
    match number % 10 {
        4 => job.selector(NODE_POOL, &pool_name(ROUNDS + number % (RUNNING - ROUNDS))),
        9 => job.selector("example.com/rack", &number.to_string()),
        _ => job,
    }
}

pub(crate) fn report(queues: usize) {
    let mut crowd = Crowd::new(queues);
    let handovers = (0..ROUNDS).map(|round| crowd.hand_over(round)).collect::<Vec<_>>();
    let [step, handover] =
        [crowd.steps, handovers].map(|times| times.into_iter().max().unwrap_or_default());

    let hosts = POOLS * SHAPE.hosts();
    println!(
        "\n{hosts} hosts, {WAITING} unlike gangs waiting, {RESERVATIONS} reservations, {queues} queues:"
    );
    let mut targets = Targets::new();
    targets.at_most("The longest step", step.as_secs_f64() * 1e3, 50.0, " ms");
    targets.at_most("A freed slice to its next claim, at worst", handover.as_secs_f64(), 1.0, " s");
    targets.print();
}

struct Crowd {
    fleet: Fleet,
    steps: Vec<Duration>,
}

impl Crowd {
    /// The step that takes in the whole cluster, as a new decider's first does, is not counted.
    fn new(queues: usize) -> Self {
        let mut fleet = Fleet::new(RUNNING, RUNNING);
        for node in (RUNNING..POOLS).flat_map(crate::hosts) {
            fleet.planner.apply(applied::<wire::Node>(&node.0));
        }
        for number in 0..RESERVATIONS {
            let name = format!("booking-{number}");
            let spec = json!({ "count": BOOKED, "namespaces": [name] });
            let text = reservations::manifest(&name, SHAPE, &spec).to_string();
            let reservation: TpuReservation = serde_json::from_str(&text).expect("a reservation");
            fleet.planner.apply(reservation.applied());
        }
        // Those that run are guaranteed half of what they hold, and all others one slice.
        for number in 0..queues {
            let guaranteed = if number < NAMESPACES { RUNNING / NAMESPACES / 2 } else { 1 };
            let mut spec = queues::slices(SHAPE, guaranteed, None);
            spec["minRun"] = "1d".into();
            let text = queues::manifest(&format!("team-{number}"), &spec).to_string();
            let queue: queue::Watched = serde_json::from_str(&text).expect("a queue");
            fleet.planner.apply(queue.applied());
        }
        let mut crowd = Self { fleet, steps: Vec::new() };
        for number in 0..WAITING {
            let Fleet { planner, now, .. } = &mut crowd.fleet;
            *now = *now + Duration::from_millis(100);
            let (job, pods) = job_and_pods(&unlike(number, queues.max(NAMESPACES)), *now);
            planner.apply(applied::<wire::Workload>(&job));
            for pod in &pods {
                planner.apply(applied::<wire::Pod>(pod));
            }
        }
        crowd.fleet.planner.settle(crowd.fleet.now);
        crowd.catch_up();
        crowd
    }

    /// Frees a slice just after a pass has begun, which is the worst time. Gives the work until it
    /// is claimed.
    fn hand_over(&mut self, pool: usize) -> Duration {
        self.fleet.now = self.fleet.now + TICK;
        self.step(Planner::tick);
        // A long tick leaves the pass to the next step.
        self.step(Planner::settle);
        let ((job, pods), first) = (gang(pool), self.steps.len());
        self.fleet.planner.apply(deleted::<wire::Workload>(&job));
        for pod in &pods {
            self.fleet.planner.apply(deleted::<wire::Pod>(pod));
        }
        while !self.step(Planner::settle) {
            assert!(self.fleet.planner.is_behind(), "nobody claimed the slice");
        }
        let took = self.steps[first..].iter().sum();
        self.catch_up();
        took
    }

    fn catch_up(&mut self) {
        while self.fleet.planner.is_behind() {
            self.step(Planner::settle);
        }
    }

    /// True if a gang got a slice.
    fn step(&mut self, step: fn(&mut Planner, Time)) -> bool {
        let Fleet { planner, now, .. } = &mut self.fleet;
        let ((), took) = timed(|| step(planner, *now));
        self.steps.push(took);
        planner.take_outbox().notices.iter().any(|it| it.reason == Reason::SliceClaimed)
    }
}
