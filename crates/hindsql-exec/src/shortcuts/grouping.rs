//! The first half of a grouping, for keys that a [`Numbering`] takes. The aggregates are DataFusion's,
//! and so is the second half, which merges any group that comes out both before and after a hand-over.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use hindsql_store::memory::compacted_array;

use super::numbering::{Numbering, is_suitable};
use super::{Batches, Room, Shortcut, Start, Step, in_batches};
use crate::{Expression, Plan, stretches};

pub(super) fn start(node: &Plan) -> Option<Start> {
    let aggregate = stretches::partial_grouping(node)?;
    let (keys, schema) = (aggregate.group_expr().input_exprs(), node.schema());
    let types: Vec<_> =
        schema.fields()[..keys.len()].iter().map(|key| key.data_type().clone()).collect();
    let (calls, filters) = (aggregate.aggr_expr().to_vec(), aggregate.filter_expr().to_vec());
    let is_usual = |call: &Arc<AggregateFunctionExpr>| {
        call.order_bys().is_empty() && call.groups_accumulator_supported()
    };
    if !(types.iter().all(is_suitable) && calls.iter().all(is_usual)) {
        return None;
    }
    Some(Arc::new(move |room| {
        let start = |(call, filter): (&Arc<AggregateFunctionExpr>, &Option<Expression>)| {
            let states = call.create_groups_accumulator()?;
            Ok(Aggregate { arguments: call.expressions(), filter: filter.clone(), states })
        };
        Ok(Box::new(Grouping {
            numbering: Numbering::new(&types[0], &types[1..]),
            found: vec![Vec::new(); keys.len()],
            count: 0,
            keys: keys.clone(),
            aggregates: calls.iter().zip(&filters).map(start).collect::<Result<_>>()?,
            schema: Arc::clone(&schema),
            room,
        }))
    }))
}

struct Aggregate {
    arguments: Vec<Expression>,
    filter: Option<Expression>,
    states: Box<dyn GroupsAccumulator>,
}

struct Grouping {
    keys: Vec<Expression>,
    numbering: Numbering,
    /// For each part of the key, its values in the `count` groups so far.
    found: Vec<Vec<ArrayRef>>,
    count: usize,
    aggregates: Vec<Aggregate>,
    schema: SchemaRef,
    room: Room,
}

impl Grouping {
    fn note_new_groups(&mut self, keys: &[ArrayRef], groups: &[usize]) -> Result<()> {
        let mut firsts = Vec::with_capacity(self.numbering.count() - self.count);
        for (row, &group) in (0_u32..).zip(groups) {
            if group == self.count + firsts.len() {
                firsts.push(row);
            }
        }
        self.count += firsts.len();
        let firsts = UInt32Array::from(firsts);
        for (found, values) in self.found.iter_mut().zip(keys) {
            found.push(compacted_array(&take(values, &firsts, None)?));
        }
        Ok(())
    }
}

impl Shortcut for Grouping {
    fn push(&mut self, rows: RecordBatch) -> Result<Step> {
        let keys = evaluate_expressions_to_arrays(&self.keys, &rows)?;
        let Some(groups) = self.numbering.number(&keys)? else {
            return Ok(Step::HandOver(vec![rows]));
        };
        if self.numbering.count() > self.count {
            self.note_new_groups(&keys, &groups)?;
        }
        let mut bytes = self.numbering.bytes() + self.count * keys.len() * size_of::<u64>();
        for Aggregate { arguments, filter, states } in &mut self.aggregates {
            let arguments = evaluate_expressions_to_arrays(&*arguments, &rows)?;
            let passes = evaluate_expressions_to_arrays(&*filter, &rows)?.pop();
            let passes = passes.as_ref().map(|passes| passes.as_boolean());
            states.update_batch(&arguments, &groups, passes, self.count)?;
            bytes += states.size();
        }
        Ok(match self.room.memory.try_resize(bytes) {
            Ok(()) => Step::nothing_yet(),
            Err(_) => Step::HandOver(Vec::new()),
        })
    }

    fn finish(mut self: Box<Self>) -> Result<Batches> {
        if self.count == 0 {
            return Ok(Box::new(std::iter::empty()));
        }
        let mut columns = Vec::new();
        for pieces in &self.found {
            columns
                .push(concat(&pieces.iter().map(|piece| piece as &dyn Array).collect::<Vec<_>>())?);
        }
        for aggregate in &mut self.aggregates {
            columns.extend(aggregate.states.state(EmitTo::All)?);
        }
        Ok(in_batches(RecordBatch::try_new(self.schema, columns)?, self.room.batch_rows))
    }
}
