-- adscope's tables for BigQuery, generated from its row types.
-- Run it with a default dataset.

CREATE TABLE IF NOT EXISTS `videos` (
    `video_id` STRING NOT NULL OPTIONS (description = 'The video\'s path relative to the corpus root, or its manifest ID.'),
    `uri` STRING NOT NULL OPTIONS (description = 'The path or S3 address of the file.'),
    `status` STRING NOT NULL OPTIONS (description = '`ok`, `partial` (corrupt, but partly decoded) or `failed`.'),
    `error` STRING NOT NULL OPTIONS (description = 'The error message if the status is not `ok`; otherwise empty.'),
    `error_kind` STRING NOT NULL OPTIONS (description = 'For a failed video `unreadable`, `over_limit`, `crashed` or `storage`; otherwise empty.'),
    `duration_s` FLOAT64 NOT NULL OPTIONS (description = 'Decoded duration, in seconds.'),
    `width` INT64 NOT NULL OPTIONS (description = 'Display width of the first frame; 0 for audio-only files.'),
    `height` INT64 NOT NULL OPTIONS (description = 'Display height of the first frame; 0 for audio-only files.'),
    `fps` FLOAT64 NOT NULL OPTIONS (description = 'Mean frame rate; 0 for audio-only files.'),
    `has_audio` BOOL NOT NULL OPTIONS (description = 'Whether the file has an audio stream.'),
    `channel` STRING OPTIONS (description = 'The recorded channel, if known.'),
    `recorded_at` TIMESTAMP OPTIONS (description = 'Wall-clock start of the recording, if known.'),
    `missing` BOOL NOT NULL OPTIONS (description = 'Whether the file is no longer in the corpus. Its rows remain until they are pruned.'),
    `size_bytes` INT64 NOT NULL OPTIONS (description = 'File size in bytes.'),
    `modified_at` TIMESTAMP OPTIONS (description = 'Modification time of the file.'),
    `etag` STRING OPTIONS (description = 'The object\'s ETag, on S3.'),
    `content_hash` STRING NOT NULL OPTIONS (description = 'BLAKE3 hash of the file, in hexadecimal. Duplicate files have the same hash.'),
    `details_hash` INT64 NOT NULL OPTIONS (description = 'Hash of the channel, the recording start and the corpus manifest\'s extra columns.'),
    `stages` STRING NOT NULL OPTIONS (description = '`stage=fingerprint` for each completed stage. A fingerprint hashes version, settings, weights and inputs.'),
    `run_id` STRING NOT NULL OPTIONS (description = 'The run that wrote the row. Run IDs sort chronologically.')
) CLUSTER BY video_id OPTIONS (description = 'A file of the corpus.');

CREATE TABLE IF NOT EXISTS `shots` (
    `video_id` STRING NOT NULL OPTIONS (description = 'The video\'s path relative to the corpus root, or its manifest ID.'),
    `start_s` FLOAT64 NOT NULL OPTIONS (description = 'Start, in seconds from the first displayed frame.'),
    `end_s` FLOAT64 NOT NULL OPTIONS (description = 'End, in seconds from the first displayed frame.'),
    `transition` STRING NOT NULL OPTIONS (description = 'The transition into the shot: `start`, `cut`, `fade` or `dissolve`.'),
    `run_id` STRING NOT NULL OPTIONS (description = 'The run that wrote the row. Run IDs sort chronologically.')
) CLUSTER BY video_id OPTIONS (description = 'A sequence of frames between two cuts. Shots partition the video.');

CREATE TABLE IF NOT EXISTS `frames` (
    `video_id` STRING NOT NULL OPTIONS (description = 'The video\'s path relative to the corpus root, or its manifest ID.'),
    `time_s` FLOAT64 NOT NULL OPTIONS (description = 'Presentation time, in seconds from the first displayed frame.'),
    `embedding` ARRAY<FLOAT64> OPTIONS (description = 'The L2-normalized image embedding.'),
    `model` STRING NOT NULL OPTIONS (description = 'The model that computed the embedding.'),
    `run_id` STRING NOT NULL OPTIONS (description = 'The run that wrote the row. Run IDs sort chronologically.')
) CLUSTER BY video_id OPTIONS (description = 'A keyframe, selected by content. Every shot has at least one.');

