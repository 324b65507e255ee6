-- adscope's tables for DuckDB, generated from its row types.

CREATE TABLE IF NOT EXISTS "videos" (
    "video_id" VARCHAR NOT NULL,
    "uri" VARCHAR NOT NULL,
    "status" VARCHAR NOT NULL,
    "error" VARCHAR NOT NULL,
    "error_kind" VARCHAR NOT NULL,
    "duration_s" DOUBLE NOT NULL,
    "width" INTEGER NOT NULL,
    "height" INTEGER NOT NULL,
    "fps" DOUBLE NOT NULL,
    "has_audio" BOOLEAN NOT NULL,
    "channel" VARCHAR,
    "recorded_at" TIMESTAMPTZ,
    "missing" BOOLEAN NOT NULL,
    "size_bytes" BIGINT NOT NULL,
    "modified_at" TIMESTAMPTZ,
    "etag" VARCHAR,
    "content_hash" VARCHAR NOT NULL,
    "details_hash" BIGINT NOT NULL,
    "stages" VARCHAR NOT NULL,
    "run_id" VARCHAR NOT NULL
);

COMMENT ON TABLE "videos" IS 'A file of the corpus.';
COMMENT ON COLUMN "videos"."video_id" IS 'The video''s path relative to the corpus root, or its manifest ID.';
COMMENT ON COLUMN "videos"."uri" IS 'The path or S3 address of the file.';
COMMENT ON COLUMN "videos"."status" IS '`ok`, `partial` (corrupt, but partly decoded) or `failed`.';
COMMENT ON COLUMN "videos"."error" IS 'The error message if the status is not `ok`; otherwise empty.';
COMMENT ON COLUMN "videos"."error_kind" IS 'For a failed video `unreadable`, `over_limit`, `crashed` or `storage`; otherwise empty.';
COMMENT ON COLUMN "videos"."duration_s" IS 'Decoded duration, in seconds.';
COMMENT ON COLUMN "videos"."width" IS 'Display width of the first frame; 0 for audio-only files.';
COMMENT ON COLUMN "videos"."height" IS 'Display height of the first frame; 0 for audio-only files.';
COMMENT ON COLUMN "videos"."fps" IS 'Mean frame rate; 0 for audio-only files.';
COMMENT ON COLUMN "videos"."has_audio" IS 'Whether the file has an audio stream.';
COMMENT ON COLUMN "videos"."channel" IS 'The recorded channel, if known.';
COMMENT ON COLUMN "videos"."recorded_at" IS 'Wall-clock start of the recording, if known.';
COMMENT ON COLUMN "videos"."missing" IS 'Whether the file is no longer in the corpus. Its rows remain until they are pruned.';
COMMENT ON COLUMN "videos"."size_bytes" IS 'File size in bytes.';
COMMENT ON COLUMN "videos"."modified_at" IS 'Modification time of the file.';
COMMENT ON COLUMN "videos"."etag" IS 'The object''s ETag, on S3.';
COMMENT ON COLUMN "videos"."content_hash" IS 'BLAKE3 hash of the file, in hexadecimal. Duplicate files have the same hash.';
COMMENT ON COLUMN "videos"."details_hash" IS 'Hash of the channel, the recording start and the corpus manifest''s extra columns.';
COMMENT ON COLUMN "videos"."stages" IS '`stage=fingerprint` for each completed stage. A fingerprint hashes version, settings, weights and inputs.';
COMMENT ON COLUMN "videos"."run_id" IS 'The run that wrote the row. Run IDs sort chronologically.';

CREATE TABLE IF NOT EXISTS "shots" (
    "video_id" VARCHAR NOT NULL,
    "start_s" DOUBLE NOT NULL,
    "end_s" DOUBLE NOT NULL,
    "transition" VARCHAR NOT NULL,
    "run_id" VARCHAR NOT NULL
);

COMMENT ON TABLE "shots" IS 'A sequence of frames between two cuts. Shots partition the video.';
COMMENT ON COLUMN "shots"."video_id" IS 'The video''s path relative to the corpus root, or its manifest ID.';
COMMENT ON COLUMN "shots"."start_s" IS 'Start, in seconds from the first displayed frame.';
COMMENT ON COLUMN "shots"."end_s" IS 'End, in seconds from the first displayed frame.';
COMMENT ON COLUMN "shots"."transition" IS 'The transition into the shot: `start`, `cut`, `fade` or `dissolve`.';
COMMENT ON COLUMN "shots"."run_id" IS 'The run that wrote the row. Run IDs sort chronologically.';

