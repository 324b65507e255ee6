//! Runs blocking work, such as storage requests, concurrently.
//!
//! Each call has its own thread pool, so it neither occupies a compute pool nor waits for another caller's requests.

use anyhow::{Context, Result};
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

/// Also bounds the memory of a commit, in which each thread may buffer a row group.
const IO_THREAD_COUNT: usize = 8;

/// Calls [`map_on_threads`] with the default thread count for storage requests.
pub fn map_concurrently<T: Send, U: Send>(
    items: impl IntoIterator<Item = T>,
    function: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    map_on_threads(IO_THREAD_COUNT, items, function)
}

/// Applies `function` to `items` on at most `max_thread_count` threads, and returns the results in input order.
///
/// After an error, the remaining items are skipped. A caller on a rayon thread must not hold a lock, because that
/// thread runs other tasks of its own pool while it waits.
pub fn map_on_threads<T: Send, U: Send>(
    max_thread_count: usize,
    items: impl IntoIterator<Item = T>,
    function: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let items = Vec::from_iter(items);
    let thread_count = max_thread_count.min(items.len());
    if thread_count <= 1 {
        return items.into_iter().map(function).collect();
    }
    let pool = ThreadPoolBuilder::new().num_threads(thread_count).thread_name(|index| format!("io-{index}")).build();
    // One task per item, so that a slow request does not delay the items after it.
    pool.with_context(|| format!("cannot start {thread_count} I/O threads"))?
        .install(|| items.into_par_iter().with_max_len(1).map(&function).collect())
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use anyhow::ensure;

    use super::*;

    #[test]
    fn items_run_concurrently_and_results_keep_input_order() {
        let barrier = Barrier::new(IO_THREAD_COUNT);
        let results = map_concurrently(0..IO_THREAD_COUNT, |index| {
            barrier.wait();
            map_concurrently([index, index + 1], |value| Ok(2 * value))
        });
        assert_eq!(results.unwrap(), Vec::from_iter((0..IO_THREAD_COUNT).map(|index| [2 * index, 2 * index + 2])));
    }

    #[test]
    fn error_of_one_item_is_returned() {
        let result = map_concurrently(0..100, |index| {
            ensure!(index != 37, "item {index} failed");
            Ok(())
        });
        assert_eq!(result.unwrap_err().to_string(), "item 37 failed");
    }
}
