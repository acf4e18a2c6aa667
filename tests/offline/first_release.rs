//! Every argument, metric and chart value of the first release is still there.

use std::collections::BTreeMap;

use clap::error::ErrorKind;
use serde::Deserialize;
use serde_json::Value;
use slicekeeper::cli;

use crate::{chart::template, reference, support::chart};

#[derive(Deserialize)]
struct Interface {
    /// By command.
    arguments: BTreeMap<String, Vec<String>>,
    /// Each metric's type and labels.
    metrics: BTreeMap<String, (String, String)>,
    values: Value,
}

fn first_release() -> Interface {
    serde_saphyr::from_str(include_str!("../first-release/interface.yaml")).unwrap()
}

#[test]
fn its_arguments_are_accepted() {
    for (command, arguments) in first_release().arguments {
        for argument in arguments {
            let parsed = cli::command().try_get_matches_from(["slicekeeper", &command, &argument]);
            // Each is tried alone, and clap looks for the required ones last.
            if let Err(error) = parsed {
                assert_eq!(error.kind(), ErrorKind::MissingRequiredArgument, "{command}: {error}");
            }
        }
    }
}

#[test]
fn its_metrics_are_served_with_their_types_and_labels() {
    let served = reference::metrics();
    for (name, description) in first_release().metrics {
        assert_eq!(served.get(&name), Some(&description), "{name}");
    }
}

#[test]
fn its_chart_values_are_accepted() {
    let values = first_release().values;
    template(&values).success();
    assert_has_keys(&chart::defaults(), &values, "");
}

fn assert_has_keys(today: &Value, then: &Value, path: &str) {
    for (key, then) in then.as_object().into_iter().flatten() {
        let path = format!("{path}.{key}");
        let today = today.get(key).unwrap_or_else(|| panic!("the chart has lost {path}"));
        assert_has_keys(today, then, &path);
    }
}
