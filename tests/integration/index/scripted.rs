//! The real dataflow and lake around work that follows a script, which is the text of each "video".

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use adscope::dataflow::cluster::Cluster;
use adscope::dataflow::index::{Index, Onlooker, RunSummary, Work};
use adscope::extract::scan::{Failure, Position};
use adscope::job::{Job, Stage};
use adscope::lake::rows::{Scene, Shot, Tag, TextLine, VideoRows};
use adscope::lake::{Address, Snapshot};
use anyhow::{Result, anyhow};
use tempfile::TempDir;

#[derive(Default)]
pub struct ScriptedWork {
    /// Each stage's model, which shows in its rows.
    models: Mutex<BTreeMap<Stage, String>>,
    /// The text of each file that was decoded, and the stages asked for.
    decoded: Mutex<Vec<(String, Vec<Stage>)>>,
    /// While set, every file gives this failure.
    pub injected_failure: Mutex<Option<fn() -> Failure>>,
    /// Lets the extraction of a file with the text `blocked` return.
    pub is_unblocked: AtomicBool,
}

impl ScriptedWork {
    fn get_model(&self, stage: Stage) -> String {
        self.models.lock().unwrap().get(&stage).cloned().unwrap_or_default()
    }
}

impl Work for ScriptedWork {
    fn recipe(&self, stage: Stage) -> Result<String> {
        Ok(self.get_model(stage))
    }

    fn videos_at_once(&self) -> usize {
        1
    }

    fn extract(&self, file: &Path, stages: &[Stage], rows: &mut VideoRows, stop: &AtomicBool) -> Result<(), Failure> {
        let text = std::fs::read_to_string(file).unwrap();
        self.decoded.lock().unwrap().push((text.clone(), stages.to_vec()));
        if let Some(build_failure) = *self.injected_failure.lock().unwrap() {
            return Err(build_failure());
        }
        match text.trim() {
            "unreadable" => return Err(Failure::Unreadable("not media".into())),
            "crash" => return Err(Failure::Crashed("the decoder crashed".into())),
            "panic" => panic!("as scripted"),
            "fatal" => return Err(anyhow!("the GPU fell off the bus").into()),
            "growing" => write!(std::fs::File::options().append(true).open(file).unwrap(), " no more").unwrap(),
            "blocked" => {
                while !self.is_unblocked.load(Ordering::Relaxed) && !stop.load(Ordering::Relaxed) {
                    std::thread::sleep(Duration::from_millis(5));
                }
            }
            "endless" => {
                while !stop.load(Ordering::Relaxed) {
                    std::thread::sleep(Duration::from_millis(5));
                }
                return Err(Failure::Stopped);
            }
            _ => {}
        }
        let end_s = text.len() as f64;
        (rows.video.status, rows.video.duration_s) = ("ok".into(), end_s);
        rows.shots = vec![Shot { end_s, ..Shot::default() }];
        if stages.contains(&Stage::Ocr) {
            rows.ocr = vec![TextLine { end_s, text: text + &self.get_model(Stage::Ocr), ..TextLine::default() }];
        }
        Ok(())
    }

    fn position(&self, _file: &Path) -> Option<Position> {
        Some(Position { seconds: 30.0, share: 0.25 })
    }

    fn structure(&self, stages: &[Stage], rows: &mut VideoRows) -> Result<()> {
        if stages.contains(&Stage::Scenes) {
            rows.scenes = vec![Scene { end_s: rows.shots[0].end_s, ..Scene::default() }];
        }
        if stages.contains(&Stage::Tags) {
            let tag =
                |line: &TextLine| Tag { label: line.text.clone() + &self.get_model(Stage::Tags), ..Tag::default() };
            rows.tags = rows.ocr.iter().map(tag).collect();
        }
        Ok(())
    }
}

/// A corpus, a lake and the script that runs between them.
pub struct DataflowFixture {
    directory: TempDir,
    pub work: Arc<ScriptedWork>,
    next_mtime: AtomicU64,
}

