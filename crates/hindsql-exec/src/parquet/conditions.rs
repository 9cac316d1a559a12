//! What a row must meet to leave the scan, tried in the order that has so far discarded most cheaply.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::error::Result;
use hindsql_store::Filter;

use super::column::Column;
use super::window::Window;
use crate::keys::{KeySet, Tally};

#[derive(Debug, Clone)]
pub(super) enum Test {
    Filter(Arc<Filter>),
    Keys(Arc<KeySet>),
}

#[derive(Debug, Clone)]
pub(super) struct Condition {
    test: Test,
    /// Among the scan's columns.
    columns: Vec<usize>,
    tally: Tally,
    spent: Duration,
    /// For each code in this row group, the last being NULL's, whether it passes.
    by_code: Option<Vec<bool>>,
}

impl Condition {
    pub fn new(test: Test, columns: Vec<usize>) -> Self {
        Self { test, columns, tally: Tally::default(), spent: Duration::ZERO, by_code: None }
    }

    pub fn test(&self) -> &Test {
        &self.test
    }

    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    /// Readies `conditions` for another row group.
    pub fn start_group(conditions: &mut [Self]) {
        conditions.iter_mut().for_each(|condition| condition.by_code = None);
        let price = |each: &Self| each.spent.as_secs_f64() / (each.tally.discarded() + 1) as f64;
        conditions.sort_by(|a, b| price(a).total_cmp(&price(b)));
    }

    /// Narrows `window`, after whose start its row group has `rows_left` rows.
    pub fn apply(
        &mut self,
        window: &mut Window,
        columns: &mut [Column],
        rows_left: usize,
    ) -> Result<()> {
        if let Test::Keys(keys) = &self.test
            && !(keys.is_known() && self.tally.is_worth_going_on())
        {
            return Ok(());
        }
        let (started, before) = (Instant::now(), window.count());
        let expected = rows_left.saturating_mul(before) / window.rows.len();
        let mut coded = match self.columns[..] {
            [only] => columns[only].coded(window)?,
            _ => None,
        };
        if let Some((dictionary, _)) = &mut coded
            && self.by_code.is_none()
            && dictionary.length() * 2 <= expected
        {
            let dictionary = dictionary.values()?;
            let null = new_null_array(dictionary.data_type(), 1);
            let of_values = self.passes(vec![Arc::clone(dictionary)], dictionary.len())?;
            self.by_code = Some(of_values.iter().chain(&self.passes(vec![null], 1)?).collect());
        }
        match coded.zip(self.by_code.as_ref()) {
            Some(((_, codes), by_code)) => window.keep_codes(codes, by_code),
            None => {
                let values = self.columns.iter().map(|&at| columns[at].values(window, 0..before));
                let passes = self.passes(values.collect::<Result<_>>()?, before)?;
                window.keep(&passes);
            }
        }
        self.tally.add(before, window.count());
        self.spent += started.elapsed();
        Ok(())
    }

    fn passes(&self, values: Vec<ArrayRef>, rows: usize) -> Result<BooleanBuffer> {
        match &self.test {
            Test::Keys(keys) => keys.may_hold(&values[0]),
            Test::Filter(filter) => {
                let (schema, rows) = (Arc::clone(&filter.columns), Some(rows));
                let options = RecordBatchOptions::new().with_row_count(rows);
                filter.passes(&RecordBatch::try_new_with_options(schema, values, &options)?, None)
            }
        }
    }
}
