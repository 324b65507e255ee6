//! `adscope replace`.

mod fixtures;
mod loudness;
mod planning;
mod splices;
