-- adscope's tables for Snowflake, generated from its row types.
-- The load needs a storage integration called adscope that may read the lake.

CREATE TABLE IF NOT EXISTS "VIDEOS" (
    "VIDEO_ID" VARCHAR NOT NULL COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    "URI" VARCHAR NOT NULL COMMENT 'The path or S3 address of the file.',
    "STATUS" VARCHAR NOT NULL COMMENT '`ok`, `partial` (corrupt, but partly decoded) or `failed`.',
    "ERROR" VARCHAR NOT NULL COMMENT 'The error message if the status is not `ok`; otherwise empty.',
    "ERROR_KIND" VARCHAR NOT NULL COMMENT 'For a failed video `unreadable`, `over_limit`, `crashed` or `storage`; otherwise empty.',
    "DURATION_S" DOUBLE NOT NULL COMMENT 'Decoded duration, in seconds.',
    "WIDTH" INTEGER NOT NULL COMMENT 'Display width of the first frame; 0 for audio-only files.',
    "HEIGHT" INTEGER NOT NULL COMMENT 'Display height of the first frame; 0 for audio-only files.',
    "FPS" DOUBLE NOT NULL COMMENT 'Mean frame rate; 0 for audio-only files.',
    "HAS_AUDIO" BOOLEAN NOT NULL COMMENT 'Whether the file has an audio stream.',
    "CHANNEL" VARCHAR COMMENT 'The recorded channel, if known.',
    "RECORDED_AT" TIMESTAMP_LTZ COMMENT 'Wall-clock start of the recording, if known.',
    "MISSING" BOOLEAN NOT NULL COMMENT 'Whether the file is no longer in the corpus. Its rows remain until they are pruned.',
    "SIZE_BYTES" BIGINT NOT NULL COMMENT 'File size in bytes.',
    "MODIFIED_AT" TIMESTAMP_LTZ COMMENT 'Modification time of the file.',
    "ETAG" VARCHAR COMMENT 'The object\'s ETag, on S3.',
    "CONTENT_HASH" VARCHAR NOT NULL COMMENT 'BLAKE3 hash of the file, in hexadecimal. Duplicate files have the same hash.',
    "DETAILS_HASH" BIGINT NOT NULL COMMENT 'Hash of the channel, the recording start and the corpus manifest\'s extra columns.',
    "STAGES" VARCHAR NOT NULL COMMENT '`stage=fingerprint` for each completed stage. A fingerprint hashes version, settings, weights and inputs.',
    "RUN_ID" VARCHAR NOT NULL COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT = 'A file of the corpus.';

CREATE TABLE IF NOT EXISTS "SHOTS" (
    "VIDEO_ID" VARCHAR NOT NULL COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    "START_S" DOUBLE NOT NULL COMMENT 'Start, in seconds from the first displayed frame.',
    "END_S" DOUBLE NOT NULL COMMENT 'End, in seconds from the first displayed frame.',
    "TRANSITION" VARCHAR NOT NULL COMMENT 'The transition into the shot: `start`, `cut`, `fade` or `dissolve`.',
    "RUN_ID" VARCHAR NOT NULL COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT = 'A sequence of frames between two cuts. Shots partition the video.';

CREATE TABLE IF NOT EXISTS "FRAMES" (
    "VIDEO_ID" VARCHAR NOT NULL COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    "TIME_S" DOUBLE NOT NULL COMMENT 'Presentation time, in seconds from the first displayed frame.',
    "EMBEDDING" ARRAY NOT NULL COMMENT 'The L2-normalized image embedding.',
    "MODEL" VARCHAR NOT NULL COMMENT 'The model that computed the embedding.',
    "RUN_ID" VARCHAR NOT NULL COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT = 'A keyframe, selected by content. Every shot has at least one.';

CREATE TABLE IF NOT EXISTS "FEATURES" (
    "VIDEO_ID" VARCHAR NOT NULL COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    "TIME_S" DOUBLE NOT NULL COMMENT 'Presentation time, in seconds from the first displayed frame.',
    "EMBEDDING" ARRAY NOT NULL COMMENT 'The L2-normalized image embedding.',
    "MODEL" VARCHAR NOT NULL COMMENT 'The backbone that computed the embedding.',
    "RUN_ID" VARCHAR NOT NULL COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT = 'A frame sampled at a fixed rate and embedded by an additional backbone.';

CREATE TABLE IF NOT EXISTS "OCR" (
    "VIDEO_ID" VARCHAR NOT NULL COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    "START_S" DOUBLE NOT NULL COMMENT 'Start, in seconds from the first displayed frame.',
    "END_S" DOUBLE NOT NULL COMMENT 'End, in seconds from the first displayed frame.',
    "TEXT" VARCHAR NOT NULL COMMENT 'The recognized text.',
    "CONFIDENCE" FLOAT NOT NULL COMMENT 'Mean probability of its characters.',
    "BOX" ARRAY NOT NULL COMMENT 'Left, top, right and bottom, as fractions of the frame\'s width and height.',
    "RUN_ID" VARCHAR NOT NULL COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT = 'A line of on-screen text, over the interval in which it is visible.';

CREATE TABLE IF NOT EXISTS "SPEECH" (
    "VIDEO_ID" VARCHAR NOT NULL COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    "START_S" DOUBLE NOT NULL COMMENT 'Start, in seconds from the first displayed frame.',
    "END_S" DOUBLE NOT NULL COMMENT 'End, in seconds from the first displayed frame.',
    "TEXT" VARCHAR NOT NULL COMMENT 'The transcript; Chinese is in Simplified characters.',
    "LANGUAGE" VARCHAR NOT NULL COMMENT 'The spoken language as a Whisper language code, such as `en`.',
    "CONFIDENCE" FLOAT NOT NULL COMMENT 'Geometric mean of the probabilities of its tokens.',
    "RUN_ID" VARCHAR NOT NULL COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT = 'A phrase of speech.';

CREATE TABLE IF NOT EXISTS "THUMBNAILS" (
    "VIDEO_ID" VARCHAR NOT NULL COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    "TIME_S" DOUBLE NOT NULL COMMENT 'Presentation time, in seconds from the first displayed frame.',
    "JPEG" VARCHAR NOT NULL COMMENT 'The Base64-encoded JPEG image.',
    "RUN_ID" VARCHAR NOT NULL COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT = 'A thumbnail of a shot, for reports.';

CREATE TABLE IF NOT EXISTS "SIGNALS" (
    "VIDEO_ID" VARCHAR NOT NULL COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    "START_S" DOUBLE NOT NULL COMMENT 'Start, in seconds from the first displayed frame.',
    "END_S" DOUBLE NOT NULL COMMENT 'End, in seconds from the first displayed frame.',
    "HIGHLIGHT" ARRAY NOT NULL COMMENT 'Peak brightness of the darkest frame, excluding corners, from 0 to 255. Black frames are below 24.',
    "BRIGHTNESS" ARRAY NOT NULL COMMENT 'Mean brightness, from 0 to 255.',
    "SATURATION" ARRAY NOT NULL COMMENT 'Mean spread between a pixel\'s color channels, from 0 to 255.',
    "MOTION" ARRAY NOT NULL COMMENT 'Mean change in pixel brightness since the previous value, in quarter levels.',
    "LOUDNESS" ARRAY NOT NULL COMMENT 'Audio level in dBFS, with a minimum of -90.',
    "QUIETEST" ARRAY NOT NULL COMMENT 'Level of the quietest 20 ms, in dBFS.',
    "BASS" ARRAY NOT NULL COMMENT 'Fraction of the audio power below 120 Hz, in decibels.',
    "TREBLE" ARRAY NOT NULL COMMENT 'Fraction of the audio power above 4 kHz, in decibels.',
    "TONALITY" ARRAY NOT NULL COMMENT 'Persistence of spectral peaks over 0.1 s, in percent; high for music.',
    "ADNET_ODDS" ARRAY NOT NULL COMMENT 'Ad-Net\'s advertising logit, in hundredths; empty unless the job\'s detector is an Ad-Net.',
    "ADNET_CATEGORY" ARRAY NOT NULL COMMENT 'Ad-Net\'s most probable category, as an index into the checkpoint\'s category list.',
    "RUN_ID" VARCHAR NOT NULL COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT = 'Video and audio levels of up to one minute, at 10 values per second. A list is empty if its stream is absent.';

CREATE TABLE IF NOT EXISTS "FINGERPRINTS" (
    "VIDEO_ID" VARCHAR NOT NULL COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    "START_S" DOUBLE NOT NULL COMMENT 'Start, in seconds from the first displayed frame.',
    "END_S" DOUBLE NOT NULL COMMENT 'End, in seconds from the first displayed frame.',
    "PICTURE" ARRAY NOT NULL COMMENT 'Frame layout hashes, 10 per second; 0 for a blank frame, and empty without a video stream.',
    "SOUND" ARRAY NOT NULL COMMENT 'Spectral change hashes, 10 per second; 0 for silence, and empty without an audio stream.',
    "LANDMARKS" ARRAY NOT NULL COMMENT 'Audio onsets: the time in units of 20 ms in the high 32 bits, and the hash at that time in the low 32 bits.',
    "RUN_ID" VARCHAR NOT NULL COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT = 'Video and audio hashes of up to one minute.';

CREATE TABLE IF NOT EXISTS "SCENES" (
    "VIDEO_ID" VARCHAR NOT NULL COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    "SCENE" INTEGER NOT NULL COMMENT 'Zero-based index of the scene in the video.',
    "START_S" DOUBLE NOT NULL COMMENT 'Start, in seconds from the first displayed frame.',
    "END_S" DOUBLE NOT NULL COMMENT 'End, in seconds from the first displayed frame.',
    "BOUNDARY_SCORE" FLOAT NOT NULL COMMENT 'Confidence of the boundary at its start; 1 for the first scene.',
    "RUN_ID" VARCHAR NOT NULL COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT = 'A sequence of related shots. Scenes partition the video.';

CREATE TABLE IF NOT EXISTS "TAGS" (
    "VIDEO_ID" VARCHAR NOT NULL COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    "SCENE" INTEGER NOT NULL COMMENT 'Zero-based index of the scene in the video.',
    "LABEL" VARCHAR NOT NULL COMMENT 'The label\'s name in the taxonomy.',
    "LABEL_GROUP" VARCHAR NOT NULL COMMENT 'The label\'s group in the taxonomy.',
    "SCORE" FLOAT NOT NULL COMMENT 'Confidence from 0 to 1, comparable between scenes.',
    "RUN_ID" VARCHAR NOT NULL COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT = 'A label of a scene.';

CREATE TABLE IF NOT EXISTS "BREAKS" (
    "VIDEO_ID" VARCHAR NOT NULL COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    "START_S" DOUBLE NOT NULL COMMENT 'Start, in seconds from the first displayed frame.',
    "END_S" DOUBLE NOT NULL COMMENT 'End, in seconds from the first displayed frame; exceeds the file\'s duration if the break continues.',
    "SCORE" FLOAT NOT NULL COMMENT 'Detector confidence.',
    "CHANNEL" VARCHAR COMMENT 'The recorded channel, if known.',
    "STARTED_AT" TIMESTAMP_LTZ COMMENT 'Wall-clock start of the break, if known.',
    "ENDED_AT" TIMESTAMP_LTZ COMMENT 'Wall-clock end of the break, if known.',
    "RUN_ID" VARCHAR NOT NULL COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT = 'A commercial break. A break that continues into the channel\'s next file has one row, under the first file.';

CREATE TABLE IF NOT EXISTS "BREAK_SPOTS" (
    "VIDEO_ID" VARCHAR NOT NULL COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    "START_S" DOUBLE NOT NULL COMMENT 'Start, in seconds from the first displayed frame.',
    "END_S" DOUBLE NOT NULL COMMENT 'End, in seconds from the first displayed frame.',
    "BREAK_NUMBER" INTEGER NOT NULL COMMENT 'Zero-based index of its break in the file.',
    "SCORE" FLOAT NOT NULL COMMENT 'Detector confidence that this is advertising.',
    "BOUNDARY_SCORE" FLOAT NOT NULL COMMENT 'Confidence of the boundary at its start; 1 for the first spot of a break.',
    "CATEGORY" VARCHAR COMMENT 'Product category, if classified.',
    "CATEGORY_SCORE" FLOAT NOT NULL COMMENT 'Confidence of the category; 0 if there is none.',
    "RUN_ID" VARCHAR NOT NULL COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT = 'One advert in a break, or several that could not be separated. Spots partition each break within each file.';

CREATE TABLE IF NOT EXISTS "AIRINGS" (
    "VIDEO_ID" VARCHAR NOT NULL COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    "START_S" DOUBLE NOT NULL COMMENT 'Start, in seconds from the first displayed frame.',
    "END_S" DOUBLE NOT NULL COMMENT 'End, in seconds from the first displayed frame; exceeds the file\'s duration if the airing continues.',
    "SPOT_ID" VARCHAR NOT NULL COMMENT 'The path relative to `--spots` for a known spot; otherwise a stable ID.',
    "KNOWN" BOOLEAN NOT NULL COMMENT 'Whether the spot was given with `--spots`.',
    "VERSION" VARCHAR NOT NULL COMMENT '`full`, `truncated`, `cut_down`, `other_sound` or `other_picture`.',
    "SCORE" FLOAT NOT NULL COMMENT 'Combined video and audio match score against the spot.',
    "SPOT_START_S" DOUBLE NOT NULL COMMENT 'Start of the match within the spot, in seconds.',
    "SPOT_END_S" DOUBLE NOT NULL COMMENT 'End of the match within the spot, in seconds.',
    "COVERAGE" FLOAT NOT NULL COMMENT 'Fraction of the spot\'s duration that aired.',
    "PICTURE_MATCH" FLOAT COMMENT 'Fraction of the aired frames that match the spot; null if either has no video.',
    "SOUND_MATCH" FLOAT COMMENT 'Fraction of the aired audio that matches the spot; null if either has no audio.',
    "CHANNEL" VARCHAR COMMENT 'The recorded channel, if known.',
    "STARTED_AT" TIMESTAMP_LTZ COMMENT 'Wall-clock start of the airing, if known.',
    "ENDED_AT" TIMESTAMP_LTZ COMMENT 'Wall-clock end of the airing, if known.',
    "RUN_ID" VARCHAR NOT NULL COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT = 'One airing of a spot. An airing that continues into the channel\'s next file has one row, under the first file.';

CREATE TABLE IF NOT EXISTS "SPOTS" (
    "SPOT_ID" VARCHAR NOT NULL COMMENT 'The path relative to `--spots` for a known spot; otherwise a stable ID.',
    "KNOWN" BOOLEAN NOT NULL COMMENT 'Whether the spot was given with `--spots`.',
    "DURATION_S" DOUBLE NOT NULL COMMENT 'Duration in seconds.',
    "SOURCE" VARCHAR NOT NULL COMMENT 'Identifies the file and settings from which a known spot was fingerprinted; otherwise empty.',
    "FRAMINGS" INTEGER NOT NULL COMMENT 'Number of framings (crops and letterboxes) in `picture`.',
    "PICTURE" ARRAY NOT NULL COMMENT 'As in `fingerprints`, concatenated over the framings.',
    "SOUND" ARRAY NOT NULL COMMENT 'As in `fingerprints`.',
    "LANDMARKS" ARRAY NOT NULL COMMENT 'As in `fingerprints`.',
    "RUN_ID" VARCHAR NOT NULL COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT = 'A reference spot: given with `--spots`, or discovered as a repeat inside breaks.';

CREATE TABLE IF NOT EXISTS "METRICS" (
    "SCOPE" VARCHAR NOT NULL COMMENT 'Scope of the metric: `all`, `tiou`, `group`, `label`, `curve`, `video`, `sweep`, `baseline` or `difference`.',
    "NAME" VARCHAR NOT NULL COMMENT 'The group, label or video that the scope refers to; otherwise empty.',
    "PARAMETER" DOUBLE COMMENT 'The tIoU threshold for `tiou`, the recall for `curve` and the boundary threshold for `sweep`.',
    "METRIC" VARCHAR NOT NULL COMMENT 'Name of the metric, such as `f1`, `map`, `score`, `ap` or `precision`.',
    "VALUE" DOUBLE NOT NULL COMMENT 'Value of the metric.',
    "LOW" DOUBLE COMMENT 'Lower bound of the 95% confidence interval, if computed.',
    "HIGH" DOUBLE COMMENT 'Upper bound of the 95% confidence interval, if computed.',
    "RUN_ID" VARCHAR NOT NULL COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT = 'One metric of an evaluation. The rows of every run are retained.';

CREATE TABLE IF NOT EXISTS "RUNS" (
    "STATUS" VARCHAR NOT NULL COMMENT '`done`, `deadline`, `stopped` or `failed`; `running` during the run, and permanently if it was killed.',
    "ERROR" VARCHAR NOT NULL COMMENT 'The error message if the run failed; otherwise empty.',
    "STARTED_AT" TIMESTAMP_LTZ NOT NULL COMMENT 'Start time of the run.',
    "FINISHED_AT" TIMESTAMP_LTZ COMMENT 'End time of the run.',
    "CORPUS" VARCHAR NOT NULL COMMENT 'The directory, file or manifest that was indexed.',
    "INDEXED" BIGINT NOT NULL COMMENT 'Number of videos that received new rows.',
    "UNCHANGED" BIGINT NOT NULL COMMENT 'Number of videos that were up to date.',
    "REMOVED" BIGINT NOT NULL COMMENT 'Number of videos that were pruned.',
    "FAILED" BIGINT NOT NULL COMMENT 'Number of videos that failed in this run.',
    "MISSING" BIGINT NOT NULL COMMENT 'Number of videos whose file is no longer in the corpus.',
    "BACKLOG" BIGINT NOT NULL COMMENT 'Number of videos deferred to the next run.',
    "VIDEO_S" DOUBLE NOT NULL COMMENT 'Total duration of the indexed videos, in seconds.',
    "VERSION" VARCHAR NOT NULL COMMENT 'The version of adscope.',
    "HOST" VARCHAR NOT NULL COMMENT 'The host that committed.',
    "PROCESSES" INTEGER NOT NULL COMMENT 'Number of processes.',
    "SETTINGS" VARCHAR NOT NULL COMMENT 'Every model and setting of the job, as JSON.',
    "RECIPES" VARCHAR NOT NULL COMMENT 'The version, settings and weights of each enabled stage, as JSON.',
    "STAGE_SECONDS" VARCHAR NOT NULL COMMENT 'Seconds spent in each stage, summed over threads, as JSON.',
    "RUN_ID" VARCHAR NOT NULL COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT = 'One run of `adscope index`.';

CREATE TABLE IF NOT EXISTS "CHANGES" (
    "VIDEO_ID" VARCHAR NOT NULL COMMENT 'The video\'s path relative to the corpus root, or its manifest ID.',
    "CHANGE" VARCHAR NOT NULL COMMENT '`added`, `replaced` or `removed`.',
    "CHANGED_TABLES" VARCHAR NOT NULL COMMENT 'The tables in which the run replaced the video\'s rows, separated by commas.',
    "RUN_ID" VARCHAR NOT NULL COMMENT 'The run that wrote the row. Run IDs sort chronologically.'
) COMMENT = 'A video that a run added, replaced or removed: one row for each run and video.';