CREATE TABLE IF NOT EXISTS `features` (
    `video_id` STRING NOT NULL OPTIONS (description = 'The video\'s path relative to the corpus root, or its manifest ID.'),
    `time_s` FLOAT64 NOT NULL OPTIONS (description = 'Presentation time, in seconds from the first displayed frame.'),
    `embedding` ARRAY<FLOAT64> OPTIONS (description = 'The L2-normalized image embedding.'),
    `model` STRING NOT NULL OPTIONS (description = 'The backbone that computed the embedding.'),
    `run_id` STRING NOT NULL OPTIONS (description = 'The run that wrote the row. Run IDs sort chronologically.')
) CLUSTER BY video_id OPTIONS (description = 'A frame sampled at a fixed rate and embedded by an additional backbone.');

CREATE TABLE IF NOT EXISTS `ocr` (
    `video_id` STRING NOT NULL OPTIONS (description = 'The video\'s path relative to the corpus root, or its manifest ID.'),
    `start_s` FLOAT64 NOT NULL OPTIONS (description = 'Start, in seconds from the first displayed frame.'),
    `end_s` FLOAT64 NOT NULL OPTIONS (description = 'End, in seconds from the first displayed frame.'),
    `text` STRING NOT NULL OPTIONS (description = 'The recognized text.'),
    `confidence` FLOAT64 NOT NULL OPTIONS (description = 'Mean probability of its characters.'),
    `box` ARRAY<FLOAT64> OPTIONS (description = 'Left, top, right and bottom, as fractions of the frame\'s width and height.'),
    `run_id` STRING NOT NULL OPTIONS (description = 'The run that wrote the row. Run IDs sort chronologically.')
) CLUSTER BY video_id OPTIONS (description = 'A line of on-screen text, over the interval in which it is visible.');

CREATE TABLE IF NOT EXISTS `speech` (
    `video_id` STRING NOT NULL OPTIONS (description = 'The video\'s path relative to the corpus root, or its manifest ID.'),
    `start_s` FLOAT64 NOT NULL OPTIONS (description = 'Start, in seconds from the first displayed frame.'),
    `end_s` FLOAT64 NOT NULL OPTIONS (description = 'End, in seconds from the first displayed frame.'),
    `text` STRING NOT NULL OPTIONS (description = 'The transcript; Chinese is in Simplified characters.'),
    `language` STRING NOT NULL OPTIONS (description = 'The spoken language as a Whisper language code, such as `en`.'),
    `confidence` FLOAT64 NOT NULL OPTIONS (description = 'Geometric mean of the probabilities of its tokens.'),
    `run_id` STRING NOT NULL OPTIONS (description = 'The run that wrote the row. Run IDs sort chronologically.')
) CLUSTER BY video_id OPTIONS (description = 'A phrase of speech.');

CREATE TABLE IF NOT EXISTS `thumbnails` (
    `video_id` STRING NOT NULL OPTIONS (description = 'The video\'s path relative to the corpus root, or its manifest ID.'),
    `time_s` FLOAT64 NOT NULL OPTIONS (description = 'Presentation time, in seconds from the first displayed frame.'),
    `jpeg` STRING NOT NULL OPTIONS (description = 'The Base64-encoded JPEG image.'),
    `run_id` STRING NOT NULL OPTIONS (description = 'The run that wrote the row. Run IDs sort chronologically.')
) CLUSTER BY video_id OPTIONS (description = 'A thumbnail of a shot, for reports.');

CREATE TABLE IF NOT EXISTS `signals` (
    `video_id` STRING NOT NULL OPTIONS (description = 'The video\'s path relative to the corpus root, or its manifest ID.'),
    `start_s` FLOAT64 NOT NULL OPTIONS (description = 'Start, in seconds from the first displayed frame.'),
    `end_s` FLOAT64 NOT NULL OPTIONS (description = 'End, in seconds from the first displayed frame.'),
    `highlight` ARRAY<INT64> OPTIONS (description = 'Peak brightness of the darkest frame, excluding corners, from 0 to 255. Black frames are below 24.'),
    `brightness` ARRAY<INT64> OPTIONS (description = 'Mean brightness, from 0 to 255.'),
    `saturation` ARRAY<INT64> OPTIONS (description = 'Mean spread between a pixel\'s color channels, from 0 to 255.'),
    `motion` ARRAY<INT64> OPTIONS (description = 'Mean change in pixel brightness since the previous value, in quarter levels.'),
    `loudness` ARRAY<INT64> OPTIONS (description = 'Audio level in dBFS, with a minimum of -90.'),
    `quietest` ARRAY<INT64> OPTIONS (description = 'Level of the quietest 20 ms, in dBFS.'),
    `bass` ARRAY<INT64> OPTIONS (description = 'Fraction of the audio power below 120 Hz, in decibels.'),
    `treble` ARRAY<INT64> OPTIONS (description = 'Fraction of the audio power above 4 kHz, in decibels.'),
    `tonality` ARRAY<INT64> OPTIONS (description = 'Persistence of spectral peaks over 0.1 s, in percent; high for music.'),
    `adnet_odds` ARRAY<INT64> OPTIONS (description = 'Ad-Net\'s advertising logit, in hundredths; empty unless the job\'s detector is an Ad-Net.'),
    `adnet_category` ARRAY<INT64> OPTIONS (description = 'Ad-Net\'s most probable category, as an index into the checkpoint\'s category list.'),
    `run_id` STRING NOT NULL OPTIONS (description = 'The run that wrote the row. Run IDs sort chronologically.')
) CLUSTER BY video_id OPTIONS (description = 'Video and audio levels of up to one minute, at 10 values per second. A list is empty if its stream is absent.');

