-- adscope's tables for ClickHouse, generated from its row types.

CREATE TABLE IF NOT EXISTS `videos` (
    `video_id` String COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `uri` String COMMENT 'The path or S3 address of the file.',
    `status` String COMMENT '`ok`, `partial` (corrupt, but partly decoded) or `failed`.',
    `error` String COMMENT 'The error message if the status is not `ok`; otherwise empty.',
    `error_kind` String COMMENT 'For a failed video `unreadable`, `over_limit`, `crashed` or `storage`; otherwise empty.',
    `duration_s` Float64 COMMENT 'Decoded duration, in seconds.',
    `width` Int32 COMMENT 'Display width of the first frame; 0 for audio-only files.',
    `height` Int32 COMMENT 'Display height of the first frame; 0 for audio-only files.',
    `fps` Float64 COMMENT 'Mean frame rate; 0 for audio-only files.',
    `has_audio` Bool COMMENT 'Whether the file has an audio stream.',
    `channel` Nullable(String) COMMENT 'The recorded channel, if known.',
    `recorded_at` Nullable(DateTime64(6, 'UTC')) COMMENT 'Wall-clock start of the recording, if known.',
    `missing` Bool COMMENT 'Whether the file is no longer in the corpus. Its rows remain until they are pruned.',
    `size_bytes` Int64 COMMENT 'File size in bytes.',
    `modified_at` Nullable(DateTime64(6, 'UTC')) COMMENT 'Modification time of the file.',
    `etag` Nullable(String) COMMENT 'The object\'s ETag, on S3.',
    `content_hash` String COMMENT 'BLAKE3 hash of the file, in hexadecimal. Duplicate files have the same hash.',
    `details_hash` Int64 COMMENT 'Hash of the channel, the recording start and the corpus manifest\'s extra columns.',
    `stages` String COMMENT '`stage=fingerprint` for each completed stage. A fingerprint hashes version, settings, weights and inputs.',
    `run_id` String COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) ENGINE = MergeTree ORDER BY video_id COMMENT 'A file of the corpus.';

CREATE TABLE IF NOT EXISTS `shots` (
    `video_id` String COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `start_s` Float64 COMMENT 'Start, in seconds from the first displayed frame.',
    `end_s` Float64 COMMENT 'End, in seconds from the first displayed frame.',
    `transition` String COMMENT 'The transition into the shot: `start`, `cut`, `fade` or `dissolve`.',
    `run_id` String COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) ENGINE = MergeTree ORDER BY video_id COMMENT 'A sequence of frames between two cuts. Shots partition the video.';

CREATE TABLE IF NOT EXISTS `frames` (
    `video_id` String COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `time_s` Float64 COMMENT 'Presentation time, in seconds from the first displayed frame.',
    `embedding` Array(Float32) COMMENT 'The L2-normalized image embedding.',
    `model` String COMMENT 'The model that computed the embedding.',
    `run_id` String COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) ENGINE = MergeTree ORDER BY video_id COMMENT 'A keyframe, selected by content. Every shot has at least one.';

CREATE TABLE IF NOT EXISTS `features` (
    `video_id` String COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `time_s` Float64 COMMENT 'Presentation time, in seconds from the first displayed frame.',
    `embedding` Array(Float32) COMMENT 'The L2-normalized image embedding.',
    `model` String COMMENT 'The backbone that computed the embedding.',
    `run_id` String COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) ENGINE = MergeTree ORDER BY video_id COMMENT 'A frame sampled at a fixed rate and embedded by an additional backbone.';

CREATE TABLE IF NOT EXISTS `ocr` (
    `video_id` String COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `start_s` Float64 COMMENT 'Start, in seconds from the first displayed frame.',
    `end_s` Float64 COMMENT 'End, in seconds from the first displayed frame.',
    `text` String COMMENT 'The recognized text.',
    `confidence` Float32 COMMENT 'Mean probability of its characters.',
    `box` Array(Float32) COMMENT 'Left, top, right and bottom, as fractions of the frame\'s width and height.',
    `run_id` String COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) ENGINE = MergeTree ORDER BY video_id COMMENT 'A line of on-screen text, over the interval in which it is visible.';

