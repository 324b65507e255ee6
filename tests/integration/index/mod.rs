//! The indexing job: its logic with scripted work in this process, and the command with real decoders and models.

mod command;
mod corpora;
mod failures;
mod increments;
mod interruptions;
mod job_files;
mod operators;
mod scripted;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{CommandAssertions, create_adscope_command};

/// A job that runs no model.
const NO_MODELS: &str = "frames.enabled = false\nocr.enabled = false\nspeech.enabled = false\ntags.enabled = false\n";

/// A temporary directory with a corpus of small real clips and a job file.
struct CliFixture(TempDir);

impl CliFixture {
    /// Clips `0.mp4`, `1.mp4` and so on, which all differ. Each lasts two seconds and has a cut in the middle.
    fn with_clips(clip_count: usize, job: &str) -> Self {
        let fixture = Self(TempDir::new().unwrap());
        std::fs::create_dir(fixture.get_path("corpus")).unwrap();
        std::fs::write(fixture.get_path("job.toml"), job).unwrap();
        let filter_graph = "testsrc=s=128x96:r=10:d=1[a];smptebars=s=128x96:r=10:d=1[b];[a][b]concat";
        let mut ffmpeg = Command::new("ffmpeg");
        ffmpeg.args(["-v", "error", "-f", "lavfi", "-i", filter_graph]);
        let clips: Vec<_> =
            (0..clip_count).map(|clip_index| fixture.get_path(&format!("corpus/{clip_index}.mp4"))).collect();
        for (clip_index, clip) in clips.iter().enumerate() {
            ffmpeg
                .args(["-vf", &format!("hue=h={}", 7 * clip_index), "-preset", "ultrafast", "-pix_fmt", "yuv420p"])
                .arg(clip);
        }
        ffmpeg.assert_success();
        clips.iter().for_each(|clip| backdate_file(clip, 0));
        fixture
    }

    fn get_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `adscope` in the fixture's directory, with a temporary directory of its own.
    fn build_command(&self, args: &[&str]) -> Command {
        std::fs::create_dir_all(self.get_path("tmp")).unwrap();
        let mut command = create_adscope_command();
        command.current_dir(&self.0).env("TMPDIR", self.get_path("tmp")).args(args);
        command
    }

    fn build_index_command(&self, corpus: &str, lake: &str) -> Command {
        self.build_command(&["index", corpus, "--out", lake, "--job", "job.toml", "--workers", "1", "--json"])
    }
}

/// Sets an old modification time, so that no run waits for the quiet period of a new file.
fn backdate_file(file: &Path, seconds: u64) {
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_700_000_000 + seconds);
    std::fs::File::open(file).unwrap().set_modified(time).unwrap();
}

fn parse_json(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"))
}

/// Indexed, unchanged, removed and failed, from the output of `--json`.
fn parse_counts(text: &str) -> [u64; 4] {
    ["indexed", "unchanged", "removed", "failed"].map(|key| parse_json(text)[key].as_u64().unwrap())
}
