//! Orders the tasks, and assigns them to workers against credits, so that a slow worker takes fewer.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};

use super::plan::PlanReason;

/// Tasks that need only stored rows are read in batches of up to this many videos and seconds.
const MAX_BATCH_VIDEO_COUNT: usize = 64;
const MAX_BATCH_DURATION_S: f64 = 3600.0;

/// The properties of a task that decide its priority.
#[derive(Clone, Debug)]
pub struct QueueEntry {
    pub step_index: usize,
    pub reason: PlanReason,
    pub reads_file: bool,
    /// Stands in for the duration of a new video, which is unknown until it is decoded.
    pub size_bytes: u64,
    pub duration_s: f64,
    pub crash_count: u32,
}

impl QueueEntry {
    /// The relative cost. Running models on a file takes far longer than any work on stored rows.
    pub fn estimate_cost(&self) -> f64 {
        1.0 + self.size_bytes as f64 * if self.reads_file { 1.0 } else { 0.01 }
    }
}

struct WorkerLoad {
    concurrency: usize,
    used_credits: usize,
}

/// A batch in flight.
struct Assignment {
    worker_index: usize,
    credit_count: usize,
    unfinished_count: usize,
}

pub struct Scheduler {
    queue: VecDeque<QueueEntry>,
    workers: Vec<WorkerLoad>,
    /// Each worker's credits beyond its concurrency, with which it fetches and hashes the next files ahead of time.
    prefetch_count: usize,
    /// By the step index of the batch's first task.
    assignments: HashMap<usize, Assignment>,
    /// The key in `assignments` of each task in flight.
    batch_by_step: HashMap<usize, usize>,
}

impl Scheduler {
    /// Long videos go first, so that workers finish together. A deadline discards the videos in flight, so with one the
    /// short go first: otherwise a video that never fits would block all others in every run.
    pub fn new(
        mut entries: Vec<QueueEntry>,
        concurrencies: &[usize],
        prefetch_count: usize,
        has_deadline: bool,
    ) -> Self {
        entries.sort_by_key(|entry| {
            let (priority, cost) = match (entry.reason, entry.reads_file) {
                (PlanReason::New | PlanReason::Changed, _) => (0, entry.size_bytes),
                (PlanReason::Retry, _) => (1, entry.size_bytes),
                // These keep the lake's order, in which they are fastest to read.
                (_, false) => (2, 0),
                (_, true) => (3, (entry.duration_s * 1e3) as u64),
            };
            (entry.crash_count, priority, if has_deadline { cost } else { u64::MAX - cost }, entry.step_index)
        });
        Self {
            queue: entries.into(),
            workers: concurrencies.iter().map(|&concurrency| WorkerLoad { concurrency, used_credits: 0 }).collect(),
            prefetch_count,
            assignments: HashMap::new(),
            batch_by_step: HashMap::new(),
        }
    }

    /// Assigns the next batch to the least loaded worker that has a credit. Returns its index and the step indices.
    pub fn assign_batch(&mut self) -> Option<(usize, Vec<usize>)> {
        // A video that crashed a process runs alone, so that no other is suspected of a second crash.
        let is_exclusive = self.queue.front()?.crash_count > 0;
        let total_concurrency: usize = self.workers.iter().map(|load| load.concurrency).sum();
        // Near the end, a prefetched task could wait on a busy worker while another is idle.
        let may_prefetch = self.workers.len() == 1 || self.queue.len() > total_concurrency;
        let prefetch_count = if may_prefetch { self.prefetch_count } else { 0 };
        let (worker_index, load) = (self.workers.iter_mut().enumerate())
            .filter(|(_, load)| load.used_credits < if is_exclusive { 1 } else { load.concurrency + prefetch_count })
            .min_by_key(|(_, load)| Reverse(load.concurrency as isize - load.used_credits as isize))?;
        let credit_count = if is_exclusive { load.concurrency + self.prefetch_count } else { 1 };
        load.used_credits += credit_count;

        // Batches shrink towards the end, so that workers finish together.
        let step_indices = self.pop_batch((self.queue.len() / total_concurrency).clamp(1, MAX_BATCH_VIDEO_COUNT));
        let assignment = Assignment { worker_index, credit_count, unfinished_count: step_indices.len() };
        self.assignments.insert(step_indices[0], assignment);
        self.batch_by_step.extend(step_indices.iter().map(|&step_index| (step_index, step_indices[0])));
        Some((worker_index, step_indices))
    }

