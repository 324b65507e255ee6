//! Synchronizes the lake's known spots with the `--spots` directory. Unchanged files are not opened.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::options::AiringsOptions;
use crate::corpus::{CorpusEntry, list_media};
use crate::extract::scan::{self, DecoderPool, Failure};
use crate::extract::signals::{self, fingerprint_spot};
use crate::job::Job;
use crate::lake::Address;
use crate::lake::rows::Spot;

/// A spot id and the error message from reading its file.
type SpotFailure = (String, String);

/// Rejects a `spots` directory that is empty, or that `job` would not search for.
pub fn validate_options(job: &Job, spots: Option<&Address>) -> Result<()> {
    let is_enabled = job.airings.enabled && job.signals.enabled;
    ensure!(spots.is_none() || is_enabled, "--spots needs a job in which `signals` and `airings` are enabled");
    spots.map_or(Ok(()), |directory| list_spot_files(directory).map(drop))
}

/// Lists the spot files. An empty directory is an error, because an unmounted one would delete every known airing.
fn list_spot_files(directory: &Address) -> Result<Vec<CorpusEntry>> {
    let items = list_media(directory)?;
    ensure!(!items.is_empty(), "--spots: {directory} contains no video or audio files");
    Ok(items)
}

/// Returns the spots in `directory` sorted by id, and the failures. A failed file keeps its row from `stored_spots`.
/// Files are decoded on the current rayon pool.
pub fn read_known_spots(
    directory: &Address,
    stored_spots: &[Spot],
    options: &AiringsOptions,
) -> Result<(Vec<Spot>, Vec<SpotFailure>)> {
    let stored_spots: HashMap<&str, &Spot> = stored_spots.iter().map(|spot| (spot.spot_id.as_str(), spot)).collect();
    let (decoders, job, stop_flag) = (DecoderPool::default(), options.job, options.stop_flag);
    let read_item = |item: &CorpusEntry| -> Result<Spot, Failure> {
        let source_bytes =
            bincode::serialize(&(&item.file_version, scan::VERSION, signals::VERSION)).map_err(anyhow::Error::from)?;
        let source = blake3::hash(&source_bytes).to_hex()[..16].to_owned();
        if let Some(&spot) = stored_spots.get(item.id.as_str()).filter(|spot| spot.source == source) {
            return Ok(spot.clone());
        }
        let file = item
            .source
            .fetch_local_file(&std::env::temp_dir())
            .map_err(|error| Failure::Storage(format!("{error:#}")))?;
        Ok(Spot { spot_id: item.id.clone(), source, ..fingerprint_spot(&decoders, file.path(), job, stop_flag)? })
    };
    let items = list_spot_files(directory)?;
    let results: Vec<_> = items.par_iter().map(read_item).collect();

    let (mut spots, mut failures) = (Vec::new(), Vec::new());
    for (item, result) in items.iter().zip(results) {
        match result {
            Ok(spot) => spots.push(spot),
            Err(Failure::Fatal(error)) => return Err(error),
            Err(failure) => {
                spots.extend(stored_spots.get(item.id.as_str()).map(|&spot| spot.clone()));
                failures.extend((!matches!(failure, Failure::Stopped)).then(|| (item.id.clone(), failure.to_string())));
            }
        }
    }
    spots.sort_unstable_by(|left, right| left.spot_id.cmp(&right.spot_id));
    Ok((spots, failures))
}
