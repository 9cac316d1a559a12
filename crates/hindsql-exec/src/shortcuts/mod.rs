//! Quicker ways through the usual cases of a sort, a window and a grouping.
//!
//! A shortcut stands in the place of one of DataFusion's operators and keeps it at hand. When it meets
//! what it is not made for, such as more rows than memory holds, it *hands over*: the operator gets the rows
//! that have not been dealt with, and finishes the job. So no shortcut spills, or knows every type.
//!
//! ```text
//! input     a a b b b | c c c c c c c c ...     a window's partitions
//! shortcut  a a b b b                           c is too large to hold
//! operator              c c c c c c c c ...
//! ```
//!
//! Invariant: what the shortcut has returned, and then what the operator returns, is something that
//! the operator alone could have returned.

mod grouping;
mod numbering;
mod sort;
mod window;
mod window_calls;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, replace_children_if_necessary,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
pub use window_calls::SUM_OVERFLOWS;

use crate::{Expression, Plan, stretches};

type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// What a shortcut makes of one batch.
enum Step {
    Return(Batches),
    /// These rows, and then those still to come, are the operator's.
    HandOver(Vec<RecordBatch>),
}

impl Step {
    fn nothing_yet() -> Self {
        Self::Return(Box::new(std::iter::empty()))
    }
}

/// One partition's way through a shortcut.
trait Shortcut: Send {
    fn push(&mut self, rows: RecordBatch) -> Result<Step>;

    /// What is left to return, when the input has ended or has been handed over.
    fn finish(self: Box<Self>) -> Result<Batches>;
}

/// What a shortcut may use.
struct Room {
    memory: MemoryReservation,
    batch_rows: usize,
}

type Start = Arc<dyn Fn(Room) -> Result<Box<dyn Shortcut>> + Send + Sync>;

/// `rows` in batches of the usual size.
fn in_batches(rows: RecordBatch, batch_rows: usize) -> Batches {
    let count = rows.num_rows();
    let part = move |start| Ok(rows.slice(start, batch_rows.min(count - start)));
    Box::new((0..count).step_by(batch_rows).map(part))
}

/// No rule may run after this one, which hides the operators that it replaces.
pub(crate) fn add_shortcuts(plan: Plan, _: &ConfigOptions) -> Result<Plan> {
    let replace = |node: Plan| {
        let start = sort::start(&node).or_else(|| window::start(&node));
        let Some(start) = start.or_else(|| grouping::start(&node)) else {
            return stretches::in_stretches(node);
        };
        let input = Arc::clone(node.children()[0]);
        let handed = Arc::new(HandedExec {
            properties: Arc::clone(input.properties()),
            rows: Mutex::default(),
        });
        let operator = replace_children_if_necessary(node, vec![Arc::clone(&handed) as _])?;
        let whole = stretches::in_stretches(Arc::clone(&operator))?.data;
        let metrics = ExecutionPlanMetricsSet::new();
        Ok(Transformed::yes(Arc::new(ShortcutExec {
            input,
            start,
            operator,
            whole,
            handed,
            metrics,
        }) as _))
    };
    plan.transform_up(replace).data()
}

#[derive(Clone)]
struct ShortcutExec {
    input: Plan,
    start: Start,
    operator: Plan,
    /// The plan from `operator` down to `handed`, with anything that is wrapped around it.
    whole: Plan,
    handed: Arc<HandedExec>,
    metrics: ExecutionPlanMetricsSet,
}

/// One partition at work.
struct Run {
    node: ShortcutExec,
    partition: usize,
    context: Arc<TaskContext>,
    input: SendableRecordBatchStream,
    shortcut: Box<dyn Shortcut>,
    metrics: BaselineMetrics,
}

type Rows = BoxStream<'static, Result<RecordBatch>>;

fn counted(batches: Batches, metrics: &BaselineMetrics) -> Rows {
    let rows = metrics.output_rows().clone();
    stream::iter(batches).inspect_ok(move |batch| rows.add(batch.num_rows())).boxed()
}

impl Run {
    /// Some of the output, and the run if it goes on.
    async fn step(mut self) -> Result<(Rows, Option<Self>)> {
        let rows = self.input.try_next().await?;
        let time = self.metrics.elapsed_compute().clone();
        let _timer = time.timer();
        match rows.map(|rows| self.shortcut.push(rows)).transpose()? {
            None => Ok((counted(self.shortcut.finish()?, &self.metrics), None)),
            Some(Step::Return(batches)) => Ok((counted(batches, &self.metrics), Some(self))),
            Some(Step::HandOver(held)) => {
                let Self { node, partition, context, input, shortcut, metrics } = self;
                let (schema, rest) = (input.schema(), stream::iter(held).map(Ok).chain(input));
                let rest = Box::pin(RecordBatchStreamAdapter::new(schema, rest));
                node.handed.rows.lock().insert(partition, rest);
                let own = counted(shortcut.finish()?, &metrics);
                Ok((own.chain(node.whole.execute(partition, context)?).boxed(), None))
            }
        }
    }
}

impl fmt::Debug for ShortcutExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for ShortcutExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Shortcut to ")?;
        self.operator.fmt_as(format, f)
    }
}

impl ExecutionPlan for ShortcutExec {
    fn name(&self) -> &str {
        "ShortcutExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.operator.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let input = children.pop().unwrap_or_else(|| Arc::clone(&self.input));
        Ok(Arc::new(Self { input, ..Self::clone(&self) }))
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.operator.apply_expressions(f)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let mut all = self.operator.metrics().unwrap_or_default();
        self.metrics.clone_inner().iter().for_each(|metric| all.push(Arc::clone(metric)));
        Some(all)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let memory = MemoryConsumer::new(self.operator.name()).with_can_spill(true);
        let room = Room {
            memory: memory.register(context.memory_pool()),
            batch_rows: context.session_config().batch_size(),
        };
        let run = Run {
            node: self.clone(),
            partition,
            input: self.input.execute(partition, Arc::clone(&context))?,
            context,
            shortcut: (self.start)(room)?,
            metrics: BaselineMetrics::new(&self.metrics, partition),
        };
        let steps = stream::try_unfold(Some(run), |run: Option<Run>| async {
            match run {
                Some(run) => run.step().await.map(Some),
                None => Ok(None),
            }
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), steps.try_flatten().fuse())))
    }
}

/// The operator's input: the rows that each partition has handed over.
struct HandedExec {
    properties: Arc<PlanProperties>,
    rows: Mutex<HashMap<usize, SendableRecordBatchStream>>,
}

impl fmt::Debug for HandedExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for HandedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for HandedExec {
    fn name(&self) -> &str {
        "HandedExec"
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
        _: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let rows = self.rows.lock().remove(&partition);
        rows.ok_or_else(|| internal_datafusion_err!("no rows were handed over"))
    }
}
