//! Errors with a file and a line for each frame.
//!
//! Inside a render an error is minijinja's [`Error`]. Each body that it leaves turns it into a
//! [`Failure`] and adds a frame; the `Failure` then travels on as the source of a new `Error`.

use std::error::Error as _;
use std::fmt;
use std::sync::Arc;

use minijinja::{Error, ErrorKind};

/// Where a text starts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    /// The file, as it should appear in a message.
    pub file: Arc<str>,
    /// The line, from 1.
    pub line: usize,
}

impl Origin {
    /// The place this many lines further down.
    pub(crate) fn down(&self, lines: usize) -> Self {
        Self { file: self.file.clone(), line: self.line + lines }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// Why a text did not compile or render.
#[derive(Debug, Clone)]
pub struct Failure {
    /// What went wrong, without a place.
    pub message: String,
    /// The place in each frame, innermost first. A place that recurs is listed once.
    pub trace: Vec<Origin>,
}

impl Failure {
    pub(crate) fn new(message: impl Into<String>, origin: Origin) -> Self {
        Self { message: message.into(), trace: vec![origin] }
    }

    /// Adds the frame of a body that starts at `origin` and that `error` is leaving.
    pub(crate) fn leaving(error: Error, origin: &Origin) -> Self {
        let place = origin.down(error.line().map_or(0, |line| line - 1));
        let mut failure = Self::from(error);
        if !failure.trace.contains(&place) {
            failure.trace.push(place);
        }
        failure
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut frames = self.trace.iter();
        if let Some(innermost) = frames.next() {
            write!(f, "{innermost}: ")?;
        }
        f.write_str(&self.message)?;
        frames.try_for_each(|frame| write!(f, "\n  called from {frame}"))
    }
}

impl std::error::Error for Failure {}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        error(failure.message.clone()).with_source(failure)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if let Some(failure) = error.source().and_then(|source| source.downcast_ref::<Self>()) {
            return failure.clone();
        }
        let message = error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
        Self { message, trace: Vec::new() }
    }
}

/// An error for a callable to return. The render adds the file and line.
pub fn error(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

/// What `call_method` returns to let the shared methods have a turn.
pub(crate) fn unknown_method<T>() -> Result<T, Error> {
    Err(ErrorKind::UnknownMethod.into())
}
