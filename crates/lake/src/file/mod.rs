//! Reading and writing of the Parquet data files of a table.

mod reader;
mod writer;

pub use reader::{BatchReader, ParquetFile, VideoKey};
pub use writer::{DataFileWriter, hash_schema};
