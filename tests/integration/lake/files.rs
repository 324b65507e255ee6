//! Tests of data file layout, file counts and compaction.

use std::collections::BTreeSet;

use adscope::lake::rows::{Frame, Shot, Tag, Video, VideoRows};
use adscope::lake::table::Row;
use adscope::lake::{Address, ExtraValue, ExtraValues, LakeOptions, LakeWriter, Snapshot};
use chrono::DateTime;
use parquet::basic::CompressionCodec;
use parquet::file::metadata::ParquetMetaDataReader;

use super::direct_reader;
use super::fixtures::{
    TABLES, commit_run, create_temp_lake_address, create_zero_retention_options, generate_video_rows,
};

fn list_file_names(root: &Address, table: &str) -> BTreeSet<String> {
    direct_reader::list_files(root, table).iter().map(Address::to_string).collect()
}

fn create_numbered_videos(videos: impl Iterator<Item = u64>, count: usize) -> Vec<VideoRows> {
    videos.map(|n| generate_video_rows(&format!("{n:05}"), n, count)).collect()
}

#[test]
fn empty_table_has_one_empty_file() {
    let (_directory, root) = create_temp_lake_address();
    let get_row_counts =
        || Vec::from_iter(Snapshot::open(&root).unwrap().files(Shot::TABLE).iter().map(|file| file.row_count));
    commit_run(&root, &create_zero_retention_options(), &[], &[]).unwrap();
    assert_eq!(get_row_counts(), [0]);
    commit_run(
        &root,
        &create_zero_retention_options(),
        &[generate_video_rows("a", 1, 2), generate_video_rows("b", 1, 3)],
        &[],
    )
    .unwrap();
    assert_eq!(get_row_counts(), [5]);
    commit_run(&root, &create_zero_retention_options(), &[], &["a", "b"]).unwrap();
    assert_eq!(get_row_counts(), [0]);
    assert!(direct_reader::read_published_videos(&root).is_empty());
    direct_reader::assert_no_orphan_files(&root);
}

#[test]
fn large_tables_have_large_row_groups_and_are_read_by_video() {
    let (_directory, root) = create_temp_lake_address();
    let videos = create_numbered_videos(0..130, 1000);
    commit_run(&root, &create_zero_retention_options(), &videos, &[]).unwrap();
    let [file] = &direct_reader::list_files(&root, Frame::TABLE)[..] else { panic!("one file") };
    let footer = ParquetMetaDataReader::new().parse_and_finish(&file.get().unwrap()).unwrap();
    let [first, _] = footer.row_groups() else { panic!("two row groups") };
    assert!(first.compressed_size() >= 16 << 20);
    assert!(first.columns().iter().all(|column| column.compression_codec() == CompressionCodec::ZSTD));

    // One of the requested videos spans both row groups.
    let spanning_index = first.num_rows() as usize / 1000;
    let expected = [129, spanning_index, 0].map(|n| videos[n].clone());
    let ids = [&expected[0].video_id, "unknown", &expected[1].video_id, &expected[2].video_id].map(str::to_owned);
    let snapshot = Snapshot::open(&root).unwrap();
    assert!(Vec::from_iter(snapshot.load_videos(ids.to_vec(), TABLES).map(|video| video.unwrap().1)) == expected);
    assert_eq!(snapshot.scan_videos::<Tag>(&ids).count(), 3000);
    assert_eq!(
        snapshot.load_video("00007", &[Tag::TABLE]).unwrap().map(|v| (v.tags.len(), v.frames.len())),
        Some((1000, 0))
    );
}

#[test]
fn small_files_are_compacted_and_sparse_edits_rewrite_few_files() {
    let (_directory, root) = create_temp_lake_address();
    let options =
        LakeOptions { min_file_bytes: 64 << 10, max_file_bytes: 128 << 10, ..create_zero_retention_options() };
    let mut writer = LakeWriter::open_with_options(&root, options.clone()).unwrap();
    let (mut videos, mut stager) = (create_numbered_videos(0..900, 10), writer.create_stager());
    for batch in videos.chunks(15) {
        batch.iter().for_each(|video| stager.replace_video(&video.video_id, video, TABLES).unwrap());
        writer.commit(vec![stager.flush().unwrap()]).unwrap();
        assert!(writer.snapshot().files(Shot::TABLE).len() <= 12);
    }
    writer.finish(Vec::new()).unwrap();
    let frames = list_file_names(&root, Frame::TABLE);
    assert!(
        (12..=30).contains(&frames.len()) && list_file_names(&root, Shot::TABLE).len() == 1,
        "{} files",
        frames.len()
    );

    commit_run(&root, &options, &[], &["never there"]).unwrap();
    assert_eq!(list_file_names(&root, Frame::TABLE), frames);

    let edited = [3, 400, 850].map(|n| {
        videos[n] = generate_video_rows(&videos[n].video_id, 1_000_000, 4);
        videos[n].clone()
    });
    commit_run(&root, &options, &edited, &[]).unwrap();
    assert!(frames.difference(&list_file_names(&root, Frame::TABLE)).count() <= 3);

    for video_index in 900..930 {
        videos.extend(create_numbered_videos(video_index..video_index + 1, 10));
        commit_run(&root, &options, &videos[videos.len() - 1..], &[]).unwrap();
    }
    assert!(
        list_file_names(&root, Shot::TABLE).len() <= 8
            && list_file_names(&root, Frame::TABLE).len() <= frames.len() + 8
    );
    assert!(direct_reader::read_published_videos(&root) == videos);
    direct_reader::assert_no_orphan_files(&root);
}

