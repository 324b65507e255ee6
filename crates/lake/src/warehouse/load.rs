//! Generation of the incremental load script, which also performs the initial load.
//!
//! `adscope_loads` stores the last loaded run. `changes` lists the videos and tables that later runs modified: their
//! rows are deleted, and the rows of later runs are inserted. A load is recorded only if the table directories matched
//! one manifest throughout, and an interrupted load can be rerun.

use super::dialect::Warehouse::{Athena, BigQuery, ClickHouse, DuckDB, Snowflake};
use super::generator::{SqlGenerator, join_statements};
use crate::layout;
use crate::rows::{Change, TABLES};
use crate::table::{Column, Row, Table, TableScope};

const NOT_LOADED_PREDICATE: &str = "run_id > (SELECT loaded FROM adscope_head)";

impl SqlGenerator {
    /// Returns the script that updates the tables from the lake, or `None` if the warehouse reads the lake in place.
    pub fn format_load_script(&self) -> Option<String> {
        let warehouse = self.warehouse;
        let mut statements = match warehouse {
            Athena => return None,
            DuckDB | ClickHouse => Vec::new(),
            BigQuery => self.format_external_tables(),
            Snowflake => self.format_stage_views(),
        };
        statements.extend(self.format_state_tables());
        let load_statements = self.format_load_statements();
        match warehouse {
            ClickHouse => statements.extend(load_statements),
            Snowflake => statements.push(format!(
                "EXECUTE IMMEDIATE $$\nDECLARE\n{}BEGIN\nBEGIN TRANSACTION;\n{};\nCOMMIT;\n\
                 EXCEPTION WHEN OTHER THEN\nROLLBACK;\nRAISE;\nEND;\n$$",
                String::from_iter(self.list_guards().iter().zip(20001..).map(|((name, _, message), code)| {
                    format!("{name} EXCEPTION (-{code}, {});\n", warehouse.quote_string(message))
                })),
                load_statements.join(";\n"),
            )),
            _ => statements.extend([vec!["BEGIN TRANSACTION".into()], load_statements, vec!["COMMIT".into()]].concat()),
        }
        let header = "Loads the changes since the last load. The first load inserts all rows.";
        Some(join_statements(header, &statements))
    }

    /// Returns the SQL relation that reads `directory` of the lake.
    fn format_source_relation(&self, directory: &str) -> String {
        let is_log = directory == layout::LOG_DIRECTORY;
        let files = self.quote_path(&format!("{directory}/*.{}", if is_log { "json" } else { "parquet" }));
        let function = if self.location.contains("://") { "s3" } else { "file" };
        match (self.warehouse, is_log) {
            (DuckDB, false) => format!("read_parquet({files}, hive_partitioning = false)"),
            (DuckDB, true) => {
                format!(
                    "read_json({files}, columns = {{lake_id: VARCHAR, version: BIGINT, run_id: VARCHAR, holder: JSON}})"
                )
            }
            (ClickHouse, false) => format!("{function}({files}, 'Parquet')"),
            (ClickHouse, true) => {
                format!(
                    "{function}({files}, 'JSONEachRow', 'lake_id String, version Int64, run_id String, holder Nullable(String)')"
                )
            }
            _ => format!("lake_{}", directory.trim_start_matches('_')),
        }
    }

    fn format_external_tables(&self) -> Vec<String> {
        let format_external_table = |directory: &str, columns: &str, options: &str, extension: &str| {
            let (name, files) =
                (self.format_source_relation(directory), self.quote_path(&format!("{directory}/*.{extension}")));
            format!("CREATE OR REPLACE EXTERNAL TABLE {name}{columns}\nOPTIONS ({options}, uris = [{files}])")
        };
        let log_columns = " (lake_id STRING, version INT64, run_id STRING, holder STRUCT<pid INT64>)";
        let log = format_external_table(
            layout::LOG_DIRECTORY,
            log_columns,
            "format = 'NEWLINE_DELIMITED_JSON', ignore_unknown_values = true",
            "json",
        );
        let format_table = |table: &Table| {
            format_external_table(table.name, "", "format = 'PARQUET', enable_list_inference = true", "parquet")
        };
        [log].into_iter().chain(TABLES.iter().map(format_table)).collect()
    }

    fn format_stage_views(&self) -> Vec<String> {
        let format_view = |directory: &str, columns: &str, format: &str| {
            let files =
                format!("@adscope_lake/{directory}/ (FILE_FORMAT => 'adscope_{format}', PATTERN => '.*[.]{format}')");
            format!(
                "CREATE OR REPLACE TEMPORARY VIEW {} AS SELECT\n    {columns}\nFROM {files}",
                self.format_source_relation(directory)
            )
        };
        let format_column = |Column { field, .. }: &Column| {
            let (sql_type, name) = (Snowflake.format_type(field.data_type()), Snowflake.quote_identifier(field.name()));
            format!("$1[{}]::{sql_type} AS {name}", Snowflake.quote_string(field.name()))
        };
        let format_table = |table: &Table| {
            format_view(table.name, &Vec::from_iter(self.columns(table).map(format_column)).join(",\n    "), "parquet")
        };
        let log = "$1:lake_id::VARCHAR AS lake_id, $1:version::BIGINT AS version, $1:run_id::VARCHAR AS run_id, \
                   $1:holder:pid::BIGINT AS holder";
        let setup = [
            format!(
                "CREATE STAGE IF NOT EXISTS adscope_lake URL = {} STORAGE_INTEGRATION = adscope",
                self.quote_path("")
            ),
            "CREATE FILE FORMAT IF NOT EXISTS adscope_json TYPE = JSON".into(),
            "CREATE FILE FORMAT IF NOT EXISTS adscope_parquet TYPE = PARQUET USE_LOGICAL_TYPE = TRUE".into(),
            format_view(layout::LOG_DIRECTORY, log, "json"),
        ];
        setup.into_iter().chain(TABLES.iter().map(format_table)).collect()
    }

