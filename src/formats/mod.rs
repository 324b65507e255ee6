//! Input and export file formats.

pub mod annotations;
pub mod export;
pub mod parsing;
pub mod spool;
