//! The state and helpers that the create script and the load script share.

use anyhow::{Result, ensure};
use arrow_schema::Field;

use super::dialect::Warehouse;
use crate::rows::Video;
use crate::table::{Column, Row, Table};
use crate::{Snapshot, extras};

/// Generates the SQL scripts for one lake and one warehouse.
pub struct SqlGenerator {
    pub(super) warehouse: Warehouse,
    pub(super) location: String,
    extra_columns: Vec<Column>,
}

impl SqlGenerator {
    /// Creates a generator for a lake without extra columns, which `warehouse` reads at `location`.
    pub fn new(warehouse: Warehouse, location: &str) -> Result<Self> {
        let schemes = warehouse.supported_schemes();
        let scheme = location.split_once("://").map_or("", |(scheme, _)| scheme);
        ensure!(
            schemes.contains(&scheme),
            "{warehouse} cannot read {location}: copy the lake, and give its new address ({}://) with --location",
            Vec::from_iter(schemes.iter().copied().filter(|scheme| !scheme.is_empty())).join(":// or "),
        );
        let glob_character = location.chars().find(|&c| "*?[]{}".contains(c) || c.is_control());
        ensure!(
            glob_character.is_none(),
            "{warehouse} would treat {location:?} as a glob pattern: give another address with --location"
        );
        Ok(Self { warehouse, location: location.trim_end_matches('/').to_owned(), extra_columns: Vec::new() })
    }

    /// Adds the extra columns of the `videos` table in `snapshot`.
    pub fn with_extra_columns(mut self, snapshot: &Snapshot) -> Self {
        let to_column = |field: Field| Column { field, description: "From the corpus manifest." };
        self.extra_columns = extras::to_arrow_fields(&snapshot.manifest().extra_columns).map(to_column).collect();
        self
    }

    pub(super) fn extra_columns(&self, table: &Table) -> &[Column] {
        if table.name == Video::TABLE { &self.extra_columns } else { &[] }
    }

    pub(super) fn columns<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = &'a Column> {
        table.columns.iter().chain(self.extra_columns(table))
    }

    /// Formats `relative_path` within the lake as a string literal.
    pub(super) fn quote_path(&self, relative_path: &str) -> String {
        self.warehouse.quote_string(&format!("{}/{relative_path}", self.location))
    }
}

/// Joins `statements` into a script with `comment` as its header.
pub(super) fn join_statements(comment: &str, statements: &[String]) -> String {
    let comment: String = comment.lines().map(|line| format!("-- {}\n", line.trim())).collect();
    statements.iter().fold(comment, |script, statement| format!("{script}\n{statement};\n"))
}
