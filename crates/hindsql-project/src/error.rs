//! The one error type: a message, and the lines of the project that led to it.

use std::fmt;
use std::sync::Arc;

use hindsql_jinja::{Failure, Origin};

/// The result of anything that this crate does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Stands for the file of the built-in macros, which users cannot open.
pub(crate) const BUILT_IN: &str = "(built in)";
const QUOTED_LINE_BYTES: usize = 300;

/// A failure, worded to name its cause and its place.
#[derive(Debug, Clone)]
pub struct Error {
    message: String,
    /// Innermost first. Line 0 is a whole file.
    trace: Vec<Origin>,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), trace: Vec::new() }
    }

    pub(crate) fn at(origin: &Origin, message: impl Into<String>) -> Self {
        Self::new(message).or_at(origin)
    }

    /// The database's error in `sql`, with the line that it is about.
    pub(crate) fn in_sql(cause: &hindsql::Error, sql: &str) -> Self {
        let line = cause.place().and_then(|place| sql.lines().nth(place.line - 1));
        // A line that was cut short might end in part of a secret, which nothing could then hide.
        let line = line.map(str::trim).filter(|line| line.len() <= QUOTED_LINE_BYTES);
        Self::new(line.map_or(cause.to_string(), |line| {
            format!(
                "{cause}
  in: {line}"
            )
        }))
    }

    /// Adds `origin` as the outermost place, unless one in that file is known.
    #[must_use]
    pub(crate) fn or_at(mut self, origin: &Origin) -> Self {
        if !self.trace.iter().any(|known| known.file == origin.file) {
            self.trace.push(origin.clone());
        }
        self
    }

    pub(crate) fn reworded(self, change: impl FnOnce(&str) -> String) -> Self {
        Self { message: change(&self.message), ..self }
    }
}

pub(crate) fn origin(file: impl Into<Arc<str>>, line: usize) -> Origin {
    Origin { file: file.into(), line }
}

/// `; did you mean x?`, if one of `known` is near `name`.
pub(crate) fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let near = hindsql_selector::nearest(name, known);
    near.map(|near| format!("; did you mean {near}?")).unwrap_or_default()
}

pub(crate) struct Place<'a>(pub &'a Origin);

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.line {
            0 => f.write_str(&self.0.file),
            line => write!(f, "{}:{line}", self.0.file),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut places =
            self.trace.iter().filter(|place| ![BUILT_IN, ""].contains(&&*place.file)).map(Place);
        if let Some(first) = places.next() {
            write!(f, "{first}: ")?;
        }
        f.write_str(&self.message)?;
        places.try_for_each(|place| write!(f, "\n  from {place}"))
    }
}

impl std::error::Error for Error {}

impl From<Failure> for Error {
    fn from(Failure { message, trace }: Failure) -> Self {
        Self { message, trace }
    }
}

impl From<hindsql_jinja::Error> for Error {
    fn from(error: hindsql_jinja::Error) -> Self {
        Failure::from(error).into()
    }
}

impl From<Error> for hindsql_jinja::Error {
    fn from(Error { message, trace }: Error) -> Self {
        Failure { message, trace }.into()
    }
}

macro_rules! from_message {
    ($($cause:ty),*) => {$(
        impl From<$cause> for Error {
            fn from(cause: $cause) -> Self {
                Self::new(cause.to_string())
            }
        }
    )*};
}

from_message!(
    hindsql::Error,
    hindsql::arrow::error::ArrowError,
    hindsql_selector::Error,
    serde_json::Error
);

/// Returns an error with this message.
macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::Error::new(format!($($message)*)).into()) };
}
pub(crate) use refuse;
