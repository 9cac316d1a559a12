//! Hearing Ctrl-C while every thread is busy.
//!
//! A runtime hears signals and keeps time only between tasks, and one step of a statement can take
//! seconds. So the process's first thread, which has nothing else to do, keeps a runtime for those
//! alone. A signal that either runtime hears reaches the listeners of both.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, RemoteHandle};
use tokio::runtime::{Builder, Handle};
use tokio::signal::ctrl_c;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{sleep, timeout};

/// As shells report a process that SIGINT has ended.
pub(crate) const INTERRUPTED: u8 = 130;
/// A command that ends sooner never pays for the second runtime. A signal waits for it.
const QUICK: Duration = Duration::from_millis(50);
/// How long an interrupted statement has to stop before another way out is offered.
const GRACE: Duration = Duration::from_secs(1);
/// How long it then has to remove its files.
const CLEANING: Duration = Duration::from_mins(1);
const TICK: Duration = Duration::from_millis(10);

/// Runs small tasks on the thread that no statement can hold up.
pub(crate) struct Watcher(UnboundedSender<BoxFuture<'static, ()>>);

/// Runs `command` on a thread with room for deep SQL, and watches from this one. `None` if it panics.
pub(crate) fn watch<T: Send + 'static>(
    command: impl FnOnce(&Watcher) -> T + Send + 'static,
) -> io::Result<Option<T>> {
    let ((sender, mut tasks), (running, ended)) = (unbounded_channel(), mpsc::channel::<()>());
    let thread = std::thread::Builder::new().stack_size(hindsql::STACK_BYTES).spawn(move || {
        let _running = running;
        command(&Watcher(sender))
    })?;
    // The command has begun, so a watcher that cannot start must not fail it.
    if ended.recv_timeout(QUICK) == Err(RecvTimeoutError::Timeout)
        && let Ok(runtime) = Builder::new_current_thread().enable_all().build()
    {
        runtime.block_on(async {
            while let Some(task) = tasks.recv().await {
                tokio::spawn(task);
            }
        });
    }
    Ok(thread.join().ok())
}

impl Watcher {
    /// Dropping the handle cancels `task`.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> RemoteHandle<()> {
        let (task, handle) = task.remote_handle();
        self.0.send(task.boxed()).ok();
        handle
    }

    /// Runs `work`, or gives `None` after Ctrl-C, once what it had written has been removed.
    /// Another Ctrl-C ends the process.
    pub async fn until_interrupted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let pressed = ctrl_c().map(|heard| heard.is_ok()).shared();
        self.spawn(pressed.clone().then(exit_if_slow)).forget();
        tokio::select! {
            // So that the handler is in place before anything is written.
            biased;
            true = pressed => {}
            outcome = work => return Some(outcome),
        }
        while Handle::current().metrics().num_alive_tasks() > 0 {
            std::thread::sleep(TICK);
        }
        None
    }
}

async fn exit_if_slow(is_interrupted: bool) {
    if is_interrupted {
        let offer = "still stopping; Ctrl-C again leaves its files for a later vacuum";
        tokio::select! {
            _ = ctrl_c() => {}
            _ = timeout(GRACE + CLEANING, way_out(offer)) => {}
        }
        std::process::exit(INTERRUPTED.into());
    }
}

/// Prints `offer` once a statement has had time to stop, and ends at the next Ctrl-C.
pub(crate) async fn way_out(offer: &str) {
    sleep(GRACE).await;
    eprintln!("{offer}");
    ctrl_c().await.ok();
}