CREATE TABLE IF NOT EXISTS `fingerprints` (
    `video_id` STRING NOT NULL OPTIONS (description = 'The video\'s path relative to the corpus root, or its manifest ID.'),
    `start_s` FLOAT64 NOT NULL OPTIONS (description = 'Start, in seconds from the first displayed frame.'),
    `end_s` FLOAT64 NOT NULL OPTIONS (description = 'End, in seconds from the first displayed frame.'),
    `picture` ARRAY<INT64> OPTIONS (description = 'Frame layout hashes, 10 per second; 0 for a blank frame, and empty without a video stream.'),
    `sound` ARRAY<INT64> OPTIONS (description = 'Spectral change hashes, 10 per second; 0 for silence, and empty without an audio stream.'),
    `landmarks` ARRAY<INT64> OPTIONS (description = 'Audio onsets: the time in units of 20 ms in the high 32 bits, and the hash at that time in the low 32 bits.'),
    `run_id` STRING NOT NULL OPTIONS (description = 'The run that wrote the row. Run IDs sort chronologically.')
) CLUSTER BY video_id OPTIONS (description = 'Video and audio hashes of up to one minute.');

CREATE TABLE IF NOT EXISTS `scenes` (
    `video_id` STRING NOT NULL OPTIONS (description = 'The video\'s path relative to the corpus root, or its manifest ID.'),
    `scene` INT64 NOT NULL OPTIONS (description = 'Zero-based index of the scene in the video.'),
    `start_s` FLOAT64 NOT NULL OPTIONS (description = 'Start, in seconds from the first displayed frame.'),
    `end_s` FLOAT64 NOT NULL OPTIONS (description = 'End, in seconds from the first displayed frame.'),
    `boundary_score` FLOAT64 NOT NULL OPTIONS (description = 'Confidence of the boundary at its start; 1 for the first scene.'),
    `run_id` STRING NOT NULL OPTIONS (description = 'The run that wrote the row. Run IDs sort chronologically.')
) CLUSTER BY video_id OPTIONS (description = 'A sequence of related shots. Scenes partition the video.');

CREATE TABLE IF NOT EXISTS `tags` (
    `video_id` STRING NOT NULL OPTIONS (description = 'The video\'s path relative to the corpus root, or its manifest ID.'),
    `scene` INT64 NOT NULL OPTIONS (description = 'Zero-based index of the scene in the video.'),
    `label` STRING NOT NULL OPTIONS (description = 'The label\'s name in the taxonomy.'),
    `label_group` STRING NOT NULL OPTIONS (description = 'The label\'s group in the taxonomy.'),
    `score` FLOAT64 NOT NULL OPTIONS (description = 'Confidence from 0 to 1, comparable between scenes.'),
    `run_id` STRING NOT NULL OPTIONS (description = 'The run that wrote the row. Run IDs sort chronologically.')
) CLUSTER BY video_id OPTIONS (description = 'A label of a scene.');

CREATE TABLE IF NOT EXISTS `breaks` (
    `video_id` STRING NOT NULL OPTIONS (description = 'The video\'s path relative to the corpus root, or its manifest ID.'),
    `start_s` FLOAT64 NOT NULL OPTIONS (description = 'Start, in seconds from the first displayed frame.'),
    `end_s` FLOAT64 NOT NULL OPTIONS (description = 'End, in seconds from the first displayed frame; exceeds the file\'s duration if the break continues.'),
    `score` FLOAT64 NOT NULL OPTIONS (description = 'Detector confidence.'),
    `channel` STRING OPTIONS (description = 'The recorded channel, if known.'),
    `started_at` TIMESTAMP OPTIONS (description = 'Wall-clock start of the break, if known.'),
    `ended_at` TIMESTAMP OPTIONS (description = 'Wall-clock end of the break, if known.'),
    `run_id` STRING NOT NULL OPTIONS (description = 'The run that wrote the row. Run IDs sort chronologically.')
) CLUSTER BY video_id OPTIONS (description = 'A commercial break. A break that continues into the channel\'s next file has one row, under the first file.');

