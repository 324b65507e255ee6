//! Synthetic clips whose frames encode their index and whose audio is synchronized with them, and a lake of one.

use std::path::Path;
use std::process::Command;

use adscope::corpus::FileVersion;
use adscope::lake::rows::{Break, Video, VideoRows};

use crate::eval::write_lake;
use crate::media::run_ffmpeg;
use crate::support::create_adscope_command;

/// Horizontal bands per frame. They encode `1000 * clip_index + frame_index` in binary.
pub const BAND_COUNT: usize = 12;
/// A clip's tone has a frequency of `BASE_FREQUENCY_HZ * (clip_index + 2)`. It alternates between 0.2 s on and 0.2 s
/// off.
pub const BASE_FREQUENCY_HZ: usize = 200;

/// Writes a clip. `size` is `WIDTH:HEIGHT`, and `output_arguments` are FFmpeg options that end with the file name.
pub fn write_clip(
    directory: &Path,
    clip_index: usize,
    duration_s: u32,
    (size, fps): (&str, u32),
    amplitude: f64,
    output_arguments: &str,
) {
    let luma_expression = format!("16+219*mod(floor((N+{clip_index}000)/pow(2,Y)),2)");
    let video_source = format!("color=s=2x{BAND_COUNT}:r={fps}:d={duration_s},geq='{luma_expression}':128:128");
    let audio_source = format!(
        "aevalsrc='{amplitude}*lt(mod(t,0.4),0.2)*sin(2*PI*t*{})':d={duration_s}",
        BASE_FREQUENCY_HZ * (clip_index + 2)
    );
    let input_arguments =
        format!("-f lavfi -i {video_source},scale={size}:flags=neighbor,setsar=1 -f lavfi -i {audio_source}");
    run_ffmpeg(directory, &format!("{input_arguments} {output_arguments}"));
}

/// Writes `directory/lake` with one recording, `name`. Each of `breaks` is `(start_s, end_s, score)`.
pub fn write_recording_lake(directory: &Path, name: &str, duration_s: f64, breaks: &[(f64, f64, f32)]) {
    let path = directory.join(name);
    let version = FileVersion::from(&walkdir::metadata(&path).unwrap());
    let video = Video {
        uri: path.display().to_string(),
        status: "ok".into(),
        duration_s,
        width: 320,
        size_bytes: version.size as i64,
        modified_at: Some(version.modified),
        content_hash: blake3::hash(&std::fs::read(path).unwrap()).to_string(),
        ..Video::default()
    };
    let breaks = breaks.iter().map(|&(start_s, end_s, score)| Break { start_s, end_s, score, ..Break::default() });
    write_lake(
        &directory.join("lake"),
        &[(name, VideoRows { video, breaks: breaks.collect(), ..VideoRows::default() })],
    );
}

/// Writes `inventory` and `viewer` to `directory`, and returns the command that applies them to `video`.
pub fn build_replace_command(directory: &Path, video: &str, inventory: &str, viewer: &str) -> Command {
    std::fs::write(directory.join("spots.csv"), inventory).unwrap();
    std::fs::write(directory.join("viewer.toml"), viewer).unwrap();
    let mut command = create_adscope_command();
    command.current_dir(directory).args(["replace", video]);
    command.args("--lake lake --inventory spots.csv --viewer viewer.toml".split(' '));
    command
}
