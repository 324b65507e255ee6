//! Extracts frames, text and speech from generated files with the real decoder and models.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use adscope::extract::Extractor;
use adscope::extract::scan::SplitPolicy;
use adscope::job::{Job, Stage};
use adscope::lake::rows::VideoRows;
use adscope::models::device::{DeviceChoice, Devices};

use super::{format_drawtext_filter, run_ffmpeg, synthesize_speech};
use crate::support::{CommandAssertions, create_adscope_command, get_installed_path};

fn create_extractor(worker_count: usize) -> Extractor {
    adscope::extract::scan::set_decoder_program(crate::media::get_decoder_path());
    let mut job = Job::default();
    job.ocr.detector = get_installed_path("site-packages/rapidocr/models").to_string_lossy().into();
    job.ocr.recogniser = job.ocr.detector.clone();
    Extractor::new(Arc::new(job), worker_count, Devices::find(DeviceChoice::Cpu).unwrap()).unwrap()
}

fn extract_rows(file: &Path, stages: &[Stage], worker_count: usize) -> VideoRows {
    run_extractor(&create_extractor(worker_count), file, stages)
}

fn run_extractor(extractor: &Extractor, file: &Path, stages: &[Stage]) -> VideoRows {
    let mut rows = VideoRows::default();
    extractor.extract_features(file, stages, &mut rows, &AtomicBool::new(false)).unwrap();
    rows
}

#[test]
fn ocr_yields_one_row_per_line_for_any_worker_count() {
    let directory = tempfile::tempdir().unwrap();
    let lines = [
        format_drawtext_filter("CHANNEL NINE", 24, "x=20:y=20"),
        format_drawtext_filter("Sliding offer", 30, "x=40+40*t:y=130"),
        format_drawtext_filter("Now only 19.99", 30, "x=200:y=290:enable='between(t,1.2,3.2)'"),
        format_drawtext_filter("Now only 79.99", 30, "x=200:y=290:enable='between(t,3.21,4.7)'"),
        format_drawtext_filter("明天见", 30, "x=260:y=290:enable='between(t,5.2,6.3)'"),
    ];
    let graph = format!("gradients=s=640x360:seed=1:c0=navy:c1=teal:d=6.5,{}", lines.join(","));
    run_ffmpeg(directory.path(), "", &graph, "-pix_fmt yuv420p -preset ultrafast offer.mp4");
    let rows = extract_rows(&directory.path().join("offer.mp4"), &[Stage::Frames, Stage::Ocr], 1);

    let expected = [
        ("CHANNEL NINE", 0.0, 6.5),
        ("Sliding offer", 0.0, 6.5),
        ("Now only 19.99", 1.2, 3.2),
        ("Now only 79.99", 3.2, 4.7),
        ("明天见", 5.2, 6.3),
    ];
    assert_eq!(rows.ocr.iter().map(|row| row.text.as_str()).collect::<Vec<_>>(), expected.map(|(text, ..)| text));
    for (row, (_, start_s, end_s)) in rows.ocr.iter().zip(expected) {
        assert!((row.start_s - start_s).abs() <= 0.3 && (row.end_s - end_s).abs() <= 0.3, "{row:?}");
    }
    let logo = &rows.ocr[0].r#box;
    assert!(logo[0] < 0.04 && logo[1] < 0.06 && (0.25..0.35).contains(&logo[2]) && logo[3] < 0.15, "{logo:?}");
    assert!((1..=4).contains(&rows.frames.len()), "{} frames of one slow shot", rows.frames.len());
    assert_eq!(extract_rows(&directory.path().join("offer.mp4"), &[Stage::Frames, Stage::Ocr], 3), rows);
}

#[test]
fn split_recording_yields_the_rows_of_a_single_pass_for_any_worker_count() {
    let directory = tempfile::tempdir().unwrap();
    synthesize_speech(directory.path(), "voice.wav", "Good morning, and welcome to the news.");
    // The seams are at 4 s and 8 s. The caption and the phrase cross the first, and a cut follows the second.
    let caption = format_drawtext_filter("Now only 19.99", 24, "x=60:y=120:enable='between(t,2.2,6.2)'");
    let shots = "gradients=s=320x180:r=10:seed=1:c0=navy:c1=teal:d=8.1[a];smptebars=s=320x180:r=10:d=1.9[b]";
    let graph = format!("{shots};[a][b]concat,{caption};[0]adelay=3000");
    run_ffmpeg(directory.path(), "-i voice.wav", &graph, "-pix_fmt yuv420p -preset ultrafast -g 10 news.mkv");
    let file = directory.path().join("news.mkv");
    let stages = [Stage::Frames, Stage::Ocr, Stage::Speech, Stage::Signals];
    let policy = Some(SplitPolicy { max_unsplit_s: 5.0, min_range_s: 4.0 });
    let extractor = create_extractor(1).with_split_policy(policy);
    let split = run_extractor(&extractor, &file, &stages);
    assert_eq!(run_extractor(&create_extractor(3).with_split_policy(policy), &file, &stages), split);

    let expected = run_extractor(&extractor.with_split_policy(None), &file, &stages);
    let list_lines =
        |rows: &VideoRows| rows.ocr.iter().map(|row| (row.text.clone(), row.start_s, row.end_s)).collect::<Vec<_>>();
    assert_eq!(list_lines(&split), [("Now only 19.99".to_owned(), 2.25, 6.25)]);
    assert_eq!(list_lines(&split), list_lines(&expected));
    assert!(matches!(&split.speech[..], [row] if (row.start_s..row.end_s).contains(&4.0)), "{:?}", split.speech);
    assert_eq!(split.shots.iter().map(|shot| shot.start_s).collect::<Vec<_>>(), [0.0, 8.1]);
    // A line's confidence and box may come from its second recognition.
    assert_eq!(VideoRows { ocr: expected.ocr.clone(), ..split }, expected);
}