CREATE TABLE IF NOT EXISTS `speech` (
    `video_id` String COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `start_s` Float64 COMMENT 'Start, in seconds from the first displayed frame.',
    `end_s` Float64 COMMENT 'End, in seconds from the first displayed frame.',
    `text` String COMMENT 'The transcript; Chinese is in Simplified characters.',
    `language` String COMMENT 'The spoken language as a Whisper language code, such as `en`.',
    `confidence` Float32 COMMENT 'Geometric mean of the probabilities of its tokens.',
    `run_id` String COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) ENGINE = MergeTree ORDER BY video_id COMMENT 'A phrase of speech.';

CREATE TABLE IF NOT EXISTS `thumbnails` (
    `video_id` String COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `time_s` Float64 COMMENT 'Presentation time, in seconds from the first displayed frame.',
    `jpeg` String COMMENT 'The Base64-encoded JPEG image.',
    `run_id` String COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) ENGINE = MergeTree ORDER BY video_id COMMENT 'A thumbnail of a shot, for reports.';

CREATE TABLE IF NOT EXISTS `signals` (
    `video_id` String COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `start_s` Float64 COMMENT 'Start, in seconds from the first displayed frame.',
    `end_s` Float64 COMMENT 'End, in seconds from the first displayed frame.',
    `highlight` Array(Int32) COMMENT 'Peak brightness of the darkest frame, excluding corners, from 0 to 255. Black frames are below 24.',
    `brightness` Array(Int32) COMMENT 'Mean brightness, from 0 to 255.',
    `saturation` Array(Int32) COMMENT 'Mean spread between a pixel\'s color channels, from 0 to 255.',
    `motion` Array(Int32) COMMENT 'Mean change in pixel brightness since the previous value, in quarter levels.',
    `loudness` Array(Int32) COMMENT 'Audio level in dBFS, with a minimum of -90.',
    `quietest` Array(Int32) COMMENT 'Level of the quietest 20 ms, in dBFS.',
    `bass` Array(Int32) COMMENT 'Fraction of the audio power below 120 Hz, in decibels.',
    `treble` Array(Int32) COMMENT 'Fraction of the audio power above 4 kHz, in decibels.',
    `tonality` Array(Int32) COMMENT 'Persistence of spectral peaks over 0.1 s, in percent; high for music.',
    `adnet_odds` Array(Int32) COMMENT 'Ad-Net\'s advertising logit, in hundredths; empty unless the job\'s detector is an Ad-Net.',
    `adnet_category` Array(Int32) COMMENT 'Ad-Net\'s most probable category, as an index into the checkpoint\'s category list.',
    `run_id` String COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) ENGINE = MergeTree ORDER BY video_id COMMENT 'Video and audio levels of up to one minute, at 10 values per second. A list is empty if its stream is absent.';

CREATE TABLE IF NOT EXISTS `fingerprints` (
    `video_id` String COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `start_s` Float64 COMMENT 'Start, in seconds from the first displayed frame.',
    `end_s` Float64 COMMENT 'End, in seconds from the first displayed frame.',
    `picture` Array(Int32) COMMENT 'Frame layout hashes, 10 per second; 0 for a blank frame, and empty without a video stream.',
    `sound` Array(Int32) COMMENT 'Spectral change hashes, 10 per second; 0 for silence, and empty without an audio stream.',
    `landmarks` Array(Int64) COMMENT 'Audio onsets: the time in units of 20 ms in the high 32 bits, and the hash at that time in the low 32 bits.',
    `run_id` String COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) ENGINE = MergeTree ORDER BY video_id COMMENT 'Video and audio hashes of up to one minute.';

CREATE TABLE IF NOT EXISTS `scenes` (
    `video_id` String COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `scene` Int32 COMMENT 'Zero-based index of the scene in the video.',
    `start_s` Float64 COMMENT 'Start, in seconds from the first displayed frame.',
    `end_s` Float64 COMMENT 'End, in seconds from the first displayed frame.',
    `boundary_score` Float32 COMMENT 'Confidence of the boundary at its start; 1 for the first scene.',
    `run_id` String COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) ENGINE = MergeTree ORDER BY video_id COMMENT 'A sequence of related shots. Scenes partition the video.';

