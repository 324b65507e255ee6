//! The lake: row types, Parquet, commits, and local or S3 storage.
//!
//! Data files are immutable and their names are never reused. Any process may write them through a [`Stager`]. The
//! single [`LakeWriter`] commits them by writing the next manifest, and a [`Snapshot`] reads the files of one manifest.
//!
//! ```no_run
//! use adscope_lake::{Address, Snapshot, rows::Shot};
//!
//! let snapshot = Snapshot::open(&Address::parse("lake")?)?;
//! for row in snapshot.scan::<Shot>() {
//!     let (video_id, shot) = row?;
//!     println!("{video_id} cuts at {}", shot.start_s);
//! }
//! # anyhow::Ok(())
//! ```

mod commit;
mod extras;
mod file;
mod layout;
mod liveness;
mod manifest;
mod options;
mod parallel;
pub mod rows;
mod snapshot;
mod stager;
pub mod storage;
pub mod table;
pub mod warehouse;

pub use commit::LakeWriter;
pub use extras::{ExtraValue, ExtraValues};
pub use manifest::{DataFile, LeaseHolder};
pub use options::LakeOptions;
pub use parallel::{map_concurrently, map_on_threads};
pub use snapshot::Snapshot;
pub use stager::{StagedChanges, Stager};
pub use storage::{Address, FileEntry, is_not_found};
