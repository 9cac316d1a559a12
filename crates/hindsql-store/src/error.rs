//! The failures that a caller must tell apart from a mistake in the query.

use std::fmt::Display;

use datafusion::error::{DataFusionError, Result};

pub(crate) const MISSING: &str =
    "it does not exist, as happens if its table has just been dropped or vacuumed";

/// Travels inside [`DataFusionError::External`]; [`StoreError::find`] gets it back.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// Another writer committed first. Nothing was written; plan the statement again.
    #[error("another writer changed the table first; run the statement again")]
    Conflict,
    /// A file of the table does not hold what the log says it does.
    #[error(
        "the file {file} is damaged or missing ({cause}); if that lasts, restore it from a backup"
    )]
    Damaged {
        /// The file's path in the store.
        file: String,
        /// What is wrong with it.
        cause: String,
    },
    /// `CHECK TABLE` has found this table to have this fault.
    #[error("{0} failed its check: {1}")]
    Unsound(String, String),
    /// The store failed while it took a commit, and could not say whether it has it.
    #[error("{0}; the statement may or may not have taken effect, as DESCRIBE HISTORY will show")]
    Undecided(String),
    /// The table was not written by this release of hindsql or an earlier one.
    #[error("{0}")]
    UnknownFormat(String),
}

impl StoreError {
    /// The store error at the root of `error`, if that is what it is.
    pub fn find(error: &DataFusionError) -> Option<&Self> {
        match error.find_root() {
            DataFusionError::External(cause) => cause.downcast_ref(),
            _ => None,
        }
    }

    /// Whether `error` may only mean that a file was removed under the statement.
    pub fn is_missing_file(error: &DataFusionError) -> bool {
        let is_absent = |cause: &_| matches!(cause, object_store::Error::NotFound { .. });
        matches!(error.find_root(), DataFusionError::ObjectStore(cause) if is_absent(cause))
            || matches!(Self::find(error), Some(Self::Damaged { cause, .. }) if cause == MISSING)
    }

    /// Whether `error` is that of a lost commit race.
    pub fn is_conflict(error: &DataFusionError) -> bool {
        matches!(Self::find(error), Some(Self::Conflict))
    }
}

impl From<StoreError> for DataFusionError {
    fn from(error: StoreError) -> Self {
        Self::External(Box::new(error))
    }
}

pub(crate) fn damaged(file: impl Display, cause: impl Display) -> DataFusionError {
    let (file, cause) = (file.to_string(), cause.to_string());
    StoreError::Damaged { file, cause }.into()
}

/// Runs `attempt` until it does not lose a commit race. Every loss is another writer's progress.
pub async fn retry_conflicts<T, F>(mut attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    loop {
        match attempt().await {
            Err(error) if StoreError::is_conflict(&error) => {}
            outcome => return outcome,
        }
    }
}

/// A store's error, without the words that only say which store it is.
pub fn message_of(error: &object_store::Error) -> String {
    match error {
        object_store::Error::Generic { source, .. }
        | object_store::Error::NotSupported { source }
        | object_store::Error::PermissionDenied { source, .. } => source.to_string(),
        other => other.to_string(),
    }
}
