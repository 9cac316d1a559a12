//! The physical scan node.

use std::fmt;
use std::future::ready;
use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, conjunction_opt};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation, PushedDown,
};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, Count, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, Statistics,
    StatisticsArgs, apply_expression_roots,
};
use futures::{StreamExt, TryStreamExt, stream};
use hindsql_store::DynamicPruner;
use hindsql_store::tasks::give_way;

use super::conditions::{Condition, Test};
use super::cursor::Cursor;
use super::{Reading, RowGroup};
use crate::keys::KeySet;
use crate::{Expression, Plan};

/// The name of a scan's count of the rows that it has been through, returned or not.
pub const ROWS_SCANNED: &str = "rows_scanned";

const ROWS_WORTH_A_TASK: usize = 8192;
const STEPS_A_TURN: usize = 16;
/// A quarter of the rows on which the conditions are tried, to see how many rows a join will get.
const SAMPLE_BATCH_ROWS: usize = 1024;

/// Reads row groups in order: each partition has a run of them.
#[derive(Debug, Clone)]
pub(crate) struct ParquetScanExec {
    reading: Arc<Reading>,
    partitions: Vec<Vec<RowGroup>>,
    conditions: Vec<Condition>,
    /// Those of joins and sorts above, which tighten while the query runs. They only prune.
    dynamic_filters: Vec<Expression>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ParquetScanExec {
    pub(super) fn new(
        reading: Reading,
        groups: Vec<RowGroup>,
        conditions: Vec<Condition>,
        workers: usize,
    ) -> Self {
        let total: usize = groups.iter().map(|group| reading.rows_in(*group)).sum();
        let workers = (total / ROWS_WORTH_A_TASK).clamp(1, workers);
        let (mut partitions, mut passed) = (vec![Vec::new(); workers], 0);
        for group in groups {
            let rows = reading.rows_in(group);
            partitions[(passed + rows / 2) / total.div_ceil(workers)].push(group);
            passed += rows;
        }
        partitions.retain(|groups| !groups.is_empty());
        partitions.resize(partitions.len().max(1), Vec::new());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::clone(&reading.output)),
            Partitioning::UnknownPartitioning(partitions.len()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            reading: Arc::new(reading),
            partitions,
            conditions,
            dynamic_filters: Vec::new(),
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    /// The same scan, which may leave out rows whose `column` is not among `keys`.
    pub fn with_keys(&self, column: usize, keys: &Arc<KeySet>) -> Self {
        let mut scan = self.clone();
        scan.conditions.push(Condition::new(Test::Keys(Arc::clone(keys)), vec![column]));
        scan.dynamic_filters.push(keys.bounds_on(self.schema().field(column), column));
        scan
    }

    pub(super) fn reading(&self) -> &Reading {
        &self.reading
    }

    /// The same scan, with the same columns in other types.
    pub(super) fn with_reading(&self, reading: Reading) -> Self {
        let columns = EquivalenceProperties::new(Arc::clone(&reading.output));
        let properties = PlanProperties::clone(&self.properties).with_eq_properties(columns);
        Self { reading: Arc::new(reading), properties: Arc::new(properties), ..self.clone() }
    }

    /// The columns that its conditions use.
    pub(super) fn tested_columns(&self) -> impl Iterator<Item = usize> {
        self.conditions.iter().flat_map(Condition::columns).copied()
    }

    pub fn rows_in_files(&self) -> usize {
        self.reading.files.footers.iter().map(|footer| footer.rows).sum()
    }

    /// About how many rows it returns, going by a sample from the middle.
    pub fn likely_rows(&self) -> f64 {
        let groups = self.partitions.concat();
        let sample = groups.get(groups.len() / 2).filter(|_| !self.conditions.is_empty());
        let share = sample.and_then(|&group| {
            let (source, conditions) =
                ((Arc::clone(&self.reading), vec![group]), self.conditions.clone());
            Cursor::new(source, conditions, None, SAMPLE_BATCH_ROWS, Count::new()).sample()
        });
        self.rows_in(&groups) as f64 * share.unwrap_or(1.0)
    }

    /// How many whole numbers lie between a column's least and greatest value.
    pub fn span_of(&self, column: usize) -> Option<f64> {
        self.reading.files.span_of(self.reading.columns[column])
    }

    fn rows_in(&self, groups: &[RowGroup]) -> usize {
        groups.iter().map(|group| self.reading.rows_in(*group)).sum()
    }
}

impl DisplayAs for ParquetScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (footers, schema) = (&self.reading.files.footers, self.schema());
        let columns: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        write!(
            f,
            "ParquetScanExec: files={}, row_groups={} of {}, columns=[{}]",
            footers.len(),
            self.partitions.iter().map(Vec::len).sum::<usize>(),
            footers.iter().map(|footer| footer.metadata.num_row_groups()).sum::<usize>(),
            columns.join(", "),
        )?;
        self.conditions.iter().try_for_each(|condition| match condition.test() {
            Test::Filter(filter) => write!(f, ", filter={}", filter.whole),
            Test::Keys(keys) => write!(f, ", {} in {keys}", columns[condition.columns()[0]]),
        })
    }
}

impl ExecutionPlan for ParquetScanExec {
    fn name(&self) -> &str {
        "ParquetScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(&self.dynamic_filters, f)
    }

    fn handle_child_pushdown_result(
        &self,
        phase: FilterPushdownPhase,
        pushed: ChildPushdownResult,
        config: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Plan>> {
        let mut scan = self.clone();
        scan.dynamic_filters.extend(DynamicPruner::usable(phase, &pushed, config));
        let unapplied = vec![PushedDown::No; pushed.parent_filters.len()];
        Ok(FilterPushdownPropagation::with_parent_pushdown_result(unapplied)
            .with_updated_node(Arc::new(scan)))
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let rows = match args.partition() {
            Some(partition) => {
                self.partitions.get(partition).map_or(0, |groups| self.rows_in(groups))
            }
            None => self.rows_in(&self.partitions.concat()),
        };
        let is_whole = self.conditions.is_empty() && self.dynamic_filters.is_empty();
        let num_rows = if is_whole { Precision::Exact(rows) } else { Precision::Inexact(rows) };
        Ok(Arc::new(Statistics { num_rows, ..Statistics::new_unknown(&self.schema()) }))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let groups = self.partitions.get(partition).cloned().unwrap_or_default();
        let pruner = conjunction_opt(self.dynamic_filters.clone())
            .map(|filter| DynamicPruner::new(filter, self.schema()));
        let mut cursor = Cursor::new(
            (Arc::clone(&self.reading), groups),
            self.conditions.clone(),
            pruner,
            context.session_config().batch_size(),
            MetricBuilder::new(&self.metrics).counter(ROWS_SCANNED, partition),
        );
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let next = move |()| {
            let _timer = baseline.elapsed_compute().timer();
            cursor.next().map(|batch| batch.map(|batch| batch.record_output(&baseline)))
        };
        let paced = stream::iter(0_usize..).then(|step| async move {
            if step % STEPS_A_TURN == 0 {
                give_way().await;
            }
        });
        let batches = paced.map(next).take_while(|batch| ready(batch.is_some())).filter_map(ready);
        let batches = batches.try_filter(|batch| ready(batch.num_rows() > 0));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
