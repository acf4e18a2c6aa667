//! Draws a scene as HTML. `maud` escapes all text, and only our own two assets go in raw.
//!
//! The script knows nothing of TPUs. It fetches the page again, opens details, and dims whatever has
//! a `data-facets` attribute that the filters don't match.

mod details;
mod fleet;
mod lanes;
mod marks;
mod queue;
mod teams;
mod timeline;

use std::collections::BTreeSet;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::lanes::Lanes;
use super::scene::{Scene, Source, Subject};
use crate::{
    cli::{output::escape, status::summary},
    model::Time,
    planner::report::Title,
};

pub(super) const SCRIPT: &str = include_str!("page.js");
const STYLE: &str = include_str!("page.css");
const ICON: &str = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 9 9' \
                    fill='%233b74e0'%3E%3Cpath d='M0 0h4v4H0zM5 0h4v4H5zM0 5h4v4H0z'/%3E%3C/svg%3E";
/// A saved page may load nothing at all.
const SAVED_POLICY: &str =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";
/// Each costs a search of the fleet, so a saved page has near misses only for the front of the queue.
const MOST_THOROUGH: usize = 100;

/// The page that is served. In an outage it has the last scene, if there ever was one.
pub(super) fn live(scene: Option<&Scene>, outage: Option<&str>) -> String {
    let body = html! {
        div #scene .stale[outage.is_some()] {
            (banner(scene, outage))
            @if let Some(scene) = scene {
                (sections(scene, &Lanes::of(scene), if outage.is_some() { "Last seen" } else { "Live" }))
            }
        }
    };
    document(&html! { script src="/page.js" defer {} }, &body, &html! {})
}

/// What the served page shows of a workload that has been clicked.
pub(super) fn details(scene: Option<&Scene>, outage: Option<&str>, title: &Title) -> String {
    let markup = html! {
        (banner(scene, outage))
        @if let Some(scene) = scene { (details::draw(scene, title, true)) }
    };
    inert(&markup).0
}

/// One file, with the details of every workload that it names.
pub(super) fn saved(scene: &Scene) -> String {
    let lanes = Lanes::of(scene);
    let holders = scene.shapes.iter().flat_map(|it| &it.pools).flat_map(|pool| &pool.hosts);
    let titles: BTreeSet<_> = (holders.filter_map(|host| host.holder.clone()))
        .chain(scene.gangs.iter().map(|gang| gang.title.clone()))
        .chain(scene.between_pods.iter().map(|it| it.title.clone()))
        .chain(queue::ended_lately(scene).iter().map(|run| scene.subject_of_run(run).title()))
        .chain(lanes.bars().map(|bar| bar.subject.title()))
        .collect();
    let front = scene.gangs.iter().filter(|it| it.position.is_none_or(|it| it <= MOST_THOROUGH));
    let front: BTreeSet<_> = front.map(|gang| &gang.title).collect();
    let body = html! {
        div #scene { (sections(scene, &lanes, "Saved")) }
        @for title in &titles {
            template data-workload={ (title.namespace) "/" (title.workload) } {
                (details::draw(scene, title, front.contains(title)))
            }
        }
    };
    let head = html! { meta http-equiv="Content-Security-Policy" content=(SAVED_POLICY); };
    document(&head, &body, &html! { script data-saved { (PreEscaped(SCRIPT)) } })
}

/// Spells out the marks that would reorder text, as the terminal does.
fn inert(markup: &Markup) -> Markup {
    PreEscaped(escape(&markup.0).into_owned())
}

fn document(head: &Markup, body: &Markup, tail: &Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                (head)
                title { "slicekeeper" }
                link rel="icon" href=(ICON);
                style { (PreEscaped(STYLE)) }
            }
            body {
                p #stopped .banner role="alert" hidden {
                    strong { "This page is out of date. " }
                    code { "slicekeeper ui" } " does not answer. If it has stopped, start it again."
                }
                (inert(body))
                dialog #details aria-label="Workload" {
                    form method="dialog" { button aria-label="Close" { "×" } }
                    div #workload {}
                }
                (tail)
            }
        }
    };
    page.0
}

fn banner(scene: Option<&Scene>, outage: Option<&str>) -> Markup {
    html! {
        p .banner role="alert" hidden[outage.is_none()] {
            @if let Some(outage) = outage {
                strong { "The connection to the cluster is lost. " }
                @if let Some(scene) = scene { "This is how it looked at " (clock(scene.now())) ". " }
                "The cause: " (marks::prose(outage)) "."
            }
        }
    }
}

fn clock(time: Time) -> String {
    marks::format_time(time, "%F %T UTC")
}

fn sections(scene: &Scene, lanes: &Lanes, standing: &str) -> Markup {
    let (standing, origin) = match &scene.source {
        Source::Cluster(server) => (standing, server.as_str()),
        Source::Replay(_) => ("Replay", "at its busiest"),
    };
    let headline = match &scene.only_namespace {
        Some(namespace) => Some(summary::of_namespace(namespace, &scene.gangs)),
        None => summary::of_fleet(&scene.shapes, &scene.gangs),
    };
    let notes = html! { ul .notes { @for note in &scene.notes { li { (marks::prose(note)) } } } };
    let is_replay = matches!(scene.source, Source::Replay(_));
    html! {
        header {
            h1 { "slicekeeper" }
            nav aria-label="Sections" {
                @for name in ["Fleet", "Timeline", "Queue", "Teams"] {
                    a href={ "#" (name.to_lowercase()) } { (name) }
                }
            }
            p .origin {
                span .standing .live[standing == "Live"] { (standing) }
                span { (origin) }
                time { (clock(scene.now())) }
            }
        }
        main {
            div .top {
                p #headline { (headline.as_deref().unwrap_or("The cluster has no TPU hosts.")) }
                (filters(scene))
            }
            // A cluster's notes are warnings, and a replay's are small print.
            @if !is_replay { (notes) }
            (fleet::draw(scene))
            (timeline::draw(scene, lanes))
            (queue::draw(scene))
            (teams::draw(scene))
            @if is_replay { footer { (notes) } }
        }
    }
}

fn filters(scene: &Scene) -> Markup {
    let [mut namespaces, mut users, mut accelerators] = [const { BTreeSet::new() }; 3];
    for Subject { namespace, user, accelerator, .. } in scene.subjects() {
        namespaces.insert(namespace);
        users.insert(user);
        accelerators.insert(accelerator);
    }
    accelerators.extend(scene.shapes.iter().map(|shape| &*shape.accelerator));
    let queues = scene.teams().iter().filter(|_| scene.has_queues()).map(|it| &**it).collect();
    let facets: [(_, BTreeSet<&str>); 4] = [
        ("namespace", namespaces),
        ("queue", queues),
        ("user", users),
        ("accelerator", accelerators),
    ];
    html! {
        div .filters role="group" aria-label="Filters" {
            @for (name, values) in facets {
                @let values: Vec<_> = values.into_iter().filter(|it| !it.is_empty()).collect();
                select name=(name) aria-label=(name) hidden[values.is_empty()] {
                    option value="" { "All " (name) "s" }
                    @for value in values { option value=(value) { (value) } }
                }
            }
        }
    }
}