CREATE TABLE IF NOT EXISTS "frames" (
    "video_id" VARCHAR NOT NULL,
    "time_s" DOUBLE NOT NULL,
    "embedding" FLOAT[] NOT NULL,
    "model" VARCHAR NOT NULL,
    "run_id" VARCHAR NOT NULL
);

COMMENT ON TABLE "frames" IS 'A keyframe, selected by content. Every shot has at least one.';
COMMENT ON COLUMN "frames"."video_id" IS 'The video''s path relative to the corpus root, or its manifest ID.';
COMMENT ON COLUMN "frames"."time_s" IS 'Presentation time, in seconds from the first displayed frame.';
COMMENT ON COLUMN "frames"."embedding" IS 'The L2-normalized image embedding.';
COMMENT ON COLUMN "frames"."model" IS 'The model that computed the embedding.';
COMMENT ON COLUMN "frames"."run_id" IS 'The run that wrote the row. Run IDs sort chronologically.';

CREATE TABLE IF NOT EXISTS "features" (
    "video_id" VARCHAR NOT NULL,
    "time_s" DOUBLE NOT NULL,
    "embedding" FLOAT[] NOT NULL,
    "model" VARCHAR NOT NULL,
    "run_id" VARCHAR NOT NULL
);

COMMENT ON TABLE "features" IS 'A frame sampled at a fixed rate and embedded by an additional backbone.';
COMMENT ON COLUMN "features"."video_id" IS 'The video''s path relative to the corpus root, or its manifest ID.';
COMMENT ON COLUMN "features"."time_s" IS 'Presentation time, in seconds from the first displayed frame.';
COMMENT ON COLUMN "features"."embedding" IS 'The L2-normalized image embedding.';
COMMENT ON COLUMN "features"."model" IS 'The backbone that computed the embedding.';
COMMENT ON COLUMN "features"."run_id" IS 'The run that wrote the row. Run IDs sort chronologically.';

CREATE TABLE IF NOT EXISTS "ocr" (
    "video_id" VARCHAR NOT NULL,
    "start_s" DOUBLE NOT NULL,
    "end_s" DOUBLE NOT NULL,
    "text" VARCHAR NOT NULL,
    "confidence" FLOAT NOT NULL,
    "box" FLOAT[] NOT NULL,
    "run_id" VARCHAR NOT NULL
);

COMMENT ON TABLE "ocr" IS 'A line of on-screen text, over the interval in which it is visible.';
COMMENT ON COLUMN "ocr"."video_id" IS 'The video''s path relative to the corpus root, or its manifest ID.';
COMMENT ON COLUMN "ocr"."start_s" IS 'Start, in seconds from the first displayed frame.';
COMMENT ON COLUMN "ocr"."end_s" IS 'End, in seconds from the first displayed frame.';
COMMENT ON COLUMN "ocr"."text" IS 'The recognized text.';
COMMENT ON COLUMN "ocr"."confidence" IS 'Mean probability of its characters.';
COMMENT ON COLUMN "ocr"."box" IS 'Left, top, right and bottom, as fractions of the frame''s width and height.';
COMMENT ON COLUMN "ocr"."run_id" IS 'The run that wrote the row. Run IDs sort chronologically.';

CREATE TABLE IF NOT EXISTS "speech" (
    "video_id" VARCHAR NOT NULL,
    "start_s" DOUBLE NOT NULL,
    "end_s" DOUBLE NOT NULL,
    "text" VARCHAR NOT NULL,
    "language" VARCHAR NOT NULL,
    "confidence" FLOAT NOT NULL,
    "run_id" VARCHAR NOT NULL
);

