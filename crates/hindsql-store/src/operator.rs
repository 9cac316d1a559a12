//! A write to a table as a node of DataFusion's plans: the root, above the query that feeds it.

use std::cmp::Ordering;
use std::fmt::{self, Debug, Display};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore,
};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
    execute_stream_partitioned,
};
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};

use crate::source_order;

/// How much of its input's order a write needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowOrder {
    /// None.
    Any,
    /// That of the query's `ORDER BY`; or the source's, if it has no join or grouping.
    AsSorted,
    /// The source's in any case, even if that costs time.
    AsRead,
}

/// A statement that consumes a query's rows and commits. Its `Display` form describes it in plans.
#[async_trait]
pub trait TableWrite: Debug + Display + Send + Sync + 'static {
    /// The operator's name in physical plans.
    fn name(&self) -> &'static str;

    /// The names of the counts that it returns.
    fn counts(&self) -> &'static [&'static str] {
        &["count"]
    }

    /// The order in which rows must reach it.
    fn row_order(&self) -> RowOrder;

    /// Consumes every partition of the input, commits, and returns the counts.
    async fn run(
        self: Arc<Self>,
        input: Vec<SendableRecordBatchStream>,
        context: Arc<TaskContext>,
        metrics: ExecutionPlanMetricsSet,
    ) -> Result<Vec<u64>>;
}

fn counts_schema(write: &dyn TableWrite) -> SchemaRef {
    let fields = write.counts().iter().map(|name| Field::new(*name, DataType::UInt64, false));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// A plan that gives the rows of `input` to `write`, and returns one row of counts. Run it through
/// [`physical_plan`](crate::physical_plan).
pub fn plan_write(write: impl TableWrite, input: LogicalPlan) -> Result<LogicalPlan> {
    let schema = Arc::new(DFSchema::try_from(counts_schema(&write))?);
    let node = WriteNode { write: Arc::new(write), input, schema };
    Ok(LogicalPlan::Extension(Extension { node: Arc::new(node) }))
}

#[derive(Debug, Clone)]
pub(crate) struct WriteNode {
    write: Arc<dyn TableWrite>,
    input: LogicalPlan,
    schema: DFSchemaRef,
}

impl WriteNode {
    pub fn reads_in_order(&self) -> bool {
        match self.write.row_order() {
            RowOrder::Any => false,
            RowOrder::AsSorted => source_order::is_row_by_row(&self.input),
            RowOrder::AsRead => true,
        }
    }
}

impl PartialEq for WriteNode {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.write, &other.write) && self.input == other.input
    }
}

impl Eq for WriteNode {}

impl PartialOrd for WriteNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl Hash for WriteNode {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.input.hash(hasher);
    }
}

impl UserDefinedLogicalNodeCore for WriteNode {
    fn name(&self) -> &str {
        self.write.name().trim_end_matches("Exec")
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        // Saying "all" rather than "unknown" lets the optimizer prune columns further down.
        Some(vec![(0..self.input.schema().fields().len()).collect()])
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", UserDefinedLogicalNodeCore::name(self), self.write)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        let [input] = take_function_args(self.write.name(), inputs)?;
        Ok(Self { write: Arc::clone(&self.write), input, schema: Arc::clone(&self.schema) })
    }
}

pub(crate) struct WritePlanner;

#[async_trait]
impl ExtensionPlanner for WritePlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let (Some(node), [input]) = (node.as_any().downcast_ref::<WriteNode>(), inputs) else {
            return Ok(None);
        };
        Ok(Some(Arc::new(WriteExec::new(Arc::clone(&node.write), Arc::clone(input)))))
    }
}

#[derive(Debug)]
struct WriteExec {
    write: Arc<dyn TableWrite>,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl WriteExec {
    fn new(write: Arc<dyn TableWrite>, input: Arc<dyn ExecutionPlan>) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(counts_schema(&*write)),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self {
            write,
            input,
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }
}

impl DisplayAs for WriteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.write.name(), self.write)
    }
}

impl ExecutionPlan for WriteExec {
    fn name(&self) -> &str {
        self.write.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![self.write.row_order() != RowOrder::Any]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![self.write.row_order() == RowOrder::Any]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = take_function_args(self.name(), children)?;
        Ok(Arc::new(Self::new(Arc::clone(&self.write), input)))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let context = if self.write.row_order() == RowOrder::Any {
            context
        } else {
            source_order::in_source_order(&context)
        };
        let input = execute_stream_partitioned(Arc::clone(&self.input), Arc::clone(&context))?;
        let (write, schema, metrics) =
            (Arc::clone(&self.write), self.schema(), self.metrics.clone());
        let row = async move {
            let counts = Arc::clone(&write).run(input, context, metrics.clone()).await?;
            for (name, &count) in write.counts().iter().zip(&counts) {
                MetricBuilder::new(&metrics).counter(*name, 0).add(count as usize);
            }
            let counts = counts
                .into_iter()
                .map(|count| Arc::new(UInt64Array::from(vec![count])) as ArrayRef);
            Ok(RecordBatch::try_new(schema, counts.collect())?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::once(row))))
    }
}
