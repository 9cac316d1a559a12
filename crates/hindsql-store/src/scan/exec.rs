//! The physical scan node.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, conjunction_opt};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation, PushedDown,
};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, Statistics,
    StatisticsArgs, apply_expression_roots,
};
use futures::{TryStreamExt, stream};

use super::cursor::Cursor;
use super::{DynamicPruner, Filter, Reading};
use crate::write::ROW_GROUP_ROWS;
use crate::{DataFile, Zones};

/// The row groups of one file that start within `rows`.
#[derive(Debug, Clone)]
pub(super) struct Slice {
    pub file: u32,
    pub rows: Range<u64>,
}

/// Reads the live rows of some of a table's files, in order: each partition has a run of them.
#[derive(Debug, Clone)]
pub struct ScanExec {
    reading: Arc<Reading>,
    files: Vec<u32>,
    partitions: Vec<Vec<Slice>>,
    /// Those of joins and sorts above, which tighten while the query runs. They only prune.
    dynamic_filters: Vec<Arc<dyn PhysicalExpr>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ScanExec {
    pub(super) fn new(reading: Reading, files: &[u32], partitions: usize) -> Self {
        let rows_of = |file: u32| reading.source.state.files[file as usize].stored_rows();
        let total: u64 = files.iter().copied().map(rows_of).sum();
        let count = (total / ROW_GROUP_ROWS as u64).clamp(1, partitions.max(1) as u64);
        let share = total.div_ceil(count).max(1);
        let mut partitions = vec![Vec::new(); count as usize];
        let mut passed = 0;
        for &file in files {
            let mut start = 0;
            while start < rows_of(file) {
                let taken = (rows_of(file) - start).min(share - passed % share);
                partitions[(passed / share) as usize]
                    .push(Slice { file, rows: start..start + taken });
                (start, passed) = (start + taken, passed + taken);
            }
        }
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::clone(&reading.output)),
            Partitioning::UnknownPartitioning(partitions.len()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            reading: Arc::new(reading),
            files: files.to_vec(),
            partitions,
            dynamic_filters: Vec::new(),
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    /// The same scan, which may skip what `filter` has ruled out by the time it gets there.
    #[must_use]
    pub fn pruned_by(&self, filter: Arc<dyn PhysicalExpr>) -> Self {
        let mut scan = self.clone();
        scan.dynamic_filters.push(filter);
        scan
    }

    /// How many rows the table has, whatever the filters.
    pub fn rows_in_table(&self) -> u64 {
        self.reading.source.state.rows()
    }

    /// The [`Zones::span`] of one of the returned columns.
    pub fn span_of(&self, column: usize) -> Option<f64> {
        let field = Some(self.reading.output.field(column))
            .filter(|field| field.data_type().is_integer())?;
        Zones::span(&self.data_files().map(|file| Zones::of_file(file, field)).collect::<Vec<_>>())
    }

    fn data_files(&self) -> impl Iterator<Item = &Arc<DataFile>> {
        self.files.iter().map(|&file| &self.reading.source.state.files[file as usize])
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (state, schema) = (&self.reading.source.state, self.schema());
        let columns: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        write!(
            f,
            "ScanExec: table={}, files={} of {}, deletion_vectors={}, columns=[{}]",
            state.name,
            self.files.len(),
            state.public_files().count(),
            self.data_files().filter(|file| file.dead_rows() > 0).count(),
            columns.join(", "),
        )?;
        self.reading.filter.iter().try_for_each(|filter| write!(f, ", filter={}", filter.whole))?;
        conjunction_opt(self.dynamic_filters.clone())
            .map_or(Ok(()), |filter| write!(f, ", prune={filter}"))
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(&self.dynamic_filters, f)
    }

    fn handle_child_pushdown_result(
        &self,
        phase: FilterPushdownPhase,
        pushed: ChildPushdownResult,
        config: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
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
        let mut statistics = Statistics::new_unknown(&self.schema());
        let reading = &self.reading;
        let count =
            if reading.source.with_retired { DataFile::stored_rows } else { DataFile::live_rows };
        let rows = self.data_files().map(|file| count(file) as usize).sum::<usize>();
        let rows = rows.div_ceil(reading.filter.as_ref().map_or(1, Filter::rows_a_match));
        let is_whole =
            reading.filter.is_none() && reading.pruner.is_none() && self.dynamic_filters.is_empty();
        statistics.num_rows = match args.partition() {
            _ if reading.is_lookup => Precision::Inexact(1),
            None if is_whole => Precision::Exact(rows),
            None => Precision::Inexact(rows),
            Some(_) => Precision::Inexact(rows / self.partitions.len()),
        };
        Ok(Arc::new(statistics))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let slices = self.partitions.get(partition).cloned().unwrap_or_default();
        let cursor = Cursor::new(
            (Arc::clone(&self.reading), slices),
            conjunction_opt(self.dynamic_filters.clone()),
            context.session_config().batch_size(),
            (&self.metrics, partition),
        );
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let next = |mut cursor: Cursor| async {
            Ok::<_, DataFusionError>(cursor.next().await?.map(|rows| (rows, cursor)))
        };
        let batches =
            stream::try_unfold(cursor, next).map_ok(move |batch| batch.record_output(&baseline));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
