//! Timely and differential operators, and their wiring. No video logic lives here.

pub mod airings;
pub mod cluster;
pub mod collective;
pub mod eval;
pub mod index;
pub mod map_async;
pub mod thread_pool;