    /// Returns the statements that record the lake's version, the last loaded run and the changes between them.
    fn format_state_tables(&self) -> [String; 3] {
        let string_type = self.warehouse.format_type(&arrow_schema::DataType::Utf8);
        // ClickHouse's temporary tables need a session, which its HTTP clients may lack.
        let (temporary, engine, persistent_engine) = match self.warehouse {
            ClickHouse => ("", " ENGINE = Memory", " ENGINE = MergeTree ORDER BY run_id"),
            _ => (" TEMPORARY", "", ""),
        };
        [
            format!(
                "CREATE TABLE IF NOT EXISTS adscope_loads (lake_id {string_type}, run_id {string_type}){persistent_engine}"
            ),
            format!(
                "CREATE OR REPLACE{temporary} TABLE adscope_head{engine} AS\n\
                 SELECT lake_id, version, run_id, holder IS NOT NULL AS is_held,\n    \
                 (SELECT coalesce(max(run_id), '') FROM adscope_loads) AS loaded\n\
                 FROM {} ORDER BY version DESC LIMIT 1",
                self.format_source_relation(layout::LOG_DIRECTORY)
            ),
            format!(
                "CREATE OR REPLACE{temporary} TABLE adscope_changed{engine} AS\n\
                 SELECT video_id, concat(',', changed_tables, ',') AS changed_tables\nFROM {} WHERE {NOT_LOADED_PREDICATE}",
                self.format_source_relation(Change::TABLE)
            ),
        ]
    }

    /// Returns the name, SQL condition and error message of each condition that invalidates a load.
    fn list_guards(&self) -> [(&'static str, String, &'static str); 3] {
        [
            (
                "is_held",
                "(SELECT is_held FROM adscope_head)".into(),
                "a job is writing to the lake, or crashed while writing: load after adscope index has finished",
            ),
            (
                "is_other_lake",
                "(SELECT count(*) FROM adscope_loads WHERE lake_id <> (SELECT lake_id FROM adscope_head) OR run_id > \
                 (SELECT run_id FROM adscope_head)) > 0"
                    .into(),
                "these tables contain another lake, or a later version of this one: load into new tables",
            ),
            (
                "is_version_changed",
                format!(
                    "(SELECT max(version) FROM {}) <> (SELECT version FROM adscope_head)",
                    self.format_source_relation(layout::LOG_DIRECTORY)
                ),
                "a job started during the load: load again after it has finished",
            ),
        ]
    }

    fn format_load_statements(&self) -> Vec<String> {
        let [is_held, is_other_lake, is_version_changed] = self.list_guards().map(|(name, condition, message)| {
            let message = self.warehouse.quote_string(message);
            match self.warehouse {
                ClickHouse => format!("SELECT throwIf(ifNull({condition}, true), {message}) FORMAT Null"),
                Snowflake => format!("IF ({condition}) THEN RAISE {name}; END IF"),
                _ => format!("SELECT error({message}) FROM adscope_head WHERE {condition}"),
            }
        });
        let record_load = "INSERT INTO adscope_loads SELECT lake_id, run_id FROM adscope_head".into();
        let tables = TABLES.iter().flat_map(|table| self.format_table_refresh(table));
        [is_held, is_other_lake].into_iter().chain(tables).chain([is_version_changed, record_load]).collect()
    }

    fn format_table_refresh(&self, table: &Table) -> [String; 2] {
        let changed = format!("FROM adscope_changed WHERE changed_tables LIKE '%,{},%'", table.name);
        let is_changed = match self.warehouse {
            ClickHouse => format!("has((SELECT groupArray(video_id) {changed}), video_id)"),
            _ => format!("video_id IN (SELECT video_id {changed})"),
        };
        let (delete_predicate, insert_predicate) = match table.scope {
            TableScope::Video => (is_changed.as_str(), NOT_LOADED_PREDICATE),
            TableScope::History => (NOT_LOADED_PREDICATE, NOT_LOADED_PREDICATE),
            TableScope::Corpus => ("true", "true"),
        };
        let (name, source) = (self.warehouse.quote_identifier(table.name), self.format_source_relation(table.name));
        // Snowflake's block ends at any `$$`, so it must not contain user-defined names. Its views have the table's
        // column order.
        let columns =
            Vec::from_iter(self.columns(table).map(|column| self.warehouse.quote_identifier(column.field.name())))
                .join(", ");
        let insert = match self.warehouse {
            Snowflake => format!("INSERT INTO {name} SELECT *"),
            _ => format!("INSERT INTO {name} ({columns})\nSELECT {columns}\n"),
        };
        // ClickHouse deletes asynchronously, where neither a replica nor chdb can see the helper tables, so subqueries
        // are evaluated to literals first.
        let settings = match self.warehouse {
            ClickHouse => {
                "\nSETTINGS mutations_execute_subqueries_on_initiator = 1, mutations_max_literal_size_to_replace = 1000000000"
            }
            _ => "",
        };
        [
            format!("DELETE FROM {name} WHERE {delete_predicate}{settings}"),
            format!("{}\nFROM {source} WHERE {insert_predicate}", insert.trim_end()),
        ]
    }
}
