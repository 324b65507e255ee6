//! The row type of every table. Times are seconds from the first displayed frame, and scores range from 0 to 1.

mod broadcast;
mod change;
mod content;
mod evaluation;
mod record;

use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use arrow_array::{ArrayRef, RecordBatch};
pub use broadcast::*;
pub use change::Change;
pub use content::*;
pub use evaluation::*;
pub use record::*;
use serde::{Deserialize, Serialize};

use super::ExtraValues;
use super::table::{Row, Table, TableScope};

macro_rules! tables {
    (in VideoRows { $($field:ident: $row:ty,)+ } others { $($other:ty: $scope:ident,)+ }) => {
        /// Every table of a lake.
        pub static TABLES: LazyLock<Vec<Table>> = LazyLock::new(|| {
            vec![
                Table::from_row_type::<Video>(TableScope::Video),
                $(Table::from_row_type::<$row>(TableScope::Video),)+
                $(Table::from_row_type::<$other>(TableScope::$scope),)+
            ]
        });

        /// The rows of one video that do not depend on other videos, each table in time order.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[allow(missing_docs, reason = "each field is the table of its name")]
        pub struct VideoRows {
            /// Set when reading. A stager takes the ID as a separate argument, because duplicate files store the same
            /// rows under different IDs.
            pub video_id: String,
            pub video: Video,
            /// The extra columns of `videos`, from the corpus manifest.
            pub extras: ExtraValues,
            $(pub $field: Vec<$row>,)+
        }

        impl VideoRows {
            /// The names of the tables that have a field in this struct.
            pub const TABLES: &[&str] = &[Video::TABLE, $(<$row>::TABLE),+];

            /// Converts the rows of `table`, which must not be `videos`, to Arrow arrays.
            pub(super) fn to_arrays(&self, table: &str) -> Result<Vec<ArrayRef>> {
                match table {
                    $(<$row>::TABLE => Ok(<$row>::to_arrays(&self.$field.iter().collect::<Vec<_>>())),)+
                    _ => bail!("`{table}` is not in VideoRows::TABLES"),
                }
            }

            /// Appends the rows of `batch` to `table`, which must not be `videos`.
            pub(super) fn append_batch(&mut self, table: &str, batch: &RecordBatch) -> Result<()> {
                match table {
                    $(<$row>::TABLE => self.$field.extend(<$row>::from_batch(batch)?),)+
                    _ => bail!("`{table}` is not in VideoRows::TABLES"),
                }
                Ok(())
            }
        }
    };
}

tables! {
    in VideoRows {
        shots: Shot,
        frames: Frame,
        features: Feature,
        ocr: TextLine,
        speech: Utterance,
        thumbnails: Thumbnail,
        signals: Signal,
        fingerprints: Fingerprint,
        scenes: Scene,
        tags: Tag,
        breaks: Break,
        break_spots: BreakSpot,
    }
    others {
        Airing: Video,
        Spot: Corpus,
        Metric: Corpus,
        Run: Corpus,
        Change: History,
    }
}

impl VideoRows {
    /// Returns the breaks within this file's duration. Requires `breaks` and `break_spots`.
    ///
    /// A break that continues into the next file is clipped, and the remainder of a break that started in the previous
    /// file is included.
    pub fn clip_breaks_to_file(&self) -> Vec<Break> {
        let first_start_s = self.breaks.first().map_or(f64::INFINITY, |first| first.start_s);
        let continued_breaks =
            Break::from_spots(&self.break_spots).into_iter().filter(|part| part.end_s <= first_start_s);
        let clipped = self
            .breaks
            .iter()
            .map(|local_break| Break { end_s: local_break.end_s.min(self.video.duration_s), ..local_break.clone() });
        continued_breaks.chain(clipped).collect()
    }
}

/// Looks up a table by `name`.
pub fn find_table(name: &str) -> Result<&'static Table> {
    TABLES.iter().find(|table| table.name == name).with_context(|| format!("unknown table `{name}`"))
}
