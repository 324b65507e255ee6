//! Selects the small files to compact.
//!
//! A file is merged only with files whose total size is comparable to its own. A row is therefore rewritten a
//! logarithmic number of times, and a full-size file is never rewritten just to absorb a small one.

use crate::LakeOptions;

/// The target file size is the table size divided by this, so that an edit rewrites a small fraction of the table.
const MIN_FILES_PER_TABLE: u64 = 16;
/// Number of small files of the current run that are tolerated before its final commit.
const MAX_SMALL_FILES_CURRENT_RUN: usize = 8;
/// Number of small files of earlier runs that are tolerated.
const MAX_SMALL_FILES_EARLIER_RUNS: usize = 4;

/// Parameters of one compaction.
#[derive(Clone, Copy)]
pub struct CompactionOptions<'a> {
    /// Provides the bounds of the target file size.
    pub options: &'a LakeOptions,
    /// Whether this is the last commit of the run.
    pub is_final_commit: bool,
}

impl CompactionOptions<'_> {
    /// Partitions `files` into groups that are each merged into one file. They are either all from the current run or
    /// all from earlier runs.
    pub fn group_files<T>(
        self,
        mut files: Vec<T>,
        get_size_bytes: impl Fn(&T) -> u64,
        table_bytes: u64,
        is_current_run: bool,
    ) -> Vec<Vec<T>> {
        let LakeOptions { min_file_bytes, max_file_bytes, .. } = *self.options;
        let target_bytes = (table_bytes / MIN_FILES_PER_TABLE).clamp(min_file_bytes, max_file_bytes);
        let merges_all_small_files = is_current_run && self.is_final_commit;
        // Below this size, a rewrite is cheaper than keeping an extra file.
        let negligible_bytes = if merges_all_small_files { target_bytes } else { min_file_bytes / 64 };
        files.sort_by_key(&get_size_bytes);

        let (mut merge_count, mut cumulative_bytes) = (0, 0);
        for (index, size) in
            files.iter().map(&get_size_bytes).take_while(|&size| size < target_bytes / 5 * 4).enumerate()
        {
            if size <= negligible_bytes.max(2 * cumulative_bytes) {
                merge_count = index + 1;
            }
            cumulative_bytes += size;
        }
        let max_small_file_count = match (is_current_run, merges_all_small_files) {
            (true, true) => 1,
            (true, false) => MAX_SMALL_FILES_CURRENT_RUN,
            (false, _) => MAX_SMALL_FILES_EARLIER_RUNS,
        };
        let unmerged_files = files.split_off(if merge_count > max_small_file_count { merge_count } else { 0 });

        let (mut groups, mut group_bytes): (Vec<Vec<T>>, _) = (Vec::new(), target_bytes);
        for file in files.into_iter().rev() {
            if group_bytes >= target_bytes {
                groups.push(Vec::new());
                group_bytes = 0;
            }
            group_bytes += get_size_bytes(&file);
            groups.last_mut().expect("the first iteration pushes a group").push(file);
        }
        groups.extend(unmerged_files.into_iter().map(|file| vec![file]));
        groups
    }
}
