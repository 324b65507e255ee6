//! Fallible lazy initialization, so that an unused stage loads nothing.

use std::sync::OnceLock;

use anyhow::{Result, anyhow};

/// A cell that is initialized at most once. A failure is cached too, and returned to every caller.
pub struct FallibleOnceLock<T>(OnceLock<Result<T>>);

impl<T> Default for FallibleOnceLock<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> FallibleOnceLock<T> {
    /// Creates an empty cell.
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// Returns the value, calling `load` on first use.
    pub fn get_or_try_init(&self, load: impl FnOnce() -> Result<T>) -> Result<&T> {
        self.0.get_or_init(load).as_ref().map_err(|error| anyhow!("{error:#}"))
    }
}
