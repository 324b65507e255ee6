//! Evaluation metrics against ground truth.

crate::table! {
    /// One metric of an evaluation. The rows of every run are retained.
    pub struct Metric in "metrics" {
        /// Scope of the metric: `all`, `tiou`, `group`, `label`, `curve`, `video`, `sweep`, `baseline` or `difference`.
        pub scope: String,
        /// The group, label or video that the scope refers to; otherwise empty.
        pub name: String,
        /// The tIoU threshold for `tiou`, the recall for `curve` and the boundary threshold for `sweep`.
        pub parameter: Option<f64>,
        /// Name of the metric, such as `f1`, `map`, `score`, `ap` or `precision`.
        pub metric: String,
        /// Value of the metric.
        pub value: f64,
        /// Lower bound of the 95% confidence interval, if computed.
        pub low: Option<f64>,
        /// Upper bound of the 95% confidence interval, if computed.
        pub high: Option<f64>,
    }
}
