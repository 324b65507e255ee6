//! Parses numbers, timestamps and booleans in common locale formats. Ambiguous input is an error.

use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta, Utc};
use regex::Regex;
use unicode_normalization::UnicodeNormalization;

fn is_all_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Returns whether `text` is a number whose comma cannot be a thousands separator.
pub(super) fn has_unambiguous_decimal_comma(text: &str) -> bool {
    let Some((integer_part, fraction)) = text.trim().trim_start_matches('-').split_once(',') else { return false };
    is_all_digits(integer_part)
        && is_all_digits(fraction)
        && (fraction.len() != 3 || integer_part.len() > 3 || integer_part.starts_with('0'))
}

pub(super) fn parse_number(text: &str, has_decimal_comma: bool) -> Result<f64> {
    let number = match text.parse() {
        Ok(number) => Some(number),
        Err(_) => normalize_number(text, has_decimal_comma)?.and_then(|normalized| normalized.parse().ok()),
    };
    number.filter(|number: &f64| number.is_finite()).context("not a number")
}

/// Rewrites `text` with ASCII digits, a decimal point and no thousands separators.
fn normalize_number(text: &str, has_decimal_comma: bool) -> Result<Option<String>> {
    let text = text.nfkc().collect::<String>().replace('−', "-");
    let decimal_index = match (text.rfind(','), text.rfind('.')) {
        (Some(comma), Some(dot)) => Some(comma.max(dot)),
        (Some(comma), None) if text.find(',') == Some(comma) => {
            if !has_decimal_comma
                && !has_unambiguous_decimal_comma(&text)
                && text.replace(',', "").parse::<f64>().is_ok()
            {
                bail!("which is ambiguous: use a decimal point and no thousands separator");
            }
            Some(comma)
        }
        (None, Some(dot)) if text.find('.') == Some(dot) => Some(dot),
        _ => None,
    };
    let (integer_part, fraction) = decimal_index.map_or((&*text, "0"), |index| (&text[..index], &text[index + 1..]));
    let groups: Vec<_> = integer_part.split([',', '.', ' ', '\'']).collect();
    Ok(groups[1..].iter().all(|group| group.len() == 3).then(|| format!("{}.{fraction}", groups.concat())))
}

pub(super) fn parse_boolean(text: &str) -> Result<bool> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "y" | "1" => Ok(true),
        "false" | "no" | "n" | "0" => Ok(false),
        _ => bail!("not true or false"),
    }
}

/// Parses a date with an optional time and offset (UTC by default), or Unix seconds or milliseconds.
pub fn parse_time(text: &str) -> Result<DateTime<Utc>> {
    const INVALID_TIME_MESSAGE: &str = "not a time: write it like 2026-01-31 20:15:00+01:00";
    static TIMESTAMP_REGEX: LazyLock<Regex> = LazyLock::new(|| {
        let time_pattern = r"[T ,]+([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(?:[.,]([0-9]+))?)? ?([AP]M)?";
        Regex::new(&format!(r"^(.+?){time_pattern} ?(?:Z|UTC|GMT)?(?:([+-])([0-9]{{1,2}}):?([0-9]{{2}})?)?$"))
            .expect("the regex is valid")
    });
    let text = text.nfkc().collect::<String>().trim().to_uppercase();
    if is_all_digits(&text) && matches!(text.len(), 10 | 13) {
        let milliseconds = text.parse::<i64>()? * if text.len() == 10 { 1000 } else { 1 };
        return DateTime::from_timestamp_millis(milliseconds).context(INVALID_TIME_MESSAGE);
    }
    let Some(parts) = TIMESTAMP_REGEX.captures(&text) else {
        return Ok(parse_date(&text)?.context(INVALID_TIME_MESSAGE)?.and_time(NaiveTime::MIN).and_utc());
    };
    let get_group = |group| parts.get(group).map_or("", |capture| capture.as_str());
    let get_number = |group| get_group(group).parse::<u32>().unwrap_or(0);
    let hour = match get_group(6) {
        "" => get_number(2),
        meridiem => get_number(2) % 12 + if meridiem == "PM" { 12 } else { 0 },
    };
    let time_of_day =
        NaiveTime::from_hms_micro_opt(hour, get_number(3), get_number(4), format!("{:0<6.6}", get_group(5)).parse()?);
    let offset =
        TimeDelta::minutes(i64::from(get_number(8) * 60 + get_number(9)) * if get_group(7) == "-" { -1 } else { 1 });
    let date = parse_date(get_group(1))?.context(INVALID_TIME_MESSAGE)?;
    Ok(date.and_time(time_of_day.context(INVALID_TIME_MESSAGE)?).and_utc() - offset)
}

fn parse_date(text: &str) -> Result<Option<NaiveDate>> {
    let parse_with_format = |format| {
        NaiveDate::parse_from_str(text, format).ok().filter(|date| (1900..3000).contains(&chrono::Datelike::year(date)))
    };
    let numeric_formats = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%Y年%m月%d日", "%d.%m.%Y"];
    let month_name_formats = ["%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"];
    if let Some(date) = numeric_formats.into_iter().chain(month_name_formats).find_map(parse_with_format) {
        return Ok(Some(date));
    }
    match (
        parse_with_format("%d/%m/%Y").or(parse_with_format("%d-%m-%Y")),
        parse_with_format("%m/%d/%Y").or(parse_with_format("%m-%d-%Y")),
    ) {
        (Some(a), Some(b)) if a != b => bail!("which may be {a} or {b}: write the year first"),
        (a, b) => Ok(a.or(b)),
    }
}
