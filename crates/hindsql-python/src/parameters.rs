//! Python's values as parameters.

use hindsql::Value;
use hindsql::chrono::{DateTime, Utc};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyByteArray, PyBytes, PyDate, PyDateTime, PyDelta, PyDict, PyFloat, PyInt, PyList,
    PyString, PyTime, PyTuple, PyTzInfo,
};

const MAX_DEPTH: usize = 32;

pub(crate) fn convert(value: &Bound<PyAny>, depth: usize) -> PyResult<Value> {
    if depth > MAX_DEPTH {
        return Err(PyValueError::new_err(format!(
            "a parameter is nested more than {MAX_DEPTH} deep"
        )));
    }
    let py = value.py();
    let is = |module: &str, class: &str| value.is_instance(&py.import(module)?.getattr(class)?);
    Ok(match () {
        () if value.is_none() => Value::Null,
        () if value.is_instance_of::<PyBool>() => Value::Boolean(value.extract()?),
        () if value.is_instance_of::<PyInt>() => Value::Integer(value.extract()?),
        () if value.is_instance_of::<PyFloat>() => Value::Float(value.extract()?),
        () if value.is_instance_of::<PyString>() => Value::Text(value.extract()?),
        () if value.is_instance_of::<PyBytes>() || value.is_instance_of::<PyByteArray>() => {
            Value::Bytes(value.extract()?)
        }
        () if value.is_instance_of::<PyDateTime>() => {
            match value.call_method0("utcoffset")?.is_none() {
                true => Value::Timestamp(value.extract()?),
                false => value
                    .call_method1("astimezone", (PyTzInfo::utc(py)?,))?
                    .extract::<DateTime<Utc>>()?
                    .into(),
            }
        }
        () if value.is_instance_of::<PyDate>() => Value::Date(value.extract()?),
        () if value.is_instance_of::<PyTime>() && value.getattr("tzinfo")?.is_none() => {
            Value::Time(value.extract()?)
        }
        () if value.is_instance_of::<PyDelta>() => Value::Interval(value.extract()?),
        () if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() => Value::List(
            value.try_iter()?.map(|item| convert(&item?, depth + 1)).collect::<PyResult<_>>()?,
        ),
        () if let Ok(fields) = value.cast::<PyDict>() => {
            let fields = fields
                .iter()
                .map(|(name, value)| Ok((name.extract()?, convert(&value, depth + 1)?)));
            Value::Struct(fields.collect::<PyResult<_>>()?)
        }
        () if is("decimal", "Decimal")? => {
            Value::Decimal(value.call_method1("__format__", ("f",))?.extract()?)
        }
        () if is("uuid", "UUID")? || is("pathlib", "PurePath")? => {
            Value::Text(value.str()?.extract()?)
        }
        // NumPy's numbers and arrays. Its times would come as bare integers.
        () if value
            .getattr("dtype")
            .and_then(|own| own.getattr("kind")?.extract())
            .is_ok_and(|kind| "biufU".contains::<char>(kind)) =>
        {
            convert(&value.call_method0("tolist")?, depth + 1)?
        }
        () => {
            return Err(PyTypeError::new_err(format!(
                "a {} cannot be a parameter",
                value.get_type().name()?
            )));
        }
    })
}
