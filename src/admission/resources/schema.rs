//! Holds a value against a CRD's schema, as the API server does. CEL rules are left to the caller.

use serde_json::Value;

use crate::admission::{Fault, Finding};

/// No more of a user's text is quoted or compared.
const LONGEST_TEXT: usize = 64;

pub(super) fn invalid(field: &str, message: impl Into<String>) -> Finding {
    Fault::Invalid(message.into()).at(field)
}

/// Each field that is missing, unknown, of the wrong type or out of bounds.
pub(super) fn findings(schema: &Value, value: &Value, path: &str) -> Vec<Finding> {
    let mut findings = Vec::new();
    match (schema["type"].as_str(), value) {
        (Some("object"), Value::Object(fields)) => {
            let known = &schema["properties"];
            let required =
                schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
            let missing = required.filter(|name| value[name].is_null());
            findings.extend(
                missing.map(|name| invalid(&format!("{path}.{name}"), "this is required; add it")),
            );
            for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                let name: String = name.chars().take(LONGEST_TEXT).collect();
                let path = format!("{path}.{name}");
                match known.get(&name) {
                    Some(schema) => findings.extend(self::findings(schema, value, &path)),
                    None => findings.push(unknown(known, &name, &path)),
                }
            }
        }
        (Some("array"), Value::Array(items)) => {
            findings
                .extend(beyond(schema, "Items", items.len(), "items").map(|it| invalid(path, it)));
            for (index, item) in items.iter().enumerate() {
                findings.extend(self::findings(
                    &schema["items"],
                    item,
                    &format!("{path}[{index}]"),
                ));
            }
        }
        (Some("string"), Value::String(text)) => {
            findings.extend(
                beyond(schema, "Length", text.chars().count(), "characters")
                    .map(|it| invalid(path, it)),
            );
        }
        (Some("integer"), Value::Number(number)) if !number.is_f64() => {
            let [least, most] = ["minimum", "maximum"].map(|bound| schema[bound].as_f64());
            if let Some((least, most)) = least.zip(most)
                && number.as_f64().is_none_or(|it| it < least || it > most)
            {
                findings.push(invalid(
                    path,
                    format!("{number} is out of range; write {least} to {most}"),
                ));
            }
        }
        (Some("boolean"), Value::Bool(_)) | (None, _) => {}
        (Some(expected), _) => {
            let expected = match expected {
                "object" => "a map of fields",
                "array" => "a list, in square brackets",
                "string" => "text",
                "integer" => "a whole number, unquoted",
                _ => "true or false, unquoted",
            };
            findings.push(invalid(
                path,
                format!(
                    "{:.LONGEST_TEXT$} is of the wrong type; write {expected}",
                    value.to_string()
                ),
            ));
        }
    }
    findings
}

fn unknown(known: &Value, name: &str, path: &str) -> Finding {
    let names = known.as_object().into_iter().flat_map(|fields| fields.keys());
    let nearest = names.min_by_key(|known| strsim::levenshtein(name, known));
    invalid(
        path,
        format!("there is no such field; did you mean {}?", nearest.map_or("", String::as_str)),
    )
}

/// Takes the name that a pair of bounds share, such as `Items` for `minItems` and `maxItems`.
fn beyond(schema: &Value, bounds: &str, count: usize, unit: &str) -> Option<String> {
    let [least, most] = ["min", "max"].map(|side| schema[format!("{side}{bounds}")].as_u64());
    match (least, most, count as u64) {
        (Some(least), _, count) if count < least => {
            Some("this may not be empty; fill it in".to_owned())
        }
        (_, Some(most), count) if count > most => {
            Some(format!("this has {count} {unit}; write at most {most}"))
        }
        _ => None,
    }
}