#[test]
fn small_text_in_hd_is_recognized_per_line() {
    let directory = tempfile::tempdir().unwrap();
    let lines =
        ["Offer valid until the end of March", "while stocks last in selected stores", "Delivery charges may apply"];
    let format_position = |index| format!("x=300:y={}:borderw=0:enable='gte(t,1)'", 400 + 13 * index);
    let captions: Vec<_> =
        lines.iter().zip(0..).map(|(line, index)| format_drawtext_filter(line, 11, &format_position(index))).collect();
    let graph = format!("color=navy:s=1280x720:d=3,{}", captions.join(","));
    run_ffmpeg(directory.path(), "", &graph, "-pix_fmt yuv420p -preset ultrafast -crf 12 terms.mp4");
    let rows = extract_rows(&directory.path().join("terms.mp4"), &[Stage::Ocr], 2).ocr;
    for line in lines {
        let row = rows.iter().find(|row| strsim::normalized_levenshtein(&row.text, line) > 0.85);
        assert!(row.is_some_and(|row| (row.start_s - 1.0).abs() < 0.6 && row.end_s > 2.9), "{line}: {rows:?}");
    }
}

#[test]
fn speech_is_transcribed_before_and_after_long_music() {
    let directory = tempfile::tempdir().unwrap();
    synthesize_speech(directory.path(), "first.wav", "Good morning, and welcome to the news.");
    synthesize_speech(directory.path(), "second.wav", "It will be cold and windy today.");
    // Music: the pitch changes twice per second, over a noise beat.
    let note = "220*pow(2,mod(floor(2*t)*5,12)/12)";
    let music =
        format!("aevalsrc='0.2*sin(2*PI*t*{note})+0.1*sin(4*PI*t*{note})+0.3*random(0)*exp(-40*mod(t,0.5))':d=35");
    let graph =
        format!("{music},adelay=7000[music];[0]adelay=2000[a];[1]adelay=45000[b];[a][music][b]amix=3:normalize=0");
    run_ffmpeg(directory.path(), "-i first.wav -i second.wav", &graph, "radio.flac");
    let rows = extract_rows(&directory.path().join("radio.flac"), &[Stage::Frames, Stage::Ocr, Stage::Speech], 2);

    let normalize_text = |text: &str| text.to_lowercase().replace([',', '.'], "");
    let actual: Vec<_> = rows.speech.iter().map(|row| (normalize_text(&row.text), row.language.as_str())).collect();
    let expected = ["good morning and welcome to the news", "it will be cold and windy today"];
    assert_eq!(actual, expected.map(|words| (words.to_owned(), "en")));
    for (row, start_s) in rows.speech.iter().zip([2.0, 45.0]) {
        assert!((row.start_s - start_s).abs() < 0.3 && (1.5..3.5).contains(&(row.end_s - start_s)), "{row:?}");
    }
    assert_eq!((rows.video.status.as_str(), rows.video.width, rows.frames.len()), ("ok", 0, 0));
}

#[test]
fn error_names_unusable_model_or_device() {
    let directory = tempfile::tempdir().unwrap();
    synthesize_speech(directory.path(), "voice.wav", "Hello.");
    let create_index_command = |job: &str| {
        std::fs::write(directory.path().join("job.toml"), job).unwrap();
        let mut command = create_adscope_command();
        command.current_dir(&directory).args(["index", "voice.wav", "--out", "lake", "--job", "job.toml"]);
        command
    };
    let assert_fails = |command: &mut std::process::Command, cause: &str| {
        let (_, stderr) = command.assert_exit_code(1);
        assert!(stderr.contains(cause), "{stderr}");
    };
    assert_fails(&mut create_index_command("[speech]\nlanguage = 'english'"), "unsupported speech language `english`");
    assert_fails(&mut create_index_command("[frames]\nmodel = 'openai/whisper-base'"), "not a fixed-resolution SigLIP");
    assert_fails(
        create_index_command("").env("ADSCOPE_OCR_MODEL", "."),
        "ADSCOPE_OCR_MODEL: . must hold one *det*.onnx, but holds 0",
    );
    assert_fails(
        create_index_command("").args(["--device", "cuda"]).env("CUDA_VISIBLE_DEVICES", ""),
        "--device cuda cannot be used: ",
    );
}
