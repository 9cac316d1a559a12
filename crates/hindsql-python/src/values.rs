//! A column as Python's values.

use hindsql::arrow::array::{Array, AsArray};
use hindsql::arrow::compute::{CastOptions, cast_with_options};
use hindsql::arrow::datatypes::{self as types, DataType, IntervalUnit, TimeUnit};
use hindsql::chrono::TimeDelta;
use hindsql::datafusion::error::DataFusionError;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList};

use crate::errors::raised;

type Objects<'py> = Vec<Bound<'py, PyAny>>;

/// `value` of each row that is not NULL.
fn each<'py, T: IntoPyObject<'py>>(
    py: Python<'py>,
    column: &dyn Array,
    value: impl Fn(usize) -> PyResult<T>,
) -> PyResult<Objects<'py>> {
    let object = |row| {
        if column.is_null(row) {
            Ok(py.None().into_bound(py))
        } else {
            value(row)?.into_bound_py_any(py)
        }
    };
    (0..column.len()).map(object).collect()
}

fn in_range<T>(time: Option<T>) -> PyResult<T> {
    time.ok_or_else(|| PyOverflowError::new_err("a time is out of Python's range"))
}

/// The type of each family that is converted.
fn widest(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        Dictionary(_, values) => widest(values),
        signed if signed.is_signed_integer() => Int64,
        unsigned if unsigned.is_unsigned_integer() => UInt64,
        float if float.is_floating() => Float64,
        Binary | LargeBinary | FixedSizeBinary(_) => BinaryView,
        Date64 => Date32,
        Time32(_) | Time64(_) => Time64(TimeUnit::Microsecond),
        Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.clone()),
        Duration(_) | Interval(_) => Interval(IntervalUnit::MonthDayNano),
        LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            List(item.clone())
        }
        other => other.clone(),
    }
}

pub(crate) fn objects<'py>(py: Python<'py>, column: &dyn Array) -> PyResult<Objects<'py>> {
    let strictly = CastOptions { safe: false, ..Default::default() };
    let column = cast_with_options(column, &widest(column.data_type()), &strictly)
        .map_err(|cause| raised(DataFusionError::from(cause)))?;
    let column = &*column;
    let span = |offsets: &[i32], row: usize| offsets[row] as usize..offsets[row + 1] as usize;
    match column.data_type() {
        DataType::Null => Ok(vec![py.None().into_bound(py); column.len()]),
        DataType::Boolean => each(py, column, |row| Ok(column.as_boolean().value(row))),
        DataType::Int64 => {
            each(py, column, |row| Ok(column.as_primitive::<types::Int64Type>().value(row)))
        }
        DataType::UInt64 => {
            each(py, column, |row| Ok(column.as_primitive::<types::UInt64Type>().value(row)))
        }
        DataType::Float64 => {
            each(py, column, |row| Ok(column.as_primitive::<types::Float64Type>().value(row)))
        }
        DataType::Utf8View => each(py, column, |row| Ok(column.as_string_view().value(row))),
        DataType::BinaryView => {
            each(py, column, |row| Ok(PyBytes::new(py, column.as_binary_view().value(row))))
        }
        DataType::Date32 => each(py, column, |row| {
            in_range(column.as_primitive::<types::Date32Type>().value_as_date(row))
        }),
        DataType::Time64(_) => each(py, column, |row| {
            in_range(column.as_primitive::<types::Time64MicrosecondType>().value_as_time(row))
        }),
        DataType::Timestamp(_, zone) => each(py, column, |row| {
            let time = in_range(
                column.as_primitive::<types::TimestampMicrosecondType>().value_as_datetime(row),
            )?;
            if zone.is_some() {
                time.and_utc().into_bound_py_any(py)
            } else {
                time.into_bound_py_any(py)
            }
        }),
        DataType::Interval(_) => each(py, column, |row| {
            let parts = column.as_primitive::<types::IntervalMonthDayNanoType>().value(row);
            let days = TimeDelta::try_days(i64::from(parts.months) * 30 + i64::from(parts.days));
            in_range(
                days.and_then(|days| days.checked_add(&TimeDelta::nanoseconds(parts.nanoseconds))),
            )
        }),
        DataType::List(_) => {
            let lists = column.as_list::<i32>();
            let (first, last) =
                (lists.value_offsets()[0] as usize, lists.value_offsets()[lists.len()] as usize);
            let items = objects(py, &lists.values().slice(first, last - first))?;
            each(py, column, |row| {
                PyList::new(py, span(lists.value_offsets(), row).map(|at| &items[at - first]))
            })
        }
        DataType::Map(..) => {
            let maps = column.as_map();
            let (keys, values) = (objects(py, maps.keys())?, objects(py, maps.values())?);
            each(py, column, |row| {
                dict(py, span(maps.value_offsets(), row).map(|at| (&keys[at], &values[at])))
            })
        }
        DataType::Struct(fields) => {
            let parts = column
                .as_struct()
                .columns()
                .iter()
                .map(|part| objects(py, part))
                .collect::<PyResult<Vec<_>>>()?;
            each(py, column, |row| {
                dict(py, fields.iter().zip(&parts).map(|(field, part)| (field.name(), &part[row])))
            })
        }
        other => {
            let class = if other.is_decimal() {
                py.import("decimal")?.getattr("Decimal")?
            } else {
                py.get_type::<pyo3::types::PyString>().into_any()
            };
            let texts = hindsql::text::formatter(column).map_err(raised)?;
            each(py, column, |row| class.call1((texts.value(row).to_string(),)))
        }
    }
}

fn dict<'a, 'py: 'a>(
    py: Python<'py>,
    items: impl Iterator<Item = (impl IntoPyObject<'py>, &'a Bound<'py, PyAny>)>,
) -> PyResult<Bound<'py, PyDict>> {
    pyo3::types::IntoPyDict::into_py_dict(items, py)
}
