//! DDL generation. The script is idempotent: it creates missing tables and columns and modifies no data.

use super::dialect::Warehouse::{Athena, BigQuery, ClickHouse, DuckDB, Snowflake};
use super::generator::{SqlGenerator, join_statements};
use crate::rows::TABLES;
use crate::table::{Column, RUN_ID, Table, TableScope, VIDEO_ID};

impl SqlGenerator {
    /// Returns the script that creates the tables with their descriptions.
    pub fn format_create_script(&self) -> String {
        let usage_note = match self.warehouse {
            DuckDB | ClickHouse => "",
            BigQuery => "Run it with a default dataset.",
            Snowflake => "The load needs a storage integration called adscope that may read the lake.",
            Athena => "Run one statement at a time. Athena reads the lake in place, so there is nothing to load.",
        };
        let statements: Vec<_> = TABLES.iter().flat_map(|table| self.format_create_table(table)).collect();
        join_statements(
            &format!("adscope's tables for {}, generated from its row types.\n{usage_note}", self.warehouse),
            &statements,
        )
    }

    fn format_column_definition(&self, column: &Column) -> String {
        let (declaration, text) =
            (self.warehouse.declare_column(&column.field), self.warehouse.quote_string(column.description));
        match self.warehouse {
            DuckDB => declaration,
            BigQuery => format!("{declaration} OPTIONS (description = {text})"),
            ClickHouse | Snowflake | Athena => format!("{declaration} COMMENT {text}"),
        }
    }

    fn format_create_table(&self, table: &Table) -> Vec<String> {
        let warehouse = self.warehouse;
        let (name, description) = (warehouse.quote_identifier(table.name), warehouse.quote_string(table.description));
        let columns =
            Vec::from_iter(self.columns(table).map(|column| self.format_column_definition(column))).join(",\n    ");
        let definition = format!("TABLE IF NOT EXISTS {name} (\n    {columns}\n)");
        let key = if table.scope == TableScope::Video { VIDEO_ID } else { RUN_ID };
        let mut statements = vec![match warehouse {
            DuckDB => format!("CREATE {definition}"),
            ClickHouse => format!("CREATE {definition} ENGINE = MergeTree ORDER BY {key} COMMENT {description}"),
            BigQuery => format!("CREATE {definition} CLUSTER BY {key} OPTIONS (description = {description})"),
            Snowflake => format!("CREATE {definition} COMMENT = {description}"),
            Athena => {
                let directory = self.quote_path(&format!("{}/", table.name));
                return vec![format!(
                    "CREATE EXTERNAL {definition} COMMENT {description}\nSTORED AS PARQUET LOCATION {directory}"
                )];
            }
        }];
        // A corpus manifest may have added columns since the table was created.
        let format_add_column =
            |column| format!("ALTER TABLE {name} ADD COLUMN IF NOT EXISTS {}", self.format_column_definition(column));
        statements.extend(self.extra_columns(table).iter().map(format_add_column));
        if warehouse == DuckDB {
            let format_comment = |column: &Column| {
                let (column, text) =
                    (warehouse.quote_identifier(column.field.name()), warehouse.quote_string(column.description));
                format!(";\nCOMMENT ON COLUMN {name}.{column} IS {text}")
            };
            statements.push(format!(
                "COMMENT ON TABLE {name} IS {description}{}",
                String::from_iter(self.columns(table).map(format_comment))
            ));
        }
        statements
    }
}
