//! dbt projects.
