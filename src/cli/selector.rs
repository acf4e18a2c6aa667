//! A label selector as a flag.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::LabelSelector;

const EXAMPLE: &str = r#"{"matchLabels":{"team":"research"}}"#;

/// It is written as in a webhook's configuration, since the two must select the same.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct SelectorArg {
    text: String,
    selector: LabelSelector,
}

impl SelectorArg {
    pub(super) fn selector(&self) -> &LabelSelector {
        &self.selector
    }
}

impl Default for SelectorArg {
    fn default() -> Self {
        Self { text: "{}".to_owned(), selector: LabelSelector::default() }
    }
}

impl FromStr for SelectorArg {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let selector = read(text).map_err(|cause| {
            format!("{cause}; write a label selector in JSON, such as {EXAMPLE}")
        })?;
        Ok(Self { text: text.to_owned(), selector })
    }
}

/// A misspelt field would select every namespace, and a misspelt operator none.
fn read(text: &str) -> Result<LabelSelector, String> {
    let value: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
    let mut fields = value.as_object().ok_or("it is not an object")?.keys();
    if let Some(field) = fields.find(|it| !matches!(&***it, "matchLabels" | "matchExpressions")) {
        return Err(format!("it has no field {field:?}"));
    }
    let selector = LabelSelector::deserialize(&value).map_err(|error| error.to_string())?;
    for rule in value["matchExpressions"].as_array().into_iter().flatten() {
        let has_values = rule["values"].as_array().is_some_and(|it| !it.is_empty());
        match (rule["operator"].as_str(), has_values) {
            (Some("In" | "NotIn"), true) | (Some("Exists" | "DoesNotExist"), false) => {}
            _ => {
                return Err(format!(
                    "{rule} needs In or NotIn with values, or Exists or DoesNotExist without"
                ));
            }
        }
    }
    Ok(selector)
}

impl From<SelectorArg> for String {
    fn from(arg: SelectorArg) -> Self {
        arg.text
    }
}

impl TryFrom<String> for SelectorArg {
    type Error = String;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_is_named_and_never_selects_anything() {
        let labels = [("team", "research")].into_iter().collect();
        assert!(EXAMPLE.parse::<SelectorArg>().unwrap().selector().matches(&labels));
        for (text, cause) in [
            ("team=research", "in JSON"),
            ("[]", "not an object"),
            (r#"{"matchLabel":{}}"#, "matchLabel\""),
            (r#"{"matchLabels":{"a":true}}"#, "string"),
            (r#"{"matchExpressions":[{"key":"a","operator":"in","values":["b"]}]}"#, "In or NotIn"),
            (r#"{"matchExpressions":[{"key":"a","operator":"NotIn"}]}"#, "with values"),
        ] {
            let error = text.parse::<SelectorArg>().unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
