//! SubRip and WebVTT. Cues are sorted, non-overlapping and non-empty for any recognized text.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::LazyLock;

use ordered_float::OrderedFloat;
use regex::{Captures, Regex};

use super::time::{format_timestamp, to_milliseconds};
use crate::lake::rows::{TextLine, Utterance};

/// The lines that are displayed during one time interval.
#[derive(Debug, PartialEq)]
pub struct SubtitleCue {
    start_ms: u64,
    end_ms: u64,
    lines: Vec<String>,
}

/// Builds cues from the transcript `speech`.
pub fn build_speech_cues(speech: &[Utterance]) -> Vec<SubtitleCue> {
    build_cues(speech.iter().map(|phrase| (phrase.start_s, phrase.end_s, phrase.text.as_str())))
}

/// Builds cues from the OCR `lines`, ordered from top to bottom.
pub fn build_ocr_cues(lines: &[TextLine]) -> Vec<SubtitleCue> {
    let mut lines: Vec<_> = lines.iter().collect();
    lines.sort_by_key(|line| [1, 0].map(|coordinate| line.r#box.get(coordinate).copied().map(OrderedFloat)));
    build_cues(lines.into_iter().map(|line| (line.start_s, line.end_s, line.text.as_str())))
}

/// Builds one cue per interval in which the set of active `texts` is constant, preserving their order.
fn build_cues<'a>(texts: impl Iterator<Item = (f64, f64, &'a str)>) -> Vec<SubtitleCue> {
    let (mut lines, mut events) = (Vec::new(), Vec::new());
    for (start_s, end_s, text) in texts {
        let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        let line = words.collect::<Vec<_>>().join(" ");
        if !line.is_empty() {
            let start_ms = to_milliseconds(start_s);
            events.extend([(start_ms, lines.len()), (to_milliseconds(end_s).max(start_ms + 1), lines.len())]);
            lines.push(line);
        }
    }
    events.sort_unstable();
    let (mut active_lines, mut cues) = (BTreeSet::new(), Vec::new());
    for (&(start_ms, line), &(end_ms, _)) in events.iter().zip(events.iter().skip(1)) {
        if !active_lines.remove(&line) {
            active_lines.insert(line);
        }
        if start_ms < end_ms && !active_lines.is_empty() {
            cues.push(SubtitleCue {
                start_ms,
                end_ms,
                lines: active_lines.iter().map(|&line| lines[line].clone()).collect(),
            });
        }
    }
    cues
}

impl SubtitleCue {
    fn format_timing(&self, decimal_separator: char) -> String {
        [self.start_ms, self.end_ms].map(|ms| format_timestamp(ms as f64 / 1000.0, decimal_separator)).join(" --> ")
    }
}

/// Formats `cues` as SubRip. It has no escapes, so markup characters are replaced with their full-width forms.
pub fn format_srt(cues: &[SubtitleCue]) -> String {
    static MARKUP: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"<\s*[A-Za-z/]|\{|\\[Nnh]|-->").expect("the regex is valid"));
    let escape_markup =
        |captures: &Captures| captures[0].replace('<', "＜").replace('{', "｛").replace('\\', "＼").replace('>', "＞");
    let mut text = String::new();
    for (cue, number) in cues.iter().zip(1..) {
        let _ = writeln!(
            text,
            "{number}\n{}\n{}\n",
            cue.format_timing(','),
            MARKUP.replace_all(&cue.lines.join("\n"), escape_markup)
        );
    }
    text
}

/// Formats `cues` as WebVTT.
pub fn format_vtt(cues: &[SubtitleCue]) -> String {
    let mut text = String::from("WEBVTT\n");
    for cue in cues {
        let _ =
            writeln!(text, "\n{}\n{}", cue.format_timing('.'), quick_xml::escape::partial_escape(cue.lines.join("\n")));
    }
    text
}
