//! The CEL rules and schemas with which the API server refuses a bad reservation.

use schemars::{Schema, SchemaGenerator, json_schema};

use crate::{
    model::{
        Topology,
        catalog::{Accelerator, Catalog, Machine, Support},
    },
    translate::cel::{Rule, rule},
};

/// Three digits a side keep the product within what [`Topology`] holds.
const TOPOLOGY: &str = "^[1-9][0-9]{0,2}(x[1-9][0-9]{0,2}){1,2}$";
/// RFC 3339, which CEL's `timestamp` reads more loosely than we do.
const TIME: &str = "^[0-9-]{10}T[0-9:]{8}([.][0-9]{1,9})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$";

pub(super) fn topology() -> [Rule; 1] {
    let message = "write two or three numbers joined by \"x\", such as 2x4 or 4x4x8";
    [rule(format!("self.matches('{TOPOLOGY}')"), message)]
}

pub(super) fn time() -> [Rule; 1] {
    [rule(
        format!("self.matches('{TIME}') && timestamp(self) < timestamp('9999-01-01T00:00:00Z')"),
        "write a date before the year 9999, a time and a zone, such as 2030-01-31T18:00:00Z",
    )]
}

/// The usual int-or-string would refuse `cpu: 7.5`, which a pod accepts. So this has no type, and
/// bounds that nothing meets keep out lists and objects.
pub(super) fn quantity(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "x-kubernetes-preserve-unknown-fields": true,
        "pattern": "^[+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([mkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,2})?$",
        "minimum": 0,
        "not": { "enum": [true, false] },
        "minItems": 1,
        "maxItems": 0,
        "minProperties": 1,
        "maxProperties": 0,
    })
}

pub(super) fn spec() -> Vec<Rule> {
    let mut rules = vec![
        rule(
            "!has(self.start) || !has(self.end) || timestamp(self.start) < timestamp(self.end)",
            "end must be after start",
        ),
        rule(
            given_sides("!has(self.chipsPerHost) || chips % self.chipsPerHost == 0"),
            "chipsPerHost must divide the chips of the topology",
        ),
    ];
    rules.extend(Catalog::embedded().accelerators().iter().map(shapes));
    rules
}

/// Binds `sides` and `chips` for `condition`. A misspelt topology is left to its own rule.
fn given_sides(condition: &str) -> String {
    format!(
        "!self.topology.matches('{TOPOLOGY}') || \
         [self.topology.split('x').map(side, int(side))].all(sides, \
         [sides[0] * sides[1] * (size(sides) == 3 ? sides[2] : 1)].all(chips, {condition}))"
    )
}

/// Refuses the shapes that admission would refuse a pod of this accelerator.
fn shapes(Accelerator { name, machines, .. }: &Accelerator) -> Rule {
    let (conditions, descriptions): (Vec<_>, Vec<_>) = machines.iter().map(shapes_of).unzip();
    rule(
        format!("self.accelerator != '{name}' || {}", given_sides(&conditions.join(" || "))),
        format!("{name} comes only as {}", descriptions.join("; or ")),
    )
}

/// What a machine can be wired into, in CEL and in words.
fn shapes_of(machine: &Machine) -> (String, String) {
    const SIDES: [u32; 7] = [1, 2, 4, 8, 16, 32, 64];
    let possible = |text: String| {
        text.parse().ok().filter(|&topology| machine.support(topology) != Support::Impossible)
    };
    let flat = SIDES.iter().flat_map(|a| SIDES.map(|b| format!("{a}x{b}")));
    let solid = flat.clone().flat_map(|face| SIDES.map(|c| format!("{face}x{c}")));
    let small = flat.chain(solid).filter_map(possible).filter(|it| it.cubes().is_none());
    let mut words: Vec<_> = small.map(|topology| topology.to_string()).collect();
    let mut topologies = format!("self.topology in ['{}']", words.join("', '"));

    let rods = (4..1000).step_by(4).filter_map(|length| possible(format!("4x4x{length}")));
    if let Some(most) = rods.map(Topology::chips).max() {
        let (sorted, ascending) = match possible("8x4x4".to_owned()) {
            Some(_) => ("", ""),
            None => (" && sides.isSorted()", "ascending "),
        };
        topologies = format!(
            "({topologies} || size(sides) == 3 && sides.all(side, side % 4 == 0){sorted} \
             && chips <= {most})"
        );
        words.push(format!("{ascending}multiples of 4 up to {most} chips"));
    }
    let chips = machine.chips;
    (
        format!("self.?chipsPerHost.orValue({chips}) == {chips} && {topologies}"),
        format!("{} with chipsPerHost {chips}", words.join(", ")),
    )
}
