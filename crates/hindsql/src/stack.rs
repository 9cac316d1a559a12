//! Room for recursion. Syntax trees and plans are walked recursively, and the caller's thread may
//! have a stack of only 2 MB.

use std::future::poll_fn;

use futures::future::BoxFuture;

/// Enough for the deepest SQL that the parser accepts. Only the part that is used takes memory.
const NEEDED_BYTES: usize = 200 << 20;

/// The stack that a thread needs for this crate never to have to make another.
pub const STACK_BYTES: usize = 256 << 20;

pub(crate) fn with_room<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(NEEDED_BYTES, STACK_BYTES, work)
}

/// A public function returns this rather than being `async`: the body of an `async fn`, with all that it
/// awaits, is compiled again in every crate that calls it, and ours would be the whole engine.
pub(crate) fn polled_with_room<'a, T>(
    work: impl Future<Output = T> + Send + 'a,
) -> BoxFuture<'a, T> {
    let mut work = Box::pin(work);
    Box::pin(poll_fn(move |context| with_room(|| work.as_mut().poll(context))))
}
