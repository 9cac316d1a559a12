//! `clone`: another target's relations, as this one's. A table's clone shares its files.

use hindsql::Kind;
use hindsql_selector::Node;

use super::Run;
use super::places::has_relation;
use crate::error::{Result, refuse};
use crate::outcome::Ending;
use crate::sql::{identity, name_of};
use crate::{Outcome, Status};

impl Run {
    pub(super) fn clone_node(&self, node: &Node, outcome: &mut Outcome) -> Result<Ending> {
        let name = name_of(node);
        outcome.relation = Some(name.to_sql());
        let other = self.project.earlier.elsewhere("clone")?.nodes.get(&node.unique_id);
        let Some(origin) = other.filter(|other| has_relation(other)).map(name_of) else {
            return Ok(Status::Success.with("left alone: the state does not have it"));
        };
        let obstacle = match self.connection.relation(&name)? {
            _ if identity(&origin) == identity(&name) => Some("the state has it in the same place"),
            Some(existing) if existing.kind == Kind::Snapshot => {
                Some("it is a snapshot, with a history of its own")
            }
            Some(_) if !self.refreshes_fully(node) => Some("it exists; --full-refresh replaces it"),
            _ => None,
        };
        if let Some(obstacle) = obstacle {
            return Ok(Status::Success.with(format!("left alone: {obstacle}")));
        }
        let Some(found) = self.connection.relation(&origin)? else {
            refuse!("there is no {origin} to clone")
        };
        if super::trials::is_partial(&found) {
            refuse!("{origin} holds only the rows of --empty or --sample");
        }
        self.make_room_for(&name)?;
        let (from, to) = (origin.to_sql(), name.to_sql());
        let (statement, made) = match found.kind {
            Kind::View => {
                (format!("create or replace view {to} as select * from {from}"), "a view of")
            }
            _ => (format!("create or replace table {to} clone {from}"), "a clone of"),
        };
        self.connection.run(&statement)?;
        Ok(Status::Success.with(format!("{made} {origin}")))
    }
}