COMMENT ON TABLE "speech" IS 'A phrase of speech.';
COMMENT ON COLUMN "speech"."video_id" IS 'The video''s path relative to the corpus root, or its manifest ID.';
COMMENT ON COLUMN "speech"."start_s" IS 'Start, in seconds from the first displayed frame.';
COMMENT ON COLUMN "speech"."end_s" IS 'End, in seconds from the first displayed frame.';
COMMENT ON COLUMN "speech"."text" IS 'The transcript; Chinese is in Simplified characters.';
COMMENT ON COLUMN "speech"."language" IS 'The spoken language as a Whisper language code, such as `en`.';
COMMENT ON COLUMN "speech"."confidence" IS 'Geometric mean of the probabilities of its tokens.';
COMMENT ON COLUMN "speech"."run_id" IS 'The run that wrote the row. Run IDs sort chronologically.';

CREATE TABLE IF NOT EXISTS "thumbnails" (
    "video_id" VARCHAR NOT NULL,
    "time_s" DOUBLE NOT NULL,
    "jpeg" VARCHAR NOT NULL,
    "run_id" VARCHAR NOT NULL
);

COMMENT ON TABLE "thumbnails" IS 'A thumbnail of a shot, for reports.';
COMMENT ON COLUMN "thumbnails"."video_id" IS 'The video''s path relative to the corpus root, or its manifest ID.';
COMMENT ON COLUMN "thumbnails"."time_s" IS 'Presentation time, in seconds from the first displayed frame.';
COMMENT ON COLUMN "thumbnails"."jpeg" IS 'The Base64-encoded JPEG image.';
COMMENT ON COLUMN "thumbnails"."run_id" IS 'The run that wrote the row. Run IDs sort chronologically.';

CREATE TABLE IF NOT EXISTS "signals" (
    "video_id" VARCHAR NOT NULL,
    "start_s" DOUBLE NOT NULL,
    "end_s" DOUBLE NOT NULL,
    "highlight" INTEGER[] NOT NULL,
    "brightness" INTEGER[] NOT NULL,
    "saturation" INTEGER[] NOT NULL,
    "motion" INTEGER[] NOT NULL,
    "loudness" INTEGER[] NOT NULL,
    "quietest" INTEGER[] NOT NULL,
    "bass" INTEGER[] NOT NULL,
    "treble" INTEGER[] NOT NULL,
    "tonality" INTEGER[] NOT NULL,
    "adnet_odds" INTEGER[] NOT NULL,
    "adnet_category" INTEGER[] NOT NULL,
    "run_id" VARCHAR NOT NULL
);

COMMENT ON TABLE "signals" IS 'Video and audio levels of up to one minute, at 10 values per second. A list is empty if its stream is absent.';
COMMENT ON COLUMN "signals"."video_id" IS 'The video''s path relative to the corpus root, or its manifest ID.';
COMMENT ON COLUMN "signals"."start_s" IS 'Start, in seconds from the first displayed frame.';
COMMENT ON COLUMN "signals"."end_s" IS 'End, in seconds from the first displayed frame.';
COMMENT ON COLUMN "signals"."highlight" IS 'Peak brightness of the darkest frame, excluding corners, from 0 to 255. Black frames are below 24.';
COMMENT ON COLUMN "signals"."brightness" IS 'Mean brightness, from 0 to 255.';
COMMENT ON COLUMN "signals"."saturation" IS 'Mean spread between a pixel''s color channels, from 0 to 255.';
COMMENT ON COLUMN "signals"."motion" IS 'Mean change in pixel brightness since the previous value, in quarter levels.';
COMMENT ON COLUMN "signals"."loudness" IS 'Audio level in dBFS, with a minimum of -90.';
COMMENT ON COLUMN "signals"."quietest" IS 'Level of the quietest 20 ms, in dBFS.';
COMMENT ON COLUMN "signals"."bass" IS 'Fraction of the audio power below 120 Hz, in decibels.';
COMMENT ON COLUMN "signals"."treble" IS 'Fraction of the audio power above 4 kHz, in decibels.';
COMMENT ON COLUMN "signals"."tonality" IS 'Persistence of spectral peaks over 0.1 s, in percent; high for music.';
COMMENT ON COLUMN "signals"."adnet_odds" IS 'Ad-Net''s advertising logit, in hundredths; empty unless the job''s detector is an Ad-Net.';
COMMENT ON COLUMN "signals"."adnet_category" IS 'Ad-Net''s most probable category, as an index into the checkpoint''s category list.';
COMMENT ON COLUMN "signals"."run_id" IS 'The run that wrote the row. Run IDs sort chronologically.';

