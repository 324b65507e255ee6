-- adscope's tables for Athena, generated from its row types.
-- Run one statement at a time. Athena reads the lake in place, so there is nothing to load.

CREATE EXTERNAL TABLE IF NOT EXISTS `videos` (
    `video_id` STRING COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `uri` STRING COMMENT 'The path or S3 address of the file.',
    `status` STRING COMMENT '`ok`, `partial` (corrupt, but partly decoded) or `failed`.',
    `error` STRING COMMENT 'The error message if the status is not `ok`; otherwise empty.',
    `error_kind` STRING COMMENT 'For a failed video `unreadable`, `over_limit`, `crashed` or `storage`; otherwise empty.',
    `duration_s` DOUBLE COMMENT 'Decoded duration, in seconds.',
    `width` INT COMMENT 'Display width of the first frame; 0 for audio-only files.',
    `height` INT COMMENT 'Display height of the first frame; 0 for audio-only files.',
    `fps` DOUBLE COMMENT 'Mean frame rate; 0 for audio-only files.',
    `has_audio` BOOLEAN COMMENT 'Whether the file has an audio stream.',
    `channel` STRING COMMENT 'The recorded channel, if known.',
    `recorded_at` TIMESTAMP COMMENT 'Wall-clock start of the recording, if known.',
    `missing` BOOLEAN COMMENT 'Whether the file is no longer in the corpus. Its rows remain until they are pruned.',
    `size_bytes` BIGINT COMMENT 'File size in bytes.',
    `modified_at` TIMESTAMP COMMENT 'Modification time of the file.',
    `etag` STRING COMMENT 'The object\'s ETag, on S3.',
    `content_hash` STRING COMMENT 'BLAKE3 hash of the file, in hexadecimal. Duplicate files have the same hash.',
    `details_hash` BIGINT COMMENT 'Hash of the channel, the recording start and the corpus manifest\'s extra columns.',
    `stages` STRING COMMENT '`stage=fingerprint` for each completed stage. A fingerprint hashes version, settings, weights and inputs.',
    `run_id` STRING COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT 'A file of the corpus.'
STORED AS PARQUET LOCATION 's3://my-bucket/lake/videos/';

CREATE EXTERNAL TABLE IF NOT EXISTS `shots` (
    `video_id` STRING COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `start_s` DOUBLE COMMENT 'Start, in seconds from the first displayed frame.',
    `end_s` DOUBLE COMMENT 'End, in seconds from the first displayed frame.',
    `transition` STRING COMMENT 'The transition into the shot: `start`, `cut`, `fade` or `dissolve`.',
    `run_id` STRING COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT 'A sequence of frames between two cuts. Shots partition the video.'
STORED AS PARQUET LOCATION 's3://my-bucket/lake/shots/';

CREATE EXTERNAL TABLE IF NOT EXISTS `frames` (
    `video_id` STRING COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `time_s` DOUBLE COMMENT 'Presentation time, in seconds from the first displayed frame.',
    `embedding` ARRAY<FLOAT> COMMENT 'The L2-normalized image embedding.',
    `model` STRING COMMENT 'The model that computed the embedding.',
    `run_id` STRING COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT 'A keyframe, selected by content. Every shot has at least one.'
STORED AS PARQUET LOCATION 's3://my-bucket/lake/frames/';

CREATE EXTERNAL TABLE IF NOT EXISTS `features` (
    `video_id` STRING COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `time_s` DOUBLE COMMENT 'Presentation time, in seconds from the first displayed frame.',
    `embedding` ARRAY<FLOAT> COMMENT 'The L2-normalized image embedding.',
    `model` STRING COMMENT 'The backbone that computed the embedding.',
    `run_id` STRING COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT 'A frame sampled at a fixed rate and embedded by an additional backbone.'
STORED AS PARQUET LOCATION 's3://my-bucket/lake/features/';

CREATE EXTERNAL TABLE IF NOT EXISTS `ocr` (
    `video_id` STRING COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `start_s` DOUBLE COMMENT 'Start, in seconds from the first displayed frame.',
    `end_s` DOUBLE COMMENT 'End, in seconds from the first displayed frame.',
    `text` STRING COMMENT 'The recognized text.',
    `confidence` FLOAT COMMENT 'Mean probability of its characters.',
    `box` ARRAY<FLOAT> COMMENT 'Left, top, right and bottom, as fractions of the frame\'s width and height.',
    `run_id` STRING COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT 'A line of on-screen text, over the interval in which it is visible.'
STORED AS PARQUET LOCATION 's3://my-bucket/lake/ocr/';

CREATE EXTERNAL TABLE IF NOT EXISTS `speech` (
    `video_id` STRING COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `start_s` DOUBLE COMMENT 'Start, in seconds from the first displayed frame.',
    `end_s` DOUBLE COMMENT 'End, in seconds from the first displayed frame.',
    `text` STRING COMMENT 'The transcript; Chinese is in Simplified characters.',
    `language` STRING COMMENT 'The spoken language as a Whisper language code, such as `en`.',
    `confidence` FLOAT COMMENT 'Geometric mean of the probabilities of its tokens.',
    `run_id` STRING COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT 'A phrase of speech.'
STORED AS PARQUET LOCATION 's3://my-bucket/lake/speech/';

CREATE EXTERNAL TABLE IF NOT EXISTS `thumbnails` (
    `video_id` STRING COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `time_s` DOUBLE COMMENT 'Presentation time, in seconds from the first displayed frame.',
    `jpeg` STRING COMMENT 'The Base64-encoded JPEG image.',
    `run_id` STRING COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT 'A thumbnail of a shot, for reports.'
STORED AS PARQUET LOCATION 's3://my-bucket/lake/thumbnails/';

CREATE EXTERNAL TABLE IF NOT EXISTS `signals` (
    `video_id` STRING COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `start_s` DOUBLE COMMENT 'Start, in seconds from the first displayed frame.',
    `end_s` DOUBLE COMMENT 'End, in seconds from the first displayed frame.',
    `highlight` ARRAY<INT> COMMENT 'Peak brightness of the darkest frame, excluding corners, from 0 to 255. Black frames are below 24.',
    `brightness` ARRAY<INT> COMMENT 'Mean brightness, from 0 to 255.',
    `saturation` ARRAY<INT> COMMENT 'Mean spread between a pixel\'s color channels, from 0 to 255.',
    `motion` ARRAY<INT> COMMENT 'Mean change in pixel brightness since the previous value, in quarter levels.',
    `loudness` ARRAY<INT> COMMENT 'Audio level in dBFS, with a minimum of -90.',
    `quietest` ARRAY<INT> COMMENT 'Level of the quietest 20 ms, in dBFS.',
    `bass` ARRAY<INT> COMMENT 'Fraction of the audio power below 120 Hz, in decibels.',
    `treble` ARRAY<INT> COMMENT 'Fraction of the audio power above 4 kHz, in decibels.',
    `tonality` ARRAY<INT> COMMENT 'Persistence of spectral peaks over 0.1 s, in percent; high for music.',
    `adnet_odds` ARRAY<INT> COMMENT 'Ad-Net\'s advertising logit, in hundredths; empty unless the job\'s detector is an Ad-Net.',
    `adnet_category` ARRAY<INT> COMMENT 'Ad-Net\'s most probable category, as an index into the checkpoint\'s category list.',
    `run_id` STRING COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT 'Video and audio levels of up to one minute, at 10 values per second. A list is empty if its stream is absent.'
STORED AS PARQUET LOCATION 's3://my-bucket/lake/signals/';

CREATE EXTERNAL TABLE IF NOT EXISTS `fingerprints` (
    `video_id` STRING COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `start_s` DOUBLE COMMENT 'Start, in seconds from the first displayed frame.',
    `end_s` DOUBLE COMMENT 'End, in seconds from the first displayed frame.',
    `picture` ARRAY<INT> COMMENT 'Frame layout hashes, 10 per second; 0 for a blank frame, and empty without a video stream.',
    `sound` ARRAY<INT> COMMENT 'Spectral change hashes, 10 per second; 0 for silence, and empty without an audio stream.',
    `landmarks` ARRAY<BIGINT> COMMENT 'Audio onsets: the time in units of 20 ms in the high 32 bits, and the hash at that time in the low 32 bits.',
    `run_id` STRING COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT 'Video and audio hashes of up to one minute.'
STORED AS PARQUET LOCATION 's3://my-bucket/lake/fingerprints/';

CREATE EXTERNAL TABLE IF NOT EXISTS `scenes` (
    `video_id` STRING COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `scene` INT COMMENT 'Zero-based index of the scene in the video.',
    `start_s` DOUBLE COMMENT 'Start, in seconds from the first displayed frame.',
    `end_s` DOUBLE COMMENT 'End, in seconds from the first displayed frame.',
    `boundary_score` FLOAT COMMENT 'Confidence of the boundary at its start; 1 for the first scene.',
    `run_id` STRING COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT 'A sequence of related shots. Scenes partition the video.'
STORED AS PARQUET LOCATION 's3://my-bucket/lake/scenes/';

CREATE EXTERNAL TABLE IF NOT EXISTS `tags` (
    `video_id` STRING COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `scene` INT COMMENT 'Zero-based index of the scene in the video.',
    `label` STRING COMMENT 'The label\'s name in the taxonomy.',
    `label_group` STRING COMMENT 'The label\'s group in the taxonomy.',
    `score` FLOAT COMMENT 'Confidence from 0 to 1, comparable between scenes.',
    `run_id` STRING COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT 'A label of a scene.'
STORED AS PARQUET LOCATION 's3://my-bucket/lake/tags/';

CREATE EXTERNAL TABLE IF NOT EXISTS `breaks` (
    `video_id` STRING COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `start_s` DOUBLE COMMENT 'Start, in seconds from the first displayed frame.',
    `end_s` DOUBLE COMMENT 'End, in seconds from the first displayed frame; exceeds the file\'s duration if the break continues.',
    `score` FLOAT COMMENT 'Detector confidence.',
    `channel` STRING COMMENT 'The recorded channel, if known.',
    `started_at` TIMESTAMP COMMENT 'Wall-clock start of the break, if known.',
    `ended_at` TIMESTAMP COMMENT 'Wall-clock end of the break, if known.',
    `run_id` STRING COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT 'A commercial break. A break that continues into the channel\'s next file has one row, under the first file.'
STORED AS PARQUET LOCATION 's3://my-bucket/lake/breaks/';

CREATE EXTERNAL TABLE IF NOT EXISTS `break_spots` (
    `video_id` STRING COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `start_s` DOUBLE COMMENT 'Start, in seconds from the first displayed frame.',
    `end_s` DOUBLE COMMENT 'End, in seconds from the first displayed frame.',
    `break_number` INT COMMENT 'Zero-based index of its break in the file.',
    `score` FLOAT COMMENT 'Detector confidence that this is advertising.',
    `boundary_score` FLOAT COMMENT 'Confidence of the boundary at its start; 1 for the first spot of a break.',
    `category` STRING COMMENT 'Product category, if classified.',
    `category_score` FLOAT COMMENT 'Confidence of the category; 0 if there is none.',
    `run_id` STRING COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT 'One advert in a break, or several that could not be separated. Spots partition each break within each file.'
STORED AS PARQUET LOCATION 's3://my-bucket/lake/break_spots/';

CREATE EXTERNAL TABLE IF NOT EXISTS `airings` (
    `video_id` STRING COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `start_s` DOUBLE COMMENT 'Start, in seconds from the first displayed frame.',
    `end_s` DOUBLE COMMENT 'End, in seconds from the first displayed frame; exceeds the file\'s duration if the airing continues.',
    `spot_id` STRING COMMENT 'The path relative to `--spots` for a known spot; otherwise a stable ID.',
    `known` BOOLEAN COMMENT 'Whether the spot was given with `--spots`.',
    `version` STRING COMMENT '`full`, `truncated`, `cut_down`, `other_sound` or `other_picture`.',
    `score` FLOAT COMMENT 'Combined video and audio match score against the spot.',
    `spot_start_s` DOUBLE COMMENT 'Start of the match within the spot, in seconds.',
    `spot_end_s` DOUBLE COMMENT 'End of the match within the spot, in seconds.',
    `coverage` FLOAT COMMENT 'Fraction of the spot\'s duration that aired.',
    `picture_match` FLOAT COMMENT 'Fraction of the aired frames that match the spot; null if either has no video.',
    `sound_match` FLOAT COMMENT 'Fraction of the aired audio that matches the spot; null if either has no audio.',
    `channel` STRING COMMENT 'The recorded channel, if known.',
    `started_at` TIMESTAMP COMMENT 'Wall-clock start of the airing, if known.',
    `ended_at` TIMESTAMP COMMENT 'Wall-clock end of the airing, if known.',
    `run_id` STRING COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT 'One airing of a spot. An airing that continues into the channel\'s next file has one row, under the first file.'
STORED AS PARQUET LOCATION 's3://my-bucket/lake/airings/';

CREATE EXTERNAL TABLE IF NOT EXISTS `spots` (
    `spot_id` STRING COMMENT 'The path relative to `--spots` for a known spot; otherwise a stable ID.',
    `known` BOOLEAN COMMENT 'Whether the spot was given with `--spots`.',
    `duration_s` DOUBLE COMMENT 'Duration in seconds.',
    `source` STRING COMMENT 'Identifies the file and settings from which a known spot was fingerprinted; otherwise empty.',
    `framings` INT COMMENT 'Number of framings (crops and letterboxes) in `picture`.',
    `picture` ARRAY<INT> COMMENT 'As in `fingerprints`, concatenated over the framings.',
    `sound` ARRAY<INT> COMMENT 'As in `fingerprints`.',
    `landmarks` ARRAY<BIGINT> COMMENT 'As in `fingerprints`.',
    `run_id` STRING COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT 'A reference spot: given with `--spots`, or discovered as a repeat inside breaks.'
STORED AS PARQUET LOCATION 's3://my-bucket/lake/spots/';

CREATE EXTERNAL TABLE IF NOT EXISTS `metrics` (
    `scope` STRING COMMENT 'Scope of the metric: `all`, `tiou`, `group`, `label`, `curve`, `video`, `sweep`, `baseline` or `difference`.',
    `name` STRING COMMENT 'The group, label or video that the scope refers to; otherwise empty.',
    `parameter` DOUBLE COMMENT 'The tIoU threshold for `tiou`, the recall for `curve` and the boundary threshold for `sweep`.',
    `metric` STRING COMMENT 'Name of the metric, such as `f1`, `map`, `score`, `ap` or `precision`.',
    `value` DOUBLE COMMENT 'Value of the metric.',
    `low` DOUBLE COMMENT 'Lower bound of the 95% confidence interval, if computed.',
    `high` DOUBLE COMMENT 'Upper bound of the 95% confidence interval, if computed.',
    `run_id` STRING COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT 'One metric of an evaluation. The rows of every run are retained.'
STORED AS PARQUET LOCATION 's3://my-bucket/lake/metrics/';

CREATE EXTERNAL TABLE IF NOT EXISTS `runs` (
    `status` STRING COMMENT '`done`, `deadline`, `stopped` or `failed`; `running` during the run, and permanently if it was killed.',
    `error` STRING COMMENT 'The error message if the run failed; otherwise empty.',
    `started_at` TIMESTAMP COMMENT 'Start time of the run.',
    `finished_at` TIMESTAMP COMMENT 'End time of the run.',
    `corpus` STRING COMMENT 'The directory, file or manifest that was indexed.',
    `indexed` BIGINT COMMENT 'Number of videos that received new rows.',
    `unchanged` BIGINT COMMENT 'Number of videos that were up to date.',
    `removed` BIGINT COMMENT 'Number of videos that were pruned.',
    `failed` BIGINT COMMENT 'Number of videos that failed in this run.',
    `missing` BIGINT COMMENT 'Number of videos whose file is no longer in the corpus.',
    `backlog` BIGINT COMMENT 'Number of videos deferred to the next run.',
    `video_s` DOUBLE COMMENT 'Total duration of the indexed videos, in seconds.',
    `version` STRING COMMENT 'The version of adscope.',
    `host` STRING COMMENT 'The host that committed.',
    `processes` INT COMMENT 'Number of processes.',
    `settings` STRING COMMENT 'Every model and setting of the job, as JSON.',
    `recipes` STRING COMMENT 'The version, settings and weights of each enabled stage, as JSON.',
    `stage_seconds` STRING COMMENT 'Seconds spent in each stage, summed over threads, as JSON.',
    `run_id` STRING COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT 'One run of `adscope index`.'
STORED AS PARQUET LOCATION 's3://my-bucket/lake/runs/';

CREATE EXTERNAL TABLE IF NOT EXISTS `changes` (
    `video_id` STRING COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    `change` STRING COMMENT '`added`, `replaced` or `removed`.',
    `changed_tables` STRING COMMENT 'The tables in which the run replaced the video\'s rows, separated by commas.',
    `run_id` STRING COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT 'A video that a run added, replaced or removed: one row for each run and video.'
STORED AS PARQUET LOCATION 's3://my-bucket/lake/changes/';
