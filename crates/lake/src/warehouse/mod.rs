//! Generates SQL from the row types that creates the lake's tables in a warehouse and loads them incrementally.
//!
//! User-provided paths and column names are always quoted.

mod create;
mod dialect;
mod generator;
mod load;
mod schema_files;

pub use dialect::Warehouse;
pub use generator::SqlGenerator;
pub use schema_files::generate_schema_files;
