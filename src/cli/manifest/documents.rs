//! Splits YAML or JSON text into objects, the way kubectl does.

use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Spanned};

use super::{ReadError, text::line_at};
use crate::{admission, translate::wire};

pub(super) const MAX_NODES: usize = 1_000_000;
pub(super) const MAX_OBJECTS: usize = 50_000;
pub(super) const MAX_ALIASED_NODES: usize = 250_000;
pub(super) const MAX_EXPANDED_BYTES: usize = 64 << 20;
pub(super) const MAX_DEPTH: usize = 64;
/// No real `apiVersion` or `kind` is longer.
const LONGEST_NAME: usize = 317;
const SLASHED: &str = "neither JSON nor YAML has // comments; remove this one";

/// One object of a file. It may be any value but null, a list or a `List`.
#[derive(Clone, Debug)]
pub struct Document {
    /// Where it starts; for an item of a list, where the list does.
    pub line: usize,
    pub object: Value,
}

/// The objects in the text, with lists opened and empty documents left out.
pub fn documents(text: &str) -> Result<Vec<Document>, ReadError> {
    let start = text.trim_start();
    // In brackets, YAML would take such a comment as part of the next key, and lose that field.
    if start.starts_with(['[', '{'])
        && let Some(at) = text.lines().position(is_slashed)
    {
        return Err(ReadError::Syntax { line: Some(at + 1), reason: SLASHED.to_owned() });
    }
    // A brace may also open YAML's flow style. If it is neither, JSON's error counts.
    let parsed = if start.starts_with('{') {
        json(text).or_else(|error| match error {
            ReadError::Syntax { .. } => yaml(text).or(Err(error)),
            _ => Err(error),
        })
    } else {
        yaml(text)
    };
    let mut objects = Vec::new();
    for Document { line, mut object } in parsed.map_err(|error| find_cause(text, error))? {
        drop_decimal_points(&mut object);
        flatten(line, object, &mut objects)?;
    }
    Ok(objects)
}

/// kubectl sends `2.0` as `2`. Where text belongs, the number is left for a warning to quote.
fn drop_decimal_points(value: &mut Value) {
    match value {
        Value::Object(map) => {
            let numeric = map.iter_mut().filter(|(key, _)| !admission::holds_text(key));
            numeric.for_each(|(_, child)| drop_decimal_points(child));
        }
        Value::Array(items) => items.iter_mut().for_each(drop_decimal_points),
        Value::Number(number) if number.is_f64() => {
            // A whole float is displayed without a point.
            let whole = number.as_f64().and_then(|float| float.to_string().parse::<i64>().ok());
            *number = whole.map_or_else(|| number.clone(), Into::into);
        }
        _ => {}
    }
}

fn is_slashed(line: &str) -> bool {
    line.trim_start().starts_with("//")
}

fn json(text: &str) -> Result<Vec<Document>, ReadError> {
    if wire::has_more_nodes(text.as_bytes(), MAX_NODES) {
        return Err(ReadError::TooComplex { line: None });
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter();
    let (mut documents, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        match stream.next() {
            Some(Ok(_)) if documents.len() == MAX_OBJECTS => {
                return Err(ReadError::TooComplex { line: Some(line) });
            }
            Some(Ok(object)) => documents.push(Document { line, object }),
            Some(Err(error)) => {
                let reason = format!("invalid JSON: {error}");
                return Err(ReadError::Syntax { line: Some(error.line()), reason });
            }
            None => return Ok(documents),
        }
    }
}

fn yaml(text: &str) -> Result<Vec<Document>, ReadError> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_nodes: MAX_NODES,
            max_depth: MAX_DEPTH,
            max_recorded_anchor_events: MAX_ALIASED_NODES,
            max_total_scalar_bytes: MAX_EXPANDED_BYTES,
            // The limits on nodes bound all of these.
            max_events: usize::MAX,
            max_documents: usize::MAX,
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED_NODES },
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        emit_comments: false,
        with_snippet: false,
    };
    let line = |location: serde_saphyr::Location| usize::try_from(location.line()).unwrap_or(0);
    match serde_saphyr::from_multiple_with_options::<Spanned<Value>>(text, options) {
        Ok(values) => Ok(values
            .into_iter()
            .map(|spanned| Document { line: line(spanned.referenced), object: spanned.value })
            .collect()),
        Err(error) => {
            let (line, reason) = (error.location().map(line), format!("invalid YAML: {error}"));
            // Inside an alias, the parser keeps only the text of a limit's error.
            let limits = ["budget breached", "limit exceeded"];
            let too_much = limits.iter().any(|words| reason.contains(words));
            Err(if too_much {
                ReadError::TooComplex { line }
            } else {
                ReadError::Syntax { line, reason }
            })
        }
    }
}

