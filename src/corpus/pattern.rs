//! Parses a recording's channel and start time from its path.

use anyhow::{Context, Result, bail, ensure};
use chrono::{DateTime, NaiveDate, TimeDelta, Utc};
use regex::Regex;

/// A pattern such as `{channel}/%Y-%m-%d_%H%M`, which must match the end of a path, with or without its extension.
#[derive(Clone, Debug)]
pub struct NamePattern(Regex);

impl NamePattern {
    /// Compiles `pattern`. It supports `{channel}`, `*` within a path component, and `strftime`'s `%Y %y %m %d %H %M %S
    /// %s %z`.
    pub fn new(pattern: &str) -> Result<Self> {
        let mut regex = String::from("(?:^|/)");
        let mut rest = pattern;
        while let Some(first) = rest.chars().next() {
            let length = match first {
                '{' => rest.find('}').map_or(rest.len(), |end| end + 1),
                '%' => rest.char_indices().nth(2).map_or(rest.len(), |(offset, _)| offset),
                _ => first.len_utf8(),
            };
            let token;
            (token, rest) = rest.split_at(length);
            regex += &match token {
                "{channel}" => "(?<channel>[^/]+?)".into(),
                "*" => "[^/]*?".into(),
                "%Y" => "(?<Y>[0-9]{4})".into(),
                "%y" | "%m" | "%d" | "%H" | "%M" | "%S" => format!("(?<{}>[0-9]{{2}})", &token[1..]),
                "%s" => "(?<s>[0-9]{9,10})".into(),
                "%z" => "(?:Z|(?<z>[+-][0-9]{2}):?(?<zm>[0-9]{2}))".into(),
                "%%" => "%".into(),
                _ if matches!(first, '{' | '%') => {
                    bail!(
                        "`name_pattern` has the unknown field `{token}`; expected {{channel}}, *, %Y, %y, %m, %d, %H, %M, %S, %s and %z"
                    )
                }
                _ => regex::escape(token),
            };
        }
        let regex = Regex::new(&(regex + r"(?:\.[^./]+)?$")).ok().context("`name_pattern` has a duplicate field")?;
        let has_group = |name| regex.capture_names().any(|group_name| group_name == Some(name));
        let date = [has_group("Y") || has_group("y"), has_group("m"), has_group("d")];
        ensure!(
            date == [true; 3] || date == [false; 3] && !has_group("H"),
            "`name_pattern` needs all of %Y, %m and %d"
        );
        ensure!(
            date[0] || has_group("s") || has_group("channel"),
            "`name_pattern` contains neither {{channel}} nor a time"
        );
        Ok(Self(regex))
    }

    /// Returns the channel and start time that the pattern defines, or `None` if `path` does not match.
    pub fn parse_path(&self, path: &str) -> Option<(Option<String>, Option<DateTime<Utc>>)> {
        let captures = self.0.captures(path)?;
        let get_text = |name| captures.name(name).map(|part| part.as_str());
        let get_number = |name| get_text(name)?.trim_start_matches(['+', '-']).parse::<u32>().ok();
        let get_number_or_zero = |name| get_number(name).unwrap_or(0);
        let start = match get_number("Y").or(get_number("y").map(|year| 2000 + year)) {
            None => get_text("s").and_then(|seconds| DateTime::from_timestamp(seconds.parse().ok()?, 0)),
            Some(year) => {
                let date = NaiveDate::from_ymd_opt(year as i32, get_number("m")?, get_number("d")?)?;
                let sign = if get_text("z").is_some_and(|hours| hours.starts_with('-')) { -1 } else { 1 };
                let offset =
                    TimeDelta::minutes(sign * i64::from(get_number_or_zero("z") * 60 + get_number_or_zero("zm")));
                Some(
                    date.and_hms_opt(get_number_or_zero("H"), get_number_or_zero("M"), get_number_or_zero("S"))?
                        .and_utc()
                        - offset,
                )
            }
        };
        Some((get_text("channel").map(str::to_owned), start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pattern_parses_channel_and_start_time_from_path() {
        let parse_and_format = |pattern, path| {
            let (channel, start) = NamePattern::new(pattern).unwrap().parse_path(path)?;
            Some(format!("{} {}", channel.unwrap_or_default(), start?.to_rfc3339()))
        };
        let expected = Some("bbc_one 2026-01-31T20:15:00+00:00".to_owned());
        assert_eq!(parse_and_format("{channel}_%Y%m%d_%H%M", "/tv/bbc_one_20260131_2015.ts"), expected);
        assert_eq!(
            parse_and_format("{channel}/%y-%m-%dT%H%M%S%z*", "/tv/bbc_one/26-01-31T151500-0500 news.ts"),
            expected
        );
        assert_eq!(parse_and_format("{channel}-%s", "bbc_one-1769890500.mp4"), expected);
        assert_eq!(parse_and_format("{channel}_%Y%m%d_%H%M", "/tv/bbc_one_20261331_2015.ts"), None);
        assert!(NamePattern::new("{chanel}").is_err() && NamePattern::new("%Y%m").is_err());
    }
}