CREATE TABLE IF NOT EXISTS "fingerprints" (
    "video_id" VARCHAR NOT NULL,
    "start_s" DOUBLE NOT NULL,
    "end_s" DOUBLE NOT NULL,
    "picture" INTEGER[] NOT NULL,
    "sound" INTEGER[] NOT NULL,
    "landmarks" BIGINT[] NOT NULL,
    "run_id" VARCHAR NOT NULL
);

COMMENT ON TABLE "fingerprints" IS 'Video and audio hashes of up to one minute.';
COMMENT ON COLUMN "fingerprints"."video_id" IS 'The video''s path relative to the corpus root, or its manifest ID.';
COMMENT ON COLUMN "fingerprints"."start_s" IS 'Start, in seconds from the first displayed frame.';
COMMENT ON COLUMN "fingerprints"."end_s" IS 'End, in seconds from the first displayed frame.';
COMMENT ON COLUMN "fingerprints"."picture" IS 'Frame layout hashes, 10 per second; 0 for a blank frame, and empty without a video stream.';
COMMENT ON COLUMN "fingerprints"."sound" IS 'Spectral change hashes, 10 per second; 0 for silence, and empty without an audio stream.';
COMMENT ON COLUMN "fingerprints"."landmarks" IS 'Audio onsets: the time in units of 20 ms in the high 32 bits, and the hash at that time in the low 32 bits.';
COMMENT ON COLUMN "fingerprints"."run_id" IS 'The run that wrote the row. Run IDs sort chronologically.';

CREATE TABLE IF NOT EXISTS "scenes" (
    "video_id" VARCHAR NOT NULL,
    "scene" INTEGER NOT NULL,
    "start_s" DOUBLE NOT NULL,
    "end_s" DOUBLE NOT NULL,
    "boundary_score" FLOAT NOT NULL,
    "run_id" VARCHAR NOT NULL
);

COMMENT ON TABLE "scenes" IS 'A sequence of related shots. Scenes partition the video.';
COMMENT ON COLUMN "scenes"."video_id" IS 'The video''s path relative to the corpus root, or its manifest ID.';
COMMENT ON COLUMN "scenes"."scene" IS 'Zero-based index of the scene in the video.';
COMMENT ON COLUMN "scenes"."start_s" IS 'Start, in seconds from the first displayed frame.';
COMMENT ON COLUMN "scenes"."end_s" IS 'End, in seconds from the first displayed frame.';
COMMENT ON COLUMN "scenes"."boundary_score" IS 'Confidence of the boundary at its start; 1 for the first scene.';
COMMENT ON COLUMN "scenes"."run_id" IS 'The run that wrote the row. Run IDs sort chronologically.';

CREATE TABLE IF NOT EXISTS "tags" (
    "video_id" VARCHAR NOT NULL,
    "scene" INTEGER NOT NULL,
    "label" VARCHAR NOT NULL,
    "label_group" VARCHAR NOT NULL,
    "score" FLOAT NOT NULL,
    "run_id" VARCHAR NOT NULL
);

COMMENT ON TABLE "tags" IS 'A label of a scene.';
COMMENT ON COLUMN "tags"."video_id" IS 'The video''s path relative to the corpus root, or its manifest ID.';
COMMENT ON COLUMN "tags"."scene" IS 'Zero-based index of the scene in the video.';
COMMENT ON COLUMN "tags"."label" IS 'The label''s name in the taxonomy.';
COMMENT ON COLUMN "tags"."label_group" IS 'The label''s group in the taxonomy.';
COMMENT ON COLUMN "tags"."score" IS 'Confidence from 0 to 1, comparable between scenes.';
COMMENT ON COLUMN "tags"."run_id" IS 'The run that wrote the row. Run IDs sort chronologically.';

CREATE TABLE IF NOT EXISTS "breaks" (
    "video_id" VARCHAR NOT NULL,
    "start_s" DOUBLE NOT NULL,
    "end_s" DOUBLE NOT NULL,
    "score" FLOAT NOT NULL,
    "channel" VARCHAR,
    "started_at" TIMESTAMPTZ,
    "ended_at" TIMESTAMPTZ,
    "run_id" VARCHAR NOT NULL
);

