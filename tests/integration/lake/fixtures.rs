//! Generated rows, runs and writer options that the lake tests share.

use std::time::Duration;

use adscope::lake::rows::{Frame, Scene, Shot, Tag, Video, VideoRows};
use adscope::lake::table::Row;
use adscope::lake::{Address, LakeOptions, LakeWriter};
use tempfile::TempDir;

pub const TABLES: &[&str] = &[Video::TABLE, Shot::TABLE, Frame::TABLE, Scene::TABLE, Tag::TABLE];

/// Returns a temporary directory and the address of a lake in it that does not exist yet.
pub fn create_temp_lake_address() -> (TempDir, Address) {
    let directory = TempDir::new().unwrap();
    let root = Address::from_path(&directory.path().join("lake")).unwrap();
    (directory, root)
}

/// Generates rows from `seed` that pass `check.py tables`, with `row_count` rows in each of [`TABLES`] except `videos`.
pub fn generate_video_rows(id: &str, seed: u64, row_count: usize) -> VideoRows {
    let mut random = fastrand::Rng::with_seed(seed);
    let length_s = seed as f64 + 1.0;
    let generate_spans = || (0..row_count as i32).map(|n| (n, f64::from(n) * length_s, f64::from(n + 1) * length_s));
    let mut create_frame = |(_, time_s, _)| {
        let vector: Vec<f32> = (0..64).map(|_| random.f32()).collect();
        let norm = vector.iter().map(|x| x * x).sum::<f32>().sqrt();
        Frame { time_s, embedding: vector.iter().map(|x| x / norm).collect(), ..Frame::default() }
    };
    let (uri, duration_s) = (format!("{id} {seed}"), row_count as f64 * length_s);
    VideoRows {
        video_id: id.into(),
        video: Video { uri, status: "ok".into(), duration_s, width: 64, ..Video::default() },
        shots: generate_spans().map(|(_, start_s, end_s)| Shot { start_s, end_s, ..Shot::default() }).collect(),
        frames: generate_spans().map(&mut create_frame).collect(),
        scenes: generate_spans()
            .map(|(scene, start_s, end_s)| Scene { scene, start_s, end_s, ..Scene::default() })
            .collect(),
        tags: (0..row_count as i32)
            .map(|scene| Tag { scene, label: format!("label {seed}"), ..Tag::default() })
            .collect(),
        ..VideoRows::default()
    }
}

/// Performs one run that replaces `videos` in [`TABLES`] and removes the videos in `removed_ids`.
pub fn commit_run(
    root: &Address,
    options: &LakeOptions,
    videos: &[VideoRows],
    removed_ids: &[&str],
) -> anyhow::Result<()> {
    let writer = LakeWriter::open_with_options(root, options.clone())?;
    let mut stager = writer.create_stager();
    videos.iter().try_for_each(|video| stager.replace_video(&video.video_id, video, TABLES))?;
    removed_ids.iter().try_for_each(|id| stager.remove_video(id))?;
    writer.finish(vec![stager.flush()?])
}

/// Options that retain no file outside the latest manifest.
pub fn create_zero_retention_options() -> LakeOptions {
    LakeOptions {
        run_retention: Duration::ZERO,
        replaced_file_retention: Duration::ZERO,
        intermediate_file_retention: Duration::ZERO,
        ..LakeOptions::default()
    }
}

/// Options that treat any other writer's lease as expired.
pub fn create_zero_timeout_options() -> LakeOptions {
    LakeOptions {
        lease_timeout: Duration::ZERO,
        heartbeat_interval: Duration::from_millis(5),
        ..create_zero_retention_options()
    }
}
