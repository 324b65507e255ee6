//! Shot boundary detection.

use tempfile::TempDir;

use super::*;

/// Two dissimilar, slowly moving sources, `[a]` and `[b]`, of 3 s at 25 fps.
const SOURCE_FILTERS: &str = "mandelbrot=s=320x180:r=25,trim=end_frame=1,loop=74:1,setpts=N/25/TB,format=yuv420p,\
    scroll=h=0.001[a];testsrc2=s=320x180:r=25:d=3,format=yuv420p[b]";

/// Returns the boundaries in the video that the filter `graph` produces from [`SOURCE_FILTERS`].
fn detect_boundaries(graph: &str) -> Vec<(f64, String)> {
    let directory = TempDir::new().unwrap();
    run_ffmpeg(
        directory.path(),
        &format!("-filter_complex {SOURCE_FILTERS};{graph} -preset ultrafast -pix_fmt yuv420p shots.mp4"),
    );
    let DecodedMedia { summary, images, .. } = decode_file(&directory.path().join("shots.mp4"));
    for shot in &summary.shots {
        assert!(images.iter().any(|image| (shot.start_s..shot.end_s).contains(&image.time_s)), "{shot:?}");
    }
    summary.shots.into_iter().skip(1).map(|shot| (shot.start_s, shot.transition.name().into())).collect()
}

#[test]
fn closely_spaced_hard_cuts_are_frame_accurate() {
    let graph = "[a]split[first][last];[first]trim=end_frame=33[x];[b]trim=end_frame=6[y];[last]vflip,negate[z];\
        [x][y][z]concat=3";
    assert_eq!(detect_boundaries(graph), [(1.32, "cut".into()), (1.56, "cut".into())]);
}

#[test]
fn fade_or_dissolve_yields_one_boundary_near_its_midpoint() {
    let build_fade_filter =
        |color: &str| format!("[a]fade=out:st=2.5:d=0.46:c={color}[x];[b]fade=in:d=0.5:c={color}[y];[x][y]concat");
    for (graph, middle_s, expected_transition) in [
        (build_fade_filter("black"), 3.0, "fade"),
        (build_fade_filter("white"), 3.0, "fade"),
        ("[a][b]xfade=duration=1:offset=2".into(), 2.5, "dissolve"),
    ] {
        let boundaries = detect_boundaries(&graph);
        let [(time_s, transition)] = &boundaries[..] else { panic!("{boundaries:?}") };
        assert!((time_s - middle_s).abs() < 0.2 && transition == expected_transition, "{boundaries:?}");
    }
}

#[test]
fn flash_or_fast_motion_yields_no_boundary() {
    assert_eq!(detect_boundaries("[a]nullsink;[b]eq=brightness=0.7:enable='between(n,30,31)+eq(n,50)'"), []);
    assert_eq!(detect_boundaries("[b]nullsink;[a]scale=960:180,crop=320:180:'clip((t-1)*560,0,560)':0"), []);
}
