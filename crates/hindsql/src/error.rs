//! The one error type, with a message for people and a kind for programs.

use std::fmt;

use datafusion::arrow::error::ArrowError;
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
    /// The disk, the store or memory failed. Trying again may work.
    Resources,
    /// A table's files are damaged, or in a format that this release cannot read.
    Unreadable,
    /// A bug in hindsql or DataFusion.
    Internal,
}

/// A failure, worded to name its cause.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// What can be done about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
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

/// `error` without the layers that only say which part of DataFusion it passed through.
fn describe(error: &DataFusionError) -> Error {
    use DataFusionError::*;
    let (kind, message) = match error {
        Context(context, cause) => {
            let is_layer = ["type_coercion", "subqueries"].contains(&context.as_str())
                || context.starts_with("Optimizer rule");
            let cause = describe(cause);
            if is_layer { return cause } else { (cause.kind, format!("{context}: {cause}")) }
        }
        Diagnostic(_, cause) => return describe(cause),
        Shared(cause) => return describe(cause),
        Collection(causes) if !causes.is_empty() => return describe(&causes[0]),
        External(cause) => match (cause.downcast_ref(), cause.downcast_ref()) {
            (Some(cause), _) => return describe(cause),
            (_, Some(StoreError::Damaged { .. } | StoreError::UnknownFormat(_))) => {
                (ErrorKind::Unreadable, cause.to_string())
            }
            _ => (ErrorKind::Resources, cause.to_string()),
        },
        SQL(cause, _) => match &**cause {
            ParserError::TokenizerError(text) | ParserError::ParserError(text) => {
                (ErrorKind::Invalid, format!("syntax error: {text}"))
            }
            ParserError::RecursionLimitExceeded => {
                (ErrorKind::Invalid, "the statement is nested too deeply".to_owned())
            }
        },
        ArrowError(cause, _) => match &**cause {
            self::ArrowError::CastError(text)
            | self::ArrowError::ParseError(text)
            | self::ArrowError::InvalidArgumentError(text) => (ErrorKind::Invalid, text.clone()),
            other => (ErrorKind::Invalid, other.to_string()),
        },
        ResourcesExhausted(text) => {
            (ErrorKind::Resources, format!("out of memory; raise the memory limit. {text}"))
        }
        ObjectStore(_) | IoError(_) => (
            ErrorKind::Resources,
            error.message().trim_start_matches("Generic file system error: ").to_owned(),
        ),
        NotImplemented(text) if text.contains("OuterReferenceColumn") => (
            ErrorKind::Invalid,
            "a subquery cannot use the outer query's columns here; select its value first, and use that".to_owned(),
        ),
        Internal(text) => (ErrorKind::Internal, format!("internal error: {text}")),
        ExecutionJoin(cause) => (ErrorKind::Internal, format!("internal error: {cause}")),
        _ => (ErrorKind::Invalid, error.message().into_owned()),
    };
    Error { kind, message }
}
