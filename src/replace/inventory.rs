//! Loads the spot inventory from a table with targeting columns, or from a directory of videos.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::names::{is_same_category, normalize_name};
use super::viewer::ViewerProfile;
use crate::corpus::{self, MediaLocation};
use crate::formats::parsing::{self, InputRow, TableReader};
use crate::lake::Address;

const FILE_COLUMN_ALIASES: &[&str] = &["file", "uri", "path"];
/// Accepted names of each optional column.
const OPTIONAL_COLUMN_ALIASES: [&[&str]; 11] = [
    &["spot_id", "id"],
    &["category", "categories"],
    &["brand", "advertiser"],
    &["min_age", "age_min"],
    &["max_age", "age_max"],
    &["gender", "genders"],
    &["region", "regions"],
    &["language", "languages"],
    &["cap", "frequency_cap"],
    &["weight", "priority"],
    &["duration_s", "duration"],
];

/// An advert in the inventory.
#[derive(Clone, Debug)]
pub struct InventorySpot {
    /// The id used in a viewer's history.
    pub id: String,
    /// Location of the video file.
    pub source: MediaLocation,
    /// Normalized product categories.
    pub categories: Vec<String>,
    /// Whether `categories` was inferred by the tagger.
    pub is_auto_tagged: bool,
    /// Normalized brand name.
    pub brand: Option<String>,
    /// Constraints on the viewer.
    pub targeting: Targeting,
    /// Maximum number of views per viewer.
    pub frequency_cap: Option<f64>,
    /// Multiplier of the relevance score.
    pub weight: f64,
    /// Duration in seconds, from the table or from probing the file.
    pub duration_s: Option<f64>,
    /// Why the file cannot be used, if it cannot.
    pub load_error: Option<String>,
}

/// Constraints on a spot's viewers. An empty list matches every viewer.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "each field holds the inventory column of the same name")]
pub struct Targeting {
    pub min_age: Option<f64>,
    pub max_age: Option<f64>,
    pub genders: Vec<String>,
    pub regions: Vec<String>,
    pub languages: Vec<String>,
}

impl InventorySpot {
    /// Creates an untargeted spot with no metadata.
    pub fn new(id: String, source: MediaLocation) -> Self {
        let (categories, targeting) = Default::default();
        Self {
            id,
            source,
            categories,
            is_auto_tagged: false,
            brand: None,
            targeting,
            frequency_cap: None,
            weight: 1.0,
            duration_s: None,
            load_error: None,
        }
    }

    /// Whether `name` is one of the spot's categories or its brand.
    pub fn matches_category_or_brand(&self, name: &str) -> bool {
        self.brand.as_deref() == Some(name) || self.categories.iter().any(|category| is_same_category(category, name))
    }

    /// Whether the spots have a category in common and are not known to have the same brand.
    pub fn competes_with(&self, other: &InventorySpot) -> bool {
        (self.brand.is_none() || self.brand != other.brand)
            && self.categories.iter().any(|category| {
                other.categories.iter().any(|other_category| is_same_category(category, other_category))
            })
    }
}

/// The spots available for replacement.
#[derive(Clone, Debug)]
pub struct Inventory {
    /// The spots, in input order.
    pub spots: Vec<InventorySpot>,
}

impl Inventory {
    /// Reads the CSV or Parquet table at `path`, or lists the directory. File paths are relative to the table.
    pub fn load(path: &Path) -> Result<Self> {
        let spots: Vec<_> = match path.is_dir() {
            true => corpus::list_media(&Address::from_path(path)?)?
                .into_iter()
                .map(|entry| InventorySpot::new(entry.id, entry.source))
                .collect(),
            false => read_inventory_table(path)?,
        };
        ensure!(!spots.is_empty(), "{}: the inventory has no spots", path.display());
        Ok(Self { spots })
    }

