//! Breaks, airings and detector training.

mod airings;
mod footage;
mod join;
mod synthetic;
mod training;
