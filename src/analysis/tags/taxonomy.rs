//! Parses taxonomy files. In the result, labels are unique, have a prompt or a keyword, and belong to exactly one set.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use unicode_normalization::UnicodeNormalization;

use super::normalization::normalize_text;
use crate::formats::annotations::LabelSet;
use crate::formats::parsing::{InputRow, TableReader};
use crate::job::{TAAC_TAXONOMY, TagSettings};

const LABEL_COLUMN_NAMES: &[&str] = &["label", "labels", "tag", "tags", "name", "标签"];
/// The `label` of a row whose prompts describe the negative class of its set.
const NEGATIVE_LABEL: &str = "(none)";
const MAX_PROMPT_COUNT: usize = 50_000;
const MAX_KEYWORD_LENGTH: usize = 200;

/// The labels that scenes are tagged with. Its bincode serialization is hashed into the `tags` fingerprint.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Taxonomy {
    /// The labels, in file order.
    pub labels: Vec<TaxonomyLabel>,
    /// A partition of the labels into mutually exclusive sets.
    pub sets: Vec<ExclusiveLabelSet>,
}

/// A label with its prompts and keywords.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct TaxonomyLabel {
    /// Value of the `label` column in the `tags` table.
    pub name: String,
    /// Value of the `label_group` column.
    pub group: String,
    /// Captions of images that show the label.
    pub prompts: Vec<String>,
    /// Words that indicate the label in OCR or speech.
    pub keywords: Vec<String>,
}

/// Labels of which a frame shows at most one.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct ExclusiveLabelSet {
    /// Indices into [`Taxonomy::labels`].
    pub label_indices: Vec<usize>,
    /// Captions of images that show none of these labels.
    pub negative_prompts: Vec<String>,
}

/// A parsed row, and the value of its `set` column.
type TaxonomyRow = (TaxonomyLabel, String);

impl Taxonomy {
    /// Loads `settings.taxonomy`: a built-in name, a table with a `label` column, or a plain list of labels.
    pub fn load(settings: &TagSettings) -> Result<Self> {
        let (path, name) = (&settings.taxonomy, settings.taxonomy.display().to_string());
        let built_in = settings.get_builtin_taxonomy();
        ensure!(built_in.is_some() || path.exists(), "{name}: the taxonomy is not `advertising`, `taac` or a file");
        let reader = built_in.map_or_else(
            || TableReader::open(path, LABEL_COLUMN_NAMES),
            |text| TableReader::from_bytes(&name, text, LABEL_COLUMN_NAMES),
        );
        let mut rows = reader.map_or_else(|_| read_label_list(path), parse_table)?;
        fill_default_prompts(&mut rows)?;
        Self::from_rows(rows).context(name)
    }

    /// Merges rows that have the same label.
    fn from_rows(rows: Vec<TaxonomyRow>) -> Result<Self> {
        let (mut taxonomy, mut labels, mut sets) = (Self::default(), HashMap::new(), HashMap::new());
        let prompt_count: usize = rows.iter().map(|(label, _)| label.prompts.len()).sum();
        ensure!(
            prompt_count <= MAX_PROMPT_COUNT,
            "the taxonomy has {prompt_count} prompts, but the limit is {MAX_PROMPT_COUNT}"
        );
        let mut groups = HashMap::new();
        for (mut label, set) in rows {
            // A group keeps its first spelling. Labels are not normalized, since `18` and `18+` are distinct.
            label.group = groups.entry(normalize_text(&label.group)).or_insert(label.group).clone();
            let key = label.name.nfkc().collect::<String>().to_lowercase();
            let oversized_keyword = label.keywords.iter().find(|keyword| keyword.chars().count() > MAX_KEYWORD_LENGTH);
            if let Some(keyword) = oversized_keyword {
                bail!("the keyword `{keyword:.30}...` is longer than the limit of {MAX_KEYWORD_LENGTH} characters");
            }
            if let Some(&existing) = labels.get(&key) {
                let existing: &mut TaxonomyLabel = &mut taxonomy.labels[existing];
                let (name, first, second) = (&label.name, &existing.group, &label.group);
                ensure!(second.is_empty() || first == second, "`{name}` is in two groups, `{first}` and `{second}`");
                existing.prompts.extend(label.prompts);
                existing.keywords.extend(label.keywords);
                continue;
            }
            let singleton_key = (label.group.is_empty() && set.is_empty()).then(|| label.name.clone());
            let set = *sets.entry((label.group.clone(), normalize_text(&set), singleton_key)).or_insert_with(|| {
                taxonomy.sets.push(ExclusiveLabelSet::default());
                taxonomy.sets.len() - 1
            });
            if label.name.eq_ignore_ascii_case(NEGATIVE_LABEL) {
                taxonomy.sets[set].negative_prompts.extend(label.prompts);
            } else {
                taxonomy.sets[set].label_indices.push(taxonomy.labels.len());
                labels.insert(key, taxonomy.labels.len());
                taxonomy.labels.push(label);
            }
        }
        ensure!(!taxonomy.labels.is_empty(), "the taxonomy has no labels");
        Ok(taxonomy)
    }
}

