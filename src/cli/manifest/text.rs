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

fn decode(bytes: &[u8]) -> Result<String, ReadError> {
    // Without a mark, UTF-16 shows in the zero byte of its first character.
    let (text, complete) = match bytes {
        [0xff, 0xfe, ..] | [_, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, _, ..] => utf16(bytes, u16::from_be_bytes),
        _ => {
            let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            (valid.to_owned(), valid.len() == bytes.len())
        }
    };
    // Files that were joined with `cat` have a mark where each of them began.
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
    let text = text.trim_start_matches('\u{feff}');
    match text.find('\0').or((!complete).then_some(text.len())) {
        Some(offset) => Err(ReadError::Encoding { line: line_at(text, offset) }),
        None => Ok(text.to_owned()),
    }
}

/// The text up to the first invalid unit, and whether that is all of it.
fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> (String, bool) {
    let units = bytes.as_chunks().0.iter().copied().map(unit);
    let text: String = char::decode_utf16(units).map_while(Result::ok).collect();
    let complete = text.encode_utf16().count() * 2 == bytes.len();
    (text, complete)
}

pub(super) fn line_at(text: &str, offset: usize) -> usize {
    text[..offset].matches('\n').count() + 1
}