    fn pop_batch(&mut self, max_video_count: usize) -> Vec<usize> {
        let is_batchable = |entry: &QueueEntry| !entry.reads_file && entry.crash_count == 0;
        let first = self.queue.pop_front().expect("the queue is not empty");
        let (mut step_indices, mut duration_s) = (vec![first.step_index], first.duration_s);
        while is_batchable(&first) && step_indices.len() < max_video_count && duration_s < MAX_BATCH_DURATION_S {
            let Some(entry) = self.queue.pop_front_if(|entry| is_batchable(entry)) else { break };
            step_indices.push(entry.step_index);
            duration_s += entry.duration_s;
        }
        step_indices
    }

    /// Returns the index of the task's worker. The last task of a batch returns the batch's credits.
    pub fn finish_task(&mut self, step_index: usize) -> usize {
        let batch_key = self.batch_by_step.remove(&step_index).expect("a task finishes once");
        let assignment = self.assignments.get_mut(&batch_key).expect("its batch is in flight");
        assignment.unfinished_count -= 1;
        let worker_index = assignment.worker_index;
        if assignment.unfinished_count == 0 {
            self.workers[worker_index].used_credits -= assignment.credit_count;
            self.assignments.remove(&batch_key);
        }
        worker_index
    }

    pub fn enqueue_task(&mut self, entry: QueueEntry) {
        self.queue.push_back(entry);
    }

    /// Drops the tasks that have not been assigned.
    pub fn clear_queue(&mut self) {
        self.queue.clear();
    }

    pub fn is_in_flight(&self, step_index: usize) -> bool {
        self.batch_by_step.contains_key(&step_index)
    }

    pub fn queued_count(&self) -> usize {
        self.queue.len()
    }

    pub fn in_flight_count(&self) -> usize {
        self.assignments.len()
    }

    pub fn worker_count(&self) -> usize {
        self.workers.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One entry for each reason, size and crash count.
    fn build_entries(videos: &[(PlanReason, u64, u32)]) -> Vec<QueueEntry> {
        let build_entry = |(step_index, &(reason, size_bytes, crash_count)): (usize, &(PlanReason, u64, u32))| {
            QueueEntry { step_index, reason, reads_file: true, size_bytes, duration_s: size_bytes as f64, crash_count }
        };
        videos.iter().enumerate().map(build_entry).collect()
    }

    fn assign_all(scheduler: &mut Scheduler) -> Vec<(usize, usize)> {
        std::iter::from_fn(|| scheduler.assign_batch()).map(|(worker_index, steps)| (worker_index, steps[0])).collect()
    }

    #[test]
    fn new_precedes_stale_and_long_precedes_short_on_the_least_loaded_worker() {
        use PlanReason::{Changed, New, Stale};
        let entries = build_entries(&[(Stale, 50, 0), (New, 1, 0), (Stale, 90, 0), (Changed, 5, 0), (New, 9, 0)]);
        let mut scheduler = Scheduler::new(entries, &[1, 2], 0, false);
        assert_eq!(assign_all(&mut scheduler), [(1, 4), (0, 3), (1, 1)]);
        scheduler.finish_task(3);
        assert_eq!(assign_all(&mut scheduler), [(0, 2)]);
    }

    #[test]
    fn workers_prefetch_until_the_queue_is_short() {
        let mut scheduler = Scheduler::new(build_entries(&[(PlanReason::New, 1, 0); 6]), &[1, 1], 1, false);
        assert_eq!(assign_all(&mut scheduler), [(0, 0), (1, 1), (0, 2), (1, 3)]);
        scheduler.finish_task(0);
        assert_eq!(assign_all(&mut scheduler), []);
        scheduler.finish_task(2);
        assert_eq!(assign_all(&mut scheduler), [(0, 4)]);
    }

    #[test]
    fn video_that_crashed_a_process_runs_last_and_alone() {
        let entries = build_entries(&[(PlanReason::New, 9, 1), (PlanReason::New, 1, 0), (PlanReason::New, 5, 1)]);
        let mut scheduler = Scheduler::new(entries, &[4], 1, false);
        for step_index in [1, 0, 2] {
            assert_eq!(assign_all(&mut scheduler), [(0, step_index)]);
            scheduler.finish_task(step_index);
        }
    }
}
