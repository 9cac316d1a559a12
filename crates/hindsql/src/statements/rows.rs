//! The statements that write a table's rows.

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Expr, TableWithJoins};
use hindsql_replacing::{ReplacingWrite, Rules};
use hindsql_sql::{Changed, Insert, Merge, TableName, Target};
use hindsql_store::{
    Change, Column, Kind, PlainWrite, TableScan, TableSchema, WriteMode, plan_write, same_name,
};

use super::Execution;
use super::tables::check_stored;
use crate::catalog::Entry;

/// A table about to be changed.
struct Changing {
    changed: Changed,
    rules: Option<Rules>,
    session: Arc<SessionState>,
}

impl Changing {
    fn plan(self, change: Change, rows: LogicalPlan) -> Result<LogicalPlan> {
        let (table, state) = (self.changed.rows.table().clone(), self.changed.rows.state());
        let mode = WriteMode::Change(Arc::clone(state), change);
        match self.rules {
            Some(rules) => {
                plan_write(ReplacingWrite { table, mode, rules, kept_columns: Vec::new() }, rows)
            }
            None => plan_write(PlainWrite { table, mode, session: self.session }, rows),
        }
    }
}

impl Execution {
    pub(super) async fn plan_insert(
        &self,
        name: &TableName,
        insert: Insert,
        is_partial: bool,
    ) -> Result<LogicalPlan> {
        let Entry { table, state } = self.changeable(name).await?;
        let (rows, given) = self.front_end().insert_rows(&state.schema, insert).await?;
        let mode = WriteMode::Insert {
            base: Arc::clone(&state),
            reads_table: self.relations.is_read(&table),
        };
        let Some(rules) = self.rules(&state)? else {
            if is_partial {
                return plan_err!(
                    "partial_update needs a replacing table, and {name} has no key; use UPDATE or MERGE"
                );
            }
            return plan_write(
                PlainWrite { table, mode, session: Arc::clone(self.session()) },
                rows,
            );
        };
        let kept_columns =
            if is_partial { kept_columns(&state.schema, &rules, &given)? } else { Vec::new() };
        plan_write(ReplacingWrite { table, mode, rules, kept_columns }, rows)
    }

    pub(super) async fn plan_update(
        &self,
        target: &Target,
        assignments: Vec<(String, Expr)>,
        from: Vec<TableWithJoins>,
        filter: Option<Box<Expr>>,
    ) -> Result<LogicalPlan> {
        let changing = self.changing(target).await?;
        let is_assigned = |key: &&String| assignments.iter().any(|(name, _)| same_name(name, key));
        if let Some(column) = changing.rules.iter().flat_map(Rules::key_columns).find(is_assigned) {
            return plan_err!(
                "column {column} is in the key, which UPDATE cannot change; delete the row and insert another"
            );
        }
        let change = Change::Update { is_joined: !from.is_empty() };
        let rows =
            self.front_end().updated_rows(&changing.changed, assignments, from, filter).await?;
        changing.plan(change, rows)
    }

    pub(super) async fn plan_delete(
        &self,
        target: &Target,
        using: Vec<TableWithJoins>,
        filter: Option<Box<Expr>>,
    ) -> Result<LogicalPlan> {
        let entry = self.target(&target.table).await?;
        if entry.state.kind == Kind::Snapshot {
            return self.plan_erase((target, entry), using, filter).await;
        }
        let (changing, change) =
            (self.changing_entry(target, entry)?, Change::Delete { is_joined: !using.is_empty() });
        let rows = self.front_end().deleted_rows(&changing.changed, using, filter).await?;
        changing.plan(change, rows)
    }

    pub(super) async fn plan_merge(&self, target: &Target, merge: Merge) -> Result<LogicalPlan> {
        let changing = self.changing(target).await?;
        let change = Change::Merge { may_reinsert: merge.deletes_and_inserts() };
        let rows = self.front_end().merged_rows(&changing.changed, merge).await?;
        changing.plan(change, rows)
    }

    /// Removes every row, and a replacing table's tombstones. Returns how many rows there were.
    pub(super) async fn truncate(&self, name: &TableName) -> Result<u64> {
        let mut transaction = self.begin(self.changeable(name).await?)?;
        let rows = transaction.state().rows();
        transaction.remove_files(|_| true);
        transaction.record("rows", rows);
        transaction.finish("TRUNCATE", Ok(rows)).await
    }

    async fn changing(&self, target: &Target) -> Result<Changing> {
        self.changing_entry(target, self.target(&target.table).await?)
    }

    fn changing_entry(&self, target: &Target, entry: Entry) -> Result<Changing> {
        let Entry { table, state } = check_changeable(&target.table, entry)?;
        let rules = self.rules(&state)?;
        let old_columns = rules.as_ref().map(Rules::identifying_columns).unwrap_or_default();
        let changed = Changed {
            rows: TableScan::new(table, state),
            alias: target.name().to_owned(),
            with: target.with.clone(),
            old_columns,
        };
        Ok(Changing { changed, rules, session: Arc::clone(self.session()) })
    }

    pub(super) async fn changeable(&self, name: &TableName) -> Result<Entry> {
        check_changeable(name, self.target(name).await?)
    }
}

pub(super) fn check_changeable(name: &TableName, entry: Entry) -> Result<Entry> {
    if entry.state.kind == Kind::Snapshot {
        return plan_err!(
            "{name} is a snapshot, which only REFRESH SNAPSHOT changes (or ALTER SNAPSHOT, for its options)"
        );
    }
    check_stored(name, entry, "changed")
}

/// The positions of the columns that a partial update leaves as they are.
fn kept_columns(schema: &TableSchema, rules: &Rules, given: &[&Column]) -> Result<Vec<usize>> {
    let is_given = |name: &String| given.iter().any(|column| column.name == *name);
    if let Some(missing) = rules.identifying_columns().iter().find(|name| !is_given(name)) {
        let role = rules.role_of(missing).unwrap_or_default();
        return plan_err!("a partial update must give the column {missing}, which is {role}");
    }
    let columns = schema.columns().iter().enumerate();
    Ok(columns
        .filter(|(_, column)| !is_given(&column.name))
        .map(|(position, _)| position)
        .collect())
}
