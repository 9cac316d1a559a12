//! Handing a plan's steps to threads, each as soon as those before it have ended.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use hindsql_selector::{Node, Plan};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::error::{Error, Result};
use crate::{Outcome, Status};

struct Board {
    ready: BinaryHeap<Reverse<usize>>,
    /// For each step, how many of those before it have not ended.
    waiting: Vec<usize>,
    /// For each step, why it cannot run.
    obstacles: Vec<Option<Arc<str>>>,
    /// Why none can.
    stop: Option<Arc<str>>,
    outcomes: Vec<Outcome>,
}

/// Calls `work` once for each step: with an obstacle if it is only to be reported as skipped.
pub(super) fn run(
    plan: &Plan,
    threads: usize,
    fails_fast: bool,
    stop: Option<&str>,
    work: impl Fn(&Node, Option<&str>) -> Outcome + Sync,
) -> Result<Vec<Outcome>> {
    let steps = &plan.steps;
    let mut followers = vec![Vec::new(); steps.len()];
    for (position, step) in steps.iter().enumerate() {
        step.after.iter().for_each(|&before| followers[before].push(position));
    }
    let board = Mutex::new(Board {
        ready: (0..steps.len())
            .filter(|&position| steps[position].after.is_empty())
            .map(Reverse)
            .collect(),
        waiting: steps.iter().map(|step| step.after.len()).collect(),
        obstacles: vec![None; steps.len()],
        stop: stop.map(Arc::from),
        outcomes: Vec::with_capacity(steps.len()),
    });
    let changed = Condvar::new();
    let worker = || {
        let mut board = board.lock();
        while board.outcomes.len() < steps.len() {
            let Some(Reverse(position)) = board.ready.pop() else {
                changed.wait(&mut board);
                continue;
            };
            let (node, obstacle) =
                (steps[position].node, board.obstacles[position].take().or(board.stop.clone()));
            // The others would wait for ever on a thread that had died.
            let attempt = || catch_unwind(AssertUnwindSafe(|| work(node, obstacle.as_deref())));
            let outcome = MutexGuard::unlocked(&mut board, attempt).unwrap_or_else(|_| Outcome {
                status: Status::Error,
                message: "internal error".to_owned(),
                ..Outcome::begin(node)
            });
            let failure = outcome.status.is_failure().then(|| {
                obstacle.unwrap_or_else(|| format!("{} did not succeed", outcome.name).into())
            });
            if fails_fast && board.stop.is_none() {
                board.stop =
                    failure.as_ref().map(|cause| format!("{cause}, and --fail-fast is set").into());
            }
            let is_forgiven =
                outcome.status == Status::Error && node.setting("on_error") == "continue";
            let failure = failure.filter(|_| !is_forgiven);
            for &next in &followers[position] {
                board.obstacles[next] = board.obstacles[next].take().or(failure.clone());
                board.waiting[next] -= 1;
                if board.waiting[next] == 0 {
                    board.ready.push(Reverse(next));
                }
            }
            board.outcomes.push(outcome);
            changed.notify_all();
        }
    };
    std::thread::scope(|scope| {
        (1..=threads.min(steps.len())).try_for_each(|number| {
            let thread = std::thread::Builder::new()
                .name(format!("Thread-{number}"))
                .stack_size(hindsql::STACK_BYTES);
            thread.spawn_scoped(scope, worker).map(drop)
        })
    })
    .map_err(|cause| Error::new(format!("cannot start {threads} threads: {cause}")))?;
    Ok(board.into_inner().outcomes)
}
