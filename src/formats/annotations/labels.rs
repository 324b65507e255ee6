//! Label lists. Lookup ignores letter case and Unicode normalization form, unless both variants are listed.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use unicode_normalization::UnicodeNormalization;

use crate::formats::parsing::{self, TableReader};

const LABEL_COLUMN_NAMES: &[&str] = &["label", "name", "label_name", "labels"];
const SEPARATORS: [char; 4] = ['\t', ',', ';', '|'];
/// TAAC's label list has no group names, but its IDs form three contiguous groups of these sizes.
const TAAC_GROUPS: [(&str, usize); 3] = [("place", 23), ("presentation", 25), ("style", 34)];
const TAAC_FIRST_LABEL: &str = "场景-其他";

/// An ordered set of labels, each with an optional group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LabelSet {
    names: Vec<String>,
    groups: Vec<String>,
    index_by_name: HashMap<String, u32>,
    index_by_normalized_name: HashMap<String, u32>,
    /// The first spelling of each group, by normalized name.
    canonical_group_names: HashMap<String, String>,
}

/// The optional ID, the name and the group of a label.
type LabelDefinition = (Option<i64>, String, String);

impl LabelSet {
    /// Reads lines of `name`, lines of `name<TAB>id` (TAAC's format), or a table with a `label` or `name` column and
    /// optional `group` and `id` columns. Labels are ordered by ID, or otherwise by position in the file.
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let bytes = std::fs::read(path).with_context(|| name.clone())?;
        let mut definitions = parse_definitions(&name, bytes)?;
        ensure!(!definitions.is_empty(), "{name}: the label list is empty");
        definitions.sort_by_key(|(id, ..)| *id);
        let mut labels = Self::default();
        for (_, label, group) in &definitions {
            ensure!(!labels.index_by_name.contains_key(label), "{name}: `{label}` is listed twice");
            labels.insert(label, group);
        }
        let taac_groups = TAAC_GROUPS.iter().flat_map(|&(group, size)| std::iter::repeat_n(group.to_owned(), size));
        let is_taac = labels.names[0] == TAAC_FIRST_LABEL && labels.len() == taac_groups.clone().count();
        if is_taac && labels.groups.iter().all(String::is_empty) {
            labels.groups = taac_groups.collect();
        }
        Ok(labels)
    }

    /// Returns the index of the exact `name`, inserting it if it is new. `group` is set only if the label has none.
    pub fn insert(&mut self, name: &str, group: &str) -> u32 {
        let index = self.index_by_name.get(name).copied().unwrap_or_else(|| {
            let index = self.names.len() as u32;
            self.index_by_name.insert(name.to_owned(), index);
            self.index_by_normalized_name.entry(normalize_name(name)).or_insert(index);
            self.names.push(name.to_owned());
            self.groups.push(String::new());
            index
        });
        self.set_group_if_empty(index, group);
        index
    }

    /// Sets the group of the label at `index`, unless it already has one.
    pub fn set_group_if_empty(&mut self, index: u32, group: &str) {
        if self.groups[index as usize].is_empty() && !group.is_empty() {
            self.groups[index as usize]
                .push_str(self.canonical_group_names.entry(normalize_name(group)).or_insert_with(|| group.to_owned()));
        }
    }

    /// Returns the index of `name`, preferring an exact match to a normalized one.
    pub fn find_index(&self, name: &str) -> Option<u32> {
        self.index_by_name.get(name).or_else(|| self.index_by_normalized_name.get(&normalize_name(name))).copied()
    }

    /// Returns the labels sorted by name and deduplicated, so that their order does not depend on the input file.
    pub fn to_sorted(&self) -> Self {
        let mut pairs: Vec<_> = self.names.iter().zip(&self.groups).collect();
        pairs.sort();
        let mut sorted = Self::default();
        for (name, group) in pairs {
            if sorted.find_index(name).is_none() {
                sorted.insert(name, group);
            }
        }
        sorted
    }

    /// All names, in order.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The name of the label at `index`.
    pub fn name(&self, index: u32) -> &str {
        &self.names[index as usize]
    }

    /// The group of the label at `index`; empty if it has none.
    pub fn group(&self, index: u32) -> &str {
        &self.groups[index as usize]
    }

    /// The number of labels.
    pub fn len(&self) -> usize {
        self.names.len()
    }

    /// Whether the set is empty.
    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }
}

