//! `slicekeeper simulate`, run on files as an operator would.

use std::{fs, io::Write};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::{
    program::{Outcome, run},
    support::{
        Shape, nodes,
        queues::{self, QUEUE},
        tools,
    },
};

const HEADER: &str = "submitted,namespace,accelerator,topology,hosts,seconds";
const ROW: &str = "2030-01-07T09:00:00Z,a,tpu-v6e-slice,4x4,4,3600";
const ONE_POOL: [&str; 3] = ["--offline", "--add-pools", "tpu-v6e-slice/4x4=1"];

fn simulate(runs: impl AsRef<[u8]>, args: &[&str]) -> Outcome {
    run(&[&["simulate", "--runs", "-"], args].concat(), runs)
}

fn figures(runs: impl AsRef<[u8]>, args: &[&str]) -> Value {
    simulate(runs, &[args, &["-o", "json"]].concat()).json()
}

#[track_caller]
fn assert_refused(outcome: &Outcome, words: &str) {
    assert_eq!((outcome.code, &*outcome.stdout), (2, ""), "{}", outcome.stderr);
    assert!(outcome.stderr.contains(words), "{words:?} is not in: {}", outcome.stderr);
}

fn file(objects: &[Value]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(json!({ "kind": "List", "items": objects }).to_string().as_bytes()).unwrap();
    file
}

fn path(file: &NamedTempFile) -> &str {
    file.path().to_str().unwrap()
}

fn pools(count: usize) -> Vec<Value> {
    nodes::pools("p", count, Shape::v6e("4x4")).into_iter().map(|node| node.0).collect()
}

#[test]
fn two_set_ups_are_compared() {
    let (runs, fleet) = (format!("{HEADER}\n{ROW}\n{ROW}\n"), file(&pools(2)));
    let of = |it: &Value| json!([it["chips"], it["utilisation"], it["meanWaitSeconds"]]);
    for (flag, count, after) in [
        ("--remove-pools", "tpu-v6e-slice/4x4=1", json!([16, 1.0, 1800.0])),
        ("--add-pools", "tpu-v6e-slice/4x4=2", json!([64, 0.5, 0.0])),
    ] {
        let report = figures(&runs, &["-f", path(&fleet), flag, count, "--compare"]);
        assert_eq!((of(&report["baseline"]), of(&report)), (json!([32, 1.0, 0.0]), after));
    }
}

#[test]
fn another_guarantee_is_tried() {
    let queue =
        |guaranteed| queues::manifest("b", &queues::slices(Shape::v6e("4x4"), guaranteed, None));
    let (fleet, change) = (file(&[pools(1), vec![queue(0)]].concat()), file(&[queue(1)]));
    let runs = format!("{HEADER}\n{ROW}\n2030-01-07T09:30:00Z,b,tpu-v6e-slice,4x4,4,60\n");
    let report = figures(&runs, &["-f", path(&fleet), "--with", path(&change), "--compare"]);
    let of = |it: &Value| json!([it["queues"][1]["meanWaitSeconds"], it["interruptedChipHours"]]);
    assert_eq!(report["queues"][1]["name"], "b");
    assert_eq!((of(&report["baseline"]), of(&report)), (json!([1800.0, 0.0]), json!([0.0, 8.0])));
    let report = figures(&runs, &["-f", path(&fleet), "--no-queues"]);
    assert_eq!(report["queues"].as_array().unwrap().len(), 1);
}

#[test]
fn optional_columns_count() {
    let runs = format!(
        "{HEADER},priority,maxRun,checkpoint,tasks,parallelism,user\n\
         {ROW},'-1,,20m,,,ann\n\
         2030-01-07T09:30:00Z,a,tpu-v6e-slice,4x4,4,3600,,15m,,2,1,bob\n"
    );
    let report = figures(runs, &ONE_POOL);
    assert_eq!(json!([report["timedOut"], report["runs"]]), json!([2, 2]));
    assert_eq!(report["spanSeconds"], (30 + 15 + 15 + 40) * 60);
    assert!(report["notes"].to_string().contains("ignored: user."));
}

#[test]
fn hosts_are_as_large_as_the_fleets_own() {
    let shape = Shape::v6e("2x4").chips_per_host(8);
    let fleet: Vec<_> = nodes::single_hosts("p", 2, shape).into_iter().map(|it| it.0).collect();
    let runs = format!("{HEADER}\n2030-01-07T09:00:00Z,a,tpu-v6e-slice,2x4,2,3600\n");
    let report = figures(runs, &["-f", path(&file(&fleet))]);
    assert_eq!(json!([report["chipHours"], report["unservedRuns"]]), json!([16.0, 0]));
}

#[test]
fn a_run_that_no_slice_could_serve_is_reported_and_its_name_stays_text() {
    let runs = format!("{HEADER},name\n\n{},\x1b[2Jx\n{ROW},y\n", ROW.replace("4x4,4", "2x4,2"));
    let report = figures(&runs, &ONE_POOL);
    assert_eq!(json!([report["unserved"][0]["line"], report["utilisation"]]), json!([3, 1.0]));
    let Outcome { code, stdout, stderr } = simulate(&runs, &ONE_POOL);
    assert_eq!((code, &*stderr), (0, ""));
    assert!(
        stdout.contains(r"\u{1b}[2Jx (line 3)") && stdout.contains("no such slice"),
        "{stdout}"
    );
}

