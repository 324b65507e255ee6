//! Multi-process jobs.

mod indexing;
mod peers;
mod process;
mod scripts;
