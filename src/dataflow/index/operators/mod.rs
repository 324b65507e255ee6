//! The operators of the indexing dataflow, each as an extension trait on its input stream.

mod commit;
mod deduplicate;
mod evaluate;
mod executor;
mod schedule;
mod stages;
mod staging;

pub use commit::{CommitEpochs, SharedWriter};
pub use deduplicate::{ContentIndex, FindCopies};
pub use evaluate::{Evaluate, SharedScore, score_stored_videos};
pub use executor::Executor;
pub use schedule::ScheduleTasks;
pub use stages::{AnalyzeVideos, ExtractFeatures, HashFiles, LoadFeatures};
pub use staging::StageRows;