#[test]
fn a_file_as_a_spreadsheet_saves_it_gives_the_same_result() {
    let clean = format!("{HEADER}\n{ROW}\n2030-01-07T09:10:00Z,b,tpu-v6e-slice,4x4,4,5400\n");
    let expected = figures(&clean, &ONE_POOL);
    assert_eq!(expected["meanWaitSeconds"], 1500.0);
    let utf16 = format!("\u{feff}{}", clean.replace(',', "\t"));
    for saved in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        format!("sep=;\n{}", clean.replace(',', ";").replace("5400", "5.400,00")).into_bytes(),
        format!("Runs in January,,\n\n{}\n,,,\n", clean.replace('\n', ",,\n")).into_bytes(),
        clean.replace("5400", "\"5,400\"").replace(",4,", ", 4.0 ,").into_bytes(),
        clean.replace(HEADER, &HEADER.to_uppercase()).into_bytes(),
        clean.replace("T09:10:00Z", " 10:10:00+01:00").into_bytes(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        assert_eq!(figures(&saved, &ONE_POOL), expected, "{}", String::from_utf8_lossy(&saved));
    }
}

#[test]
fn a_bad_row_gets_its_line_and_column() {
    for (good, bad, words) in [
        (
            "2030-01-07T09:00:00Z",
            "1/7/2030",
            r#"4: column 1 (submitted): "1/7/2030" is not a time"#,
        ),
        (",a,", ",Team A,", r#"4: column 2 (namespace): "Team A" is not a namespace"#),
        (",a,", ",,", "4: column 2 (namespace): it is empty"),
        ("4x4", "16", r#"4: column 4 (topology): "16" is not a topology"#),
        (",4,", ",3,", r#"4: column 5 (hosts): "3" is not a number of whole slices"#),
        (",4,", ",0,", r#"4: column 5 (hosts): "0" is not a whole number from 1"#),
        ("3600", "-1", r#"4: column 6 (seconds): "-1" is not a length of time"#),
        ("3600", "999d", r#"4: column 6 (seconds): "999d" is longer than a year"#),
        (",3600", "", "4: column 6 (seconds): it is empty"),
        ("3600", "3,600", "4: column 7: the row has more cells than the header"),
    ] {
        let runs = format!("{HEADER}\r\n{ROW}\r\n\r\n{}\r\n", ROW.replace(good, bad));
        assert_refused(&simulate(runs, &ONE_POOL), &format!("<stdin>:{words}"));
    }
    for (runs, words) in [
        (format!("{}\n{ROW}", HEADER.replace("hosts", "nodes")), "no column is headed hosts;"),
        (format!("{HEADER},Hosts\n{ROW},4"), "2 columns are headed hosts"),
        (HEADER.to_owned(), "no runs"),
        (format!("{HEADER},tasks\n{ROW},999999\n{ROW},2"), "3: the runs have more than 1000000"),
    ] {
        assert_refused(&simulate(runs, &ONE_POOL), words);
    }
}

#[test]
fn a_mistake_in_the_set_up_is_refused_and_never_passed_over() {
    let runs = format!("{HEADER}\n{ROW}\n");
    let quota = |it: Value| queues::manifest("q", &json!({ "quotas": [it] }));
    let mut unwired = nodes::pool("p", Shape::v6e("4x4")).remove(0);
    for (object, words) in [
        (quota(json!({ "accelerator": "tpu7x", "guarantee": 4 })), r#"no field "guarantee""#),
        (quota(json!({ "accelerator": "tpu7x", "guaranteed": 4, "limit": 2 })), "above limit"),
        (queues::manifest("q", &json!({ "minRun": "soon" })), "TpuQueue/q: minRun"),
        (unwired.unlabel("cloud.google.com/gke-nodepool").0.clone(), "Node/p-0: it has no cloud"),
        (
            json!({ "apiVersion": QUEUE.0, "kind": "Queue", "metadata": { "name": "q" } }),
            "its kind",
        ),
        (json!({ "kind": "Job", "metadata": { "name": "j" } }), "it has no Node, TpuQueue or"),
    ] {
        assert_refused(&simulate(&runs, &["--offline", "-f", path(&file(&[object]))]), words);
    }
    let fleet = file(&pools(1));
    for (args, words) in [
        (&["--compare"][..], "--compare needs a change"),
        (&["--remove-pools", "tpu-v6e-slice/4x4=2"], "it has tpu-v6e-slice/4x4=1"),
        (&["--remove-pools", "tpu-v6e-slice/4x4=1"], "the fleet has no TPU hosts"),
        (&["--add-pools", "v6e/4x4=1"], "did you mean tpu-v6e-slice?"),
        (&["--add-pools", "tpu-v6e-slice/4x4=99999999999"], "more than 65536 hosts"),
        (&["--add-pools", "2"], "write ACCELERATOR/TOPOLOGY=COUNT"),
    ] {
        assert_refused(&simulate(&runs, &[&["-f", path(&fleet)], args].concat()), words);
    }
}

#[test]
fn the_example_prints_what_its_page_shows() {
    let page = fs::read_to_string(tools::checkout().join("docs/simulate.md")).unwrap();
    let example = page.split("```console\n$ slicekeeper ").nth(1).unwrap();
    let example = example.split("```").next().unwrap().replace("\\\n", "");
    let (command, shown) = example.split_once('\n').unwrap();
    let command = command.replace("examples/", "../../../examples/");
    let Outcome { stdout, stderr, .. } = run(&command.split_whitespace().collect::<Vec<_>>(), "");
    assert!(shown.contains("QUEUE"));
    assert!(stdout.starts_with(shown), "docs/simulate.md is out of date:\n{stdout}{stderr}");
    assert!(stdout.contains("are not modelled"));
}