CREATE TABLE IF NOT EXISTS `break_spots` (
    `video_id` STRING NOT NULL OPTIONS (description = 'The video\'s path relative to the corpus root, or its manifest ID.'),
    `start_s` FLOAT64 NOT NULL OPTIONS (description = 'Start, in seconds from the first displayed frame.'),
    `end_s` FLOAT64 NOT NULL OPTIONS (description = 'End, in seconds from the first displayed frame.'),
    `break_number` INT64 NOT NULL OPTIONS (description = 'Zero-based index of its break in the file.'),
    `score` FLOAT64 NOT NULL OPTIONS (description = 'Detector confidence that this is advertising.'),
    `boundary_score` FLOAT64 NOT NULL OPTIONS (description = 'Confidence of the boundary at its start; 1 for the first spot of a break.'),
    `category` STRING OPTIONS (description = 'Product category, if classified.'),
    `category_score` FLOAT64 NOT NULL OPTIONS (description = 'Confidence of the category; 0 if there is none.'),
    `run_id` STRING NOT NULL OPTIONS (description = 'The run that wrote the row. Run IDs sort chronologically.')
) CLUSTER BY video_id OPTIONS (description = 'One advert in a break, or several that could not be separated. Spots partition each break within each file.');

CREATE TABLE IF NOT EXISTS `airings` (
    `video_id` STRING NOT NULL OPTIONS (description = 'The video\'s path relative to the corpus root, or its manifest ID.'),
    `start_s` FLOAT64 NOT NULL OPTIONS (description = 'Start, in seconds from the first displayed frame.'),
    `end_s` FLOAT64 NOT NULL OPTIONS (description = 'End, in seconds from the first displayed frame; exceeds the file\'s duration if the airing continues.'),
    `spot_id` STRING NOT NULL OPTIONS (description = 'The path relative to `--spots` for a known spot; otherwise a stable ID.'),
    `known` BOOL NOT NULL OPTIONS (description = 'Whether the spot was given with `--spots`.'),
    `version` STRING NOT NULL OPTIONS (description = '`full`, `truncated`, `cut_down`, `other_sound` or `other_picture`.'),
    `score` FLOAT64 NOT NULL OPTIONS (description = 'Combined video and audio match score against the spot.'),
    `spot_start_s` FLOAT64 NOT NULL OPTIONS (description = 'Start of the match within the spot, in seconds.'),
    `spot_end_s` FLOAT64 NOT NULL OPTIONS (description = 'End of the match within the spot, in seconds.'),
    `coverage` FLOAT64 NOT NULL OPTIONS (description = 'Fraction of the spot\'s duration that aired.'),
    `picture_match` FLOAT64 OPTIONS (description = 'Fraction of the aired frames that match the spot; null if either has no video.'),
    `sound_match` FLOAT64 OPTIONS (description = 'Fraction of the aired audio that matches the spot; null if either has no audio.'),
    `channel` STRING OPTIONS (description = 'The recorded channel, if known.'),
    `started_at` TIMESTAMP OPTIONS (description = 'Wall-clock start of the airing, if known.'),
    `ended_at` TIMESTAMP OPTIONS (description = 'Wall-clock end of the airing, if known.'),
    `run_id` STRING NOT NULL OPTIONS (description = 'The run that wrote the row. Run IDs sort chronologically.')
) CLUSTER BY video_id OPTIONS (description = 'One airing of a spot. An airing that continues into the channel\'s next file has one row, under the first file.');

CREATE TABLE IF NOT EXISTS `spots` (
    `spot_id` STRING NOT NULL OPTIONS (description = 'The path relative to `--spots` for a known spot; otherwise a stable ID.'),
    `known` BOOL NOT NULL OPTIONS (description = 'Whether the spot was given with `--spots`.'),
    `duration_s` FLOAT64 NOT NULL OPTIONS (description = 'Duration in seconds.'),
    `source` STRING NOT NULL OPTIONS (description = 'Identifies the file and settings from which a known spot was fingerprinted; otherwise empty.'),
    `framings` INT64 NOT NULL OPTIONS (description = 'Number of framings (crops and letterboxes) in `picture`.'),
    `picture` ARRAY<INT64> OPTIONS (description = 'As in `fingerprints`, concatenated over the framings.'),
    `sound` ARRAY<INT64> OPTIONS (description = 'As in `fingerprints`.'),
    `landmarks` ARRAY<INT64> OPTIONS (description = 'As in `fingerprints`.'),
    `run_id` STRING NOT NULL OPTIONS (description = 'The run that wrote the row. Run IDs sort chronologically.')
) CLUSTER BY run_id OPTIONS (description = 'A reference spot: given with `--spots`, or discovered as a repeat inside breaks.');