impl<S: AsRef<str>> FromIterator<S> for LabelSet {
    fn from_iter<I: IntoIterator<Item = S>>(names: I) -> Self {
        let mut labels = Self::default();
        names.into_iter().for_each(|name| _ = labels.insert(name.as_ref(), ""));
        labels
    }
}

fn normalize_name(name: &str) -> String {
    name.trim().nfkc().collect::<String>().to_lowercase()
}

fn parse_definitions(name: &str, bytes: Vec<u8>) -> Result<Vec<LabelDefinition>> {
    let text = match parsing::decode_text(&bytes) {
        Ok(text) if !text.starts_with("PAR1") => text,
        _ => return read_label_table(TableReader::from_bytes(name, bytes, LABEL_COLUMN_NAMES)?),
    };
    let trim_separators = |line| str::trim_matches(line, |c: char| c.is_whitespace() || SEPARATORS.contains(&c));
    let is_content = |line: &&str| !line.is_empty() && !line.starts_with("# ") && !line.starts_with("```");
    let lines: Vec<_> = text.split(['\n', '\r']).map(trim_separators).filter(is_content).collect();
    // Lines without a separator before a list that starts at ID 0 are a title.
    let title_line_count = lines.iter().take_while(|line| !line.contains(SEPARATORS)).count();
    let parse_all_numbered =
        |lines: &[&str]| lines.iter().map(|line| parse_numbered_line(line)).collect::<Option<Vec<_>>>();
    let parse_after_title =
        || parse_all_numbered(&lines[title_line_count..]).filter(|list| list.iter().any(|(id, ..)| *id == Some(0)));
    if let Some(list) = parse_after_title().or_else(|| parse_all_numbered(&lines)) {
        return Ok(list);
    }
    let has_columns = lines.iter().any(|line| line.contains(SEPARATORS));
    // In a single-column file only the first line can be a header: on later lines, `name` may be a label.
    if has_columns || LABEL_COLUMN_NAMES.contains(&normalize_name(strip_quotes(lines[0])).as_str()) {
        let format_hint = "a label list has a `label` column, or one name a line, or `name<TAB>id` on every line";
        return read_label_table(
            TableReader::from_bytes(name, bytes, LABEL_COLUMN_NAMES)
                .map_err(|error| anyhow::anyhow!("{error:#} ({format_hint})"))?,
        );
    }
    Ok(lines.into_iter().map(|line| (None, strip_quotes(line).to_owned(), String::new())).collect())
}

fn strip_quotes(cell: &str) -> &str {
    cell.trim().trim_matches('"')
}

fn parse_integer(cell: &str) -> Option<i64> {
    normalize_name(strip_quotes(cell))
        .parse()
        .ok()
        .filter(|number: &f64| number.fract() == 0.0)
        .map(|number| number as i64)
}

fn parse_numbered_line(line: &str) -> Option<LabelDefinition> {
    let (name, id) = line.rsplit_once(SEPARATORS).or_else(|| line.rsplit_once(' '))?;
    Some((Some(parse_integer(id)?), strip_quotes(name).to_owned(), String::new()))
}

fn read_label_table(mut reader: TableReader) -> Result<Vec<LabelDefinition>> {
    let (name, group) = (reader.require_column(LABEL_COLUMN_NAMES)?, reader.find_column(&["group", "label_group"]));
    let id = reader.find_column(&["id", "label_id"]);
    let mut lines = Vec::new();
    while let Some(row) = reader.next_row()? {
        let (name, group) = (row.require_text(name)?, group.map_or("", |group| row.get_text(group)));
        if name.contains('|') {
            bail!("{}: a label must not contain `|`, which separates labels", row.format_location());
        }
        lines.push((id.and_then(|id| parse_integer(row.get_text(id))), name.to_owned(), group.to_owned()));
    }
    Ok(lines)
}
