//! The Python package. It only converts: `hindsql.pyi` describes it, and `interop/` tests it.

mod errors;
mod frames;
mod parameters;
mod result;
mod values;
mod waiting;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use errors::raised;
use futures::TryStreamExt;
use hindsql::{Options, Output};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use result::Answer;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A session on a database. Threads may share it.
#[pyclass(frozen, module = "hindsql")]
struct Database(hindsql::Database);

#[pymethods]
impl Database {
    /// Runs the statements in `text` now, with `params` for its `?`s, and returns the last one's result.
    #[pyo3(signature = (text, params = None))]
    fn sql(&self, py: Python, text: &str, params: Option<Vec<Bound<PyAny>>>) -> PyResult<Answer> {
        let values = params.iter().flatten().map(|value| parameters::convert(value, 0));
        let query = self.0.sql(text).bind_all(values.collect::<PyResult<Vec<_>>>()?);
        waiting::wait_for(py, async {
            Ok(match query.execute().await? {
                Output::Rows(rows) => Answer {
                    schema: rows.schema(),
                    batches: rows.try_collect().await?,
                    rows_written: 0,
                },
                Output::Done(rows_written) => Answer::done(rows_written),
            })
        })
    }

    /// Lets queries read `frame` as `name`, without copying it, in place of any earlier one.
    fn register(&self, name: &str, frame: &Bound<PyAny>) -> PyResult<()> {
        let (batches, schema) = frames::import(frame)?;
        self.0.register_batches(name, schema, batches).map_err(raised)
    }

    /// Forgets a frame, and says whether there was one of that name.
    fn unregister(&self, name: &str) -> bool {
        self.0.unregister(name)
    }
}

/// Opens the database in a folder or at an s3:// URL, creating it if it is missing; or one in memory.
#[pyfunction]
#[pyo3(signature = (path = None, *, read_only = false, threads = None, memory_limit = None))]
fn connect(
    py: Python,
    path: Option<PathBuf>,
    read_only: bool,
    threads: Option<u16>,
    memory_limit: Option<&str>,
) -> PyResult<Database> {
    let memory_limit = memory_limit
        .map(str::parse::<bytesize::ByteSize>)
        .transpose()
        .map_err(PyValueError::new_err)?;
    let options = Options {
        threads: threads.and_then(|threads| NonZeroUsize::new(threads.into())),
        memory_limit: memory_limit.and_then(|size| usize::try_from(size.as_u64()).ok()),
    };
    let path = path.filter(|path| path.as_os_str() != ":memory:");
    if read_only && let Some(path) = &path {
        hindsql::Database::check_exists(path)?;
    }
    let database = py.detach(|| match path {
        Some(path) => hindsql::Database::open(path, options),
        None => hindsql::Database::in_memory(options),
    });
    let database = database.map_err(raised)?;
    Ok(Database(if read_only { database.read_only() } else { database }))
}

/// Runs the `hindsql` command on `sys.argv`, and returns its exit status.
#[pyfunction]
fn main(py: Python) -> PyResult<u8> {
    let (words, signal): (Vec<OsString>, _) =
        (py.import("sys")?.getattr("argv")?.extract()?, py.import("signal")?);
    // Python's own handler would only take note of Ctrl-C.
    signal.call_method1("signal", (signal.getattr("SIGINT")?, signal.getattr("SIG_DFL")?))?;
    let code = py.detach(|| hindsql_cli::main(words));
    Ok((0..=u8::MAX).find(|&number| ExitCode::from(number) == code).unwrap_or(1))
}

/// An embedded SQL engine for data that changes.
#[pymodule(name = "hindsql")]
fn package(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Database>()?;
    module.add_class::<Answer>()?;
    module.add_function(wrap_pyfunction!(connect, module)?)?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    errors::add_to(module)
}