CREATE TABLE IF NOT EXISTS `tags` (
    `video_id` String COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `scene` Int32 COMMENT 'Zero-based index of the scene in the video.',
    `label` String COMMENT 'The label\'s name in the taxonomy.',
    `label_group` String COMMENT 'The label\'s group in the taxonomy.',
    `score` Float32 COMMENT 'Confidence from 0 to 1, comparable between scenes.',
    `run_id` String COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) ENGINE = MergeTree ORDER BY video_id COMMENT 'A label of a scene.';

CREATE TABLE IF NOT EXISTS `breaks` (
    `video_id` String COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `start_s` Float64 COMMENT 'Start, in seconds from the first displayed frame.',
    `end_s` Float64 COMMENT 'End, in seconds from the first displayed frame; exceeds the file\'s duration if the break continues.',
    `score` Float32 COMMENT 'Detector confidence.',
    `channel` Nullable(String) COMMENT 'The recorded channel, if known.',
    `started_at` Nullable(DateTime64(6, 'UTC')) COMMENT 'Wall-clock start of the break, if known.',
    `ended_at` Nullable(DateTime64(6, 'UTC')) COMMENT 'Wall-clock end of the break, if known.',
    `run_id` String COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) ENGINE = MergeTree ORDER BY video_id COMMENT 'A commercial break. A break that continues into the channel\'s next file has one row, under the first file.';

CREATE TABLE IF NOT EXISTS `break_spots` (
    `video_id` String COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `start_s` Float64 COMMENT 'Start, in seconds from the first displayed frame.',
    `end_s` Float64 COMMENT 'End, in seconds from the first displayed frame.',
    `break_number` Int32 COMMENT 'Zero-based index of its break in the file.',
    `score` Float32 COMMENT 'Detector confidence that this is advertising.',
    `boundary_score` Float32 COMMENT 'Confidence of the boundary at its start; 1 for the first spot of a break.',
    `category` Nullable(String) COMMENT 'Product category, if classified.',
    `category_score` Float32 COMMENT 'Confidence of the category; 0 if there is none.',
    `run_id` String COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) ENGINE = MergeTree ORDER BY video_id COMMENT 'One advert in a break, or several that could not be separated. Spots partition each break within each file.';

CREATE TABLE IF NOT EXISTS `airings` (
    `video_id` String COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `start_s` Float64 COMMENT 'Start, in seconds from the first displayed frame.',
    `end_s` Float64 COMMENT 'End, in seconds from the first displayed frame; exceeds the file\'s duration if the airing continues.',
    `spot_id` String COMMENT 'The path relative to `--spots` for a known spot; otherwise a stable ID.',
    `known` Bool COMMENT 'Whether the spot was given with `--spots`.',
    `version` String COMMENT '`full`, `truncated`, `cut_down`, `other_sound` or `other_picture`.',
    `score` Float32 COMMENT 'Combined video and audio match score against the spot.',
    `spot_start_s` Float64 COMMENT 'Start of the match within the spot, in seconds.',
    `spot_end_s` Float64 COMMENT 'End of the match within the spot, in seconds.',
    `coverage` Float32 COMMENT 'Fraction of the spot\'s duration that aired.',
    `picture_match` Nullable(Float32) COMMENT 'Fraction of the aired frames that match the spot; null if either has no video.',
    `sound_match` Nullable(Float32) COMMENT 'Fraction of the aired audio that matches the spot; null if either has no audio.',
    `channel` Nullable(String) COMMENT 'The recorded channel, if known.',
    `started_at` Nullable(DateTime64(6, 'UTC')) COMMENT 'Wall-clock start of the airing, if known.',
    `ended_at` Nullable(DateTime64(6, 'UTC')) COMMENT 'Wall-clock end of the airing, if known.',
    `run_id` String COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) ENGINE = MergeTree ORDER BY video_id COMMENT 'One airing of a spot. An airing that continues into the channel\'s next file has one row, under the first file.';

