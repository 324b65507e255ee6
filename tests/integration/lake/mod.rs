//! Storage, commits, leases, schemas and warehouses.

mod direct_reader;
mod faults;
mod files;
mod fixtures;
mod format1;
mod leases;
mod model;
mod schemas;
mod storage;
mod warehouses;
