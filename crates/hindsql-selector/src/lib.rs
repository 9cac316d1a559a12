//! dbt's node selection, and the plan of a build. No I/O.

mod manifest;

pub use manifest::{Checksum, DependsOn, Fields, Macro, Manifest, Node, ResourceType};