COMMENT ON TABLE "breaks" IS 'A commercial break. A break that continues into the channel''s next file has one row, under the first file.';
COMMENT ON COLUMN "breaks"."video_id" IS 'The video''s path relative to the corpus root, or its manifest ID.';
COMMENT ON COLUMN "breaks"."start_s" IS 'Start, in seconds from the first displayed frame.';
COMMENT ON COLUMN "breaks"."end_s" IS 'End, in seconds from the first displayed frame; exceeds the file''s duration if the break continues.';
COMMENT ON COLUMN "breaks"."score" IS 'Detector confidence.';
COMMENT ON COLUMN "breaks"."channel" IS 'The recorded channel, if known.';
COMMENT ON COLUMN "breaks"."started_at" IS 'Wall-clock start of the break, if known.';
COMMENT ON COLUMN "breaks"."ended_at" IS 'Wall-clock end of the break, if known.';
COMMENT ON COLUMN "breaks"."run_id" IS 'The run that wrote the row. Run IDs sort chronologically.';

CREATE TABLE IF NOT EXISTS "break_spots" (
    "video_id" VARCHAR NOT NULL,
    "start_s" DOUBLE NOT NULL,
    "end_s" DOUBLE NOT NULL,
    "break_number" INTEGER NOT NULL,
    "score" FLOAT NOT NULL,
    "boundary_score" FLOAT NOT NULL,
    "category" VARCHAR,
    "category_score" FLOAT NOT NULL,
    "run_id" VARCHAR NOT NULL
);

COMMENT ON TABLE "break_spots" IS 'One advert in a break, or several that could not be separated. Spots partition each break within each file.';
COMMENT ON COLUMN "break_spots"."video_id" IS 'The video''s path relative to the corpus root, or its manifest ID.';
COMMENT ON COLUMN "break_spots"."start_s" IS 'Start, in seconds from the first displayed frame.';
COMMENT ON COLUMN "break_spots"."end_s" IS 'End, in seconds from the first displayed frame.';
COMMENT ON COLUMN "break_spots"."break_number" IS 'Zero-based index of its break in the file.';
COMMENT ON COLUMN "break_spots"."score" IS 'Detector confidence that this is advertising.';
COMMENT ON COLUMN "break_spots"."boundary_score" IS 'Confidence of the boundary at its start; 1 for the first spot of a break.';
COMMENT ON COLUMN "break_spots"."category" IS 'Product category, if classified.';
COMMENT ON COLUMN "break_spots"."category_score" IS 'Confidence of the category; 0 if there is none.';
COMMENT ON COLUMN "break_spots"."run_id" IS 'The run that wrote the row. Run IDs sort chronologically.';

CREATE TABLE IF NOT EXISTS "airings" (
    "video_id" VARCHAR NOT NULL,
    "start_s" DOUBLE NOT NULL,
    "end_s" DOUBLE NOT NULL,
    "spot_id" VARCHAR NOT NULL,
    "known" BOOLEAN NOT NULL,
    "version" VARCHAR NOT NULL,
    "score" FLOAT NOT NULL,
    "spot_start_s" DOUBLE NOT NULL,
    "spot_end_s" DOUBLE NOT NULL,
    "coverage" FLOAT NOT NULL,
    "picture_match" FLOAT,
    "sound_match" FLOAT,
    "channel" VARCHAR,
    "started_at" TIMESTAMPTZ,
    "ended_at" TIMESTAMPTZ,
    "run_id" VARCHAR NOT NULL
);

