//! Directories and manifests, and the guards against the wrong one.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use adscope::dataflow::index::Index;
use adscope::job::Job;
use adscope::lake::ExtraValue;
use arrow_array::{ArrayRef, Int32Array, RecordBatch, StringArray};

use super::scripted::{DataflowFixture, enable_pruning, get_counts};

#[test]
fn directory_lists_media_at_any_depth_and_in_any_letter_case() {
    let files = ["A.MP4", "x/y/b.Ts", "song.flac", ".hidden.mp4", ".trash/c.mp4", "notes.txt", "list.m3u8"];
    let fixture = DataflowFixture::with_files(&files.map(|name| (name, name)));
    std::fs::copy(fixture.get_path("corpus/A.MP4"), fixture.get_path("corpus").join(OsStr::from_bytes(b"caf\xe9.mp4")))
        .unwrap();
    std::os::unix::fs::symlink(".", fixture.get_path("corpus/loop")).unwrap();
    fixture.run();
    assert_eq!(fixture.read_rows().keys().collect::<Vec<_>>(), ["A.MP4", "caf%E9.mp4", "song.flac", "x/y/b.Ts"]);

    fixture.run_with(|index| {
        (index.corpus, index.lake) = (fixture.get_address("corpus/x/y/b.Ts"), fixture.get_address("one"))
    });
    assert_eq!(fixture.read_lake_rows("one").keys().collect::<Vec<_>>(), ["b.Ts"]);
}

#[test]
fn manifest_gives_ids_and_columns_and_editing_it_decodes_nothing() {
    let fixture = DataflowFixture::with_files(&[("a.mp4", "a"), ("tv/b.ts", "b")]);
    let use_manifest = |index: &mut Index| index.corpus = fixture.get_address("corpus/list.csv");
    let header = "Spring list\nURI;Video ID;Campaign;Status;Channel;Recorded at\n";
    fixture.write_file(
        "list.csv",
        &format!("{header}a.mp4;007;Spring;live;;\n./tv/b.ts;;;;One;31.01.2026 20:15+01:00\nlost.mp4\n"),
    );
    assert_eq!(get_counts(&fixture.run_with(use_manifest)), [2, 0, 0, 1]);
    let rows = fixture.read_rows();
    let text = |name: &str, value: &str| (name.to_owned(), ExtraValue::Text(Some(value.into())));
    assert_eq!(rows["007"].extras, [text("campaign", "Spring"), text("manifest_status", "live")]);
    let recording = &rows["tv/b.ts"].video;
    assert_eq!(recording.channel.as_deref(), Some("One"));
    assert_eq!(recording.recorded_at.unwrap().to_rfc3339(), "2026-01-31T19:15:00+00:00");
    assert_eq!(rows["lost.mp4"].video.error, "the file does not exist");

    fixture.take_decoded();
    fixture.write_file("list.csv", &format!("{header}a.mp4;007;Summer;live;;\n"));
    assert_eq!(get_counts(&fixture.run_with(use_manifest)), [0, 1, 0, 0]);
    assert_eq!((&fixture.read_rows()["007"].extras[0], fixture.take_decoded()), (&text("campaign", "Summer"), vec![]));
    assert_eq!(fixture.read_rows()["tv/b.ts"].video.channel.as_deref(), Some("One"));

    for (rows, message) in [
        ("a.mp4;x\ntv/b.ts;x\n", "line 4: `x` is also on an earlier row"),
        ("https://example.invalid/a.mp4?key=secret\n", "line 3: `uri` begins with https://, but only paths"),
        ("a.mp4;;;;One;01/02/2026\n", "line 3: `recorded_at` is `01/02/2026`, which may be"),
    ] {
        fixture.write_file("list.csv", &format!("{header}{rows}"));
        let error = fixture.run_expecting_error(use_manifest);
        assert!(error.contains(message) && !error.contains("secret"), "{error}");
    }
}

