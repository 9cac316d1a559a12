//! Taking another library's table.

use std::sync::Arc;

use hindsql::arrow::array::{NullArray, RecordBatch};
use hindsql::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use hindsql::datafusion::error::DataFusionError;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3_arrow::PyTable;

use crate::errors::raised;

pub(crate) fn import(frame: &Bound<PyAny>) -> PyResult<(Vec<RecordBatch>, SchemaRef)> {
    let (py, class) = (frame.py(), frame.get_type());
    if !frame.hasattr("__arrow_c_stream__")? {
        return Err(PyTypeError::new_err(format!(
            "expected a Polars, pandas or Arrow table, not {}",
            class.name()?
        )));
    }
    if !class.module()?.to_cow()?.starts_with("polars.dataframe") {
        return Ok(frame.extract::<PyTable>()?.into_inner());
    }
    // Polars gives a column of untyped NULLs a buffer, which Arrow refuses. It travels as booleans.
    let (polars, untyped) = (py.import("polars")?, PyDict::new(py));
    for item in frame.getattr("schema")?.call_method0("items")?.try_iter()? {
        let (name, own): (String, Bound<PyAny>) = item?.extract()?;
        if own.eq(polars.getattr("Null")?)? {
            untyped.set_item(name, polars.getattr("Boolean")?)?;
        }
    }
    let (batches, schema) =
        frame.call_method1("cast", (&untyped,))?.extract::<PyTable>()?.into_inner();
    let restored = |field: &Arc<Field>| match untyped.contains(field.name())? {
        true => Ok(Arc::new(Field::new(field.name(), DataType::Null, true))),
        false => Ok(Arc::clone(field)),
    };
    let schema =
        Arc::new(Schema::new(schema.fields().iter().map(restored).collect::<PyResult<Vec<_>>>()?));
    let restored = |batch: RecordBatch| {
        let columns =
            batch.columns().iter().zip(schema.fields()).map(|(column, field)| {
                match field.data_type() {
                    DataType::Null => Arc::new(NullArray::new(column.len())),
                    _ => Arc::clone(column),
                }
            });
        RecordBatch::try_new(Arc::clone(&schema), columns.collect())
            .map_err(|cause| raised(DataFusionError::from(cause)))
    };
    Ok((batches.into_iter().map(restored).collect::<PyResult<_>>()?, schema))
}
