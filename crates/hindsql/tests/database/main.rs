//! Tests of whole databases, for what a `.slt` file cannot say: files, clocks, races and models.
#![expect(
    clippy::unwrap_used,
    clippy::panic,
    reason = "helpers fail as the tests that call them do"
)]

mod adopting;
mod asof_joins;
mod builds;
mod change_logs;
mod cloning;
mod damage;
mod erasing;
mod errors;
mod everyday_files;
mod files;
mod fuzz;
mod golden;
mod inputs;
mod library;
mod plans;
mod racing;
mod replacing;
mod replacing_model;
mod saved_files;
mod sessions;
mod shortcuts;
mod siblings;
#[cfg(unix)]
mod simulation;
mod snapshot_model;
mod spilling;
mod storage;
mod support;
mod undoing;
mod watched_store;