    /// Logs a warning for each name in `viewer` that matches no spot, since it may be misspelled.
    pub fn warn_about_unknown_names(&self, viewer: &ViewerProfile) {
        let list_known_names =
            || self.spots.iter().flat_map(|spot| spot.categories.iter().chain(&spot.brand)).map(String::as_str);
        for name in viewer.interests.keys().chain(&viewer.blocked_names) {
            if !self.spots.iter().any(|spot| spot.matches_category_or_brand(name)) {
                let hint = parsing::find_closest_match(name, list_known_names())
                    .map(|hint| format!("; the closest match is `{hint}`"));
                tracing::warn!("no spot has the category or brand `{name}`{}", hint.unwrap_or_default());
            }
        }
        let ids: HashSet<_> = self.spots.iter().map(|spot| &spot.id).collect();
        let unknown_ids: Vec<_> = viewer.view_counts.keys().filter(|id| !ids.contains(id)).collect();
        if let Some(first_id) = unknown_ids.first() {
            tracing::warn!(
                "{} spot ids in the viewer's history are not in the inventory, including `{first_id}`",
                unknown_ids.len()
            );
        }
    }
}

fn read_inventory_table(path: &Path) -> Result<Vec<InventorySpot>> {
    let mut reader = TableReader::open(path, FILE_COLUMN_ALIASES)?;
    let (file_column, columns) =
        (reader.require_column(FILE_COLUMN_ALIASES)?, OPTIONAL_COLUMN_ALIASES.map(|names| reader.find_column(names)));
    // Unknown columns are allowed, but a misspelled `min_age` must not silently disable targeting.
    for (index, name) in reader
        .columns()
        .iter()
        .enumerate()
        .filter(|(index, _)| *index != file_column && !columns.contains(&Some(*index)))
    {
        let absent_names = OPTIONAL_COLUMN_ALIASES
            .iter()
            .zip(columns)
            .filter(|(_, column)| column.is_none())
            .flat_map(|(names, _)| *names);
        if let Some(suggestion) =
            absent_names.into_iter().find(|known_name| strsim::normalized_damerau_levenshtein(name, known_name) >= 0.7)
        {
            bail!("{}: column {} is `{name}`; did you mean `{suggestion}`?", reader.name(), index + 1);
        }
    }
    let (mut spots, mut ids) = (Vec::new(), HashSet::new());
    while let Some(row) = reader.next_row()? {
        let spot = parse_spot_row(row, file_column, columns, path)?;
        ensure!(ids.insert(spot.id.clone()), "{}: duplicate spot id `{}`", row.format_location(), spot.id);
        spots.push(spot);
    }
    Ok(spots)
}

fn parse_spot_row(
    row: InputRow,
    file_column: usize,
    columns: [Option<usize>; 11],
    table_path: &Path,
) -> Result<InventorySpot> {
    let [id, category, brand, min_age, max_age, gender, region, language, cap, weight, duration_s] = columns;
    let get_text = |column: Option<usize>| column.map(|column| row.get_text(column)).filter(|text| !text.is_empty());
    let parse_list = |column| {
        let names = get_text(column).unwrap_or_default().split(['|', ',', ';']).map(normalize_name);
        names.filter(|name| !matches!(name.as_str(), "" | "any" | "all")).collect::<Vec<_>>()
    };
    let parse_number = |column: Option<usize>| match column
        .map(|index| Ok::<_, anyhow::Error>((index, row.get_number(index)?)))
        .transpose()?
    {
        Some((index, Some(number))) if number < 0.0 => {
            Err(row.create_error(index, format!("is {number}, but cannot be negative")))
        }
        cell => Ok(cell.and_then(|(_, number)| number)),
    };
    let file_name = row.require_text(file_column)?;
    let source = match file_name.starts_with("s3://") {
        true => MediaLocation::Object(file_name.into()),
        false => MediaLocation::Path(std::path::absolute(table_path.with_file_name("").join(file_name))?.into()),
    };
    let targeting = Targeting {
        min_age: parse_number(min_age)?,
        max_age: parse_number(max_age)?,
        genders: parse_list(gender),
        regions: parse_list(region),
        languages: parse_list(language),
    };
    let age_range = targeting.min_age.zip(targeting.max_age);
    ensure!(
        age_range.is_none_or(|(min_age_years, max_age_years)| min_age_years <= max_age_years),
        "{}: `min_age` is greater than `max_age`",
        row.format_location()
    );
    Ok(InventorySpot {
        categories: parse_list(category),
        brand: get_text(brand).map(normalize_name),
        targeting,
        frequency_cap: parse_number(cap)?,
        weight: parse_number(weight)?.unwrap_or(1.0),
        duration_s: parse_number(duration_s)?,
        ..InventorySpot::new(get_text(id).unwrap_or(file_name).to_owned(), source)
    })
}
