//! Synthetic video files with known ground truth, and the command that indexes them.

use std::f32::consts::TAU;
use std::path::Path;
use std::process::Command;

use adscope::lake::table::Row;
use adscope::lake::{Address, Snapshot};
use fastrand::Rng;

use crate::support::{CommandAssertions, create_adscope_command, get_repository_path};

const FPS: usize = 25;
const SAMPLE_RATE: usize = 16_000;
/// Frames are a grid of colors, which FFmpeg upscales with interpolation.
const GRID_SIZE: (usize, usize) = (8, 6);
const FRAME_BYTES: usize = 3 * GRID_SIZE.0 * GRID_SIZE.1;

#[derive(Clone, Default)]
pub struct Footage {
    pub frames: Vec<u8>,
    pub samples: Vec<f32>,
}

impl Footage {
    /// Generates saturated 2 s shots with high-pitched chords.
    pub fn generate_advert(seed: u64, duration_s: usize) -> Self {
        Self::new(seed, duration_s, 2, true)
    }

    /// Generates gray 4 s shots with low-pitched chords.
    pub fn generate_program(seed: u64, duration_s: usize) -> Self {
        Self::new(seed, duration_s, 4, false)
    }

    fn new(seed: u64, duration_s: usize, shot_s: usize, is_saturated: bool) -> Self {
        let (mut rng, mut footage) = (Rng::with_seed(seed), Self::default());
        while footage.frames.len() < duration_s * FPS * FRAME_BYTES {
            let mut generate_color =
                || if is_saturated { [rng.u8(..), rng.u8(..), rng.u8(..)] } else { [rng.u8(..); 3] };
            let [start_colors, end_colors] =
                [(); 2].map(|()| (0..FRAME_BYTES / 3).flat_map(|_| generate_color()).collect::<Vec<_>>());
            for drift in (0..shot_s * FPS).map(|frame| frame as f32 / 200.0) {
                footage.frames.extend(
                    start_colors
                        .iter()
                        .zip(&end_colors)
                        .map(|(&start, &end)| (f32::from(start) * (1.0 - drift) + f32::from(end) * drift) as u8),
                );
            }
        }
        while footage.samples.len() < duration_s * SAMPLE_RATE {
            let chord =
                [(); 4].map(|()| if is_saturated { 600.0 + 3000.0 * rng.f32() } else { 150.0 + 700.0 * rng.f32() });
            let note = (0..rng.usize(SAMPLE_RATE / 5..SAMPLE_RATE / 2))
                .map(|sample_index| sample_index as f32 / SAMPLE_RATE as f32)
                .map(|time_s| {
                    (chord.iter().map(|hertz| (TAU * hertz * time_s).sin()).sum::<f32>() + rng.f32() - 0.5)
                        * 0.15
                        * (-6.0 * time_s).exp()
                });
            footage.samples.extend(note);
        }
        footage.slice(0, duration_s)
    }

    pub fn slice(&self, start_s: usize, end_s: usize) -> Self {
        Self {
            frames: self.frames[start_s * FPS * FRAME_BYTES..end_s * FPS * FRAME_BYTES].into(),
            samples: self.samples[start_s * SAMPLE_RATE..end_s * SAMPLE_RATE].into(),
        }
    }

    pub fn concat(parts: &[&Self]) -> Self {
        Self {
            frames: parts.iter().flat_map(|part| part.frames.clone()).collect(),
            samples: parts.iter().flat_map(|part| part.samples.clone()).collect(),
        }
    }

    /// Scales the frames to 192x108, applies the FFmpeg `filter`, and encodes them to `file`.
    pub fn write_file(&self, file: &Path, filter: &str) {
        let raw_directory = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(raw_directory.path().join("v"), &self.frames).unwrap();
        std::fs::write(raw_directory.path().join("a"), bytemuck::cast_slice(&self.samples)).unwrap();
        let inputs = format!(
            "-f rawvideo -pix_fmt rgb24 -s {}x{} -r {FPS} -i v -f f32le -ar {SAMPLE_RATE} -i a",
            GRID_SIZE.0, GRID_SIZE.1
        );
        let outputs = format!("-vf scale=192:108,setsar=1,{filter} -c:v mpeg2video -q:v 5 -c:a mp2 -b:a 64k");
        let arguments = format!("-nostdin -v error {inputs} {outputs}");
        Command::new("ffmpeg").current_dir(&raw_directory).args(arguments.split(' ')).arg(file).assert_success();
    }
}

/// Builds `adscope index CORPUS --out LAKE` in `directory`, with `jobs/breaks.toml` and the sections in `overrides`.
pub fn build_index_command(directory: &Path, corpus: &str, lake: &str, overrides: &str) -> Command {
    let job = std::fs::read_to_string(get_repository_path("jobs/breaks.toml")).unwrap();
    let job = toml::Table::from_iter(
        [job.as_str(), overrides].into_iter().flat_map(|text| text.parse::<toml::Table>().unwrap()),
    );
    std::fs::write(directory.join("job.toml"), job.to_string()).unwrap();
    let mut command = create_adscope_command();
    command.current_dir(directory).args(["index", corpus, "--out", lake, "--job", "job.toml", "--json"]);
    command
}

/// Reads the rows of a table, sorted by video id.
pub fn read_rows<R: Row>(lake: &Path) -> Vec<(String, R)> {
    let mut rows: Vec<_> =
        Snapshot::open(&Address::from_path(lake).unwrap()).unwrap().scan().map(Result::unwrap).collect();
    rows.sort_by(|left: &(String, R), right| left.0.cmp(&right.0));
    rows
}