fn flatten(line: usize, mut object: Value, objects: &mut Vec<Document>) -> Result<(), ReadError> {
    let name = |key| object[key].as_str().filter(|name| name.len() <= LONGEST_NAME);
    let mut inherited = Vec::new();
    if object["kind"].as_str().is_some_and(|it| it.ends_with("List")) && object["items"].is_array()
    {
        // The API server leaves these two off the items of a typed list.
        let kind = name("kind").and_then(|kind| kind.strip_suffix("List"));
        inherited = vec![("apiVersion", Value::from(name("apiVersion"))), ("kind", kind.into())];
        object = object["items"].take();
    }
    match object {
        Value::Null => {}
        Value::Array(items) => {
            for mut item in items {
                if let Some(fields) = item.as_object_mut() {
                    for (key, value) in inherited.clone() {
                        fields.entry(key).or_insert(value);
                    }
                }
                flatten(line, item, objects)?;
            }
        }
        _ if objects.len() == MAX_OBJECTS => {
            return Err(ReadError::TooComplex { line: Some(line) });
        }
        object => objects.push(Document { line, object }),
    }
    Ok(())
}

/// Looks around a syntax error for a cause that the parser's own words would not reveal.
fn find_cause(text: &str, error: ReadError) -> ReadError {
    let ReadError::Syntax { line: Some(at), .. } = error else { return error };
    let nearby = (1..=at + 1).zip(text.lines()).skip(at.saturating_sub(3));
    let mut code = nearby.filter(|(_, content)| !content.trim_start().starts_with('#'));
    let cause = code.find_map(|(line, content)| {
        let syntax = |reason: &str| ReadError::Syntax { line: Some(line), reason: reason.into() };
        if let Some(start) = content.find("{{").or_else(|| content.find("{%")) {
            let placeholder = content[start..].trim_end().chars().take(60).collect();
            Some(ReadError::Unrendered { line, placeholder })
        } else if content.starts_with('\u{a0}') || content.contains(":\u{a0}") {
            Some(syntax("this line has a no-break space, as web pages leave; use plain spaces"))
        } else if is_slashed(content) {
            Some(syntax(SLASHED))
        } else {
            content.starts_with("```").then(|| syntax("this is a Markdown fence; remove it"))
        }
    });
    cause.unwrap_or(error)
}

/// Recognises a complaint about a quoted value that is a placeholder, such as `"${CHIPS}"`.
///
/// Commands hold such text rightly, so only a field that was found wanting can show a template.
pub fn unrendered(text: &str, document: &Document, complaint: &str) -> Option<ReadError> {
    let mut values = complaint.split('"').skip(1).step_by(2);
    let placeholder = values.find(|value| value.contains('$') || value.contains("{{"))?;
    let start: usize =
        text.split_inclusive('\n').take(document.line.saturating_sub(1)).map(str::len).sum();
    let line = line_at(text, start + text[start..].find(placeholder)?);
    Some(ReadError::Unrendered { line, placeholder: placeholder.to_owned() })
}
