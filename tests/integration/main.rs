//! Integration tests of the command and the library, without mocks. They form one binary to keep link time short.

mod broadcast;
mod cluster;
mod eval;
mod export;
mod index;
mod install;
mod lake;
mod media;
mod models;
mod replace;
mod report;
mod search;
mod support;
mod tags;
mod training;
