//! Labels, and the selectors that match them.

use std::{borrow::Cow, fmt, ops::Deref};

use serde::{Deserialize, Deserializer, Serialize, de};

/// A small immutable map of text, in two allocations: a fleet has 30 labels on every node.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Labels {
    /// Each key and then its value, in the order of the keys.
    text: Box<str>,
    entries: Box<[Entry]>,
}

/// Where a key starts, where its value starts, and where that ends.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Entry(usize, usize, usize);

impl Entry {
    fn key(self, text: &str) -> &str {
        &text[self.0..self.1]
    }

    fn value(self, text: &str) -> &str {
        &text[self.1..self.2]
    }
}

impl Labels {
    /// The value under `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        // Slicing bytes spares the checks for the boundaries of characters.
        let (text, key) = (self.text.as_bytes(), key.as_bytes());
        let found = self.entries.binary_search_by(|entry| text[entry.0..entry.1].cmp(key));
        found.ok().map(|position| self.entries[position].value(&self.text))
    }

    /// Whether `key` is set to `"true"`.
    pub fn is_true(&self, key: &str) -> bool {
        self.get(key) == Some("true")
    }

    /// Keys and values, in the order of the keys.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.entries.iter().map(|entry| (entry.key(&self.text), entry.value(&self.text)))
    }

    /// Of two values under one key, the later stays.
    fn pack<T: AsRef<str>>(mut pairs: Vec<(T, T)>) -> Self {
        // The API server sends keys in order.
        if !pairs.is_sorted_by(|a, b| a.0.as_ref() < b.0.as_ref()) {
            pairs.reverse();
            pairs.sort_by(|a, b| a.0.as_ref().cmp(b.0.as_ref()));
            pairs.dedup_by(|a, b| a.0.as_ref() == b.0.as_ref());
        }
        let length = pairs.iter().map(|(key, value)| key.as_ref().len() + value.as_ref().len());
        let mut text = String::with_capacity(length.sum());
        let append = |(key, value): &(T, T)| {
            let start = text.len();
            text.extend([key.as_ref(), value.as_ref()]);
            Entry(start, start + key.as_ref().len(), text.len())
        };
        let entries = pairs.iter().map(append).collect();
        Self { text: text.into(), entries }
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl<K: Into<Box<str>>, V: Into<Box<str>>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self::pack(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Default, Deserialize)]
        #[serde(transparent)]
        struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Labels;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map of strings")
            }

            fn visit_unit<E>(self) -> Result<Labels, E> {
                Ok(Labels::default())
            }

            fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Labels, A::Error> {
                let mut pairs = Vec::with_capacity(16);
                while let Some((key, value)) = map.next_entry::<Text, Option<Text>>()? {
                    // The API server reads a null value as empty text.
                    pairs.push((key.0, value.unwrap_or_default().0));
                }
                Ok(Labels::pack(pairs))
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

/// One expression of a node or label selector.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Requirement {
    /// The label or field that is tested.
    pub key: String,
    /// Open text, so that an operator newer than this code survives a round trip.
    pub operator: String,
    /// What the operator compares with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

impl Requirement {
    /// Whether a label with this value, or with none, meets the requirement.
    pub fn accepts(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let numbers = || Some((value?.parse::<i64>().ok()?, self.values.first()?.parse().ok()?));
        match self.operator.as_str() {
            "In" => listed(),
            "NotIn" => !listed(),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
            "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
            _ => false,
        }
    }

    /// The value, if exactly one meets the requirement.
    pub fn only_value(&self) -> Option<&str> {
        match &self.values[..] {
            [value] if self.operator == "In" => Some(value),
            _ => None,
        }
    }
}

/// The values that these requirements compare with. One that lists none counts as one.
fn values_in(requirements: &[Requirement]) -> usize {
    requirements.iter().map(|rule| rule.values.len().max(1)).sum()
}

/// Selects pods or namespaces. An empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

impl LabelSelector {
    /// How many values it compares with.
    pub fn size(&self) -> usize {
        self.match_labels.iter().count() + values_in(&self.match_expressions)
    }

    /// The labels that it tests.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let exact = self.match_labels.iter().map(|(key, _)| key);
        exact.chain(self.match_expressions.iter().map(|rule| rule.key.as_str()))
    }

    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|rule| rule.accepts(labels.get(&rule.key)))
    }
}

/// One alternative of a required node affinity. An empty term matches nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerm {
    /// Requirements on the node's labels.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<Requirement>,
    /// Requirements on the node's name, the only field that Kubernetes allows here.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_fields: Vec<Requirement>,
}

impl NodeTerm {
    /// How many values it compares with.
    pub fn size(&self) -> usize {
        values_in(&self.match_expressions) + values_in(&self.match_fields)
    }

    /// Whether the node called `name`, whose labels `label` looks up, meets the term.
    pub fn matches<V: Deref<Target = str>>(
        &self,
        name: &str,
        label: impl Fn(&str) -> Option<V>,
    ) -> bool {
        *self != Self::default()
            && self.match_expressions.iter().all(|rule| rule.accepts(label(&rule.key).as_deref()))
            && self.match_fields.iter().all(|rule| rule.accepts(Some(name)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn labels_are_equal_in_any_order_and_the_later_of_two_values_stays() {
        let read = |text| serde_json::from_str::<Labels>(text).unwrap();
        let labels = read(r#"{"b": "old", "é": null, "a": "\"1\"", "b": "new"}"#);
        assert_eq!(labels.iter().collect::<Vec<_>>(), [("a", "\"1\""), ("b", "new"), ("é", "")]);
        assert_eq!(labels, read(r#"{"a": "\"1\"", "b": "new", "é": ""}"#));
        assert_eq!(["b", "bn"].map(|key| labels.get(key)), [Some("new"), None]);
    }

    #[test]
    fn operators_follow_kubernetes() {
        for (operator, five, six, absent) in [
            ("In", true, false, false),
            ("NotIn", false, true, true),
            ("Exists", true, true, false),
            ("DoesNotExist", false, false, true),
            ("Gt", false, true, false),
            ("Lt", false, false, false),
            ("Newer", false, false, false),
        ] {
            let rule: Requirement =
                from_value(json!({"key": "k", "operator": operator, "values": ["5"]})).unwrap();
            let seen = [Some("5"), Some("6"), None].map(|value| rule.accepts(value));
            assert_eq!(seen, [five, six, absent], "{operator}");
        }
    }

    #[test]
    fn an_empty_selector_matches_all_and_an_empty_term_nothing() {
        assert!(LabelSelector::default().matches(&Labels::default()));
        assert!(!NodeTerm::default().matches("node", |_| None::<&str>));
    }
}
