//! The per-run change log. The lake writes these rows itself, in the commit that makes the change.

crate::table! {
    /// A video that a run added, replaced or removed: one row for each run and video.
    pub struct Change in "changes" {
        /// `added`, `replaced` or `removed`.
        pub change: String,
        /// The tables in which the run replaced the video's rows, separated by commas.
        pub changed_tables: String,
    }
}
