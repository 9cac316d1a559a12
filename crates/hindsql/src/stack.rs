//! Room for recursion. Syntax trees and plans are walked recursively, and the caller's thread may
//! have a stack of only 2 MB.

use std::future::poll_fn;
use std::pin::pin;

/// Enough for the deepest SQL that the parser accepts. Only the part that is used takes memory.
const NEEDED_BYTES: usize = 200 << 20;

/// The stack that a thread needs for this crate never to have to make another.
pub const STACK_BYTES: usize = 256 << 20;

pub(crate) fn with_room<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(NEEDED_BYTES, STACK_BYTES, work)
}

pub(crate) async fn polled_with_room<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(Box::pin(work));
    poll_fn(|context| with_room(|| work.as_mut().poll(context))).await
}
