//! Reads users' files, as editors, shells and other tools save them.

mod documents;
mod text;

use std::{
    fs, io,
    path::{Path, PathBuf},
};

pub use self::{
    documents::{Document, documents, unrendered},
    text::{display_name, read_text},
};
use crate::model::catalog::Catalog;

/// Why a file can't be used. The text leaves the file and the line to the caller.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("is larger than {} MiB; split it", text::MAX_BYTES >> 20)]
    TooLarge,
    #[error(
        "is past a limit: {} objects, {} levels of nesting, {} nodes, {} nodes made by aliases, \
         or {} MiB once they are expanded; split it",
        documents::MAX_OBJECTS, documents::MAX_DEPTH, documents::MAX_NODES, documents::MAX_ALIASED_NODES,
        documents::MAX_EXPANDED_BYTES >> 20
    )]
    TooComplex { line: Option<usize> },
    #[error(
        "{placeholder:?} is an unrendered template; render it first, as with helm template or envsubst"
    )]
    Unrendered { line: usize, placeholder: String },
    #[error("{reason}")]
    Syntax { line: Option<usize>, reason: String },
}

impl ReadError {
    /// The line at fault, counted from 1.
    pub fn line(&self) -> Option<usize> {
        match self {
            Self::Unrendered { line, .. } => Some(*line),
            Self::Syntax { line, .. } | Self::TooComplex { line } => *line,
            Self::Io(_) | Self::TooLarge => None,
        }
    }

    /// Adds the file's name.
    pub fn in_file(self, path: &Path) -> anyhow::Error {
        anyhow::anyhow!("{}: {self}", place(&display_name(path), self.line()))
    }
}

/// `file:line`, as editors and compilers write it.
pub fn place(file: &str, line: Option<usize>) -> String {
    line.map_or_else(|| file.to_owned(), |line| format!("{file}:{line}"))
}

/// The embedded catalogue, extended by a `--catalog` file if there is one.
pub fn read_catalog(path: Option<&Path>) -> anyhow::Result<Catalog> {
    let mut catalog = Catalog::embedded();
    if let Some(path) = path {
        let invalid = |reason| ReadError::Syntax { line: None, reason };
        // The reader of manifests goes first, as it can name a pasted fence or no-break space.
        let extended = read_text(path).and_then(|text| match documents(&text)?[..] {
            [] => Err(invalid("lists no accelerators".to_owned())),
            _ => catalog.extend(&text).map_err(|error| invalid(error.to_string())),
        });
        extended.map_err(|error| error.in_file(path))?;
    }
    Ok(catalog)
}

/// The folders and the YAML and JSON files in a folder, by name.
///
/// Hidden entries are left out, and so are links to folders, which could form a loop.
pub fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let manifest = ["yaml", "yml", "json"].iter().any(|known| extension == *known);
        let hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if !hidden && (entry.file_type()?.is_dir() || (manifest && !path.is_dir())) {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}
