//! Running a partial aggregate on one stretch of its input after another.
//!
//! DataFusion keeps every group until its input ends. When a group's rows lie together, as an order's
//! lines do, that gains nothing and makes the table far larger than the cache. So a second stretch is
//! twice as long as the first: if that leaves no fewer groups a row, all are that short, and otherwise
//! the next is the rest. The final aggregate merges whatever comes out twice.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputOrderMode, PlanProperties,
    replace_children_if_necessary,
};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use crate::{Expression, Plan};

const FIRST_ROWS: usize = 1 << 15;
/// Past so many groups a row, DataFusion stops grouping of its own accord.
const HOPELESS: f64 = 0.8;
/// Length pays if twice the rows leave at most this share of the groups a row.
const WORTH_LENGTH: f64 = 0.9;

/// For each partition, how many rows the next stretch may have, and the input if it has paused.
type Pauses = Mutex<HashMap<usize, (usize, Option<SendableRecordBatchStream>)>>;

/// `node`, if it is the first half of a plain grouping of rows in no order.
pub(crate) fn partial_grouping(node: &Plan) -> Option<&AggregateExec> {
    node.downcast_ref::<AggregateExec>().filter(|aggregate| {
        *aggregate.mode() == AggregateMode::Partial
            && *aggregate.input_order_mode() == InputOrderMode::Linear
            && aggregate.limit_options().is_none()
            && aggregate.group_expr().is_single()
            && !aggregate.group_expr().is_empty()
    })
}

/// `node`, run in stretches if it is such a grouping.
pub(crate) fn in_stretches(node: Plan) -> Result<Transformed<Plan>> {
    let Some(aggregate) = partial_grouping(&node) else { return Ok(Transformed::no(node)) };
    let pauses = Arc::default();
    let end = |input, is_above| {
        Arc::new(StretchExec { input, is_above, pauses: Arc::clone(&pauses) }) as Plan
    };
    let below = end(Arc::clone(aggregate.input()), false);
    Ok(Transformed::yes(end(replace_children_if_necessary(node, vec![below])?, true)))
}

/// The one below an aggregate ends each stretch, and the one above starts the aggregate again.
#[derive(Clone)]
struct StretchExec {
    input: Plan,
    is_above: bool,
    pauses: Arc<Pauses>,
}

#[derive(Clone, Copy)]
enum Pace {
    First,
    Second { groups_in_first: usize },
    Short,
    Rest,
}

impl Pace {
    fn rows(self) -> usize {
        match self {
            Self::First => FIRST_ROWS,
            Self::Second { .. } | Self::Short => 2 * FIRST_ROWS,
            Self::Rest => usize::MAX,
        }
    }

    fn after(self, groups: usize) -> Self {
        match self {
            _ if groups as f64 > HOPELESS * self.rows() as f64 => Self::Rest,
            Self::First => Self::Second { groups_in_first: groups },
            Self::Second { groups_in_first }
                if groups as f64 <= WORTH_LENGTH * 2.0 * groups_in_first as f64 =>
            {
                Self::Rest
            }
            _ => Self::Short,
        }
    }
}

impl StretchExec {
    fn one_stretch(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (rows, paused) = self.pauses.lock().remove(&partition).unwrap_or((usize::MAX, None));
        let input = paused.map_or_else(|| self.input.execute(partition, context), Ok)?;
        let step = move |(mut input, left, pauses): (
            SendableRecordBatchStream,
            usize,
            Arc<Pauses>,
        )| async move {
            if left == 0 {
                pauses.lock().insert(partition, (0, Some(input)));
                return Ok(None);
            }
            let Some(batch) = input.try_next().await? else { return Ok(None) };
            let left = left.saturating_sub(batch.num_rows());
            Ok(Some((batch, (input, left, pauses))))
        };
        let batches = stream::try_unfold((input, rows, Arc::clone(&self.pauses)), step);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.fuse())))
    }

    fn all_stretches(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.pauses.lock().insert(partition, (FIRST_ROWS, None));
        let first = self.input.execute(partition, Arc::clone(&context))?;
        let start = (self.clone(), context, first, Pace::First, 0);
        let batches = stream::try_unfold(
            start,
            move |(node, context, mut groups, mut pace, mut count)| async move {
                loop {
                    if let Some(batch) = groups.try_next().await? {
                        count += batch.num_rows();
                        return Ok(Some((batch, (node, context, groups, pace, count))));
                    }
                    (pace, count) = (pace.after(count), 0);
                    match node.pauses.lock().get_mut(&partition) {
                        Some((rows, Some(_))) => *rows = pace.rows(),
                        _ => return Ok(None),
                    }
                    groups = node.input.execute(partition, Arc::clone(&context))?;
                }
            },
        );
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.fuse())))
    }
}

impl fmt::Debug for StretchExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for StretchExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "StretchExec: {}", if self.is_above { "restart" } else { "pause" })
    }
}

impl ExecutionPlan for StretchExec {
    fn name(&self) -> &str {
        "StretchExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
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
        _: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        if self.is_above {
            self.all_stretches(partition, context)
        } else {
            self.one_stretch(partition, context)
        }
    }
}
