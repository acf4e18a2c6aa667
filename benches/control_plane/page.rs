//! What `slicekeeper ui` costs with a full fleet, a long queue and a full record.

use std::{thread, time::Duration};

use serde_json::Value;
use slicekeeper::record::MOST_RECORDS;

use crate::{
    harness::{
        median,
        report::{Table, Targets, time},
        setting, timed, usage,
    },
    records,
    scenario::{SHAPE, Scenario},
    support::{
        Workload,
        browser::{Browser, Page},
        runs::RUN,
        wait::wait_within,
        wait_until,
    },
};

const ROUNDS: usize = 5;
/// Long enough that no round is answered from the scene of the one before.
const PAUSE: Duration = Duration::from_secs(5);
/// Waits until the browser has painted.
const PAINTED: &str = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))";

pub(crate) fn measure(pools: usize, targets: &mut Targets) {
    let waiting = setting("WAITING", 1_000);
    // The recorder begins to shed records a fortieth below its bound.
    let stored = setting("RECORDS", MOST_RECORDS - MOST_RECORDS / 40) - pools - waiting;
    let (_, Scenario { cluster, .. }) = records::burst(pools, stored, &[]);
    let job = |nth| Workload::job(&format!("waiting-{nth:04}"), SHAPE).manifest().expect("a Job");
    cluster.create_all(&(0..waiting).map(job).collect::<Vec<_>>());
    wait_within(Duration::from_mins(20), "every run to wait whole, with a place", || {
        thread::sleep(2 * PAUSE);
        let open = cluster.must("GET", &RUN.path("default"), &Value::Null);
        let is_told =
            |it: &&Value| it["spec"]["hosts"] == SHAPE.hosts() && it["status"]["position"].is_u64();
        (open.items("/items").iter().filter(is_told).count() == waiting).then_some(())
    });

    let browser = Browser::start();
    let (page, start) = timed(|| Page::of(cluster.kubeconfig()));
    let draw = || {
        browser.open(&page.url);
        browser.evaluate(PAINTED);
    };
    let ((), first) = timed(draw);
    let ((), rest) = timed(|| {
        wait_until("the record to be read", || !browser.text(".notes").contains("being read"));
    });
    let again = median((0..ROUNDS).map(|_| {
        browser.open("about:blank");
        thread::sleep(PAUSE);
        timed(draw).1
    }));
    let count =
        |selector| browser.evaluate(&format!("document.querySelectorAll('{selector}').length"));
    assert_eq!([count("#waiting tbody tr"), count(".hosts a")], [waiting, pools * SHAPE.hosts()]);
    assert!(count(".track .past").as_u64() > Some(0), "the timeline has no past runs");

    let mut table = Table::new(["From the start of slicekeeper ui", "Time"]);
    table.row(["It listens".to_owned(), time(start)]);
    table.row(["The first page is drawn".to_owned(), time(start + first)]);
    table.row(["The page has the past runs too".to_owned(), time(start + first + rest)]);
    table.print();
    targets.at_most("ui: from a request until the page is drawn", again.as_secs_f64(), 3.0, " s");
    targets.at_most("ui: peak memory", usage::peak_resident(page.process.id()), 200.0, " MiB");
}
