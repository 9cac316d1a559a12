//! The parts of `run_results.json` and `sources.json` that selection reads.

use serde::Deserialize;

use crate::Fields;
use crate::lenient::or_default;

/// How a run ended: dbt's `run_results.json`.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub struct RunResults {
    /// One for each node that ran or was skipped.
    pub results: Vec<RunResult>,
    /// The command and its flags.
    #[serde(default, deserialize_with = "or_default")]
    pub args: Fields,
}

/// How one node ended.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
pub struct RunResult {
    /// The node.
    pub unique_id: String,
    /// `success`, `error`, `skipped`, `pass`, `fail`, `warn` and so on.
    pub status: String,
}

/// When each source was last loaded: dbt's `sources.json`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
pub struct Freshness {
    /// One for each source that was checked.
    pub results: Vec<FreshnessResult>,
}

/// When one source was last loaded.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
pub struct FreshnessResult {
    /// The source.
    pub unique_id: String,
    /// In ISO 8601. None if the check failed.
    pub max_loaded_at: Option<String>,
}