impl DataflowFixture {
    pub fn with_files(files: &[(&str, &str)]) -> Self {
        let fixture = Self { directory: TempDir::new().unwrap(), work: Arc::default(), next_mtime: AtomicU64::new(0) };
        std::fs::create_dir(fixture.get_path("corpus")).unwrap();
        files.iter().for_each(|(name, text)| fixture.write_file(name, text));
        fixture
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().canonicalize().unwrap().join(name)
    }

    pub fn get_address(&self, name: &str) -> Address {
        Address::from_path(&self.get_path(name)).unwrap()
    }

    /// Writes a file of the corpus, with a later date than any before.
    pub fn write_file(&self, name: &str, text: &str) {
        let file = self.get_path("corpus").join(name);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(&file, text).unwrap();
        super::backdate_file(&file, self.next_mtime.fetch_add(1, Ordering::Relaxed));
    }

    pub fn delete_file(&self, name: &str) {
        std::fs::remove_file(self.get_path("corpus").join(name)).unwrap();
    }

    pub fn rename_file(&self, from: &str, to: &str) {
        std::fs::rename(self.get_path("corpus").join(from), self.get_path("corpus").join(to)).unwrap();
    }

    pub fn set_model(&self, stage: Stage, model: &str) {
        self.work.models.lock().unwrap().insert(stage, model.into());
    }

    /// What has been decoded since the last call.
    pub fn take_decoded(&self) -> Vec<(String, Vec<Stage>)> {
        std::mem::take(&mut self.work.decoded.lock().unwrap())
    }

    pub fn take_decoded_texts(&self) -> Vec<String> {
        self.take_decoded().into_iter().map(|(text, _)| text).collect()
    }

    pub fn build_index(&self) -> Index {
        Index::new(self.get_address("corpus"), self.get_address("lake"), Arc::new(Job::default()), self.work.clone())
    }

    pub fn try_run(&self, worker_count: usize, configure: impl FnOnce(&mut Index)) -> Result<RunSummary> {
        let mut index = self.build_index();
        configure(&mut index);
        let run = move |worker: &mut _| Ok(index.run(worker, Onlooker::default(), |_| ())?.summary);
        Ok(Cluster::alone().execute_on_threads(&[], worker_count, run)?.remove(0))
    }

    pub fn run_with(&self, configure: impl FnOnce(&mut Index)) -> RunSummary {
        self.try_run(1, configure).unwrap()
    }

    pub fn run(&self) -> RunSummary {
        self.run_with(|_| ())
    }

    /// The error of a run that must fail.
    pub fn run_expecting_error(&self, configure: impl FnOnce(&mut Index)) -> String {
        format!("{:#}", self.try_run(1, configure).unwrap_err())
    }

    pub fn open_snapshot(&self) -> Snapshot {
        Snapshot::open(&self.get_address("lake")).unwrap()
    }

    /// Every row of every video in a lake.
    pub fn read_lake_rows(&self, lake: &str) -> BTreeMap<String, VideoRows> {
        let snapshot = Snapshot::open(&self.get_address(lake)).unwrap();
        snapshot.load_videos(snapshot.list_video_ids().unwrap(), VideoRows::TABLES).map(Result::unwrap).collect()
    }

    pub fn read_rows(&self) -> BTreeMap<String, VideoRows> {
        self.read_lake_rows("lake")
    }

    /// `id=label` for each row of `tags`.
    pub fn read_tags(&self) -> String {
        let tags = self.open_snapshot().scan::<Tag>().map(Result::unwrap);
        let mut tags: Vec<_> = tags.map(|(id, tag)| format!("{id}={}", tag.label)).collect();
        tags.sort();
        tags.join(" ")
    }
}

/// Indexed, unchanged, removed and failed.
pub fn get_counts(summary: &RunSummary) -> [usize; 4] {
    [summary.indexed, summary.unchanged, summary.removed, summary.failed]
}

pub fn enable_pruning(index: &mut Index) {
    index.policy.prune = true;
}
