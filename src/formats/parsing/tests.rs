use super::*;

fn read_rows(bytes: impl Into<Vec<u8>>) -> Result<Vec<(String, f64)>> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, bytes.into())?;
    let mut reader = TableReader::open(file.path(), &["video_id"])?;
    let (id, start) = (reader.require_column(&["video_id"])?, reader.require_column(&["start_s"])?);
    let mut rows = Vec::new();
    while let Some(row) = reader.next_row()? {
        rows.push((row.require_text(id)?.to_owned(), row.require_number(start)?));
    }
    Ok(rows)
}

fn create_expected_rows() -> Vec<(String, f64)> {
    vec![("a é".into(), 1.5), ("b".into(), 1.234)]
}

#[test]
fn all_csv_dialects_parse_to_the_same_rows() {
    let canonical_csv = "video_id,start_s\na é,1.5\nb,1.234\n";
    let utf16: Vec<u8> = format!("\u{feff}{canonical_csv}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read_rows(utf16).unwrap(), create_expected_rows());
    for text in [
        canonical_csv,
        "\u{feff}Video ID;Start (s)\r\na é;1,5\r\n;\r\nb;1,234",
        "sep=|\nstart_s|VideoId|\n1.5|a é|\n1.234|b|\n",
        "Scenes, by video\n\nvideo_id\tstart_s\n# first\na é\t1,5\n   \nb\t1,234\n",
        "video id\nvideo_id, start_s\r \"a é\", 1.5\rb, １.２３４\r",
    ] {
        assert_eq!(read_rows(text).unwrap(), create_expected_rows(), "{text}");
    }
}

#[test]
fn parquet_parses_to_the_same_rows() {
    use arrow_array::{ArrayRef, Float64Array, RecordBatch, StringArray};
    let ids: ArrayRef = std::sync::Arc::new(StringArray::from(vec!["a é", "b"]));
    let starts: ArrayRef = std::sync::Arc::new(Float64Array::from(vec![1.5, 1.234]));
    let batch = RecordBatch::try_from_iter([("VIDEO_ID", ids), ("start_s", starts)]).unwrap();
    let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    assert_eq!(read_rows(writer.into_inner().unwrap()).unwrap(), create_expected_rows());
}

#[test]
fn parse_errors_name_the_line_and_cause() {
    for (bytes, message) in [
        (&b""[..], "the file is empty"),
        (b"id,start_s\n", "no header with a column `video_id`"),
        (b"video_id,start_s\na,\"1,234\"\n", "line 2: `start_s` is `1,234`, which is ambiguous"),
        (b"video_id,start_s\na,1,5\n", "line 2 has 3 cells, but the header has 2"),
        (b"video_id,start_s\na,NaN\n", "line 2: `start_s` is `NaN`, not a number"),
        (b"video_id,start_s\n\xe9,1\n", "line 2: this is not UTF-8"),
        (b"video_id,Video ID\n", "duplicate column `video_id`"),
    ] {
        let error = format!("{:#}", read_rows(bytes).unwrap_err());
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn timestamps_parse_unless_ambiguous() {
    for text in [
        "2026-01-31T20:15:00Z",
        "2026-01-31 21:45:00.000+0130",
        "2026-01-31 15:15-05:00",
        "31.01.2026 20:15",
        "1/31/2026 8:15 pm",
        "31 Jan 2026 20:15:00 UTC",
        "January 31, 2026 20:15",
        "1769890500",
    ] {
        assert_eq!(parse_time(text).unwrap().to_rfc3339(), "2026-01-31T20:15:00+00:00", "{text}");
    }
    assert!(parse_time("01/02/2026").unwrap_err().to_string().contains("2026-02-01 or 2026-01-02"));
    assert!(parse_time("31/01/26").is_err());
}
