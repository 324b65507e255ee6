//! Generates the repository files that derive from the row types: `schemas/` and `docs/tables.md`.

use std::collections::BTreeMap;

use anyhow::Result;
use arrow_schema::DataType;
use serde_json::json;

use super::dialect::Warehouse;
use super::generator::SqlGenerator;
use crate::manifest::FORMAT_VERSION;
use crate::rows::TABLES;
use crate::table::{Column, Table};

const INTRODUCTION: &str = "# Tables

`LAKE/<table>/*.parquet` is the table. An empty table has one file with no rows. Times in seconds are relative to the
first displayed frame, timestamps are UTC microseconds, and scores range from 0 to 1. Only columns marked `?` are
nullable. The extra columns of a corpus manifest are appended to `videos`.
This page and `schemas/` are generated from the row types in `crates/lake/src/rows/`. After changing one, run
`ADSCOPE_UPDATE_SCHEMAS=1 make test`. See also [the lake](lake.md) and [warehouses](warehouses.md).

| Table | One row is |
|---|---|
";

/// Returns the content of each generated file, keyed by its path in the repository.
pub fn generate_schema_files() -> Result<BTreeMap<String, String>> {
    let mut files = BTreeMap::from([("docs/tables.md".to_owned(), format_tables_page())]);
    for table in TABLES.iter() {
        files.insert(format!("schemas/tables/{}.json", table.name), format_json_schema(table)?);
    }
    for warehouse in Warehouse::ALL {
        let location = match warehouse.supported_schemes()[0] {
            "" => "lake".to_owned(),
            scheme => format!("{scheme}://my-bucket/lake"),
        };
        let (generator, directory) = (SqlGenerator::new(warehouse, &location)?, warehouse.name());
        files.insert(format!("schemas/{directory}/create.sql"), generator.format_create_script());
        files.extend(generator.format_load_script().map(|load| (format!("schemas/{directory}/load.sql"), load)));
    }
    Ok(files)
}

fn format_type(data_type: &DataType) -> String {
    match data_type {
        DataType::List(element) => format!("list of {}", format_type(element.data_type())),
        DataType::Timestamp(..) => "timestamp".into(),
        DataType::Utf8 => "string".into(),
        other => other.to_string().to_lowercase(),
    }
}

fn format_json_schema(table: &Table) -> Result<String> {
    let describe_column = |Column { field, description }: &Column| {
        let type_name = format_type(field.data_type());
        json!({"name": field.name(), "type": type_name, "nullable": field.is_nullable(), "description": description})
    };
    let columns = Vec::from_iter(table.columns.iter().map(describe_column));
    let schema =
        json!({"table": table.name, "format": FORMAT_VERSION, "description": table.description, "columns": columns});
    Ok(serde_json::to_string_pretty(&schema)? + "\n")
}

fn format_tables_page() -> String {
    let mut page = INTRODUCTION.to_owned();
    page.extend(
        TABLES.iter().map(|Table { name, description, .. }| format!("| [`{name}`](#{name}) | {description} |\n")),
    );
    for table in TABLES.iter() {
        page += &format!("\n## {}\n\n| Column | Type | Meaning |\n|---|---|---|\n", table.name);
        page.extend(table.columns.iter().map(|Column { field, description }| {
            let (type_name, nullable_marker) =
                (format_type(field.data_type()), if field.is_nullable() { "?" } else { "" });
            format!("| `{}` | {type_name}{nullable_marker} | {} |\n", field.name(), description.replace('|', "\\|"))
        }));
    }
    page
}
