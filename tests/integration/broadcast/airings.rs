//! Airings in encoded video files, through the command line.

use adscope::lake::rows::Airing;
use serde_json::Value;

use super::footage::{Footage, build_index_command, read_rows};
use crate::support::CommandAssertions;

const NO_MODELS_JOB_TOML: &str = "[frames]\nenabled = false\n[breaks]\nenabled = false\n";

#[track_caller]
fn assert_airings(airings: &[(String, Airing)], expected: &[(&str, f64, f64, &str)]) {
    let is_expected =
        |((id, airing), (video, start_s, end_s, version)): (&(String, Airing), &(&str, f64, f64, &str))| {
            let error_s = (airing.start_s - start_s).abs().max((airing.end_s - end_s).abs());
            id == video && airing.version == *version && error_s <= 0.2
        };
    assert!(airings.len() == expected.len() && airings.iter().zip(expected).all(is_expected), "{airings:?}");
}

#[test]
fn spot_added_later_matches_transformed_video_without_decoding_on_any_process_count() {
    let directory = tempfile::tempdir().unwrap();
    let (directory, spot, program) =
        (directory.path(), Footage::generate_advert(1, 12), Footage::generate_program(2, 4));
    spot.write_file(&directory.join("spots/a.mkv"), "scale=320:180");
    let dubbed = Footage { samples: Footage::generate_advert(3, 12).samples, ..spot.clone() };
    let cut_down = Footage::concat(&[&spot.slice(0, 4), &spot.slice(8, 12)]);
    let cases = [
        ("crop.ts", &spot, "crop=iw*0.85:ih*0.85", 16.0, "full"),
        ("cut-down.ts", &cut_down, "null", 12.0, "cut_down"),
        ("dubbed.ts", &dubbed, "null", 16.0, "other_sound"),
        ("letterbox.ts", &spot, "pad=192:144:0:18", 16.0, "full"),
        ("logo.ts", &spot, "drawbox=150:6:36:18:white:fill", 16.0, "full"),
        ("small.ts", &spot, "scale=96:72,setsar=1,fps=30", 16.0, "full"),
        ("truncated.ts", &spot.slice(0, 8), "null", 12.0, "truncated"),
    ];
    for (name, aired_footage, filter, ..) in cases {
        Footage::concat(&[&program, aired_footage, &program]).write_file(&directory.join("tv").join(name), filter);
    }
    build_index_command(directory, "tv", "lake", NO_MODELS_JOB_TOML).assert_success();
    let summary: Value = serde_json::from_str(
        &build_index_command(directory, "tv", "lake", NO_MODELS_JOB_TOML).args(["--spots", "spots"]).assert_success(),
    )
    .unwrap();
    assert_eq!((&summary["decoded"], &summary["airings"]["searched"]), (&0.into(), &cases.len().into()));
    assert_airings(
        &read_rows(&directory.join("lake")),
        &cases.map(|(name, _, _, end_s, version)| (name, 4.0, end_s, version)),
    );

    let flags = ["--spots", "spots", "--processes", "3", "--workers", "2"];
    build_index_command(directory, "tv", "cluster-lake", NO_MODELS_JOB_TOML).args(flags).assert_success();
    assert_eq!(read_rows::<Airing>(&directory.join("cluster-lake")), read_rows(&directory.join("lake")));
}

#[test]
fn airing_across_two_files_is_listed_once_with_channel_and_time() {
    let directory = tempfile::tempdir().unwrap();
    let (directory, spot, program) =
        (directory.path(), Footage::generate_advert(1, 12), Footage::generate_program(2, 4));
    spot.write_file(&directory.join("spots/a.mkv"), "null");
    let timeline = Footage::concat(&[&program, &spot, &program]);
    timeline.slice(0, 9).write_file(&directory.join("tv/one_20260131_200000.ts"), "null");
    timeline.slice(9, 20).write_file(&directory.join("tv/one_20260131_200009.ts"), "null");
    let job = format!("{NO_MODELS_JOB_TOML}[corpus]\nname_pattern = '{{channel}}_%Y%m%d_%H%M%S'\n");
    build_index_command(directory, "tv", "lake", &job).args(["--spots", "spots"]).assert_success();
    let airings = read_rows::<Airing>(&directory.join("lake"));
    assert_airings(&airings, &[("one_20260131_200000.ts", 4.0, 16.0, "full")]);
    let Airing { channel, started_at, .. } = &airings[0].1;
    assert_eq!(
        (channel.as_deref(), started_at.unwrap().to_string().as_str()),
        (Some("one"), "2026-01-31 20:00:04 UTC")
    );
}
