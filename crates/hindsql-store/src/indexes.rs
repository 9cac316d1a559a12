//! A plain table's indexes. None is built: a unique one is a constraint, and any other only a name.
//!
//! Invariant: no two live rows have the same key, unless it has a NULL. A write checks that on its
//! own state before it commits, and is redone if another writer came first.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::exec_err;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::functions_aggregate::expr_fn::{count, max, min};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlanBuilder, ident, lit};
use datafusion::physical_plan::collect;
use datafusion::scalar::ScalarValue;
use serde::{Deserialize, Serialize};

use crate::keys::key_text;
use crate::{TableScan, TableState, Transaction};

/// What an index promises.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum IndexKind {
    /// Nothing.
    Hint,
    /// No two rows have the same key.
    Unique,
    /// The same, and its columns are `NOT NULL`.
    Primary,
}

/// An index, or a `PRIMARY KEY` or `UNIQUE` constraint.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Index {
    /// A constraint need not have one.
    pub name: Option<String>,
    /// Its key. A hint keeps none.
    pub columns: Vec<String>,
    /// What it promises.
    pub kind: IndexKind,
}

impl Index {
    /// The table's property that lists them.
    pub const PROPERTY: &str = "hindsql.indexes";

    /// Whether it is a constraint.
    pub fn is_unique(&self) -> bool {
        self.kind != IndexKind::Hint
    }

    /// Whether it is the primary key.
    pub fn is_primary(&self) -> bool {
        self.kind == IndexKind::Primary
    }
}

impl TableState {
    /// The table's indexes.
    pub fn indexes(&self) -> Result<Vec<Index>> {
        Ok(self.property(Index::PROPERTY)?.unwrap_or_default())
    }
}

impl Transaction {
    /// Fails if a key is repeated. The rows of the files in `checked` are known not to repeat one.
    pub async fn check_unique(
        &self,
        session: &SessionState,
        checked: Option<&TableState>,
    ) -> Result<()> {
        let known: HashSet<_> =
            checked.iter().flat_map(|state| &state.files).map(|file| file.path()).collect();
        let part = |is_old: bool| {
            let mut state = self.state().clone();
            state.files.retain(|file| known.contains(file.path()) == is_old);
            (!state.files.is_empty()).then(|| {
                provider_as_source(Arc::new(TableScan::new(self.table().clone(), Arc::new(state))))
            })
        };
        let Some(new) = part(false) else { return Ok(()) };
        self.settle().await?;
        let first_row = async |rows: LogicalPlanBuilder| {
            let plan = session.create_physical_plan(&rows.limit(0, Some(1))?.build()?).await?;
            Result::<_>::Ok(
                collect(plan, session.task_ctx())
                    .await?
                    .into_iter()
                    .find(|batch| batch.num_rows() > 0),
            )
        };
        for index in self.state().indexes()?.into_iter().filter(Index::is_unique) {
            let key = || index.columns.iter().map(ident);
            let has_no_null = key().map(Expr::is_not_null).fold(lit(true), Expr::and);
            let keys = LogicalPlanBuilder::scan("new", Arc::clone(&new), None)?
                .filter(has_no_null)?
                .project(key())?;
            let counted = keys.clone().aggregate(key(), [count(lit(1)).alias("#rows")])?;
            let mut repeated =
                first_row(counted.filter(ident("#rows").gt(lit(1_i64)))?.project(key())?).await?;
            if let (None, Some(old), Some(first)) = (&repeated, part(true), key().next()) {
                // Keys that only grow, as most do, then skip every old file.
                let mut old = LogicalPlanBuilder::scan("old", old, None)?;
                let is_float =
                    self.state().schema.require(&index.columns[0])?.data_type().is_floating();
                let bounds = keys
                    .clone()
                    .aggregate(Vec::<Expr>::new(), [min(first.clone()), max(first.clone())])?;
                if let Some(bounds) = first_row(bounds).await?.filter(|_| !is_float) {
                    let [low, high] =
                        [0, 1].map(|at| ScalarValue::try_from_array(bounds.column(at), 0).map(lit));
                    old = old.filter(first.between(low?, high?))?;
                }
                let names = || {
                    index.columns.iter().map(datafusion::common::Column::new_unqualified).collect()
                };
                repeated = first_row(keys.join(
                    old.project(key())?.build()?,
                    JoinType::RightSemi,
                    (names(), names()),
                    None,
                )?)
                .await?;
            }
            if let Some(row) = repeated {
                let kind = if index.is_primary() { "PRIMARY KEY" } else { "UNIQUE" };
                let (columns, key) = (index.columns.join(", "), key_text(row.columns(), 0));
                return exec_err!(
                    "the duplicate key {key} would break the constraint {kind} ({columns}) of {}",
                    self.state().name
                );
            }
        }
        Ok(())
    }
}
