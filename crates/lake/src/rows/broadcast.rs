//! Commercial breaks and airings, and the signals from which they are detected.

use chrono::{DateTime, TimeDelta, Utc};

use super::record::Video;

/// Ticks per second. The lists of [`Signal`] and [`Fingerprint`] have one value per tick.
pub const TICKS_PER_S: f64 = 10.0;

/// Time resolution of landmarks, in steps per tick.
pub const STEPS_PER_TICK: usize = 5;

crate::table! {
    /// Video and audio levels of up to one minute, at 10 values per second. A list is empty if its stream is absent.
    pub struct Signal in "signals" {
        /// Start, in seconds from the first displayed frame.
        pub start_s: f64,
        /// End, in seconds from the first displayed frame.
        pub end_s: f64,
        /// Peak brightness of the darkest frame, excluding corners, from 0 to 255. Black frames are below 24.
        pub highlight: Vec<i32>,
        /// Mean brightness, from 0 to 255.
        pub brightness: Vec<i32>,
        /// Mean spread between a pixel's color channels, from 0 to 255.
        pub saturation: Vec<i32>,
        /// Mean change in pixel brightness since the previous value, in quarter levels.
        pub motion: Vec<i32>,
        /// Audio level in dBFS, with a minimum of -90.
        pub loudness: Vec<i32>,
        /// Level of the quietest 20 ms, in dBFS.
        pub quietest: Vec<i32>,
        /// Fraction of the audio power below 120 Hz, in decibels.
        pub bass: Vec<i32>,
        /// Fraction of the audio power above 4 kHz, in decibels.
        pub treble: Vec<i32>,
        /// Persistence of spectral peaks over 0.1 s, in percent; high for music.
        pub tonality: Vec<i32>,
        /// Ad-Net's advertising logit, in hundredths; empty unless the job's detector is an Ad-Net.
        pub adnet_odds: Vec<i32>,
        /// Ad-Net's most probable category, as an index into the checkpoint's category list.
        pub adnet_category: Vec<i32>,
    }
}

crate::table! {
    /// Video and audio hashes of up to one minute.
    pub struct Fingerprint in "fingerprints" {
        /// Start, in seconds from the first displayed frame.
        pub start_s: f64,
        /// End, in seconds from the first displayed frame.
        pub end_s: f64,
        /// Frame layout hashes, 10 per second; 0 for a blank frame, and empty without a video stream.
        pub picture: Vec<i32>,
        /// Spectral change hashes, 10 per second; 0 for silence, and empty without an audio stream.
        pub sound: Vec<i32>,
        /// Audio onsets: the time in units of 20 ms in the high 32 bits, and the hash at that time in the low 32 bits.
        pub landmarks: Vec<i64>,
    }
}

crate::table! {
    /// A commercial break. A break that continues into the channel's next file has one row, under the first file.
    pub struct Break in "breaks" {
        /// Start, in seconds from the first displayed frame.
        pub start_s: f64,
        /// End, in seconds from the first displayed frame; exceeds the file's duration if the break continues.
        pub end_s: f64,
        /// Detector confidence.
        pub score: f32,
        /// The recorded channel, if known.
        pub channel: Option<String>,
        /// Wall-clock start of the break, if known.
        pub started_at: Option<DateTime<Utc>>,
        /// Wall-clock end of the break, if known.
        pub ended_at: Option<DateTime<Utc>>,
    }
}

crate::table! {
    /// One advert in a break, or several that could not be separated. Spots partition each break within each file.
    pub struct BreakSpot in "break_spots" {
        /// Start, in seconds from the first displayed frame.
        pub start_s: f64,
        /// End, in seconds from the first displayed frame.
        pub end_s: f64,
        /// Zero-based index of its break in the file.
        pub break_number: i32,
        /// Detector confidence that this is advertising.
        pub score: f32,
        /// Confidence of the boundary at its start; 1 for the first spot of a break.
        pub boundary_score: f32,
        /// Product category, if classified.
        pub category: Option<String>,
        /// Confidence of the category; 0 if there is none.
        pub category_score: f32,
    }
}

