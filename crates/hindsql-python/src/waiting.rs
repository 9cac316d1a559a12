//! Running a statement on our own threads, while Python's can run and hear Ctrl-C.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::runtime::Runtime;

use crate::errors::{Error, raised};

const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

fn runtime() -> PyResult<&'static Runtime> {
    static OF_PROCESS: Mutex<Option<(u32, &Runtime)>> = Mutex::new(None);
    let mut known = OF_PROCESS.lock();
    // A forked child has none of its parent's threads.
    if let Some((_, runtime)) = known.filter(|(process, _)| *process == std::process::id()) {
        return Ok(runtime);
    }
    Ok(known.insert((std::process::id(), Box::leak(Box::new(hindsql_cli::runtime(None)?)))).1)
}

pub(crate) fn wait_for<T: Send + 'static>(
    py: Python,
    work: impl Future<Output = hindsql::Result<T>> + Send + 'static,
) -> PyResult<T> {
    let (sender, receiver) = channel();
    let task = runtime()?.spawn(async move { sender.send(work.await).is_ok() });
    py.detach(move || {
        loop {
            match receiver.recv_timeout(SIGNAL_INTERVAL) {
                Ok(outcome) => return outcome.map_err(raised),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::new_err(
                        "internal error: the statement ended with no result",
                    ));
                }
                Err(RecvTimeoutError::Timeout) => {
                    Python::attach(|py| py.check_signals()).inspect_err(|_| task.abort())?
                }
            }
        }
    })
}
