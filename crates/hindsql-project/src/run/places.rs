//! Where each relation is for this run, when that is not where the manifest has it: beside it, for
//! a trial; or under `--defer`, where the state has it, pinned at one version.

use foldhash::HashSet;
use hindsql::TableName;
use hindsql_selector::{Node, Plan, ResourceType};

use super::Run;
use super::trials::{TRIAL_SUFFIX, is_partial};
use crate::error::{Error, Result};
use crate::{data, sql};

pub(super) fn has_relation(node: &Node) -> bool {
    use ResourceType::{Model, Seed, Snapshot};
    matches!(node.resource_type, Model | Seed | Snapshot) && !node.is_ephemeral()
}

impl Run {
    /// The parents that `node` reads, itself or through ephemeral ones that are not yet `seen`.
    pub(super) fn stored_parents<'a>(
        &'a self,
        node: &'a Node,
        seen: &mut HashSet<&'a str>,
    ) -> Vec<&'a Node> {
        let (mut waiting, mut found) = (vec![node], Vec::new());
        while let Some(node) = waiting.pop() {
            let ids = node.depends_on.nodes.iter().filter(|id| seen.insert(id));
            for parent in ids.filter_map(|id| self.project.manifest().get(id)) {
                if parent.is_ephemeral() {
                    waiting.push(parent)
                } else if !crate::load::reads_files(parent) {
                    found.push(parent)
                }
            }
        }
        found
    }

    /// Decides at the start, so that the deferred tables are pinned at about one time.
    pub(super) fn settle_places(&self, plan: &Plan) -> Result<()> {
        if self.flags().defer {
            self.project.earlier.elsewhere("--defer")?;
        } else if !self.is_trial() {
            return Ok(());
        }
        let (mut seen, mut moved) = (HashSet::default(), 0);
        for step in &plan.steps {
            self.stored_parents(step.node, &mut seen)
                .into_iter()
                .try_for_each(|parent| self.place_of(parent).map(drop))?;
            moved += usize::from(
                self.is_built_here(step.node)
                    && self.place_of(step.node)? != sql::name_of(step.node),
            );
        }
        if moved > 0 {
            self.note(&format!("{moved} nodes land in schemas ending {TRIAL_SUFFIX}, so that no stored rows are replaced"));
        }
        Ok(())
    }

    pub(super) fn is_built_here(&self, node: &Node) -> bool {
        has_relation(node)
            && self.project.command().writes()
            && self.selected.contains(&node.unique_id)
    }

    pub(super) fn place_of(&self, node: &Node) -> Result<TableName> {
        let own = sql::name_of(node);
        if !has_relation(node) || !(self.is_trial() || self.flags().defer) {
            return Ok(own);
        }
        let mut places = self.places.lock();
        if !places.contains_key(&node.unique_id) {
            let place = if self.is_built_here(node) {
                self.trial_place(node, &own)
            } else {
                self.deferred_place(node, &own)
            };
            places.insert(node.unique_id.clone(), place?);
        }
        Ok(places[&node.unique_id].clone().unwrap_or(own))
    }

    fn deferred_place(&self, node: &Node, own: &TableName) -> Result<Option<TableName>> {
        if !self.flags().defer {
            return Ok(None);
        }
        let other = self.project.earlier.elsewhere("--defer")?.nodes.get(&node.unique_id);
        let Some(other) = other.filter(|other| has_relation(other)).map(sql::name_of) else {
            return Ok(None);
        };
        let is_favored = self.flags().favor_state && !self.selected.contains(&node.unique_id);
        let is_usable = |found: hindsql::Relation| self.is_trial() || !is_partial(&found);
        if !is_favored && self.connection.relation(own)?.is_some_and(is_usable) {
            return Ok(None);
        }
        // If it is missing there too, whoever reads it fails, with its name.
        if self.connection.relation(&other)?.is_some() {
            let pinned = self.connection.wait(self.connection.database.pin(&other));
            pinned.map_err(|cause| Error::new(format!("cannot defer to {other}: {cause}")))?;
        }
        self.note(&format!("{} is deferred to {other}", node.search_name()));
        Ok(Some(other))
    }

    /// Whether `node` is to be rebuilt from nothing.
    pub(super) fn refreshes_fully(&self, node: &Node) -> bool {
        let configured = node.setting("full_refresh");
        if configured.is_null() { self.flags().full_refresh } else { data::is_true(configured) }
    }
}
