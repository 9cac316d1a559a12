//! One partition's way through its row groups.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::ScalarValue;
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::metrics::Count;
use hindsql_store::DynamicPruner;
use hindsql_store::memory::compacted;

use super::chunk::{Chunk, SharedFile};
use super::column::Column;
use super::conditions::Condition;
use super::window::Window;
use super::{Reading, RowGroup};

/// Conditions work on this many batches' rows at once, so that what is left of them makes one.
const BATCHES_A_WINDOW: usize = 4;
/// With fewer than one row in this many left, their text is copied, so as not to hold whole pages.
const SCATTERED: usize = 8;

pub(super) struct Cursor {
    reading: Arc<Reading>,
    groups: std::vec::IntoIter<RowGroup>,
    conditions: Vec<Condition>,
    pruner: Option<DynamicPruner>,
    batch_rows: usize,
    window_rows: usize,
    file: Option<(usize, SharedFile)>,
    columns: Vec<Column>,
    group_rows: usize,
    window: Window,
    /// How many of the window's wanted rows have been returned.
    returned: usize,
    scanned: Count,
}

impl Cursor {
    pub fn new(
        (reading, groups): (Arc<Reading>, Vec<RowGroup>),
        conditions: Vec<Condition>,
        pruner: Option<DynamicPruner>,
        batch_rows: usize,
        scanned: Count,
    ) -> Self {
        Self {
            window_rows: batch_rows * if conditions.is_empty() { 1 } else { BATCHES_A_WINDOW },
            reading,
            groups: groups.into_iter(),
            conditions,
            pruner,
            batch_rows,
            file: None,
            columns: Vec::new(),
            group_rows: 0,
            window: Window::default(),
            returned: 0,
            scanned,
        }
    }

    /// The share of the first window's rows that meet the conditions, taken to be above none.
    pub fn sample(mut self) -> Option<f64> {
        let group = self.groups.next()?;
        self.open(group).and_then(|()| self.next_window()).ok()?;
        Some((self.window.count() as f64).max(0.5) / self.window.rows.len().max(1) as f64)
    }

    fn open(&mut self, group: RowGroup) -> Result<()> {
        let (reading, number) = (&self.reading, group.file);
        let footer = &reading.files.footers[number];
        let may_match =
            |pruner: &_| reading.may_match(pruner, number, group.number..group.number + 1)[0];
        if !self.pruner.as_mut().and_then(DynamicPruner::current).is_none_or(may_match) {
            self.scanned.add(footer.rows_in(group.number));
            return Ok(());
        }
        let file = match self.file.take() {
            Some((open, file)) if open == number => file,
            _ => Arc::new(footer.path.open().map_err(|cause| footer.failed(cause.into()))?),
        };
        let column = |&column: &usize| {
            let data_type = reading.table.field(column).data_type();
            Ok(match reading.files.place_of(column, number) {
                Some(column) => {
                    let (file, footer) = (Arc::clone(&file), Arc::clone(footer));
                    let chunk = Chunk { file, footer, group: group.number, column };
                    Column::stored(chunk, data_type.clone(), self.window_rows)
                }
                None => Column::Constant(match reading.of_path(column) {
                    Some(values) => ScalarValue::try_from_array(values, number)?,
                    None => ScalarValue::try_from(data_type)?,
                }),
            })
        };
        self.columns = reading.columns.iter().map(column).collect::<Result<_>>()?;
        (self.file, self.group_rows) = (Some((number, file)), footer.rows_in(group.number));
        (self.window, self.returned) = (Window::default(), 0);
        Condition::start_group(&mut self.conditions);
        Ok(())
    }

    fn next_window(&mut self) -> Result<()> {
        let start = self.window.rows.end;
        let rows = start..self.group_rows.min(start + self.window_rows);
        self.scanned.add(rows.len());
        (self.window, self.returned) = (Window { rows, wanted: None }, 0);
        for condition in &mut self.conditions {
            if self.window.count() > 0 {
                condition.apply(&mut self.window, &mut self.columns, self.group_rows - start)?;
            }
        }
        Ok(())
    }

    fn next_batch(&mut self) -> Result<RecordBatch> {
        if self.returned == self.window.count() {
            self.next_window()?;
        }
        let (window, output) = (&self.window, Arc::clone(&self.reading.output));
        let part = self.returned..window.count().min(self.returned + self.batch_rows);
        self.returned = part.end;
        if part.is_empty() {
            return Ok(RecordBatch::new_empty(output));
        }
        let returned = self.columns.iter_mut().take(output.fields().len());
        let columns = returned.map(|column| column.values(window, part.clone()));
        let columns: Vec<_> = columns.collect::<Result<_>>()?;
        let is_scattered = !columns.is_empty() && window.count() * SCATTERED < window.rows.len();
        let options = RecordBatchOptions::new().with_row_count(Some(part.len()));
        let batch = RecordBatch::try_new_with_options(output, columns, &options)?;
        if is_scattered { compacted(&batch) } else { Ok(batch) }
    }

    fn named(&self, cause: DataFusionError) -> DataFusionError {
        match &self.file {
            Some((number, _)) => self.reading.files.footers[*number].failed(cause),
            None => cause,
        }
    }
}

/// A window with no rows left gives an empty batch, so that the task can yield or be cancelled.
impl Iterator for Cursor {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.returned == self.window.count() && self.window.rows.end == self.group_rows {
            let group = self.groups.next()?;
            if let Err(cause) = self.open(group) {
                return Some(Err(cause));
            }
        }
        Some(self.next_batch().map_err(|cause| self.named(cause)))
    }
}
