//! The embedded catalogue, and files that extend it.

use slicekeeper::{
    admission::Rules,
    model::catalog::{Catalog, Support},
};

use crate::review::{V6E, accelerator_types, mutated, pod, validated};

const NEXT_YEAR: &str = include_str!("samples/catalog.yaml");

#[test]
fn the_cube_rule_allows_as_many_shapes_as_the_sources_list() {
    let catalog = Catalog::embedded();
    let count = |name: &str, longest: u32, wanted: Support| {
        let accelerator = catalog.accelerator(name).unwrap();
        let cubes = |across: u32| (4..=longest.min(9216 / across)).step_by(4);
        let pairs = cubes(16).flat_map(|a| cubes(a * 4).map(move |b| (a, b)));
        let shapes = pairs.flat_map(|(a, b)| cubes(a * b).map(move |c| format!("{a}x{b}x{c}")));
        shapes.filter(|shape| accelerator.support(shape.parse().unwrap()) == wanted).count()
    };
    assert_eq!(count("tpu7x", 576, Support::Documented), 516);
    // The other lists are xpk's, which stops each dimension at 256.
    let names = ["tpu-v4-podslice", "tpu-v5p-slice", "tpu7", V6E];
    assert_eq!(names.map(|name| count(name, 256, Support::Documented)), [126, 274, 5, 0]);
    let tolerated = names.map(|name| count(name, 256, Support::Undocumented));
    assert_eq!(tolerated.iter().sum::<usize>(), 806, "{tolerated:?}");
}

#[test]
fn names_the_accelerator_that_was_meant() {
    let catalog = Catalog::embedded();
    for (written, meant) in [
        ("tpu-v6e", V6E),
        ("v6e", V6E),
        ("TPU-V6E-SLICE", V6E),
        ("tpu-v6-slice", V6E),
        ("tpu-v5e-slice", "tpu-v5-lite-podslice"),
        ("tpu-v5-lite-podslcie", "tpu-v5-lite-podslice"),
        ("tpu-v5p-podslice", "tpu-v5p-slice"),
        ("tpu-v4-slice", "tpu-v4-podslice"),
        ("tpu-v7x-lite-podslice", "tpu7x"),
        ("tpu7x-standard-4t", "tpu7x"),
    ] {
        assert_eq!(catalog.nearest(written), meant, "{written}");
    }
}

#[test]
fn a_file_adds_an_accelerator_or_replaces_one() {
    let mut rules = Rules::default();
    assert_eq!(validated(&rules, &pod("tpu9", "2x2", 4)).verdict, "warned");
    rules.catalog.extend(NEXT_YEAR).unwrap();
    assert_eq!(validated(&rules, &pod("tpu9", "2x2", 4)).verdict, "refused");
    assert_eq!(accelerator_types(&mutated(&rules, &pod("tpu9", "2x2", 2))), ["tpu9-16"]);

    assert_eq!(validated(&rules, &pod(V6E, "2x2", 4)).verdict, "allowed");
    rules.catalog.extend(&NEXT_YEAR.replace("- name: tpu9", "- name: tpu-v6e-slice")).unwrap();
    assert_eq!(validated(&rules, &pod(V6E, "2x2", 4)).verdict, "refused");
}

#[test]
fn a_bad_file_is_explained_and_changes_nothing() {
    let entry = NEXT_YEAR.trim_start_matches("accelerators:\n");
    for (text, cause) in [
        (NEXT_YEAR.replace("chips: 2", "chips: 0"), "don't divide topology 1x2"),
        (NEXT_YEAR.replace("1x2", "1x3"), "don't divide topology 1x3"),
        (NEXT_YEAR.replace("1x2", "1X2"), "\"1X2\" is not a topology"),
        (NEXT_YEAR.replace("[1x2, 2x2]", "[]"), "has no topologies"),
        (NEXT_YEAR.replace("coresPerChip", "cores"), "unknown field `cores`"),
        (NEXT_YEAR.replace("      - {", "      [] # {"), "has no machines"),
        (format!("{NEXT_YEAR}{entry}"), "listed twice"),
    ] {
        let mut catalog = Catalog::embedded();
        let error = catalog.extend(&text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert!(catalog.accelerator("tpu9").is_none());
    }
}

#[test]
fn a_whole_decimal_or_a_null_is_read_and_any_other_value_has_its_field_named() {
    let read = |old: &str, new: &str| Catalog::embedded().extend(&NEXT_YEAR.replace(old, new));
    read("chips: 2", "chips: 2.0").unwrap();
    read("chips: 2", r#"chips: "2""#).unwrap();
    read("typePrefix: tpu9", "typePrefix: 9").unwrap();
    read("chips: 2", "chips: 2, cpus: null, cubes: ~").unwrap();
    read("    machines:", "    severalContainers:\n    machines:").unwrap();
    for (old, new, words) in [
        ("chips: 2", "chips: 2.5", ["machines[0].chips", "a whole number"]),
        ("chips: 2", "chips: null", ["machines[0]", "`chips`"]),
        ("typePrefix: tpu9", "typePrefix:", ["accelerators[0]", "`typePrefix`"]),
        ("[1x2, 2x2]", "[1x2, null]", ["topologies[1]", "null"]),
    ] {
        let error = read(old, new).unwrap_err().to_string();
        assert!(words.iter().all(|word| error.contains(word)), "{error}");
    }
}