COMMENT ON TABLE "airings" IS 'One airing of a spot. An airing that continues into the channel''s next file has one row, under the first file.';
COMMENT ON COLUMN "airings"."video_id" IS 'The video''s path relative to the corpus root, or its manifest ID.';
COMMENT ON COLUMN "airings"."start_s" IS 'Start, in seconds from the first displayed frame.';
COMMENT ON COLUMN "airings"."end_s" IS 'End, in seconds from the first displayed frame; exceeds the file''s duration if the airing continues.';
COMMENT ON COLUMN "airings"."spot_id" IS 'The path relative to `--spots` for a known spot; otherwise a stable ID.';
COMMENT ON COLUMN "airings"."known" IS 'Whether the spot was given with `--spots`.';
COMMENT ON COLUMN "airings"."version" IS '`full`, `truncated`, `cut_down`, `other_sound` or `other_picture`.';
COMMENT ON COLUMN "airings"."score" IS 'Combined video and audio match score against the spot.';
COMMENT ON COLUMN "airings"."spot_start_s" IS 'Start of the match within the spot, in seconds.';
COMMENT ON COLUMN "airings"."spot_end_s" IS 'End of the match within the spot, in seconds.';
COMMENT ON COLUMN "airings"."coverage" IS 'Fraction of the spot''s duration that aired.';
COMMENT ON COLUMN "airings"."picture_match" IS 'Fraction of the aired frames that match the spot; null if either has no video.';
COMMENT ON COLUMN "airings"."sound_match" IS 'Fraction of the aired audio that matches the spot; null if either has no audio.';
COMMENT ON COLUMN "airings"."channel" IS 'The recorded channel, if known.';
COMMENT ON COLUMN "airings"."started_at" IS 'Wall-clock start of the airing, if known.';
COMMENT ON COLUMN "airings"."ended_at" IS 'Wall-clock end of the airing, if known.';
COMMENT ON COLUMN "airings"."run_id" IS 'The run that wrote the row. Run IDs sort chronologically.';

CREATE TABLE IF NOT EXISTS "spots" (
    "spot_id" VARCHAR NOT NULL,
    "known" BOOLEAN NOT NULL,
    "duration_s" DOUBLE NOT NULL,
    "source" VARCHAR NOT NULL,
    "framings" INTEGER NOT NULL,
    "picture" INTEGER[] NOT NULL,
    "sound" INTEGER[] NOT NULL,
    "landmarks" BIGINT[] NOT NULL,
    "run_id" VARCHAR NOT NULL
);

COMMENT ON TABLE "spots" IS 'A reference spot: given with `--spots`, or discovered as a repeat inside breaks.';
COMMENT ON COLUMN "spots"."spot_id" IS 'The path relative to `--spots` for a known spot; otherwise a stable ID.';
COMMENT ON COLUMN "spots"."known" IS 'Whether the spot was given with `--spots`.';
COMMENT ON COLUMN "spots"."duration_s" IS 'Duration in seconds.';
COMMENT ON COLUMN "spots"."source" IS 'Identifies the file and settings from which a known spot was fingerprinted; otherwise empty.';
COMMENT ON COLUMN "spots"."framings" IS 'Number of framings (crops and letterboxes) in `picture`.';
COMMENT ON COLUMN "spots"."picture" IS 'As in `fingerprints`, concatenated over the framings.';
COMMENT ON COLUMN "spots"."sound" IS 'As in `fingerprints`.';
COMMENT ON COLUMN "spots"."landmarks" IS 'As in `fingerprints`.';
COMMENT ON COLUMN "spots"."run_id" IS 'The run that wrote the row. Run IDs sort chronologically.';

CREATE TABLE IF NOT EXISTS "metrics" (
    "scope" VARCHAR NOT NULL,
    "name" VARCHAR NOT NULL,
    "parameter" DOUBLE,
    "metric" VARCHAR NOT NULL,
    "value" DOUBLE NOT NULL,
    "low" DOUBLE,
    "high" DOUBLE,
    "run_id" VARCHAR NOT NULL
);

COMMENT ON TABLE "metrics" IS 'One metric of an evaluation. The rows of every run are retained.';
COMMENT ON COLUMN "metrics"."scope" IS 'Scope of the metric: `all`, `tiou`, `group`, `label`, `curve`, `video`, `sweep`, `baseline` or `difference`.';
COMMENT ON COLUMN "metrics"."name" IS 'The group, label or video that the scope refers to; otherwise empty.';
COMMENT ON COLUMN "metrics"."parameter" IS 'The tIoU threshold for `tiou`, the recall for `curve` and the boundary threshold for `sweep`.';
COMMENT ON COLUMN "metrics"."metric" IS 'Name of the metric, such as `f1`, `map`, `score`, `ap` or `precision`.';
COMMENT ON COLUMN "metrics"."value" IS 'Value of the metric.';
COMMENT ON COLUMN "metrics"."low" IS 'Lower bound of the 95% confidence interval, if computed.';
COMMENT ON COLUMN "metrics"."high" IS 'Upper bound of the 95% confidence interval, if computed.';
COMMENT ON COLUMN "metrics"."run_id" IS 'The run that wrote the row. Run IDs sort chronologically.';

