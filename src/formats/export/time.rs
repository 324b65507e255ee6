//! Time conversions that the export formats share.

/// Formats `seconds` as `HH:MM:SS`, followed by `decimal_separator` and milliseconds.
pub(super) fn format_timestamp(seconds: f64, decimal_separator: char) -> String {
    let ms = to_milliseconds(seconds);
    format!("{:02}:{:02}:{:02}{decimal_separator}{:03}", ms / 3_600_000, ms / 60_000 % 60, ms / 1000 % 60, ms % 1000)
}

pub(super) fn to_milliseconds(seconds: f64) -> u64 {
    (seconds * 1000.0).round() as u64
}
