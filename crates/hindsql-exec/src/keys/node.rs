//! The node that fills key sets, or filters by one, as rows go by.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, apply_expression_roots,
};
use futures::{StreamExt, TryStreamExt, future, stream};

use super::{KeySet, Tally};
use crate::{Expression, Plan};

#[derive(Debug, Clone)]
pub(super) enum Role {
    Collect(Vec<(Expression, Arc<KeySet>)>),
    Filter(usize, Arc<KeySet>),
}

/// Its input starts when its first row is asked for, not before: DataFusion would start every build
/// side at once, before the keys of the joins above them were known.
#[derive(Debug)]
pub(super) struct KeysExec {
    input: Plan,
    role: Role,
}

impl KeysExec {
    pub fn new(input: Plan, role: Role) -> Self {
        Self { input, role }
    }
}

impl Role {
    fn collected(&self) -> &[(Expression, Arc<KeySet>)] {
        if let Self::Collect(sets) = self { sets } else { &[] }
    }

    fn pass(&self, rows: RecordBatch, tally: &mut Tally) -> Result<RecordBatch> {
        for (key, keys) in self.collected() {
            keys.add(key.evaluate(&rows)?.into_array(rows.num_rows())?);
        }
        match self {
            Self::Filter(column, keys) if keys.is_known() && tally.is_worth_going_on() => {
                let passes = BooleanArray::from(keys.may_hold(rows.column(*column))?);
                tally.add(passes.len(), passes.true_count());
                Ok(filter_record_batch(&rows, &passes)?)
            }
            _ => Ok(rows),
        }
    }
}

impl DisplayAs for KeysExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.role {
            Role::Filter(column, keys) => {
                write!(f, "KeysExec: {} in {keys}", self.schema().field(*column).name())
            }
            Role::Collect(sets) => {
                let sets: Vec<_> = sets.iter().map(|(key, keys)| format!("{keys}={key}")).collect();
                write!(f, "KeysExec: collect=[{}]", sets.join(", "))
            }
        }
    }
}

impl ExecutionPlan for KeysExec {
    fn name(&self) -> &str {
        "KeysExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let input = children.pop().unwrap_or_else(|| Arc::clone(&self.input));
        Ok(Arc::new(Self::new(input, self.role.clone())))
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.role.collected().iter().map(|(key, _)| key), f)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (input, role) = (Arc::clone(&self.input), self.role.clone());
        let rows = stream::once(async move { input.execute(partition, context) }).try_flatten();
        let step = move |(mut rows, role, mut tally): (
            stream::BoxStream<'static, _>,
            Role,
            Tally,
        )| async move {
            let Some(batch) = rows.try_next().await? else {
                return role
                    .collected()
                    .iter()
                    .try_for_each(|(_, keys)| keys.finish_part(partition))
                    .map(|()| None);
            };
            Ok(Some((role.pass(batch, &mut tally)?, (rows, role, tally))))
        };
        let passed = stream::try_unfold((rows.boxed(), role, Tally::default()), step);
        let passed = passed.try_filter(|batch| future::ready(batch.num_rows() > 0));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), passed.fuse())))
    }
}
