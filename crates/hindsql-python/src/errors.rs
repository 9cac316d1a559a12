//! An exception for each kind of error.

use hindsql::ErrorKind;
use pyo3::create_exception;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

create_exception!(hindsql, Error, PyException, "Any failure of hindsql's.");
create_exception!(
    hindsql,
    InvalidError,
    Error,
    "The statement or its input is at fault. Nothing was written."
);
create_exception!(
    hindsql,
    ReadOnlyError,
    Error,
    "The statement writes, and the database is read-only."
);
create_exception!(hindsql, ResourceError, Error, "The disk, the store, a server or memory failed.");
create_exception!(
    hindsql,
    UnreadableError,
    Error,
    "A table's files are damaged, or in a newer format."
);

pub(crate) fn raised(error: impl Into<hindsql::Error>) -> PyErr {
    let error = error.into();
    let raise = match error.kind() {
        ErrorKind::Invalid => InvalidError::new_err,
        ErrorKind::ReadOnly => ReadOnlyError::new_err,
        ErrorKind::Resources => ResourceError::new_err,
        ErrorKind::Unreadable => UnreadableError::new_err,
        _ => Error::new_err,
    };
    raise(error.to_string())
}

pub(crate) fn add_to(module: &Bound<PyModule>) -> PyResult<()> {
    let py = module.py();
    let all = [
        py.get_type::<Error>(),
        py.get_type::<InvalidError>(),
        py.get_type::<ReadOnlyError>(),
        py.get_type::<ResourceError>(),
        py.get_type::<UnreadableError>(),
    ];
    all.into_iter().try_for_each(|class| module.add(class.name()?, &class))
}
