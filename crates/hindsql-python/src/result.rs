//! A statement's result, which can be read any number of times.

use hindsql::arrow::array::{ArrayRef, RecordBatch, StructArray};
use hindsql::arrow::datatypes::{Field, Schema, SchemaRef};
use hindsql::text;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};
use pyo3_arrow::ffi::{ArrayIterator, to_stream_pycapsule};

use crate::errors::raised;
use crate::values::objects;

const SHOWN_ROWS: usize = 20;
const SHOWN_CHARACTERS: usize = 100;

/// A statement's rows, in Arrow's memory.
#[pyclass(frozen, module = "hindsql", name = "Result")]
pub(crate) struct Answer {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
    /// How many rows the statement wrote or removed, if it returns none.
    #[pyo3(get)]
    pub rows_written: u64,
}

impl Answer {
    pub fn done(rows_written: u64) -> Self {
        Self { schema: Schema::empty().into(), batches: Vec::new(), rows_written }
    }

    /// The header and the first rows, as text.
    fn shown(&self) -> PyResult<Vec<Vec<String>>> {
        let mut rows = vec![self.columns()];
        for batch in &self.batches {
            let texts = batch
                .columns()
                .iter()
                .map(|column| text::formatter(column).map_err(raised))
                .collect::<PyResult<Vec<_>>>()?;
            let cut = |text: String| match text.char_indices().nth(SHOWN_CHARACTERS) {
                Some((end, _)) => format!("{}…", &text[..end]),
                None => text,
            };
            let row = |row| texts.iter().map(|column| cut(column.value(row).to_string())).collect();
            rows.extend((0..batch.num_rows()).take(SHOWN_ROWS + 1 - rows.len()).map(row));
        }
        Ok(rows)
    }

    fn summary(&self) -> String {
        let (count, verb) = if self.schema.fields().is_empty() {
            (self.rows_written, " written")
        } else {
            (self.__len__() as u64, "")
        };
        let shown = if self.__len__() > SHOWN_ROWS {
            format!(", {SHOWN_ROWS} shown")
        } else {
            String::new()
        };
        format!("{count} row{}{verb}{shown}", if count == 1 { "" } else { "s" })
    }
}

#[pymethods]
impl Answer {
    /// Their names.
    #[getter]
    fn columns(&self) -> Vec<String> {
        self.schema.fields().iter().map(|field| field.name().clone()).collect()
    }

    /// Every row, as a tuple.
    fn fetchall<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyTuple>>> {
        let mut rows = Vec::with_capacity(self.__len__());
        for batch in &self.batches {
            py.check_signals()?;
            let columns = batch
                .columns()
                .iter()
                .map(|column| objects(py, column))
                .collect::<PyResult<Vec<_>>>()?;
            for row in 0..batch.num_rows() {
                rows.push(PyTuple::new(py, columns.iter().map(|column| &column[row]))?);
            }
        }
        Ok(rows)
    }

    /// A `pyarrow.Table`.
    fn to_arrow<'py>(own: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        own.py().import("pyarrow")?.call_method1("table", (own,))
    }

    /// A `pandas.DataFrame`. It needs pyarrow.
    fn to_pandas<'py>(own: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        Self::to_arrow(own)?.call_method0("to_pandas")
    }

    /// A `polars.DataFrame`.
    fn to_polars<'py>(own: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        own.py().import("polars")?.call_method1("DataFrame", (own,))
    }

    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyCapsule>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let row = Field::new_struct("", self.schema.fields().clone(), false);
        let arrays = self
            .batches
            .clone()
            .into_iter()
            .map(|batch| Ok(std::sync::Arc::new(StructArray::from(batch)) as ArrayRef));
        Ok(to_stream_pycapsule(
            py,
            Box::new(ArrayIterator::new(arrays, row.into())),
            requested_schema,
        )?)
    }

    fn __len__(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    fn __repr__(&self) -> PyResult<String> {
        let rows = self.shown()?;
        let width = |at: usize| {
            rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0).min(SHOWN_CHARACTERS)
        };
        let cell = |(at, text): (usize, &String)| {
            format!("{:1$}", text.replace(char::is_control, " "), width(at))
        };
        let line = |row: &Vec<String>| {
            row.iter().enumerate().map(cell).collect::<Vec<_>>().join("  ").trim_end().to_owned()
                + "\n"
        };
        Ok(rows
            .iter()
            .filter(|row| !row.is_empty())
            .map(line)
            .chain([format!("({})", self.summary())])
            .collect())
    }

    fn _repr_html_(&self) -> PyResult<String> {
        let row = |(at, cells): (usize, &Vec<String>)| {
            let tag = if at == 0 { "th" } else { "td" };
            let cell = |text: &String| {
                format!(
                    "<{tag}>{}</{tag}>",
                    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
                )
            };
            format!("<tr>{}</tr>", cells.iter().map(cell).collect::<String>())
        };
        let rows: String = self.shown()?.iter().enumerate().map(row).collect();
        // The classes keep a notebook from typesetting what is between two dollar signs.
        Ok(format!(
            r#"<table class="tex2jax_ignore mathjax_ignore">{rows}</table><small>{}</small>"#,
            self.summary()
        ))
    }
}
