//! Parses the JSON of a request, within a depth, and measures JSON before it is parsed.

use serde::{Deserialize, de::Error};

const MAX_DEPTH: usize = 1000;

/// Parses a request's body.
pub fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> serde_json::Result<T> {
    if is_too_deep(body) {
        return Err(Error::custom(format!("it is nested more than {MAX_DEPTH} deep")));
    }
    // Checking all the text at once is cheaper than checking each string.
    serde_json::from_str(std::str::from_utf8(body).map_err(Error::custom)?)
}

/// The parser limits the depth of what it reads, but not of what it skips.
fn is_too_deep(json: &[u8]) -> bool {
    // Counting is far quicker than scanning, and clears nearly every review.
    // Byte-wide sums are what lets the compiler vectorise it.
    let openers =
        |chunk: &[u8]| chunk.iter().map(|byte| u8::from(matches!(byte, b'[' | b'{'))).sum::<u8>();
    if json.chunks(128).map(|chunk| usize::from(openers(chunk))).sum::<usize>() <= MAX_DEPTH {
        return false;
    }
    let mut depth = 0_usize;
    outside_strings(json).any(|byte| {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_DEPTH
    })
}

/// Whether there are more keys and values than this. Once parsed, each can take hundreds of bytes.
pub fn has_more_nodes(json: &[u8], limit: usize) -> bool {
    let precedes_a_node = |byte: &u8| matches!(byte, b'[' | b'{' | b',' | b':');
    json.len() > limit && outside_strings(json).filter(precedes_a_node).nth(limit).is_some()
}

fn outside_strings(json: &[u8]) -> impl Iterator<Item = u8> {
    let (mut in_string, mut escaped) = (false, false);
    json.iter().copied().filter(move |byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            _ => {}
        }
        !in_string
    })
}