#[test]
fn parquet_manifest_keeps_its_types_and_a_pattern_reads_the_path() {
    let fixture = DataflowFixture::with_files(&[("one_20260131_2015.ts", "a")]);
    let uris: ArrayRef = Arc::new(StringArray::from(vec![fixture.get_path("corpus/one_20260131_2015.ts").to_str()]));
    let budgets: ArrayRef = Arc::new(Int32Array::from(vec![500]));
    let batch = RecordBatch::try_from_iter([("uri", uris), ("budget", budgets)]).unwrap();
    let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    std::fs::write(fixture.get_path("list.parquet"), writer.into_inner().unwrap()).unwrap();
    let mut job = Job::default();
    job.corpus.name_pattern = Some("{channel}_%Y%m%d_%H%M".into());
    fixture.run_with(|index| (index.corpus, index.job) = (fixture.get_address("list.parquet"), job.into()));
    let rows = &fixture.read_rows()["corpus/one_20260131_2015.ts"];
    assert_eq!(rows.extras, [("budget".into(), ExtraValue::Integer(Some(500)))]);
    assert_eq!(
        (rows.video.channel.as_deref(), rows.video.recorded_at.unwrap().timestamp()),
        (Some("one"), 1_769_890_500)
    );
}

#[test]
fn wrong_corpus_changes_nothing_even_with_prune() {
    let fixture = DataflowFixture::with_files(&[("a.mp4", "a"), ("b.mp4", "b")]);
    fixture.run();
    let before = fixture.read_rows();
    std::fs::create_dir(fixture.get_path("empty")).unwrap();
    fixture.write_file("../other/a.mp4", "another advert");
    fixture.write_file("../other/b.mp4", "b");
    for (corpus, message) in [
        ("corpsu", "No such file or directory"),
        ("empty", "no videos in"),
        ("other", "looks like another one"),
        ("corpus/a.mp4", "looks like another one"),
    ] {
        let error = fixture
            .run_expecting_error(|index| (index.corpus, index.policy.prune) = (fixture.get_address(corpus), true));
        assert!(error.contains(message), "{error}");
    }
    std::fs::rename(fixture.get_path("corpus"), fixture.get_path("moved")).unwrap();
    fixture.write_file("c.mp4", "another disk is mounted");
    assert!(fixture.run_expecting_error(enable_pruning).contains("--prune would remove 2 of the 2 videos"));
    assert_eq!(fixture.read_rows(), before);

    fixture.take_decoded();
    assert_eq!(get_counts(&fixture.run_with(|index| index.corpus = fixture.get_address("moved"))), [0, 2, 0, 0]);
    assert_eq!(fixture.take_decoded(), []);
    assert_eq!(get_counts(&fixture.run_with(|index| (index.force, index.policy.prune) = (true, true))), [1, 0, 2, 0]);
}

#[test]
fn losing_or_rewriting_most_of_a_corpus_needs_force() {
    let fixture = DataflowFixture::with_files(&[]);
    (0..30).for_each(|index| fixture.write_file(&format!("{index}.mp4"), "first"));
    fixture.run();
    (0..20).for_each(|index| fixture.write_file(&format!("{index}.mp4"), "second"));
    assert!(fixture.run_expecting_error(|_| ()).contains("20 of the lake's 30 videos have a different size"));
    (0..20).for_each(|index| fixture.delete_file(&format!("{index}.mp4")));
    assert!(fixture.run_expecting_error(enable_pruning).contains("--prune would remove 20 of the 30 videos"));
    assert_eq!(fixture.run().missing, 20);
    assert_eq!(get_counts(&fixture.run_with(enable_pruning)), [0, 10, 20, 0]);
}

#[test]
fn unmounted_symlinked_directory_is_not_pruned() {
    let fixture = DataflowFixture::with_files(&[("a.mp4", "a"), ("../disk/b.mp4", "b")]);
    std::os::unix::fs::symlink(fixture.get_path("disk"), fixture.get_path("corpus/archive")).unwrap();
    assert_eq!(get_counts(&fixture.run()), [2, 0, 0, 0]);
    std::fs::remove_dir_all(fixture.get_path("disk")).unwrap();
    fixture.run_with(enable_pruning);
    assert_eq!(fixture.read_tags(), "a.mp4=a archive/b.mp4=b");
}
