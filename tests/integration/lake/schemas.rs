//! Tests that `schemas/` and `docs/tables.md` match the row types.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use adscope::lake::Address;
use adscope::lake::rows::TABLES;
use adscope::lake::warehouse::generate_schema_files;

use crate::support::get_repository_path;

#[test]
fn generated_files_match_the_row_types() {
    let root = Address::from_path(&get_repository_path("")).unwrap();
    let expected = generate_schema_files().unwrap();
    if std::env::var_os("ADSCOPE_UPDATE_SCHEMAS").is_some() {
        fs::remove_dir_all(get_repository_path("schemas")).ok();
        expected.iter().for_each(|(path, content)| root.join(path).put(content.as_bytes()).unwrap());
    }
    let schemas = root.join("schemas").list().unwrap().into_iter().map(|entry| format!("schemas/{}", entry.name));
    let read_file = |path: String| (path.clone(), fs::read_to_string(get_repository_path(&path)).unwrap_or_default());
    let actual: BTreeMap<_, _> = schemas.chain(["docs/tables.md".into()]).map(read_file).collect();
    let outdated_paths = BTreeSet::from_iter(
        expected.keys().chain(actual.keys()).filter(|path| expected.get(*path) != actual.get(*path)),
    );
    assert!(
        outdated_paths.is_empty(),
        "{outdated_paths:?} differ from the row types: run `ADSCOPE_UPDATE_SCHEMAS=1 make test`"
    );
}

#[test]
fn column_names_and_descriptions_are_valid_in_every_warehouse() {
    for table in TABLES.iter() {
        let names = BTreeSet::from_iter(table.columns.iter().map(|column| column.field.name()));
        assert_eq!(names.len(), table.columns.len(), "{} has a column twice", table.name);
        for column in &table.columns {
            let name = column.field.name();
            assert!(name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_'), "{name}");
            // 255 bytes is the limit of Athena's catalog.
            assert!((1..=255).contains(&column.description.len()), "the description of {}.{name}", table.name);
        }
    }
}
