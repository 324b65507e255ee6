//! A user's operators can attach after any stage, and see one epoch per commit while the job runs.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use adscope::dataflow::cluster::Cluster;
use adscope::dataflow::index::{Finished, Onlooker, RunStatus, StageStreams};
use adscope::job::Stage;
use adscope::lake::Snapshot;
use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Operator;

use super::scripted::DataflowFixture;

type EventLog = Rc<RefCell<Vec<String>>>;

/// Logs each record with its epoch, and each change of the frontier.
fn log_stream<T: 'static>(stream: StreamVec<u64, T>, mut format_record: impl FnMut(T) -> String + 'static) -> EventLog {
    let (events, mut last_frontier) = (EventLog::default(), Some(0));
    let log = events.clone();
    stream.sink(Pipeline, "Log", move |(input, frontier)| {
        input.for_each(|time, records| {
            let epoch = time.least().unwrap();
            log.borrow_mut().extend(records.drain(..).map(|record| format!("{epoch}: {}", format_record(record))));
        });
        let frontier = frontier.frontier().first().copied();
        if std::mem::replace(&mut last_frontier, frontier) != frontier {
            log.borrow_mut().push(format!("frontier {frontier:?}"));
        }
    });
    events
}

#[test]
fn operator_after_any_stage_receives_each_epoch_while_a_video_is_in_flight() {
    let fixture = DataflowFixture::with_files(&[("a.mp4", "small"), ("b.mp4", "blocked")]);
    let mut index = fixture.build_index();
    // With a deadline the smaller file goes first, and a regression fails rather than hangs.
    index.deadline = Some(SystemTime::now() + Duration::from_secs(120));

    let (lake, work, mut logs) = (index.lake.clone(), fixture.work.clone(), Vec::new());
    let attach_operators = |streams: StageStreams| {
        let count_rows = |Finished { rows, .. }| {
            format!("{} {}/{}/{}", rows.video_id, rows.ocr.len(), rows.scenes.len(), rows.tags.len())
        };
        logs.extend(
            [Stage::Ocr, Stage::Scenes, Stage::Tags].map(|stage| log_stream(streams.after_stage(stage), count_rows)),
        );
        logs.push(log_stream(streams.after_staging(), count_rows));
        logs.push(log_stream(streams.after_commit(), move |lake_version| {
            let snapshot = Snapshot::open(&lake).unwrap();
            let video_ids = snapshot.list_video_ids().unwrap();
            assert_eq!(snapshot.version(), lake_version);
            work.is_unblocked.fetch_or(!video_ids.is_empty(), Ordering::Relaxed);
            video_ids.join(" ")
        }));
    };
    let result =
        Cluster::alone().execute(&[], |worker| index.run_with_streams(worker, Onlooker::default(), attach_operators));
    assert_eq!(result.unwrap().summary.status, RunStatus::Done);

    // The frontier may reach epoch 1 before or after the first record does.
    let read_events =
        |log: EventLog| log.take().into_iter().filter(|event| event != "frontier Some(1)").collect::<Vec<_>>();
    let commits: Vec<_> = read_events(logs.pop().unwrap()).into_iter().filter(|event| event.contains(':')).collect();
    assert_eq!(commits, ["0: ", "1: a.mp4", "2: a.mp4 b.mp4"]);
    for (log, row_counts) in logs.into_iter().zip(["1/0/0", "1/1/0", "1/1/1", "1/1/1"]) {
        let (first, second) = (format!("1: a.mp4 {row_counts}"), format!("2: b.mp4 {row_counts}"));
        assert_eq!(read_events(log), [&first, "frontier Some(2)", &second, "frontier Some(3)", "frontier None"]);
    }
}
