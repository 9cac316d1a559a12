//! The plans of views, kept for their next reader in any session.
//!
//! A view over views is otherwise parsed and bound again, all the way down, by every statement that
//! names it. Invariant: a plan is used again only if planning would make the same one. That needs
//! the same text and settings, every name meaning the same table, and each of those at the very same
//! commit, since a scan holds its table's list of files.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use hindsql_snapshot::Snapshot;
use hindsql_store::{StoredQuery, Table, TableScan};
use parking_lot::Mutex;

use super::relations::Reads;
use crate::catalog::is_temporary;

/// Between this many and twice as many are kept: those used last.
const KEPT_PLANS: usize = 4096;

/// What a view's plan follows from, apart from what it reads.
#[derive(Debug, PartialEq)]
pub(super) struct Source {
    pub query: StoredQuery,
    pub schema: String,
    pub settings: String,
    pub is_final: bool,
}

#[derive(Debug)]
pub(super) struct Planned {
    pub source: Source,
    pub plan: LogicalPlan,
    pub reads: Reads,
}

#[derive(Debug, Default)]
pub(crate) struct ViewPlans(Mutex<Generations>);

#[derive(Debug, Default)]
struct Generations {
    recent: HashMap<Table, Arc<Planned>>,
    older: HashMap<Table, Arc<Planned>>,
}

impl Generations {
    fn insert(&mut self, view: &Table, planned: Arc<Planned>) {
        if self.recent.len() == KEPT_PLANS {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(view.clone(), planned);
    }
}

impl ViewPlans {
    /// The last plan of `source`. The caller must check that what it reads is still the same.
    pub(super) fn get(&self, view: &Table, source: &Source) -> Option<Arc<Planned>> {
        let mut plans = self.0.lock();
        if let Some(planned) = plans.older.remove(view).filter(|_| !plans.recent.contains_key(view))
        {
            plans.insert(view, planned);
        }
        plans.recent.get(view).filter(|planned| planned.source == *source).cloned()
    }

    /// Keeps a plan, unless some part of it belongs to the statement or the session that made it.
    pub(super) fn offer(&self, view: &Table, planned: Planned) {
        let Planned { plan, reads, .. } = &planned;
        let is_lasting = !reads.tables.keys().chain([view]).any(is_temporary);
        if is_lasting && reads.inputs.are_only_tables() && scans_only_tables(plan) {
            self.0.lock().insert(view, Arc::new(planned));
        }
    }
}

/// Other sources may hold on to rows, as a common table expression that is computed once does.
fn scans_only_tables(plan: &LogicalPlan) -> bool {
    let is_stateless = |node: &LogicalPlan| match node {
        LogicalPlan::TableScan(scan) => source_as_provider(&scan.source)
            .is_ok_and(|rows| rows.is::<TableScan>() || rows.is::<Snapshot>()),
        other => !matches!(other, LogicalPlan::Extension(_)),
    };
    let outcome = plan.apply_with_subqueries(|node| {
        Ok(if is_stateless(node) { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    });
    matches!(outcome, Ok(TreeNodeRecursion::Continue))
}