CREATE TABLE IF NOT EXISTS `metrics` (
    `scope` STRING NOT NULL OPTIONS (description = 'Scope of the metric: `all`, `tiou`, `group`, `label`, `curve`, `video`, `sweep`, `baseline` or `difference`.'),
    `name` STRING NOT NULL OPTIONS (description = 'The group, label or video that the scope refers to; otherwise empty.'),
    `parameter` FLOAT64 OPTIONS (description = 'The tIoU threshold for `tiou`, the recall for `curve` and the boundary threshold for `sweep`.'),
    `metric` STRING NOT NULL OPTIONS (description = 'Name of the metric, such as `f1`, `map`, `score`, `ap` or `precision`.'),
    `value` FLOAT64 NOT NULL OPTIONS (description = 'Value of the metric.'),
    `low` FLOAT64 OPTIONS (description = 'Lower bound of the 95% confidence interval, if computed.'),
    `high` FLOAT64 OPTIONS (description = 'Upper bound of the 95% confidence interval, if computed.'),
    `run_id` STRING NOT NULL OPTIONS (description = 'The run that wrote the row. Run IDs sort chronologically.')
) CLUSTER BY run_id OPTIONS (description = 'One metric of an evaluation. The rows of every run are retained.');

CREATE TABLE IF NOT EXISTS `runs` (
    `status` STRING NOT NULL OPTIONS (description = '`done`, `deadline`, `stopped` or `failed`; `running` during the run, and permanently if it was killed.'),
    `error` STRING NOT NULL OPTIONS (description = 'The error message if the run failed; otherwise empty.'),
    `started_at` TIMESTAMP NOT NULL OPTIONS (description = 'Start time of the run.'),
    `finished_at` TIMESTAMP OPTIONS (description = 'End time of the run.'),
    `corpus` STRING NOT NULL OPTIONS (description = 'The directory, file or manifest that was indexed.'),
    `indexed` INT64 NOT NULL OPTIONS (description = 'Number of videos that received new rows.'),
    `unchanged` INT64 NOT NULL OPTIONS (description = 'Number of videos that were up to date.'),
    `removed` INT64 NOT NULL OPTIONS (description = 'Number of videos that were pruned.'),
    `failed` INT64 NOT NULL OPTIONS (description = 'Number of videos that failed in this run.'),
    `missing` INT64 NOT NULL OPTIONS (description = 'Number of videos whose file is no longer in the corpus.'),
    `backlog` INT64 NOT NULL OPTIONS (description = 'Number of videos deferred to the next run.'),
    `video_s` FLOAT64 NOT NULL OPTIONS (description = 'Total duration of the indexed videos, in seconds.'),
    `version` STRING NOT NULL OPTIONS (description = 'The version of adscope.'),
    `host` STRING NOT NULL OPTIONS (description = 'The host that committed.'),
    `processes` INT64 NOT NULL OPTIONS (description = 'Number of processes.'),
    `settings` STRING NOT NULL OPTIONS (description = 'Every model and setting of the job, as JSON.'),
    `recipes` STRING NOT NULL OPTIONS (description = 'The version, settings and weights of each enabled stage, as JSON.'),
    `stage_seconds` STRING NOT NULL OPTIONS (description = 'Seconds spent in each stage, summed over threads, as JSON.'),
    `run_id` STRING NOT NULL OPTIONS (description = 'The run that wrote the row. Run IDs sort chronologically.')
) CLUSTER BY run_id OPTIONS (description = 'One run of `adscope index`.');

CREATE TABLE IF NOT EXISTS `changes` (
    `video_id` STRING NOT NULL OPTIONS (description = 'The video\'s path relative to the corpus root, or its manifest ID.'),
    `change` STRING NOT NULL OPTIONS (description = '`added`, `replaced` or `removed`.'),
    `changed_tables` STRING NOT NULL OPTIONS (description = 'The tables in which the run replaced the video\'s rows, separated by commas.'),
    `run_id` STRING NOT NULL OPTIONS (description = 'The run that wrote the row. Run IDs sort chronologically.')
) CLUSTER BY run_id OPTIONS (description = 'A video that a run added, replaced or removed: one row for each run and video.');
