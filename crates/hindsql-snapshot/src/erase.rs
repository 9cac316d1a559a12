//! `DELETE` on a snapshot, which removes whole keys or nothing.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::common::exec_err;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::TryStreamExt;
use hindsql_store::keys::{Derived, Grouped, RowGroup, Sought};
use hindsql_store::tasks::{in_parallel, map_in_parallel};
use hindsql_store::{
    Change, Changes, Planner, RowId, RowOrder, TableScan, TableWrite, Transaction, plan_write,
};

use crate::Snapshot;

impl Snapshot {
    pub(crate) fn derived_key(&self, planner: &dyn Planner) -> Result<Derived> {
        Derived::plan(planner.session(), self.rows.state().schema.arrow(), self.key(planner)?)
    }

    /// The key's columns of every row, if `deletes` reads no other. Planned on these it also reaches
    /// private rows, and so a key that is known only by an early delete.
    pub fn keys_if_enough(
        &self,
        planner: &dyn Planner,
        deletes: &LogicalPlan,
    ) -> Result<Option<TableScan>> {
        let (key, table) =
            (Arc::clone(self.derived_key(planner)?.inputs()), &self.rows.state().schema);
        let reads_other = |part: &Expr| match part {
            Expr::Column(read) | Expr::OuterReferenceColumn(_, read) => {
                Ok(table.column(&read.name).is_some_and(|own| key.index_of(&own.name).is_err()))
            }
            _ => Ok(false),
        };
        let mut is_enough = true;
        deletes.apply_with_subqueries(|node| {
            node.apply_expressions(|expression| {
                is_enough &= !expression.exists(reads_other)?;
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        Ok(is_enough.then(|| self.rows.clone().with_private_rows(key)))
    }

    /// The plan that removes all that is kept of the keys of some rows. `deletes` has the form of
    /// [`Changes`], and must give every version of those keys.
    pub fn plan_erase(&self, planner: &dyn Planner, deletes: LogicalPlan) -> Result<LogicalPlan> {
        plan_write(Erase { snapshot: self.clone(), key: self.derived_key(planner)? }, deletes)
    }
}

#[derive(Debug)]
struct Erase {
    snapshot: Snapshot,
    key: Derived,
}

impl fmt::Display for Erase {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "table={}", self.snapshot.rows.state().name)
    }
}

impl Erase {
    /// The keys of the `chosen` rows, each once and in order.
    async fn keys_of(
        &self,
        sources: &[RowGroup],
        chosen: &[RowId],
        workers: usize,
    ) -> Result<Vec<ArrayRef>> {
        let own_rows = |source: &RowGroup| {
            let [first, end] = [0, source.rows()].map(|row| source.row_id(row));
            let own = &chosen
                [chosen.partition_point(|id| *id < first)..chosen.partition_point(|id| *id < end)];
            (!own.is_empty())
                .then(|| (source.clone(), own.iter().map(|id| id.row - first.row).collect()))
        };
        let columns = Arc::clone(self.key.inputs());
        let fetch = move |(source, rows): (RowGroup, Vec<u32>)| {
            let columns = Arc::clone(&columns);
            async move { source.fetch(&columns, &rows).await }
        };
        let rows: Vec<RecordBatch> =
            map_in_parallel(sources.iter().filter_map(own_rows).collect(), workers, fetch).await?;
        let rows = concat_batches(self.key.inputs(), &rows)?;
        let keys = self.key.evaluate(&rows)?;
        let grouped = Grouped::new(rows, keys)?;
        grouped.values_of(0..grouped.key_count())
    }

    /// Returns how many versions go.
    async fn erase(
        &self,
        transaction: &mut Transaction,
        chosen: &[RowId],
        workers: usize,
    ) -> Result<u64> {
        let sources =
            RowGroup::all((transaction.table(), transaction.state()), |_, _| true).await?;
        let keys = self.keys_of(&sources, chosen, workers).await?;
        let (mut retired, mut partial, mut versions) = (Vec::new(), Vec::new(), 0);
        for hits in Sought::new(&self.key, &keys, workers).await?.find(sources).await? {
            let is_public = !hits.source.group().is_private();
            for (&row, &key) in hits.rows.iter().zip(&hits.keys) {
                let id = hits.source.row_id(row as usize);
                partial.extend(
                    (is_public && chosen.binary_search(&id).is_err()).then_some(key as usize),
                );
                versions += u64::from(is_public);
                retired.push(id);
            }
        }
        if !partial.is_empty() {
            partial.sort_unstable();
            return exec_err!(
                "DELETE can remove only whole keys from a snapshot, and this would leave other versions of {}; select by the key, or undo a run with RESTORE TABLE",
                self.snapshot.options.some_keys(&keys, partial.into_iter())
            );
        }
        transaction.record("keys", keys[0].len() as u64);
        transaction.record("rows", versions);
        transaction.retire(retired).await?;
        Ok(versions)
    }
}

#[async_trait]
impl TableWrite for Erase {
    fn name(&self) -> &'static str {
        "EraseExec"
    }

    fn row_order(&self) -> RowOrder {
        RowOrder::Any
    }

    async fn run(
        self: Arc<Self>,
        input: Vec<SendableRecordBatchStream>,
        context: Arc<TaskContext>,
        _: ExecutionPlanMetricsSet,
    ) -> Result<Vec<u64>> {
        let changes = Arc::new(Changes::new(Change::Delete { is_joined: true }));
        let note = |rows: SendableRecordBatchStream| {
            let changes = Arc::clone(&changes);
            rows.try_for_each(move |batch| std::future::ready(changes.take(&batch).map(drop)))
        };
        in_parallel(input.into_iter().map(note).collect()).await?;
        let mut chosen = changes.take_retired();
        if chosen.is_empty() {
            return Ok(vec![0]);
        }
        chosen.sort_unstable();
        let (rows, workers) = (&self.snapshot.rows, context.session_config().target_partitions());
        let mut transaction = Transaction::begin(rows.table(), Arc::clone(rows.state()), workers);
        let erased = self.erase(&mut transaction, &chosen, workers).await;
        transaction.finish("DELETE", erased.map(|versions| vec![versions])).await
    }
}
