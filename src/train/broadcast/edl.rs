//! Parses breaks from an edit decision list (EDL) in the format of Comskip, Kodi and MPlayer.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::formats::parsing::read_text;

/// Parses seconds, `[HH:]MM:SS.sss` or `#frame`. A decimal comma is accepted.
fn parse_time(field: &str, fps: f64) -> Result<f64> {
    let parse_number =
        |text: &str| text.replace(',', ".").parse::<f64>().ok().filter(|value| value.is_finite() && *value >= 0.0);
    let seconds = match field.strip_prefix('#') {
        Some(frame) => parse_number(frame).filter(|_| fps > 0.0).map(|frame| frame / fps),
        None => field.split(':').try_fold(0.0, |seconds, component| Some(60.0 * seconds + parse_number(component)?)),
    };
    seconds.with_context(|| format!("`{field}` is not a time"))
}

/// Parses the time range of `line` if its action is a cut (0) or a commercial break (3).
fn parse_span(line: &str, fps: f64) -> Result<Option<(f64, f64)>> {
    let (start, end, action) = match line.split_whitespace().collect::<Vec<_>>()[..] {
        [] | [_, "2"] | [_, _, "1" | "2"] => return Ok(None),
        [start, end] => (start, end, "0"),
        [start, end, action] => (start, end, action),
        _ => bail!("expected a start, an end and an action, separated by spaces or tabs"),
    };
    ensure!(matches!(action, "0" | "3"), "the action is `{action}`, not 0, 1, 2 or 3");
    let (start, end) = (parse_time(start, fps)?, parse_time(end, fps)?);
    ensure!(start < end, "the end is not after the start");
    Ok(Some((start, end)))
}

/// Reads the breaks in `file`, in seconds. `fps` converts times given as frame numbers.
pub fn read_breaks(file: &Path, fps: f64) -> Result<Vec<(f64, f64)>> {
    let text = read_text(file)?;
    let lines = (1..).zip(text.lines());
    let spans = lines.filter(|(_, line)| !line.starts_with("##")).map(|(line_number, line)| {
        parse_span(line, fps).with_context(|| format!("{}, line {line_number}", file.display()))
    });
    spans.filter_map(Result::transpose).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_edl(text: &str) -> Result<Vec<(f64, f64)>> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, text)?;
        read_breaks(file.path(), 25.0)
    }

    #[test]
    fn equivalent_edl_syntaxes_parse_to_equal_breaks() {
        for text in [
            "70.16\t100.12\t3\n",
            "\u{feff}\r\n## mine\r\n1:10.16  00:01:40.12 0\r\n5 6 1\r\n200 2\r\n",
            "#1754 #2503 3",
            "70,16 100,12",
        ] {
            let [(start, end)] = parse_edl(text).unwrap()[..] else { panic!("{text}") };
            assert!((start - 70.16).abs() < 1e-9 && (end - 100.12).abs() < 1e-9, "{text}");
        }
        assert_eq!(parse_edl("").unwrap(), []);
    }

    #[test]
    fn parse_error_reports_line_number() {
        for (text, message) in [
            ("1 2 3\r\n9 4 3", "line 2: the end is not after the start"),
            ("a 4 3", "line 1: `a` is not a time"),
            ("1 4 7", "line 1: the action is `7`, not 0, 1, 2 or 3"),
            ("1,4,3", "line 1: expected a start, an end and an action, separated by spaces or tabs"),
        ] {
            let error = format!("{:#}", parse_edl(text).unwrap_err());
            assert!(error.ends_with(message), "{error}");
        }
    }
}
