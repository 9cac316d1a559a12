//! `argMax(value, by)` and `argMin`: the value in the row with the greatest or least `by`. Rows
//! where either is NULL are skipped, and of equal rows the first seen is kept.
//!
//! A group's best row is a pointer into the batches seen, so values of any type, tuples too, cost
//! nothing until they are gathered.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, new_null_array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{interleave, not, nullif, prep_null_mask_filter};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use hindsql_store::keys::Comparable;
use hindsql_store::memory::used_bytes;

/// Batches are dropped once they hold this many rows more than twice the groups.
const SPARE_ROWS: usize = 64 << 10;
/// The first chunk is one row of NULLs.
const NONE: (usize, usize) = (0, 0);

pub(crate) fn arg_extreme(is_greatest: bool) -> AggregateUDF {
    let (name, wanted, aliases) = if is_greatest {
        ("argmax", Ordering::Greater, ["arg_max", "max_by"])
    } else {
        ("argmin", Ordering::Less, ["arg_min", "min_by"])
    };
    let signature = Signature::any(2, Volatility::Immutable);
    AggregateUDF::from(ArgExtreme { name, wanted, signature }).with_aliases(aliases)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ArgExtreme {
    name: &'static str,
    wanted: Ordering,
    signature: Signature,
}

impl ArgExtreme {
    fn start(&self, call: &AccumulatorArgs) -> Result<Best> {
        let nulls: Vec<_> =
            call.expr_fields.iter().map(|field| new_null_array(field.data_type(), 1)).collect();
        Ok(Best {
            wanted: self.wanted,
            chunks: vec![Chunk::new(&nulls)?],
            rows: Vec::new(),
            held_rows: 0,
            held_bytes: 0,
        })
    }
}

impl AggregateUDFImpl for ArgExtreme {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let field = |(at, field): (usize, &FieldRef)| {
            Arc::new(Field::new(format!("{}[{at}]", call.name), field.data_type().clone(), true))
        };
        Ok(call.input_fields.iter().enumerate().map(field).collect())
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Best { rows: vec![NONE], ..self.start(&call)? }))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.start(&call)?))
    }
}

#[derive(Debug)]
struct Chunk {
    /// The values, and what they are ranked by.
    arrays: Vec<ArrayRef>,
    by: Comparable,
}

impl Chunk {
    fn new(arrays: &[ArrayRef]) -> Result<Self> {
        Ok(Self { arrays: arrays.to_vec(), by: Comparable::new(&arrays[1..])? })
    }
}

#[derive(Debug)]
struct Best {
    wanted: Ordering,
    chunks: Vec<Chunk>,
    /// For each group, a chunk and a row of it.
    rows: Vec<(usize, usize)>,
    held_rows: usize,
    held_bytes: usize,
}

impl Best {
    fn offer(
        &mut self,
        arrays: &[ArrayRef],
        group_of: impl Fn(usize) -> usize,
        filter: Option<&BooleanArray>,
    ) -> Result<()> {
        let counted = NullBuffer::union(
            arrays[0].logical_nulls().as_ref(),
            arrays[1].logical_nulls().as_ref(),
        );
        let own = self.hold(arrays)?;
        for row in 0..arrays[0].len() {
            if counted.as_ref().is_some_and(|counted| counted.is_null(row))
                || filter.is_some_and(|filter| filter.is_null(row) || !filter.value(row))
            {
                continue;
            }
            let best = &mut self.rows[group_of(row)];
            if *best == NONE
                || self.chunks[own].by.order(row, &self.chunks[best.0].by, best.1) == self.wanted
            {
                *best = (own, row);
            }
        }
        if self.held_rows > 2 * self.rows.len() + SPARE_ROWS {
            self.keep_only_best()
        } else {
            Ok(())
        }
    }

    fn hold(&mut self, arrays: &[ArrayRef]) -> Result<usize> {
        self.held_rows += arrays[0].len();
        self.held_bytes += used_bytes(arrays);
        self.chunks.push(Chunk::new(arrays)?);
        Ok(self.chunks.len() - 1)
    }

    fn gather(&self, rows: &[(usize, usize)]) -> Result<Vec<ArrayRef>> {
        let array = |at: usize| {
            let sources: Vec<&dyn Array> =
                self.chunks.iter().map(|chunk| &*chunk.arrays[at]).collect();
            Ok(interleave(&sources, rows)?)
        };
        (0..2).map(array).collect()
    }

    fn keep_only_best(&mut self) -> Result<()> {
        let best = self.gather(&self.rows)?;
        self.chunks.truncate(1);
        (self.held_rows, self.held_bytes) = (0, 0);
        let own = self.hold(&best)?;
        let held = self.rows.iter_mut().enumerate().filter(|(_, best)| **best != NONE);
        held.for_each(|(group, best)| *best = (own, group));
        Ok(())
    }

    fn emit(&mut self, groups: EmitTo) -> Result<Vec<ArrayRef>> {
        let rows = groups.take_needed(&mut self.rows);
        let arrays = self.gather(&rows)?;
        if self.held_rows > 2 * self.rows.len() {
            self.keep_only_best()?;
        }
        Ok(arrays)
    }

    fn bytes(&self) -> usize {
        self.held_bytes + self.rows.capacity() * size_of_val(&NONE)
    }
}

impl GroupsAccumulator for Best {
    fn update_batch(
        &mut self,
        arrays: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.rows.resize(count, NONE);
        self.offer(arrays, |row| groups[row], filter)
    }

    fn merge_batch(&mut self, arrays: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        GroupsAccumulator::update_batch(self, arrays, groups, None, count)
    }

    fn evaluate(&mut self, groups: EmitTo) -> Result<ArrayRef> {
        Ok(self.emit(groups)?.remove(0))
    }

    fn state(&mut self, groups: EmitTo) -> Result<Vec<ArrayRef>> {
        self.emit(groups)
    }

    fn convert_to_state(
        &self,
        arrays: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let Some(filter) = filter else { return Ok(arrays.to_vec()) };
        let passes =
            if filter.null_count() > 0 { prep_null_mask_filter(filter) } else { filter.clone() };
        Ok(vec![Arc::clone(&arrays[0]), nullif(&arrays[1], &not(&passes)?)?])
    }

    fn size(&self) -> usize {
        self.bytes()
    }
}

impl Accumulator for Best {
    fn update_batch(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        self.offer(arrays, |_| 0, None)?;
        self.keep_only_best()
    }

    fn merge_batch(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        Accumulator::update_batch(self, arrays)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(Accumulator::state(self)?.remove(0))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.gather(&self.rows)?.iter().map(|array| ScalarValue::try_from_array(array, 0)).collect()
    }

    fn size(&self) -> usize {
        self.bytes()
    }
}
