//! A common table expression that is used more than once, computed once.
//!
//! Most are cheaper planned into each use, where filters reach their tables. But one with random
//! values, a `LIMIT` or a sum of floats could then give each use different rows, and a chain that
//! uses each link twice would double at every step.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::config::ConfigOptions;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SpillFile, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, SpillManager};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use hindsql_store::memory::{compacted, used_bytes};
use hindsql_store::tasks::{in_parallel, spawn};
use tokio::sync::OnceCell;

use super::relations::CteUses;
use super::subqueries::{any_node, is_volatile};
use super::typed;

/// One that stands for more tables than this is shared, whatever it does.
const MAX_COPIED_TABLES: usize = 64;

/// A table that computes `rows` once, if that is called for.
pub(super) fn shared(
    rows: LogicalPlan,
    uses: &CteUses,
    options: &ConfigOptions,
) -> Result<Option<LogicalPlan>> {
    let is_worth_it = uses.is_materialized.unwrap_or_else(|| {
        let varies = |node: &LogicalPlan| {
            matches!(node, LogicalPlan::Limit(_) | LogicalPlan::Aggregate(_)) || is_volatile(node)
        };
        uses.tables > MAX_COPIED_TABLES || any_node(&rows, varies)
    });
    let is_recursing = |node: &LogicalPlan| matches!(node, LogicalPlan::TableScan(scan) if source_as_provider(&scan.source).is_ok_and(|table| table.is::<CteWorkTable>()));
    if !is_worth_it || !rows.all_out_ref_exprs().is_empty() || any_node(&rows, is_recursing) {
        return Ok(None);
    }
    let table = SharedRows { plan: typed(rows, options)?, computation: OnceCell::new() };
    LogicalPlanBuilder::scan("shared", provider_as_source(Arc::new(table)), None)?.build().map(Some)
}

pub(super) struct SharedRows {
    pub plan: LogicalPlan,
    computation: OnceCell<Arc<Computation>>,
}

impl fmt::Debug for SharedRows {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("SharedRows")
    }
}

type Outcome = Result<Arc<Vec<Kept>>, Arc<DataFusionError>>;

struct Computation {
    plan: Arc<dyn ExecutionPlan>,
    /// A task of its own, so that it goes on even if the use that started it stops reading.
    outcome: std::sync::OnceLock<Shared<BoxFuture<'static, Outcome>>>,
}

/// One partition's rows: those that fitted in memory, and then the rest.
struct Kept {
    batches: Vec<RecordBatch>,
    spilled: Option<(SpillManager, Arc<dyn SpillFile>)>,
    _memory: MemoryReservation,
}

#[async_trait]
impl TableProvider for SharedRows {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.plan.schema().inner())
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = || async {
            let plan = session.create_physical_plan(&self.plan).await?;
            Result::<_>::Ok(Arc::new(Computation { plan, outcome: Default::default() }))
        };
        let (computation, schema) = (self.computation.get_or_try_init(plan).await?, self.schema());
        let partitions = 0..computation.plan.output_partitioning().partition_count();
        let partitions = partitions.map(|number| {
            Arc::new(Partition {
                computation: Arc::clone(computation),
                number,
                schema: Arc::clone(&schema),
            }) as _
        });
        Ok(Arc::new(StreamingTableExec::try_new(
            Arc::clone(&schema),
            partitions.collect(),
            projection,
            [],
            false,
            limit,
        )?))
    }
}

struct Partition {
    computation: Arc<Computation>,
    number: usize,
    schema: SchemaRef,
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "shared rows {}", self.number)
    }
}

async fn keep(
    plan: Arc<dyn ExecutionPlan>,
    partition: usize,
    context: Arc<TaskContext>,
) -> Result<Kept> {
    let memory =
        MemoryConsumer::new("shared rows").with_can_spill(true).register(context.memory_pool());
    let spills = SpillManager::new(
        context.runtime_env(),
        SpillMetrics::new(&ExecutionPlanMetricsSet::new(), partition),
        plan.schema(),
    );
    let (mut rows, mut batches, mut file) = (plan.execute(partition, context)?, Vec::new(), None);
    while let Some(batch) = rows.try_next().await? {
        let batch = compacted(&batch)?;
        match &mut file {
            None if memory.try_grow(used_bytes(batch.columns())).is_ok() => batches.push(batch),
            None => drop(
                file.insert(spills.create_in_progress_file("shared rows")?).append_batch(&batch)?,
            ),
            Some(file) => drop(file.append_batch(&batch)?),
        }
    }
    let file = file.map(|mut file| file.finish()).transpose()?.flatten();
    Ok(Kept { batches, spilled: file.map(|file| (spills, file)), _memory: memory })
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (plan, number, schema) =
            (Arc::clone(&self.computation.plan), self.number, Arc::clone(&self.schema));
        let outcome = self.computation.outcome.get_or_init(|| {
            let partitions = 0..plan.output_partitioning().partition_count();
            let all = in_parallel(
                partitions
                    .map(|each| keep(Arc::clone(&plan), each, Arc::clone(&context)))
                    .collect(),
            );
            spawn(all).map(|kept| kept.map(Arc::new).map_err(Arc::new)).boxed().shared()
        });
        let replay = move |outcome: Outcome| {
            let kept = outcome.map_err(DataFusionError::Shared)?;
            let spilled = kept[number]
                .spilled
                .as_ref()
                .map(|(spills, file)| spills.read_spill_as_stream(Arc::clone(file), None));
            let held = stream::iter(0..kept[number].batches.len());
            let spilled = stream::iter(spilled.transpose()?).flatten();
            Result::<_>::Ok(held.map(move |at| Ok(kept[number].batches[at].clone())).chain(spilled))
        };
        let relabel = move |batch: Result<RecordBatch>| {
            let (_, columns, rows) = batch?.into_parts();
            let options =
                datafusion::arrow::array::RecordBatchOptions::new().with_row_count(Some(rows));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?)
        };
        let rows = stream::once(outcome.clone()).map(replay).try_flatten().map(relabel);
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), rows))
    }
}
