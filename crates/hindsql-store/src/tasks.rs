//! Spreading work over the cores.

use std::sync::Arc;
use std::task::Poll;

use datafusion::common::runtime::{JoinSet, SpawnedTask};
use datafusion::error::{DataFusionError, Result};
use parking_lot::Mutex;

/// Starts `future` as a task of its own, which dropping the result cancels.
pub fn spawn<T: Send + 'static>(
    future: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let task = SpawnedTask::spawn(future);
    async { task.join().await.map_err(|cause| DataFusionError::ExecutionJoin(Box::new(cause)))? }
}

/// Lets other tasks run, and an idle core take this one.
///
/// A task that another has woken, as a join's build does, waits on the waker's core until the waker
/// gives way. Tokio's own `yield_now` would then leave this task waiting in its turn.
pub async fn give_way() {
    let mut has_waited = false;
    std::future::poll_fn(|task| match std::mem::replace(&mut has_waited, true) {
        true => Poll::Ready(()),
        false => {
            task.waker().wake_by_ref();
            Poll::Pending
        }
    })
    .await;
}

/// Runs each future as its own task and returns their results in order. The first failure
/// cancels the rest, as does dropping the returned future.
pub async fn in_parallel<T, F>(futures: Vec<F>) -> Result<Vec<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let mut tasks = JoinSet::new();
    for (position, future) in futures.into_iter().enumerate() {
        tasks.spawn(async move { future.await.map(|result| (position, result)) });
    }
    let mut results = Vec::new();
    while let Some(joined) = tasks.join_next().await {
        results.push(joined.map_err(|cause| DataFusionError::ExecutionJoin(Box::new(cause)))??);
    }
    results.sort_unstable_by_key(|(position, _)| *position);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

/// Items that workers take one at a time. Clones share them.
#[derive(Debug)]
pub struct WorkQueue<T>(Arc<Mutex<std::vec::IntoIter<T>>>);

impl<T> WorkQueue<T> {
    /// A queue that hands out `items` in order.
    pub fn new(items: Vec<T>) -> Self {
        Self(Arc::new(Mutex::new(items.into_iter())))
    }

    /// The next item that no worker has taken.
    pub fn take(&self) -> Option<T> {
        self.0.lock().next()
    }
}

impl<T> Clone for WorkQueue<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// Applies `work` to every item on at most `workers` tasks, and returns the results in order.
pub async fn map_in_parallel<I, T, F>(
    items: Vec<I>,
    workers: usize,
    work: impl Fn(I) -> F + Send + Sync + 'static,
) -> Result<Vec<T>>
where
    I: Send + 'static,
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send,
{
    let workers = workers.clamp(1, items.len().max(1));
    let queue = WorkQueue::new(items.into_iter().enumerate().collect());
    let work = Arc::new(work);
    let worker = |_| {
        let (queue, work) = (queue.clone(), Arc::clone(&work));
        async move {
            let mut done = Vec::new();
            while let Some((position, item)) = queue.take() {
                done.push((position, work(item).await?));
            }
            Ok(done)
        }
    };
    let done = in_parallel((0..workers).map(worker).collect()).await?;
    let mut done: Vec<_> = done.into_iter().flatten().collect();
    done.sort_unstable_by_key(|(position, _)| *position);
    Ok(done.into_iter().map(|(_, result)| result).collect())
}