#[test]
fn snapshot_stays_readable_after_later_runs() {
    let (_directory, root) = create_temp_lake_address();
    commit_run(&root, &LakeOptions::default(), &[generate_video_rows("a", 1, 2)], &[]).unwrap();
    let snapshot = Snapshot::open(&root).unwrap();
    (2..8).for_each(|seed| {
        commit_run(&root, &LakeOptions::default(), &[generate_video_rows("a", seed, 2)], &[]).unwrap()
    });
    assert_eq!(snapshot.load_video("a", TABLES).unwrap(), Some(generate_video_rows("a", 1, 2)));
}

#[test]
fn missing_files_are_restored_and_corrupt_files_are_reported() {
    let (_directory, root) = create_temp_lake_address();
    commit_run(&root, &create_zero_retention_options(), &[generate_video_rows("a", 1, 2)], &[]).unwrap();
    std::fs::remove_dir_all(root.join(Shot::TABLE).key()).unwrap();
    direct_reader::list_files(&root, Tag::TABLE)[0].put(b"PAR1").unwrap();
    commit_run(&root, &create_zero_retention_options(), &[], &[]).unwrap();
    assert_eq!(direct_reader::read_published_videos(&root), [generate_video_rows("a", 1, 2)]);

    let original = direct_reader::list_files(&root, "_data/tags").remove(0);
    original.put(b"PAR1").unwrap();
    let error = Snapshot::open(&root).unwrap().load_video("a", TABLES).unwrap_err();
    assert_eq!(
        format!("{error:#}"),
        format!("cannot read the data file {original}: the file is shorter than its size in the manifest")
    );
    commit_run(&root, &create_zero_retention_options(), &[], &[]).unwrap();
    assert_eq!(
        direct_reader::read_committed_videos(&root),
        [generate_video_rows("a", 1, 2)],
        "restored from the table directory"
    );

    for copy in [direct_reader::list_files(&root, Tag::TABLE).remove(0), original.clone()] {
        copy.delete().unwrap();
    }
    let error = commit_run(&root, &create_zero_retention_options(), &[], &[]).unwrap_err();
    assert_eq!(
        error.to_string(),
        format!("{original} is missing or truncated: restore it from a backup, or index into a new lake")
    );
}

#[test]
fn extra_columns_are_the_same_in_every_file() {
    let (_directory, root) = create_temp_lake_address();
    let commit_records = |videos: &[(&str, ExtraValues)]| {
        let writer = LakeWriter::open(&root)?;
        let mut stager = writer.create_stager();
        videos.iter().try_for_each(|(id, extras)| stager.replace_record(id, &Video::default(), extras))?;
        writer.finish(vec![stager.flush()?])
    };
    let create_text_value =
        |name: &str, value: Option<&str>| (name.to_owned(), ExtraValue::Text(value.map(str::to_owned)));
    let create_spend_value = |value| ("spend".to_owned(), ExtraValue::Number(value));
    commit_records(&[("a", vec![])]).unwrap();
    commit_records(&[(
        "b",
        vec![("Aired".into(), ExtraValue::Time(DateTime::from_timestamp(60, 0))), create_spend_value(Some(1.5))],
    )])
    .unwrap();
    commit_records(&[
        ("c", vec![create_text_value("aired", Some("soon"))]),
        ("d", vec![("aired".into(), ExtraValue::Integer(Some(7)))]),
    ])
    .unwrap();

    let mut records = Vec::from_iter(Snapshot::open(&root).unwrap().scan_records().map(Result::unwrap));
    records.sort_by(|a, b| a.0.cmp(&b.0));
    let expected = [(None, None), (Some("1970-01-01T00:01:00Z"), Some(1.5)), (Some("soon"), None), (Some("7"), None)];
    assert_eq!(
        Vec::from_iter(records.into_iter().map(|r| r.2)),
        expected.map(|(aired, cost)| vec![create_text_value("Aired", aired), create_spend_value(cost)])
    );
    assert_eq!(direct_reader::read_published_videos(&root).len(), 4);
    assert_eq!(
        commit_records(&[("e", vec![create_text_value("URI", None)])]).unwrap_err().to_string(),
        "`videos` already has a column `URI`"
    );
}
