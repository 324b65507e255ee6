//! Derives the `changes` table from the edits of a commit, so that it is always consistent with the other tables.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::file::VideoKey;
use crate::rows::{self, Change, Video};
use crate::stager::{ReplacedRows, TableEdit};
use crate::table::{Row, TableScope};
use crate::{Snapshot, Stager};

/// The accumulated changes of the current run, by video ID.
#[derive(Default)]
pub struct ChangeTracker(BTreeMap<String, ChangeState>);

#[derive(Clone)]
struct ChangeState {
    /// Whether the video had a row in `videos` when the run started.
    was_recorded: bool,
    is_recorded: bool,
    changed_tables: BTreeSet<&'static str>,
}

fn has_rows(snapshot: &Snapshot, table: &str, video_id: &str) -> Result<bool> {
    let key = VideoKey::new(video_id);
    snapshot.file_readers(table).iter().try_fold(false, |found, file| Ok(found || file.find_rows(key)?.is_some()))
}

impl ChangeTracker {
    /// Returns the new state of every video that `edits` modify, relative to `base_snapshot`.
    pub fn compute_updates(&self, base_snapshot: &Snapshot, edits: &[TableEdit]) -> Result<Self> {
        let mut states: BTreeMap<String, ChangeState> = BTreeMap::new();
        for edit in edits {
            let table = rows::find_table(&edit.table)?;
            let (TableScope::Video, ReplacedRows::Videos(videos)) = (table.scope, &edit.replaced_rows) else {
                continue;
            };
            for (video_id, &has_new_rows) in videos {
                let is_tracked = states.get(video_id).is_some_and(|state| state.changed_tables.contains(table.name));
                if !(has_new_rows || is_tracked || has_rows(base_snapshot, table.name, video_id)?) {
                    continue;
                }
                if !states.contains_key(video_id) {
                    states.insert(video_id.clone(), self.load_state(base_snapshot, video_id)?);
                }
                let Some(state) = states.get_mut(video_id) else { continue };
                state.changed_tables.insert(table.name);
                if table.name == Video::TABLE {
                    state.is_recorded = has_new_rows;
                }
            }
        }
        Ok(Self(states))
    }

    fn load_state(&self, base_snapshot: &Snapshot, video_id: &str) -> Result<ChangeState> {
        if let Some(state) = self.0.get(video_id) {
            return Ok(state.clone());
        }
        let is_recorded = has_rows(base_snapshot, Video::TABLE, video_id)?;
        Ok(ChangeState { was_recorded: is_recorded, is_recorded, changed_tables: BTreeSet::new() })
    }

    /// Stages one `changes` row per video, replacing the current run's earlier row for that video.
    pub fn stage_rows(&self, mut stager: Stager) -> Result<Vec<TableEdit>> {
        for (video_id, state) in &self.0 {
            let change = match (state.was_recorded, state.is_recorded) {
                (_, false) => "removed",
                (false, true) => "added",
                (true, true) => "replaced",
            };
            let changed_tables = Vec::from_iter(state.changed_tables.iter().copied()).join(",");
            stager.replace_rows(video_id, &[Change { change: change.into(), changed_tables }])?;
        }
        Ok(stager.flush()?.edits)
    }

    /// Merges the result of [`Self::compute_updates`] after its commit has succeeded.
    pub fn record_committed(&mut self, committed: Self) {
        self.0.extend(committed.0);
    }
}
