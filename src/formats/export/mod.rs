//! Pure functions that format a video's rows for other programs.
//!
//! Video IDs and recognized text are escaped: they cannot leave the output directory, terminate a cue or open a tag.

pub mod comskip;
pub mod hls;
pub mod names;
pub mod subtitles;
pub mod taac;
mod time;
pub mod vmap;

#[cfg(test)]
mod tests;
