//! Keeps `docs/reference.md` and the list of reasons true to the code, and the docs' links whole.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    time::Duration,
};

use clap::{Arg, Command};
use slicekeeper::{
    cli,
    cluster::{Cause, Degradation},
    model::{Name, Share, Time},
    planner::{
        Charge, Milestone, QueueUse, Reason, Wait,
        report::{Chips, Readings},
    },
    server::metrics::Metrics,
};
use strum::VariantNames;

use crate::support::tools;

const REFERENCE: &str = "docs/reference.md";
const REGENERATE: &str = "SLICEKEEPER_REGENERATE=1 cargo test --test offline reference";

fn read(path: &str) -> String {
    fs::read_to_string(tools::checkout().join(path)).unwrap()
}

/// The cells of the table rows under a heading that start with code, without their backticks.
fn rows(path: &str, heading: &str) -> Vec<Vec<String>> {
    let page = read(path);
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let cells = |row: &str| row.split('|').map(|cell| cell.trim().replace('`', "")).collect();
    section.lines().filter_map(|line| line.strip_prefix("| `")).map(cells).collect()
}

fn first_cells(path: &str, heading: &str) -> BTreeSet<String> {
    rows(path, heading).into_iter().map(|mut row| row.remove(0)).collect()
}

fn set_of(names: &[&str]) -> BTreeSet<String> {
    names.iter().map(ToString::to_string).collect()
}

/// Every metric's type and labels, by name.
pub(crate) fn metrics() -> BTreeMap<String, (String, String)> {
    let metrics = Metrics::default();
    metrics.charge(&[Charge { reservation: "a".into(), used: 1.0, unused: 1.0 }]);
    let (queue, accelerator) = (Name::from("a"), Name::from("tpu7x"));
    let shares = vec![(queue.clone(), accelerator.clone(), Share::default())];
    metrics.count(Milestone::Claimed(Duration::ZERO, Some(queue.clone())));
    let usage = QueueUse { queue: queue.clone(), accelerator, used: 1.0, borrowed: 1.0, idle: 1.0 };
    metrics.count(Milestone::Used([queue].into(), vec![usage]));
    let readings = Readings {
        shares,
        chips: [(("tpu7x".into(), "2x2x1".parse().unwrap()), Chips::new())].into(),
        waiting: [("Busy", 1)].into(),
        passed_over: vec!["a".into()],
        ..Readings::default()
    };
    let degraded =
        Degradation { resource: "slices".into(), cause: Cause::Missing, effect: String::new() };
    let text = metrics.render(Some(&readings), &[degraded], Some(Time(0)));
    let describe = |family: &str| {
        let mut lines = family.lines();
        let (name, kind) = lines.next().unwrap().split_once(' ').unwrap();
        let pairs = lines.next().unwrap().split(['{', ',']).filter_map(|it| it.split_once('='));
        let labels: Vec<_> = pairs.map(|(label, _)| label).collect();
        (name.to_owned(), (kind.to_owned(), labels.join(", ")))
    };
    text.split("# TYPE ").skip(1).map(describe).collect()
}

#[test]
fn the_metrics_are_those_that_are_served() {
    let listed = rows(REFERENCE, "Metrics").into_iter();
    let listed = listed.map(|row| (row[0].clone(), (row[1].clone(), row[2].clone())));
    assert_eq!(listed.collect::<BTreeMap<_, _>>(), metrics());
}

#[test]
fn the_labels_and_annotations_are_those_in_the_code() {
    let source = read("src/model/names.rs");
    let ours = source.split('"').filter(|text| text.starts_with("slicekeeper.io/"));
    assert_eq!(first_cells(REFERENCE, "Labels"), ours.map(str::to_owned).collect());
}

#[test]
fn the_events_are_those_in_the_code() {
    assert_eq!(first_cells(REFERENCE, "Events"), set_of(Reason::VARIANTS));
}

#[test]
fn every_reason_for_waiting_has_its_entry() {
    let reasons = set_of(Wait::VARIANTS);
    assert_eq!(first_cells("docs/troubleshooting.md", "Why a gang waits"), reasons);
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let headings = page.lines().filter_map(|line| line.strip_prefix('#'));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    headings.map(anchor).collect()
}

#[test]
fn every_link_in_the_docs_leads_to_a_file_and_a_heading() {
    let docs = fs::read_dir(tools::checkout().join("docs")).unwrap().map(|it| it.unwrap().path());
    let pages = docs.chain(["README.md", "CHANGELOG.md"].map(|it| tools::checkout().join(it)));
    let mut broken = Vec::new();
    for page in pages.filter(|path| path.extension().is_some_and(|it| it == "md")) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let headings = anchors(&fs::read_to_string(&target).unwrap_or_default());
            if !target.exists() || !(anchor.is_empty() || headings.iter().any(|it| it == anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_commands_are_those_of_the_program() {
    let page = read(REFERENCE);
    let (by_hand, _) = page.split_once("## Commands\n").unwrap();
    let commands: Vec<_> = cli::command().get_subcommands().map(section).collect();
    let current = format!(
        "{by_hand}## Commands\n\n<!-- The rest is generated by: {REGENERATE} -->\n\n{}",
        commands.join("\n")
    );
    if env::var_os("SLICEKEEPER_REGENERATE").is_some() {
        fs::write(tools::checkout().join(REFERENCE), &current).unwrap();
    }
    assert!(read(REFERENCE) == current, "{REFERENCE} is stale. Run: {REGENERATE}");
}

fn section(command: &Command) -> String {
    let (name, about) = (command.get_name(), command.get_about().unwrap());
    let rows: String = command.get_arguments().map(row).collect();
    format!("### {name}\n\n{about}.\n\n| Argument | Default | Meaning |\n|---|---|---|\n{rows}")
}

fn row(arg: &Arg) -> String {
    let takes_value = arg.get_action().takes_values();
    let choices: Vec<_> =
        arg.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect();
    let value = match arg.get_value_names() {
        _ if !takes_value => None,
        _ if !choices.is_empty() => Some(choices.join("\\|")),
        Some([name, ..]) => Some(name.to_string()),
        _ => Some(arg.get_id().as_str().to_uppercase()),
    };
    let words = [
        arg.get_short().map(|it| format!("-{it},")),
        arg.get_long().map(|it| format!("--{it}")),
        value,
    ];
    let usage = words.into_iter().flatten().collect::<Vec<_>>().join(" ");

    let help = arg
        .get_help()
        .map(ToString::to_string)
        .unwrap_or_default()
        .replace('|', "\\|")
        .replace('<', "\\<");
    let (help, described) = help.split_once(" [default: ").unwrap_or((&help, ""));
    let default = match arg.get_default_values() {
        [value] if takes_value => format!("`{}`", value.display()),
        _ if arg.is_required_set() => "required".to_owned(),
        _ => described.trim_end_matches(']').to_owned(),
    };
    let variable = arg.get_env().map(|name| format!(". Also read from `{}`", name.display()));
    format!("| `{usage}` | {default} | {help}{} |\n", variable.unwrap_or_default())
}
