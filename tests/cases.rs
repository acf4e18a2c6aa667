//! Replays documented shapes and real pods through the webhook's code.
//!
//! The cases are kept outside the repository: `SLICEKEEPER_CASES=DIR cargo test --test cases`.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[expect(dead_code, reason = "the offline tests use the rest")]
#[path = "offline/review.rs"]
mod review;

use std::{env, fs, path::Path};

use review::{accelerator_types, mutated, pod, validated};
use serde_json::Value;
use slicekeeper::admission::Rules;

fn cases(file: &str) -> String {
    let folder = env::var_os("SLICEKEEPER_CASES");
    let folder =
        folder.unwrap_or_else(|| panic!("set SLICEKEEPER_CASES to the folder with {file}"));
    let path = Path::new(&folder).join(file);
    let text = fs::read_to_string(&path);
    let text = text.unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()));
    assert!(text.lines().count() > 1, "{} has no cases", path.display());
    text
}

#[test]
fn every_documented_shape_is_admitted_with_its_type() {
    let rules = Rules::default();
    for row in cases("accelerator-types.tsv").lines().skip(1) {
        let columns: Vec<_> = row.split('\t').collect();
        let [accelerator, machine, topology, chips, hosts, expected] = columns[..] else {
            panic!("not six columns: {row}");
        };
        let chips: u32 = chips.parse().unwrap();
        let admitted = mutated(&rules, &pod(accelerator, topology, chips));
        assert_eq!(validated(&rules, &admitted).verdict, "allowed", "{row}");
        assert_eq!(accelerator_types(&admitted), [expected], "{row}");
        let partial = pod(accelerator, topology, chips + 1);
        assert_eq!(validated(&rules, &partial).verdict, "refused", "{row}");

        let machines = &rules.catalog.accelerator(accelerator).unwrap().machines;
        let machine = machines.iter().find(|known| known.name == machine).expect(row);
        let topology: slicekeeper::model::Topology = topology.parse().unwrap();
        assert_eq!(
            machine.support(topology),
            slicekeeper::model::catalog::Support::Documented,
            "{row}"
        );
        assert_eq!(topology.hosts(machine.chips), hosts.parse().ok(), "{row}");
    }
}

#[test]
fn every_real_pod_gets_its_verdict_and_type() {
    let rules = Rules::default();
    for line in cases("real-pods.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let (source, expected) = (&case["source"], &case["expect"]);
        let admitted = mutated(&rules, &case["pod"]);
        let answer = validated(&rules, &admitted);
        assert_eq!(expected["allowed"], answer.verdict != "refused", "{source}: {}", answer.text);

        let containers = admitted["spec"]["containers"].as_array().unwrap().iter();
        let with_chips =
            containers.filter(|c| c["resources"].to_string().contains("google.com/tpu"));
        let wanted: Vec<_> =
            with_chips.filter_map(|_| expected["accelerator_type"].as_str()).collect();
        assert_eq!(accelerator_types(&admitted), wanted, "{source}");
        assert_eq!(mutated(&rules, &admitted), admitted, "{source}");
    }
}
