//! Selection and planning, through the public API.

#![cfg(test)]

mod graph;
mod methods;
mod model;
mod operators;
mod plan;
mod project;
mod selectors;
mod state;
