//! The one error type, with a message for people and a kind for programs.

use std::fmt;

use datafusion::arrow::error::ArrowError;
use datafusion::common::Span;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use hindsql_store::StoreError;

/// The result of anything that this crate does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller can do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The statement or its input is at fault. Nothing was written.
    Invalid,
    /// The statement writes, and the database is [read-only](crate::Database::read_only).
    ReadOnly,
    /// The disk, the store or memory failed. Trying again may work, unless the message says that the
    /// statement may have taken effect.
    Resources,
    /// A table's files are damaged, or in a format that this release cannot read.
    Unreadable,
    /// Its token was cancelled. A statement that was committing may have taken effect.
    Cancelled,
    /// A bug in hindsql or DataFusion.
    Internal,
}

/// A failure, worded to name its cause.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    place: Option<Place>,
}

/// The refusal to write this.
#[derive(Debug)]
pub(crate) struct ReadOnly(pub String);

impl fmt::Display for ReadOnly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} cannot be written, since the database is read-only here", self.0)
    }
}

impl std::error::Error for ReadOnly {}

impl From<ReadOnly> for DataFusionError {
    fn from(refusal: ReadOnly) -> Self {
        Self::External(Box::new(refusal))
    }
}

/// Some characters of the SQL that was parsed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    /// From 1.
    pub line: usize,
    /// In characters, from 1.
    pub column: usize,
    /// How many characters.
    pub length: usize,
}

impl Place {
    fn of(Span { start, end }: Span) -> Option<Self> {
        let length =
            if start.line == end.line { end.column.saturating_sub(start.column) } else { 1 };
        let [line, column, length] = [start.line, start.column, length].map(|count| count as usize);
        (line > 0 && column > 0).then_some(Self { line, column, length })
    }

    /// The parser gives it only in its message.
    fn in_message(message: &str) -> Option<Self> {
        let (before, place) = message.rsplit_once(" at Line: ")?;
        let (line, column) = place.split_once(", Column: ")?;
        let length = before.rsplit_once("found: ").map_or(1, |(_, token)| token.chars().count());
        let [line, column] =
            [line, column].map(|count| count.parse().ok().filter(|&count| count > 0));
        Some(Self { line: line?, column: column?, length })
    }
}

impl Error {
    pub(crate) fn cancelled() -> Self {
        Self {
            kind: ErrorKind::Cancelled,
            message: "the statement was cancelled".to_owned(),
            place: None,
        }
    }

    /// What can be done about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The text at fault, if that is one place.
    pub fn place(&self) -> Option<Place> {
        self.place
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        describe(&error)
    }
}

const NO_SIGNATURE: &str = "No function matches the given name and argument types '";
const NOT_GROUPED: &str = "\" must appear in the GROUP BY clause";

/// `error` without the layers that only say which part of DataFusion it passed through.
fn describe(error: &DataFusionError) -> Error {
    use DataFusionError::*;
    let (kind, message) = match error {
        Context(context, cause) => {
            let is_layer = ["type_coercion", "subqueries", "resolve_grouping_function"].contains(&context.as_str())
                || ["Optimizer rule", "Not enough memory"].iter().any(|start| context.starts_with(start));
            let cause = describe(cause);
            if is_layer { return cause } else { (cause.kind, format!("{context}: {cause}")) }
        }
        Diagnostic(note, cause) => {
            let cause = describe(cause);
            let is_elsewhere = note.message == crate::statements::IN_STORED_TEXT;
            return Error { place: cause.place.filter(|_| !is_elsewhere).or(note.span.and_then(Place::of)), ..cause };
        }
        Shared(cause) => return describe(cause),
        Collection(causes) if !causes.is_empty() => return describe(&causes[0]),
        External(cause) if cause.is::<ReadOnly>() => (ErrorKind::ReadOnly, cause.to_string()),
        External(cause) => match (cause.downcast_ref(), cause.downcast_ref()) {
            (Some(cause), _) => return describe(cause),
            (_, Some(StoreError::Damaged { .. } | StoreError::UnknownFormat(_) | StoreError::Unsound(..))) => {
                (ErrorKind::Unreadable, cause.to_string())
            }
            _ => (ErrorKind::Resources, cause.to_string()),
        },
        SQL(cause, _) => match &**cause {
            ParserError::TokenizerError(text) | ParserError::ParserError(text) => {
                return Error { kind: ErrorKind::Invalid, message: format!("syntax error: {}", hide_passwords(text)), place: Place::in_message(text) };
            }
            ParserError::RecursionLimitExceeded => {
                (ErrorKind::Invalid, "the statement is nested too deeply".to_owned())
            }
        },
        ArrowError(cause, _) => match &**cause {
            self::ArrowError::CastError(text)
            | self::ArrowError::ParseError(text)
            | self::ArrowError::InvalidArgumentError(text) => (ErrorKind::Invalid, text.clone()),
            self::ArrowError::IoError(text, _) => (ErrorKind::Resources, text.clone()),
            other => (ErrorKind::Invalid, other.to_string()),
        },
        ResourcesExhausted(text) => {
            (ErrorKind::Resources, format!("out of memory: {text}; or raise the limit (--memory-limit)"))
        }
        ObjectStore(cause) => (ErrorKind::Resources, hindsql_store::message_of(cause)),
        IoError(cause) => (ErrorKind::Resources, cause.to_string()),
        NotImplemented(text) if text.contains("OuterReferenceColumn") => (
            ErrorKind::Invalid,
            "a subquery cannot use the outer query's columns here; select its value first, and use that".to_owned(),
        ),
        Plan(text) if let Some((_, call)) = text.split_once(NO_SIGNATURE) => {
            let call = call.split('\'').next().unwrap_or(call);
            let reason = text.split_once("Error during planning: ").filter(|_| text.contains("user-defined coercion failed"));
            let reason = reason.and_then(|(_, reason)| reason.split(". No function").next()?.rsplit("planning: ").next());
            (ErrorKind::Invalid, reason.map_or_else(|| format!("there is no function {call}; cast its arguments"), str::to_owned))
        }
        // The rest lists the query's keys by their internal names.
        Plan(text) if let Some((before, _)) = text.split_once(NOT_GROUPED) => {
            let column = before.rsplit_once("column \"").map_or(before, |(_, column)| column);
            (ErrorKind::Invalid, format!("the column {column} must be in GROUP BY, or inside an aggregate"))
        }
        Internal(text) => (ErrorKind::Internal, format!("internal error: {text}")),
        ExecutionJoin(cause) => (ErrorKind::Internal, format!("internal error: {cause}")),
        _ => (ErrorKind::Invalid, error.message().into_owned()),
    };
    Error { kind, message, place: None }
}

/// `text` with a star for each character of a password in a URL.
pub fn hide_passwords(text: &str) -> String {
    let hide = |after_scheme: &str| {
        let url = after_scheme.split(['\'', ' ', '\n']).next()?;
        let (user, password) = url.rsplit_once('@')?.0.split_once(':')?;
        let rest = &after_scheme[user.len() + 1 + password.len()..];
        Some(format!("{user}:{}{rest}", "*".repeat(password.chars().count())))
    };
    let parts = text.split("://").enumerate();
    let parts =
        parts.map(|(at, part)| hide(part).filter(|_| at > 0).unwrap_or_else(|| part.to_owned()));
    parts.collect::<Vec<_>>().join("://")
}
