//! What `ui` and `simulate --save` draw. `tests/e2e/page.rs` has what needs a browser.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
};

use super::{V6E, busy_cluster, fake_api::FakeApi};
use crate::support::{Workload, browser::Page, nodes, process::Folder, tools};

fn saved(cluster: FakeApi) -> String {
    let cluster = cluster.serve();
    tools::run(&mut cluster.command("ui --save page.html")).success();
    fs::read_to_string(cluster.folder.path("page.html")).unwrap()
}

/// The markup from one marker up to the next.
fn between<'a>(html: &'a str, from: &str, to: &str) -> &'a str {
    let rest = html.split_once(from).unwrap_or_else(|| panic!("no {from} in {html}")).1;
    rest.split_once(to).unwrap().0
}

/// The text of some markup that begins inside a tag.
fn words(html: &str) -> String {
    let texts = html.split('<').filter_map(|tag| Some(tag.split_once('>')?.1));
    texts.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_page_says_what_status_and_explain_say() {
    let html = saved(busy_cluster());
    let hosts = between(&html, "class=\"shapes\"", "class=\"remarks\"");
    let count = |state| hosts.matches(&format!("class=\"{state}\"")).count();
    let states = ["busy", "idle", "reserved", "stranded", "down", "missing", "free"];
    assert_eq!(states.map(count), [55, 1, 4, 6, 2, 1, 39]);
    let page = words(between(&html, "<main", "</main>"));
    for expected in [
        "428 chips: 220 in use (51%), 4 held empty, 16 reserved, 32 broken and 156 free.",
        "job/llm-2 default 4x4x8 2d3h every usable slice is in use no start time, as job/llm has",
        "Reservation launch is active",
        "research 16 tpu-v6e-slice chips; waits for 16",
    ] {
        assert!(page.contains(expected), "{expected}: {page}");
    }
    let details = words(between(&html, "data-workload=\"default/job/eval\"", "</template>"));
    assert!(details.contains("Nearest node pool pool-5 is"), "{details}");
}

#[test]
fn names_stay_text_and_maintenance_is_on_the_timeline() {
    const HOSTILE: &str = "\"><b id=x>\u{202e}</template>";
    let (mut cluster, mut pool) = (FakeApi::default(), nodes::pool(HOSTILE, V6E));
    pool[1].label("cloud.google.com/scheduled-maintenance-time", "4000000000");
    cluster.add_nodes(pool);
    cluster.queue(&Workload::bare_pods("a", V6E).label("slicekeeper.io/gang", HOSTILE));
    let html = saved(cluster);
    assert!(html.contains(r"&quot;&gt;&lt;b id=x&gt;\u{202e}&lt;/template&gt;"), "{html}");
    assert!(!html.contains("<b id=x") && !html.contains('\u{202e}'), "{html}");
    assert!(between(&html, "class=\"lanes\"", "</section>").contains("-1: maintenance in "));
}

#[test]
fn a_drain_shows_on_its_empty_hosts_and_on_the_timeline() {
    let (mut cluster, mut pool) = (FakeApi::default(), nodes::pool("a", V6E));
    for node in &mut pool {
        node.annotation("slicekeeper.io/drain-by", "2099-01-01T00:00:00Z");
    }
    cluster.add_nodes(pool);
    let html = saved(cluster);
    assert_eq!(
        between(&html, "class=\"hosts\"", "</div>").matches("class=\"draining\"").count(),
        4
    );
    assert!(
        between(&html, "class=\"lanes\"", "</section>").contains("a-0: draining; to be empty in")
    );
}

#[test]
fn records_that_cannot_be_read_are_a_note() {
    let mut cluster = busy_cluster();
    cluster.failing = vec!["/apis/slicekeeper.io/v1alpha1/tpuruns"];
    let html = saved(cluster);
    assert!(html.contains("Past runs are missing") && html.contains("job/train"), "{html}");
}

#[test]
fn it_listens_on_loopback_and_answers_only_to_its_names() {
    let cluster = FakeApi::default().serve();
    let page = Page::serve(cluster.command("ui"));
    let address = page.url.trim_start_matches("http://").trim_end_matches('/');
    let get = |path: &str, host: &str| {
        let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply
    };
    assert!(get("/", "localhost:1").contains("The cluster has no TPU hosts."));
    assert!(get("/page.js", address).contains("default-src 'none'"));
    for path in ["/", "/workloads/default/job/a"] {
        assert!(get(path, "example.com").starts_with("HTTP/1.1 403"), "{path}");
    }

    let refusal = |line: &str| tools::run(&mut cluster.command(line)).failure();
    assert!(refusal(&format!("ui --listen {address}")).contains("127.0.0.1:0 takes a free port"));
    assert!(refusal("ui --save absent/page.html").contains("cannot write the page to absent/"));
}

#[test]
fn a_replay_is_saved_with_the_names_of_its_runs() {
    let folder = Folder::new();
    let mut simulate = tools::command(tools::slicekeeper());
    simulate.current_dir(tools::checkout().join("examples/week"));
    simulate.args(["simulate", "--runs=runs.csv", "-f=fleet.yaml", "--save", &folder.path("page")]);
    let printed = tools::run(&mut simulate).success();
    let html = fs::read_to_string(folder.path("page")).unwrap();
    let interruptions = between(&printed, "Interruptions", "\n").trim().parse::<usize>().unwrap();
    let stopped = between(&html, "class=\"lanes", "</section>").matches("past stopped").count();
    assert!(interruptions > 0 && stopped >= interruptions, "{stopped} of {interruptions}");
    let details = words(between(&html, "data-workload=\"vision/job/nightly-1\"", "</template>"));
    assert!(details.contains("Succeeded; on train-"), "{details}");
    let waiting = words(between(&html, "id=\"waiting\"", "</table>"));
    assert!(waiting.contains("job/sweep-1 research") && !html.contains("job/0000"), "{waiting}");
}
