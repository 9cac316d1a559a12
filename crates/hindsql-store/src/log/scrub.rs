//! Taking the bounds of vacuumed files out of the log, since they are values of their rows.
//!
//! An entry keeps every action, so whoever replays the log, however far behind, gets the same table.

use std::collections::HashSet;

use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;

use super::action::{Action, Add};
use super::state::{PRIVATE_FILES, to_json};
use super::{CHECKPOINT, CONCURRENT_READS, ENTRY, Log, checkpoint, encode_entry};
use crate::error::damaged;
use crate::stats;

/// What scrubbing some actions found.
#[derive(Default)]
struct Scrubbed {
    named: Vec<String>,
    has_changed: bool,
}

impl Scrubbed {
    fn take(&mut self, add: &mut Add, kept: &HashSet<String>) {
        self.named.extend(add.deletion_vector.as_ref().and_then(|vector| vector.path()));
        self.named.push(add.path.clone());
        if !kept.contains(&add.path) {
            let bare = stats::without_bounds(&add.stats);
            self.has_changed |= std::mem::replace(&mut add.stats, bare) != add.stats;
        }
    }
}

impl Log {
    /// Scrubs every file but the `kept` ones from the entries and checkpoints up to `horizon`.
    /// Returns all the files that they name.
    pub async fn scrub(&self, horizon: u64, kept: &HashSet<String>) -> Result<Vec<String>> {
        let checkpoints = self.versions(CHECKPOINT, 0).await?.into_iter();
        let checkpoints = checkpoints.filter(|&version| version <= horizon).map(|at| (at, true));
        let all: Vec<_> =
            (0..=horizon).map(|version| (version, false)).chain(checkpoints).collect();
        let each = stream::iter(all).map(|file| self.scrub_one(file, kept));
        each.buffer_unordered(CONCURRENT_READS).try_concat().await
    }

    async fn scrub_one(
        &self,
        (version, is_checkpoint): (u64, bool),
        kept: &HashSet<String>,
    ) -> Result<Vec<String>> {
        let (path, actions) = match is_checkpoint {
            true => (self.path(version, CHECKPOINT), self.read_checkpoint(version).await?),
            false => (self.path(version, ENTRY), self.entry(version).await?),
        };
        let (mut actions, mut scrubbed) = (actions.unwrap_or_default(), Scrubbed::default());
        for action in &mut actions {
            match action {
                Action::Add(add) => scrubbed.take(add, kept),
                Action::DomainMetadata(list) if list.domain == PRIVATE_FILES && list.removed => {
                    scrubbed.has_changed |= !std::mem::take(&mut list.configuration).is_empty();
                }
                Action::DomainMetadata(list) if list.domain == PRIVATE_FILES => {
                    let mut files: Vec<Add> = serde_json::from_str(&list.configuration)
                        .map_err(|cause| damaged(&path, cause))?;
                    files.iter_mut().for_each(|add| scrubbed.take(add, kept));
                    list.configuration = to_json(&files)?;
                }
                _ => {}
            }
        }
        if scrubbed.has_changed {
            let encode = if is_checkpoint { checkpoint::encode } else { encode_entry };
            self.store.put(&path, encode(version, &actions)?.into()).await?;
        }
        Ok(scrubbed.named)
    }
}
