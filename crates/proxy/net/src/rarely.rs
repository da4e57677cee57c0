//! Keeps what few requests need out of the code that all of them run.

use futures::future::LocalBoxFuture;

/// Makes and boxes a future, away from the caller.
///
/// With `Box::pin`, the future would be built in the caller's stack frame, and its code would be inlined there. Every
/// request would then pay for both in misses of the processor's caches.
#[cold]
#[inline(never)]
pub fn rarely<'a, F: Future + 'a>(make: impl FnOnce() -> F) -> LocalBoxFuture<'a, F::Output> {
    Box::pin(make())
}