crate::table! {
    /// One airing of a spot. An airing that continues into the channel's next file has one row, under the first file.
    pub struct Airing in "airings" {
        /// Start, in seconds from the first displayed frame.
        pub start_s: f64,
        /// End, in seconds from the first displayed frame; exceeds the file's duration if the airing continues.
        pub end_s: f64,
        /// The path relative to `--spots` for a known spot; otherwise a stable ID.
        pub spot_id: String,
        /// Whether the spot was given with `--spots`.
        pub known: bool,
        /// `full`, `truncated`, `cut_down`, `other_sound` or `other_picture`.
        pub version: String,
        /// Combined video and audio match score against the spot.
        pub score: f32,
        /// Start of the match within the spot, in seconds.
        pub spot_start_s: f64,
        /// End of the match within the spot, in seconds.
        pub spot_end_s: f64,
        /// Fraction of the spot's duration that aired.
        pub coverage: f32,
        /// Fraction of the aired frames that match the spot; null if either has no video.
        pub picture_match: Option<f32>,
        /// Fraction of the aired audio that matches the spot; null if either has no audio.
        pub sound_match: Option<f32>,
        /// The recorded channel, if known.
        pub channel: Option<String>,
        /// Wall-clock start of the airing, if known.
        pub started_at: Option<DateTime<Utc>>,
        /// Wall-clock end of the airing, if known.
        pub ended_at: Option<DateTime<Utc>>,
    }
}

crate::table! {
    /// A reference spot: given with `--spots`, or discovered as a repeat inside breaks.
    pub struct Spot in "spots" {
        /// The path relative to `--spots` for a known spot; otherwise a stable ID.
        pub spot_id: String,
        /// Whether the spot was given with `--spots`.
        pub known: bool,
        /// Duration in seconds.
        pub duration_s: f64,
        /// Identifies the file and settings from which a known spot was fingerprinted; otherwise empty.
        pub source: String,
        /// Number of framings (crops and letterboxes) in `picture`.
        pub framings: i32,
        /// As in `fingerprints`, concatenated over the framings.
        pub picture: Vec<i32>,
        /// As in `fingerprints`.
        pub sound: Vec<i32>,
        /// As in `fingerprints`.
        pub landmarks: Vec<i64>,
    }
}

/// Returns `start` plus `seconds`, or `None` if `start` is unknown.
pub fn offset_timestamp(start: Option<DateTime<Utc>>, seconds: f64) -> Option<DateTime<Utc>> {
    start?.checked_add_signed(TimeDelta::microseconds((seconds * 1e6).round() as i64))
}

impl Break {
    /// Sets the channel and the wall-clock times from `video`.
    pub fn with_channel_times(self, video: &Video) -> Self {
        let [started_at, ended_at] =
            [self.start_s, self.end_s].map(|seconds| offset_timestamp(video.recorded_at, seconds));
        Self { channel: video.channel.clone(), started_at, ended_at, ..self }
    }

    /// Merges `spots` into one break per `break_number`, with the duration-weighted mean score.
    pub fn from_spots(spots: &[BreakSpot]) -> Vec<Self> {
        let merge_spots = |spots: &[BreakSpot]| {
            let (start_s, end_s) = (spots[0].start_s, spots[spots.len() - 1].end_s);
            let weighted_score_sum: f64 =
                spots.iter().map(|spot| f64::from(spot.score) * (spot.end_s - spot.start_s)).sum();
            Self { start_s, end_s, score: (weighted_score_sum / (end_s - start_s)).min(1.0) as f32, ..Self::default() }
        };
        spots.chunk_by(|left, right| left.break_number == right.break_number).map(merge_spots).collect()
    }
}
