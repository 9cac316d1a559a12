//! What tells a build that a table is as it left it: the last change, and the build's record.
//!
//! ```text
//! commit  does                          last change  record
//! a       builds the table              a            first
//! b       compacts it                   a            first
//! c       builds the same rows again    a            second
//! d       inserts a row                 d            none
//! ```
//!
//! Invariants:
//! - A commit is its own last change, unless it names an earlier one. Commit ids are never reused,
//!   so two states with one last change have the same rows and columns, wherever they are.
//! - A record goes with the first commit that changes the rows, the columns or the definition.
//! - Both are settled as the log entry is made, so no kind of statement can forget them.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryPool;

use crate::sameness::Comparison;
use crate::{Kind, StoredQuery, TableState, Transaction};

pub(crate) const LAST_CHANGE: &str = "hindsql.lastChange";
pub(crate) const RECORD: &str = "hindsql.record";
/// The property that holds the time of a snapshot's last run, which does not define it.
pub const LAST_RUN: &str = "hindsql.lastRun";

/// Makes a write a build: it commits a record, and nothing else if it would change nothing.
///
/// A planned write finds it among the extensions of its task's session.
#[derive(Debug)]
pub struct Build {
    record: String,
    in_order: bool,
    memory: Arc<dyn MemoryPool>,
    changed: AtomicBool,
}

impl Build {
    /// `record` is JSON. If `in_order`, the same rows in another order are a change. Comparing them
    /// draws on `memory`.
    pub fn new(record: String, in_order: bool, memory: Arc<dyn MemoryPool>) -> Arc<Self> {
        Arc::new(Self { record, in_order, memory, changed: AtomicBool::new(false) })
    }

    /// The one that a task is part of.
    pub fn of(context: &TaskContext) -> Option<Arc<Self>> {
        context.session_config().get_extension()
    }

    /// Whether its commit became the table's last change.
    pub fn changed(&self) -> bool {
        self.changed.load(Relaxed)
    }

    pub(crate) fn committed(&self, state: &TableState, base: Option<&TableState>) {
        let before = base.map(TableState::last_change);
        self.changed.store(before != Some(state.last_change()), Relaxed);
    }
}

impl TableState {
    /// The id of the last commit that changed the rows, the columns or a view's query.
    pub fn last_change(&self) -> &str {
        self.properties.get(LAST_CHANGE).map_or(&self.commit_id, |json| json.trim_matches('"'))
    }

    /// The id of the last commit.
    pub fn last_commit(&self) -> &str {
        &self.commit_id
    }

    /// The JSON that the last [`Build`] gave, if the table is still as that left it.
    pub fn record(&self) -> Option<&str> {
        self.properties.get(RECORD).map(String::as_str)
    }

    /// Whether all but the rows is the same in both.
    fn is_defined_as(&self, other: &Self) -> bool {
        let defines = |(name, _): &(&String, &String)| *name != LAST_RUN;
        (&self.name, self.kind, &self.schema) == (&other.name, other.kind, &other.schema)
            && self.definition().filter(defines).eq(other.definition().filter(defines))
    }

    /// Whether queries see the same in both, given that the files hold the same rows.
    fn reads_as(&self, other: &Self) -> bool {
        let [query, other_query] =
            [self, other].map(|state| state.properties.get(StoredQuery::PROPERTY));
        (&self.id, self.kind, &self.schema) == (&other.id, other.kind, &other.schema)
            && (self.kind != Kind::View || query == other_query)
    }
}

impl Transaction {
    /// Makes this the commit of `build`, if there is one.
    #[must_use]
    pub fn for_build(mut self, build: Option<Arc<Build>>) -> Self {
        self.build = build;
        self
    }

    /// Goes back to the table's old files and id, if a build has made what was there already.
    pub(crate) async fn undo_if_same(&mut self) -> Result<()> {
        let (Some(build), Some(base)) = (&self.build, &self.base) else { return Ok(()) };
        let comparison = Comparison {
            table: self.table(),
            in_order: build.in_order,
            memory: &build.memory,
            workers: self.workers,
        };
        // Old files that cannot be read are all the more reason to replace them.
        if !self.state.is_defined_as(base)
            || !comparison.has_same_rows(base, &self.state).await.unwrap_or(false)
        {
            return Ok(());
        }
        let last_run = self.state.properties.remove_entry(LAST_RUN);
        self.state = TableState::clone(base);
        self.state.properties.extend(last_run);
        self.describe("changed", "false");
        Ok(())
    }

    /// Sets the record and the last change for the next log entry, unless none is needed.
    pub(crate) fn stamp(&mut self) -> Result<()> {
        let (base, state) = (self.base.as_deref(), &mut self.state);
        let has_same_files = base.is_some_and(|base| {
            let mut pairs = base.files.iter().zip(&state.files);
            base.files.len() == state.files.len() && pairs.all(|(old, new)| old.is_same_as(new))
        });
        let unchanged =
            base.filter(|base| state.reads_as(base) && (has_same_files || !self.changes_rows));
        if let Some(build) = &self.build {
            state.properties.insert(RECORD.to_owned(), build.record.clone());
        } else if !unchanged.is_some_and(|base| state.is_defined_as(base)) {
            state.properties.remove(RECORD);
        }
        match unchanged {
            None => drop(state.properties.remove(LAST_CHANGE)),
            Some(base)
                if has_same_files && state.actions_since(Some(base), 0, false)?.is_empty() => {}
            Some(base) => state.set_property(LAST_CHANGE, &base.last_change())?,
        }
        Ok(())
    }
}
