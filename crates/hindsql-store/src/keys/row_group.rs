//! Stored rows, a row group at a time: the unit in which tasks share a table out.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{Field, SchemaRef};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;

use super::Derived;
use crate::{DataFile, FileReader, Group, RowId, Rows, Table, TableState, Zones};

/// One row group of one of a table's files. Its rows are numbered from 0, retired ones too.
#[derive(Debug, Clone)]
pub struct RowGroup {
    file: u32,
    reader: Arc<FileReader>,
    number: usize,
}

impl RowGroup {
    /// Those of the `wanted` files, in the order of their rows' ids.
    pub async fn all(
        (table, state): (&Table, &TableState),
        wanted: impl Fn(u32, &DataFile) -> bool,
    ) -> Result<Vec<Self>> {
        let files = (0_u32..).zip(&state.files).filter(|(position, file)| wanted(*position, file));
        let (positions, files): (Vec<_>, Vec<_>) =
            files.map(|(position, file)| (position, Arc::clone(file))).unzip();
        let readers = positions.into_iter().zip(FileReader::open_all(table, files).await?);
        let of_file = |(file, reader): (u32, Arc<FileReader>)| {
            let numbers = 0..reader.row_groups().len();
            numbers.map(move |number| Self { file, reader: Arc::clone(&reader), number })
        };
        Ok(readers.flat_map(of_file).collect())
    }

    /// That of its file.
    pub fn group(&self) -> Group {
        self.reader.file().group()
    }

    /// How many rows it stores.
    pub fn rows(&self) -> usize {
        self.reader.row_groups()[self.number].len()
    }

    /// Where one of them is in the table.
    pub fn row_id(&self, row: usize) -> RowId {
        RowId { file: self.file, row: self.reader.row_groups()[self.number].start + row as u32 }
    }

    /// A bit for each row, set if it is live; `None` if all are.
    pub fn live(&self) -> Option<BooleanBuffer> {
        self.reader.live_mask(self.number)
    }

    /// One zone: the bounds of a column in it.
    pub fn bounds(&self, column: &Field) -> Zones {
        let reader = &self.reader;
        let all = Zones::within_file((reader.file(), reader.footer()), &reader.zones(), column);
        let own = |bounds: ArrayRef| bounds.slice(self.number, 1);
        Zones { least: own(all.least), greatest: own(all.greatest), nulls: own(all.nulls) }
    }

    /// About how much memory `derived` reads of its whole file, if it is the first of it.
    pub(super) fn share_of_bytes(&self, derived: &Derived) -> usize {
        if self.number == 0 { self.reader.decoded_bytes(derived.inputs()) } else { 0 }
    }

    /// `derived` for every stored row; a retired one keeps its place.
    pub async fn evaluate(&self, derived: &Derived) -> Result<Vec<ArrayRef>> {
        let batch = self
            .reader
            .read(self.number, derived.inputs(), Rows::Stored, self.rows())
            .await?
            .next();
        let batch = batch.ok_or_else(|| internal_datafusion_err!("an empty row group"))??;
        derived.evaluate_live(&batch, self.live())
    }

    /// These `columns` of its live rows.
    pub async fn live_rows(&self, columns: &SchemaRef) -> Result<RecordBatch> {
        let batch = self.reader.read(self.number, columns, Rows::Live, self.rows()).await?.next();
        batch.ok_or_else(|| internal_datafusion_err!("an empty row group"))?
    }

    /// These `columns` of some of its rows, which ascend.
    pub async fn fetch(&self, columns: &SchemaRef, rows: &[u32]) -> Result<RecordBatch> {
        let first = self.row_id(0).row;
        let rows: Vec<_> = rows.iter().map(|row| first + row).collect();
        self.reader.fetch(self.number, columns, &rows).await
    }
}
