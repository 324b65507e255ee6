//! Names and types of input columns.

/// The storage type of an input column. Every column of a CSV file is text.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "each variant is the type of its name")]
pub enum InputColumnType {
    Text,
    Integer,
    Number,
    Boolean,
    Timestamp,
}

/// Converts `header` to lowercase and joins its words with `_`.
pub(super) fn normalize_column_name(header: &str) -> String {
    let words = header.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}

/// Compares normalized names ignoring underscores, so that the header `VideoId` matches `video_id`.
pub(super) fn is_same_column_name(a: &str, b: &str) -> bool {
    a.chars().filter(|&c| c != '_').eq(b.chars().filter(|&c| c != '_'))
}
