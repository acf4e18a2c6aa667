//! Whether every TPU host's labels can be used.

use std::collections::BTreeMap;

use super::{Verdict, or_ok};
use crate::{
    cli::doctor::{
        facts::{Facts, Node},
        finding::{Finding, counted, some_of},
    },
    model::{
        Host, Supply, Wiring,
        catalog::Catalog,
        names::{TPU, gke},
    },
    planner::TerminationTaints,
};

/// What is wrong with a host, as the end of a sentence about it, and the fix.
type Flaw = (String, &'static str);

pub(super) fn check(facts: &Facts) -> Verdict {
    let nodes = facts.nodes.as_ref()?;
    // The server's own catalogue may have what ours lacks.
    let is_extended = facts.installation().is_some_and(|it| it.flag("--catalog").is_some());
    let catalog = (!is_extended).then(Catalog::embedded);
    let mut flawed = BTreeMap::<_, Vec<_>>::new();
    for node in nodes {
        for flaw in flaws(node, catalog.as_ref()) {
            flawed.entry(flaw).or_default().push(&node.host.name);
        }
    }
    let finding = |((flaw, fix), names): (Flaw, Vec<_>)| {
        let hosts = counted(names.len(), "host");
        Finding::warning(format!("On {hosts} ({}), {flaw}.", some_of(names)), fix)
    };
    let is_stale = |host: &&Host| TerminationTaints::default().is_stale(host, facts.now);
    let stale = nodes.iter().map(|node| &node.host).filter(is_stale).map(|host| {
        let (name, taint) = (&host.name, gke::IMPENDING_TERMINATION);
        Finding::warning(
            format!(
                "GKE seems to have left the taint {taint} on {name}, so no gang can start there."
            ),
            format!("If its maintenance is over, run `{}`.", host.untaint_command()),
        )
    });
    let news = match nodes.len() {
        0 => "There are no TPU hosts yet.".to_owned(),
        count => format!("The labels of {} can be read.", counted(count, "TPU host")),
    };
    Ok(or_ok(flawed.into_iter().map(finding).chain(stale).collect(), news))
}

fn flaws(Node { host, fault }: &Node, catalog: Option<&Catalog>) -> Vec<Flaw> {
    const RELABEL: &str = "Correct the label, or recreate the node pool so that GKE sets it.";
    let mut flaws = Vec::new();
    if host.supply == Supply::None && (host.chips == 0 || host.labels.is_true(gke::DRA_DRIVER)) {
        flaws.push((
            format!("neither {TPU} nor a ResourceSlice offers the chips, so no gang can run"),
            "Run GKE's TPU device plugin there, or the TPU DRA driver.",
        ));
    }
    flaws.extend(
        fault
            .as_ref()
            .map(|it| (format!("no gang can run. Each is left out because {it}"), RELABEL)),
    );
    flaws.extend(host.unreadable.map(|key| {
        (format!("the time in {key} can't be read, so it is ignored"), "Correct or remove it.")
    }));
    let Some(Wiring { accelerator, dynamic, block, .. }) = &host.wiring else { return flaws };
    if catalog.is_some_and(|it| it.accelerator(accelerator).is_none()) {
        flaws.push((
            format!(
                "the accelerator {accelerator:?} is not in the catalogue, so pods go unchecked"
            ),
            "Describe it in the chart's catalog value.",
        ));
    }
    if *dynamic && block.is_none() {
        let (block, group) = (gke::BLOCK, gke::CREATED_BY_MIG);
        flaws.push((
            format!("a partition label, {block}, the reservation or {group} is missing, so no Slice can form"),
            RELABEL,
        ));
    }
    flaws
}
