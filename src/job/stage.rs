//! The per-video processing stages and their dependencies.

use serde::{Deserialize, Serialize};

/// A per-video processing stage. Variants are in topological order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each stage is the job file's section of its name")]
pub enum Stage {
    Shots,
    Frames,
    Ocr,
    Speech,
    Features,
    Thumbnails,
    Signals,
    Scenes,
    Tags,
    Breaks,
}

use Stage::*;

impl Stage {
    /// Every stage, in order.
    pub const ALL: [Stage; 10] = [Shots, Frames, Ocr, Speech, Features, Thumbnails, Signals, Scenes, Tags, Breaks];

    /// The name of its section in the job file.
    pub fn name(self) -> &'static str {
        ["shots", "frames", "ocr", "speech", "features", "thumbnails", "signals", "scenes", "tags", "breaks"]
            [self as usize]
    }

    /// Returns whether the stage decodes the media file. The other stages use stored rows.
    pub fn requires_decoding(self) -> bool {
        self < Scenes
    }

    /// The stages whose rows it may read. A change to any of them makes this stage stale.
    pub fn inputs(self) -> &'static [Stage] {
        match self {
            Shots | Speech => &[],
            Frames | Ocr | Features | Thumbnails | Signals => &[Shots],
            Scenes => &[Shots, Frames, Ocr, Speech, Features],
            Tags => &[Shots, Frames, Ocr, Speech, Features, Scenes],
            Breaks => &[Shots, Frames, Ocr, Features, Signals],
        }
    }
}