fn parse_table(mut reader: TableReader) -> Result<Vec<TaxonomyRow>> {
    let label = reader.require_column(LABEL_COLUMN_NAMES)?;
    let (group, set) = (reader.find_column(&["group", "label_group", "groups"]), reader.find_column(&["set"]));
    let (prompts, keywords) =
        (reader.find_column(&["prompts", "prompt"]), reader.find_column(&["keywords", "keyword"]));
    for (expected, _) in [("prompts", prompts), ("keywords", keywords)].iter().filter(|(_, column)| column.is_none()) {
        if let Some(misspelled) = reader.columns().iter().find(|column| strsim::osa_distance(column, expected) <= 2) {
            bail!("{}: did you mean `{expected}` for the column `{misspelled}`?", reader.name());
        }
    }
    let mut rows = Vec::new();
    while let Some(row) = reader.next_row()? {
        let get_text =
            |column: Option<usize>| column.map_or("", |column| row.get_text(column)).nfc().collect::<String>();
        let label = TaxonomyLabel {
            name: row.require_text(label)?.nfc().collect(),
            group: get_text(group),
            prompts: split_cell(row, prompts, &['|', ';', '；', '\n']),
            keywords: split_cell(row, keywords, &['|', ';', '；', '\n', ',', '，', '、']),
        };
        rows.push((label, get_text(set)));
    }
    Ok(rows)
}

fn split_cell(row: InputRow, column: Option<usize>, separators: &[char]) -> Vec<String> {
    let items = column.map_or("", |column| row.get_text(column)).split(separators).map(str::trim);
    items.filter(|item| !normalize_text(item).is_empty()).map(|item| item.nfc().collect()).collect()
}

fn read_label_list(path: &Path) -> Result<Vec<TaxonomyRow>> {
    let create_row = |name: &String| (TaxonomyLabel { name: name.clone(), ..TaxonomyLabel::default() }, String::new());
    Ok(LabelSet::read(path)?.names().iter().map(create_row).collect())
}

/// Gives each label without prompts and keywords those of the TAAC label of that name, or else its own name as both.
fn fill_default_prompts(rows: &mut [TaxonomyRow]) -> Result<()> {
    let taac = parse_table(TableReader::from_bytes("taac", TAAC_TAXONOMY, LABEL_COLUMN_NAMES)?)?;
    let described_labels = rows.iter().filter(|(label, _)| !label.prompts.is_empty() || !label.keywords.is_empty());
    let described_labels: HashSet<_> = described_labels.map(|(label, _)| label.name.clone()).collect();
    for (label, set) in rows.iter_mut().filter(|(label, _)| !described_labels.contains(&label.name)) {
        if let Some((taac_label, taac_set)) = taac.iter().find(|(taac_label, _)| taac_label.name == label.name) {
            let group = if label.group.is_empty() { &taac_label.group } else { &label.group }.clone();
            (*label, *set) = (TaxonomyLabel { group, ..taac_label.clone() }, taac_set.clone());
        } else {
            let words = label.name.replace('_', " ");
            (label.prompts, label.keywords) = (vec![words.clone()], vec![words]);
        }
    }
    Ok(())
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn parse_taxonomy(text: &str) -> Result<Taxonomy> {
        let directory = tempfile::tempdir()?;
        let taxonomy = directory.path().join("mine.csv");
        std::fs::write(&taxonomy, text)?;
        Taxonomy::load(&TagSettings { taxonomy, ..TagSettings::default() })
    }

    #[test]
    fn taac_label_list_resolves_to_built_in_taxonomy() {
        let taac = parse_taxonomy(TAAC_TAXONOMY).unwrap();
        assert_eq!(taac.labels.len(), 82);
        let lines: Vec<_> = taac.labels.iter().zip(0..).map(|(label, id)| format!("{}\t{id}", label.name)).collect();
        assert_eq!(parse_taxonomy(&lines.join("\r\n")).unwrap(), taac);
    }

    #[test]
    fn equivalent_taxonomy_files_parse_equally() {
        let expected =
            parse_taxonomy("label,group,prompts,keywords\ncar,kind,a car|a van,suv|汽车\ntea,kind,,chai\n").unwrap();
        assert_eq!(
            (expected.labels[0].prompts.len(), expected.labels[0].keywords.len(), expected.sets.len()),
            (2, 2, 1)
        );
        for text in [
            "\u{feff}Our tags\n\nTag;Group;Prompt;Keywords\r\ncar;kind;a car | a van;suv, 汽车\r\n;;;\r\ntea;kind;;chai",
            "keywords\tlabel\tgroup\tprompts\nsuv\tcar\tkind\ta car\nchai\ttea\tkind\n汽车\tcar\t\ta van\n",
        ] {
            assert_eq!(parse_taxonomy(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn ungrouped_labels_are_not_mutually_exclusive() {
        let taxonomy = parse_taxonomy("dog\nsports_car\n").unwrap();
        assert_eq!(taxonomy.sets.len(), 2);
        assert_eq!(taxonomy.labels[1].prompts, ["sports car"]);
    }

    #[test]
    fn errors_report_file_and_cause() {
        for (text, message) in [
            ("label,group\n", "mine.csv: the taxonomy has no labels"),
            ("label,group\n,kind\n", "mine.csv, line 2: `label` is empty"),
            ("label,group\ncar,a\ncar,b\n", "mine.csv: `car` is in two groups, `a` and `b`"),
            ("label,promts\ncar,a car\n", "mine.csv: did you mean `prompts` for the column `promts`?"),
            ("brand,words\nAcme,acme\n", "mine.csv: no header with a column `label`"),
        ] {
            let error = format!("{:#}", parse_taxonomy(text).unwrap_err());
            assert!(error.contains(message), "{error}");
        }
    }

    #[test]
    fn group_and_label_names_are_normalized() {
        let variant = "```csv\nlabel,group,prompts\ncafe\u{301},product,a\nphone,Ｐroduct.,b\nCafé,,c\n```\n";
        assert_eq!(
            parse_taxonomy(variant).unwrap(),
            parse_taxonomy("label,group,prompts\ncafé,product,a|c\nphone,product,b\n").unwrap()
        );
    }
}