CREATE TABLE IF NOT EXISTS `spots` (
    `spot_id` String COMMENT 'The path relative to `--spots` for a known spot; otherwise a stable ID.',
    `known` Bool COMMENT 'Whether the spot was given with `--spots`.',
    `duration_s` Float64 COMMENT 'Duration in seconds.',
    `source` String COMMENT 'Identifies the file and settings from which a known spot was fingerprinted; otherwise empty.',
    `framings` Int32 COMMENT 'Number of framings (crops and letterboxes) in `picture`.',
    `picture` Array(Int32) COMMENT 'As in `fingerprints`, concatenated over the framings.',
    `sound` Array(Int32) COMMENT 'As in `fingerprints`.',
    `landmarks` Array(Int64) COMMENT 'As in `fingerprints`.',
    `run_id` String COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) ENGINE = MergeTree ORDER BY run_id COMMENT 'A reference spot: given with `--spots`, or discovered as a repeat inside breaks.';

CREATE TABLE IF NOT EXISTS `metrics` (
    `scope` String COMMENT 'Scope of the metric: `all`, `tiou`, `group`, `label`, `curve`, `video`, `sweep`, `baseline` or `difference`.',
    `name` String COMMENT 'The group, label or video that the scope refers to; otherwise empty.',
    `parameter` Nullable(Float64) COMMENT 'The tIoU threshold for `tiou`, the recall for `curve` and the boundary threshold for `sweep`.',
    `metric` String COMMENT 'Name of the metric, such as `f1`, `map`, `score`, `ap` or `precision`.',
    `value` Float64 COMMENT 'Value of the metric.',
    `low` Nullable(Float64) COMMENT 'Lower bound of the 95% confidence interval, if computed.',
    `high` Nullable(Float64) COMMENT 'Upper bound of the 95% confidence interval, if computed.',
    `run_id` String COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) ENGINE = MergeTree ORDER BY run_id COMMENT 'One metric of an evaluation. The rows of every run are retained.';

CREATE TABLE IF NOT EXISTS `runs` (
    `status` String COMMENT '`done`, `deadline`, `stopped` or `failed`; `running` during the run, and permanently if it was killed.',
    `error` String COMMENT 'The error message if the run failed; otherwise empty.',
    `started_at` DateTime64(6, 'UTC') COMMENT 'Start time of the run.',
    `finished_at` Nullable(DateTime64(6, 'UTC')) COMMENT 'End time of the run.',
    `corpus` String COMMENT 'The directory, file or manifest that was indexed.',
    `indexed` Int64 COMMENT 'Number of videos that received new rows.',
    `unchanged` Int64 COMMENT 'Number of videos that were up to date.',
    `removed` Int64 COMMENT 'Number of videos that were pruned.',
    `failed` Int64 COMMENT 'Number of videos that failed in this run.',
    `missing` Int64 COMMENT 'Number of videos whose file is no longer in the corpus.',
    `backlog` Int64 COMMENT 'Number of videos deferred to the next run.',
    `video_s` Float64 COMMENT 'Total duration of the indexed videos, in seconds.',
    `version` String COMMENT 'The version of adscope.',
    `host` String COMMENT 'The host that committed.',
    `processes` Int32 COMMENT 'Number of processes.',
    `settings` String COMMENT 'Every model and setting of the job, as JSON.',
    `recipes` String COMMENT 'The version, settings and weights of each enabled stage, as JSON.',
    `stage_seconds` String COMMENT 'Seconds spent in each stage, summed over threads, as JSON.',
    `run_id` String COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) ENGINE = MergeTree ORDER BY run_id COMMENT 'One run of `adscope index`.';

CREATE TABLE IF NOT EXISTS `changes` (
    `video_id` String COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `change` String COMMENT '`added`, `replaced` or `removed`.',
    `changed_tables` String COMMENT 'The tables in which the run replaced the video\'s rows, separated by commas.',
    `run_id` String COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) ENGINE = MergeTree ORDER BY run_id COMMENT 'A video that a run added, replaced or removed: one row for each run and video.';
