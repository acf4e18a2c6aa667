//! Turns a file's bytes into text.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use super::ReadError;

pub(super) const MAX_BYTES: u64 = 16 << 20;
const STDIN: &str = "-";

/// What messages call the file.
pub fn display_name(path: &Path) -> String {
    if path == STDIN { "<stdin>".to_owned() } else { path.display().to_string() }
}

/// The text of a file, or of standard input for `-`, with `\n` line ends and no byte-order mark.
pub fn read_text(path: &Path) -> Result<String, ReadError> {
    let source: Box<dyn Read> =
        if path == STDIN { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    if source.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(ReadError::TooLarge);
    }
    decode(&bytes)
}

/// Reads UTF-8, or the UTF-16 that a byte-order mark announces, as kubectl does.
fn decode(bytes: &[u8]) -> Result<String, ReadError> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // Files that were joined with `cat` have a mark where each of them began.
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
    let (at, fault) = match (text.find('\0'), text.find(char::REPLACEMENT_CHARACTER)) {
        (Some(at), _) => (at, "has NUL bytes, as UTF-16 without a byte-order mark does"),
        (_, Some(at)) if is_malformed => (at, "is not UTF-8 or UTF-16 text"),
        _ => return Ok(text.trim_start_matches('\u{feff}').to_owned()),
    };
    let reason = format!("{fault}; save it as UTF-8");
    Err(ReadError::Syntax { line: Some(line_at(&text, at)), reason })
}

pub(super) fn line_at(text: &str, offset: usize) -> usize {
    text[..offset].matches('\n').count() + 1
}
