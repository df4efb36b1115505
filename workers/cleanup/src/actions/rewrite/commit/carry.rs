//! Carries position deletes that writers have added for a group's inputs over to its outputs.

use std::collections::HashSet;
use std::sync::Arc;

use icesweep_lake::manifest::Content;
use icesweep_lake::manifest::replace::{FileId, LiveFile};
use icesweep_rows::{self as rows, Carrier, DeleteForm, Limits};

use crate::Result;
use crate::actions::rewrite::group::{Group, delete_file_of, file_of, rows_of};
use crate::actions::rewrite::resources;
use crate::actions::rewrite::writing::{Writer, on_a_thread};

/// Sorted outputs have to be searched for each new delete. If that takes longer than the writer does to add the next,
/// it would hold up the other groups for ever.
const MOST_SEARCHES: u32 = 4;
const QUICK_SEARCH_BYTES: u64 = 32 << 20;

/// What has been carried over for one group.
pub(super) struct Carried {
    /// The inputs' position deletes that are accounted for.
    seen: HashSet<FileId>,
    carrier: Option<Carrier>,
    searches: u32,
    /// For the outputs.
    pub deletes: Vec<Arc<LiveFile>>,
}

impl Carried {
    pub(super) fn nothing_for(group: &Group) -> Self {
        let by_position = group.deletes.iter().filter(|file| file.entry.content == Content::PositionDeletes);
        Carried { seen: by_position.map(|file| file.id()).collect(), carrier: None, searches: 0, deletes: Vec::new() }
    }

    pub(super) fn rows(&self) -> u64 {
        self.carrier.as_ref().map_or(0, Carrier::rows)
    }

    /// `now` are all the position deletes that the inputs have. False if the group has to be rewritten again.
    pub(super) async fn catch_up(
        &mut self,
        writer: &Writer<'_>,
        group: &Group,
        mut now: Vec<Arc<LiveFile>>,
    ) -> Result<bool> {
        let ids: HashSet<FileId> = now.iter().map(|file| file.id()).collect();
        if ids == self.seen {
            return Ok(true);
        }
        if writer.basis.order.is_some() {
            self.searches += 1;
            if self.searches > MOST_SEARCHES && group.input_bytes() > QUICK_SEARCH_BYTES {
                return Ok(false);
            }
        }
        let sequence = now.iter().map(|file| file.entry.sequence).fold(group.sequence, i64::max);
        // A vector hides its file's other deletes, so only position delete files simply add up.
        let are_all = !self.seen.is_subset(&ids) || now.iter().any(|file| file.is_vector());
        now.retain(|file| are_all || !self.seen.contains(&file.id()));
        let form =
            writer.basis.delete_form().filter(|form| *form == DeleteForm::Vectors).unwrap_or(DeleteForm::PerDataFile);

        let (basis, store, earlier) =
            (writer.basis.clone(), writer.store(group, Some(form), None), self.carrier.take());
        let Ok(inputs) = group.for_reading(&basis.schema) else { return Ok(false) };
        let late_rows = now.iter().fold(0, |sum: u64, file| sum.saturating_add(rows_of(file)));
        let wanted = basis.data.memory_wanted(&inputs, 0).max(Carrier::memory_wanted(late_rows));
        let share = resources::reserve_soon(group.input_bytes(), wanted).await;
        let limits = Limits { target_bytes: u64::MAX, memory_bytes: share.bytes, verifies: true, copies: false };
        let outputs = group.outputs.iter().map(|file| file_of(file)).collect();
        let late = now.iter().map(|file| delete_file_of(file)).collect();
        let outcome = on_a_thread(move || {
            let _share = share;
            let begin = || Carrier::new(&basis.data, &store, inputs, outputs, basis.order.is_none(), limits);
            let mut carrier = earlier.map_or_else(begin, Ok)?;
            let before = carrier.rows();
            if !carrier.add(&basis.data, &store, (late, are_all), limits)? {
                return Ok(None);
            }
            let written = (carrier.rows() > before).then(|| carrier.write(&basis.deletes, &store, form, limits));
            written.transpose().map(|written| Some((carrier, written)))
        });
        let (carrier, written) = match outcome.await? {
            Ok(Some(carried)) => carried,
            Ok(None) | Err(rows::Error::Inexact { .. }) => return Ok(false),
            Err(error) => {
                return Some(writer.error_of(error))
                    .filter(|error| error.damaged_file().is_none())
                    .map_or(Ok(false), Err);
            }
        };
        if let Some(written) = written {
            self.deletes = writer.describe(group, written, Content::PositionDeletes, sequence)?;
        }
        (self.seen, self.carrier) = (ids, Some(carrier));
        Ok(true)
    }
}