CREATE TABLE IF NOT EXISTS "runs" (
    "status" VARCHAR NOT NULL,
    "error" VARCHAR NOT NULL,
    "started_at" TIMESTAMPTZ NOT NULL,
    "finished_at" TIMESTAMPTZ,
    "corpus" VARCHAR NOT NULL,
    "indexed" BIGINT NOT NULL,
    "unchanged" BIGINT NOT NULL,
    "removed" BIGINT NOT NULL,
    "failed" BIGINT NOT NULL,
    "missing" BIGINT NOT NULL,
    "backlog" BIGINT NOT NULL,
    "video_s" DOUBLE NOT NULL,
    "version" VARCHAR NOT NULL,
    "host" VARCHAR NOT NULL,
    "processes" INTEGER NOT NULL,
    "settings" VARCHAR NOT NULL,
    "recipes" VARCHAR NOT NULL,
    "stage_seconds" VARCHAR NOT NULL,
    "run_id" VARCHAR NOT NULL
);

COMMENT ON TABLE "runs" IS 'One run of `adscope index`.';
COMMENT ON COLUMN "runs"."status" IS '`done`, `deadline`, `stopped` or `failed`; `running` during the run, and permanently if it was killed.';
COMMENT ON COLUMN "runs"."error" IS 'The error message if the run failed; otherwise empty.';
COMMENT ON COLUMN "runs"."started_at" IS 'Start time of the run.';
COMMENT ON COLUMN "runs"."finished_at" IS 'End time of the run.';
COMMENT ON COLUMN "runs"."corpus" IS 'The directory, file or manifest that was indexed.';
COMMENT ON COLUMN "runs"."indexed" IS 'Number of videos that received new rows.';
COMMENT ON COLUMN "runs"."unchanged" IS 'Number of videos that were up to date.';
COMMENT ON COLUMN "runs"."removed" IS 'Number of videos that were pruned.';
COMMENT ON COLUMN "runs"."failed" IS 'Number of videos that failed in this run.';
COMMENT ON COLUMN "runs"."missing" IS 'Number of videos whose file is no longer in the corpus.';
COMMENT ON COLUMN "runs"."backlog" IS 'Number of videos deferred to the next run.';
COMMENT ON COLUMN "runs"."video_s" IS 'Total duration of the indexed videos, in seconds.';
COMMENT ON COLUMN "runs"."version" IS 'The version of adscope.';
COMMENT ON COLUMN "runs"."host" IS 'The host that committed.';
COMMENT ON COLUMN "runs"."processes" IS 'Number of processes.';
COMMENT ON COLUMN "runs"."settings" IS 'Every model and setting of the job, as JSON.';
COMMENT ON COLUMN "runs"."recipes" IS 'The version, settings and weights of each enabled stage, as JSON.';
COMMENT ON COLUMN "runs"."stage_seconds" IS 'Seconds spent in each stage, summed over threads, as JSON.';
COMMENT ON COLUMN "runs"."run_id" IS 'The run that wrote the row. Run IDs sort chronologically.';

CREATE TABLE IF NOT EXISTS "changes" (
    "video_id" VARCHAR NOT NULL,
    "change" VARCHAR NOT NULL,
    "changed_tables" VARCHAR NOT NULL,
    "run_id" VARCHAR NOT NULL
);

COMMENT ON TABLE "changes" IS 'A video that a run added, replaced or removed: one row for each run and video.';
COMMENT ON COLUMN "changes"."video_id" IS 'The video''s path relative to the corpus root, or its manifest ID.';
COMMENT ON COLUMN "changes"."change" IS '`added`, `replaced` or `removed`.';
COMMENT ON COLUMN "changes"."changed_tables" IS 'The tables in which the run replaced the video''s rows, separated by commas.';
COMMENT ON COLUMN "changes"."run_id" IS 'The run that wrote the row. Run IDs sort chronologically.';
