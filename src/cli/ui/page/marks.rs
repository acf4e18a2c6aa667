//! What every section needs in order to draw a workload: its link, its colours and its facets.

use jiff::Timestamp;
use maud::{Markup, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{
    cli::ui::scene::{Scene, Subject},
    model::Time,
    planner::fnv,
};

/// Hues that can be told apart, the most distinct first. Red is left for what is broken.
const HUES: [u16; 10] = [258, 178, 310, 72, 140, 218, 348, 285, 105, 48];
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'/');

fn encode(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, ENCODED)
}

/// The address of its details.
pub(super) fn address(subject: Subject) -> String {
    format!("#{}/{}", encode(subject.namespace), encode(subject.workload))
}

/// A value for `data-facets`. A filter on a facet that is not listed leaves the element alone.
pub(super) fn facets<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let pairs = pairs.into_iter().map(|(name, value)| format!("{name}={}", encode(value)));
    pairs.collect::<Vec<_>>().join("&")
}

pub(super) fn facets_of(Subject { namespace, team, user, accelerator, .. }: Subject) -> String {
    facets([
        ("namespace", namespace),
        ("queue", team),
        ("user", user),
        ("accelerator", accelerator),
    ])
}

pub(super) fn team_hue(scene: &Scene, team: &str) -> u16 {
    let nth = scene.teams().binary_search_by(|it| (**it).cmp(team)).unwrap_or_default();
    HUES[nth % HUES.len()]
}

/// A style with the hues of its team and of itself, between which the reader chooses.
pub(super) fn hues(scene: &Scene, subject: Subject) -> String {
    let digest = (fnv(subject.workload) ^ fnv(subject.namespace)) % 1_009;
    let own = HUES[usize::try_from(digest).unwrap_or_default() % HUES.len()];
    format!("--team:{};--own:{own}", team_hue(scene, subject.team))
}

/// Its name after a chip of its colour, as a link to its details.
pub(super) fn link(scene: &Scene, subject: Subject) -> Markup {
    html! { a .workload href=(address(subject)) style=(hues(scene, subject)) { (subject.workload) } }
}

/// Text that was written for a terminal, where commands stand between backticks.
pub(super) fn prose(text: &str) -> Markup {
    html! {
        @for (nth, piece) in text.split('`').enumerate() {
            @if nth % 2 == 0 { (piece) } @else { code { (piece) } }
        }
    }
}

/// In UTC, by a `strftime` pattern.
pub(super) fn format_time(time: Time, pattern: &str) -> String {
    Timestamp::from_millisecond(time.0).unwrap_or(Timestamp::MAX).strftime(pattern).to_string()
}
