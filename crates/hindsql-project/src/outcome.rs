//! What became of each node, or would.

use hindsql::Database;
use hindsql_selector::{Fields, Node, ResourceType};

use crate::host::now_micros;

pub(crate) const UNCHANGED: &str = "nothing that it reads has changed";

/// How a node ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// It is built.
    Success,
    /// A test, or a source's freshness, passed.
    Pass,
    /// One did not, and only warns.
    Warn,
    /// A test found rows.
    Fail,
    /// It could not be built or run, or a source is too old.
    Error,
    /// A source's freshness could not be found.
    RuntimeError,
    /// Something that it needs failed, or it is a Python model.
    Skipped,
    /// A unit test. Nothing waits for it.
    NotRun,
    /// An exposure, which has nothing to build.
    NoOp,
}

/// A status and its message.
pub(crate) type Ending = (Status, String);

impl Status {
    pub(crate) fn with(self, message: impl Into<String>) -> Ending {
        (self, message.into())
    }

    /// dbt's word for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Pass => "pass",
            Self::NoOp => "no-op",
            Self::Warn => "warn",
            Self::Fail => "fail",
            Self::Error => "error",
            Self::RuntimeError => "runtime error",
            Self::Skipped | Self::NotRun => "skipped",
        }
    }

    /// Whether it stops what comes after it, and fails the command.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Fail | Self::Error | Self::RuntimeError | Self::Skipped)
    }
}

/// What became of one node.
#[derive(Debug, Clone)]
pub struct Outcome {
    /// The node's.
    pub unique_id: String,
    /// Its name, with its version or its source.
    pub name: String,
    /// Its materialization, or its kind if it has none.
    pub kind: String,
    /// How it ended.
    pub status: Status,
    /// Whether it was left alone because nothing that it reads had changed.
    pub is_unchanged: bool,
    /// What was done, or what went wrong.
    pub message: String,
    /// Why it had to run.
    pub reason: Option<String>,
    /// Its SQL.
    pub compiled: Option<String>,
    /// Where it landed.
    pub relation: Option<String>,
    /// The rows that it wrote.
    pub rows: Option<u64>,
    /// What a test counted.
    pub failures: Option<i64>,
    /// How long it took.
    pub seconds: f64,
    pub(crate) started: i64,
    /// When its Jinja had been rendered.
    pub(crate) rendered: Option<i64>,
    pub(crate) thread: String,
    /// A source's fields in `sources.json`.
    pub(crate) freshness: Fields,
}

impl Outcome {
    pub(crate) fn begin(node: &Node) -> Self {
        let is_model = node.resource_type == ResourceType::Model;
        let materialized = node.setting("materialized").as_str().filter(|_| is_model);
        Self {
            unique_id: node.unique_id.clone(),
            name: node.search_name(),
            kind: materialized.unwrap_or(node.resource_type.name()).to_owned(),
            status: Status::Success,
            is_unchanged: false,
            message: String::new(),
            reason: None,
            compiled: None,
            relation: None,
            rows: None,
            failures: None,
            seconds: 0.0,
            started: now_micros(),
            rendered: None,
            thread: std::thread::current().name().unwrap_or("main").to_owned(),
            freshness: Fields::new(),
        }
    }

    pub(crate) fn unchanged(&mut self, status: Status) -> Ending {
        self.is_unchanged = true;
        status.with(UNCHANGED)
    }
}

/// What a command did.
#[derive(Debug)]
pub struct Report {
    /// In the order that they ended.
    pub outcomes: Vec<Outcome>,
    /// How long it took, loading included.
    pub seconds: f64,
    /// The target's, with deferred tables still pinned.
    pub database: Database,
}

impl Report {
    /// Whether nothing failed.
    pub fn succeeded(&self) -> bool {
        !self.outcomes.iter().any(|outcome| outcome.status.is_failure())
    }
}

/// What a build would do with a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// It would run.
    Run,
    /// It would if the rows of something before it turn out to change.
    Maybe,
    /// It would not.
    Skip,
}

/// What a build would do.
#[derive(Debug)]
pub struct Forecast<'a> {
    /// The selected nodes in order, each with why it is selected.
    pub plan: hindsql_selector::Plan<'a>,
    /// For each step, what and why.
    pub verdicts: Vec<(Verdict, String)>,
}
