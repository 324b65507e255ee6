//! Fills a recording's breaks with spots selected for one viewer.
//!
//! [`plan_replacement`] selects the spots and [`render_video`] writes the video. Every frame and audio sample outside
//! a replaced break keeps its timestamp.

mod audio;
mod categories;
mod inventory;
mod loudness;
mod names;
mod planning;
mod pod;
mod recording;
mod relevance;
mod rendering;
mod selection;
mod viewer;

pub use categories::categorize_spots;
pub use inventory::{Inventory, InventorySpot, Targeting};
pub use planning::{
    BreakPlan, ExcludedSpot, ReplacementPlan, ReplacementRules, ScheduledSpot, plan_replacement, probe_spot_durations,
};
pub use recording::IndexedRecording;
pub use rendering::render_video;
pub use viewer::ViewerProfile;
