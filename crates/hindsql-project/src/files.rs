//! Reading and writing a project's files, with errors that name them.

use std::fs::File;
use std::io::BufWriter;
use std::path::Path;

use crate::error::{Error, Result, origin};

/// Anything larger is not a model, a macro or properties.
const MAX_TEXT_BYTES: u64 = 64 << 20;

pub(crate) fn failed(doing: &str, path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::new(format!("cannot {doing} {}: {cause}", path.display()))
}

/// The text of `path`, which messages call `shown`.
pub(crate) fn read_text(path: &Path, shown: &str) -> Result<String> {
    let unreadable = |cause| failed("read", path, cause);
    if path.metadata().map_err(unreadable)?.len() > MAX_TEXT_BYTES {
        return Err(Error::at(&origin(shown, 0), "the file is over 64 MB"));
    }
    let bytes = std::fs::read(path).map_err(unreadable)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER));
        let place = origin(shown, line.map_or(0, |line| line + 1));
        return Err(Error::at(&place, "the text is not UTF-8; save the file as UTF-8"));
    }
    Ok(text.into_owned())
}

/// Replaces `path` whole or not at all, making its folders.
pub(crate) fn write(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&File>) -> std::io::Result<()>,
) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    let attempt = || {
        std::fs::create_dir_all(folder)?;
        let builder = tempfile::Builder::new();
        let staged = builder.make_in(folder, |path| File::create_new(path))?;
        let mut buffered = BufWriter::with_capacity(1 << 18, staged.as_file());
        fill(&mut buffered)?;
        buffered.into_inner()?;
        staged.persist(path).map(drop).map_err(|failure| failure.error)
    };
    attempt().map_err(|cause| failed("write", path, cause))
}
