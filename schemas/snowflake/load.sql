-- Loads the changes since the last load. The first load inserts all rows.

CREATE STAGE IF NOT EXISTS adscope_lake URL = 's3://my-bucket/lake/' STORAGE_INTEGRATION = adscope;

CREATE FILE FORMAT IF NOT EXISTS adscope_json TYPE = JSON;

CREATE FILE FORMAT IF NOT EXISTS adscope_parquet TYPE = PARQUET USE_LOGICAL_TYPE = TRUE;

CREATE OR REPLACE TEMPORARY VIEW lake_log AS SELECT
    $1:lake_id::VARCHAR AS lake_id, $1:version::BIGINT AS version, $1:run_id::VARCHAR AS run_id, $1:holder:pid::BIGINT AS holder
FROM @adscope_lake/_log/ (FILE_FORMAT => 'adscope_json', PATTERN => '.*[.]json');

CREATE OR REPLACE TEMPORARY VIEW lake_videos AS SELECT
    $1['video_id']::VARCHAR AS "VIDEO_ID",
    $1['uri']::VARCHAR AS "URI",
    $1['status']::VARCHAR AS "STATUS",
    $1['error']::VARCHAR AS "ERROR",
    $1['error_kind']::VARCHAR AS "ERROR_KIND",
    $1['duration_s']::DOUBLE AS "DURATION_S",
    $1['width']::INTEGER AS "WIDTH",
    $1['height']::INTEGER AS "HEIGHT",
    $1['fps']::DOUBLE AS "FPS",
    $1['has_audio']::BOOLEAN AS "HAS_AUDIO",
    $1['channel']::VARCHAR AS "CHANNEL",
    $1['recorded_at']::TIMESTAMP_LTZ AS "RECORDED_AT",
    $1['missing']::BOOLEAN AS "MISSING",
    $1['size_bytes']::BIGINT AS "SIZE_BYTES",
    $1['modified_at']::TIMESTAMP_LTZ AS "MODIFIED_AT",
    $1['etag']::VARCHAR AS "ETAG",
    $1['content_hash']::VARCHAR AS "CONTENT_HASH",
    $1['details_hash']::BIGINT AS "DETAILS_HASH",
    $1['stages']::VARCHAR AS "STAGES",
    $1['run_id']::VARCHAR AS "RUN_ID"
FROM @adscope_lake/videos/ (FILE_FORMAT => 'adscope_parquet', PATTERN => '.*[.]parquet');

CREATE OR REPLACE TEMPORARY VIEW lake_shots AS SELECT
    $1['video_id']::VARCHAR AS "VIDEO_ID",
    $1['start_s']::DOUBLE AS "START_S",
    $1['end_s']::DOUBLE AS "END_S",
    $1['transition']::VARCHAR AS "TRANSITION",
    $1['run_id']::VARCHAR AS "RUN_ID"
FROM @adscope_lake/shots/ (FILE_FORMAT => 'adscope_parquet', PATTERN => '.*[.]parquet');

CREATE OR REPLACE TEMPORARY VIEW lake_frames AS SELECT
    $1['video_id']::VARCHAR AS "VIDEO_ID",
    $1['time_s']::DOUBLE AS "TIME_S",
    $1['embedding']::ARRAY AS "EMBEDDING",
    $1['model']::VARCHAR AS "MODEL",
    $1['run_id']::VARCHAR AS "RUN_ID"
FROM @adscope_lake/frames/ (FILE_FORMAT => 'adscope_parquet', PATTERN => '.*[.]parquet');

CREATE OR REPLACE TEMPORARY VIEW lake_features AS SELECT
    $1['video_id']::VARCHAR AS "VIDEO_ID",
    $1['time_s']::DOUBLE AS "TIME_S",
    $1['embedding']::ARRAY AS "EMBEDDING",
    $1['model']::VARCHAR AS "MODEL",
    $1['run_id']::VARCHAR AS "RUN_ID"
FROM @adscope_lake/features/ (FILE_FORMAT => 'adscope_parquet', PATTERN => '.*[.]parquet');

CREATE OR REPLACE TEMPORARY VIEW lake_ocr AS SELECT
    $1['video_id']::VARCHAR AS "VIDEO_ID",
    $1['start_s']::DOUBLE AS "START_S",
    $1['end_s']::DOUBLE AS "END_S",
    $1['text']::VARCHAR AS "TEXT",
    $1['confidence']::FLOAT AS "CONFIDENCE",
    $1['box']::ARRAY AS "BOX",
    $1['run_id']::VARCHAR AS "RUN_ID"
FROM @adscope_lake/ocr/ (FILE_FORMAT => 'adscope_parquet', PATTERN => '.*[.]parquet');

CREATE OR REPLACE TEMPORARY VIEW lake_speech AS SELECT
    $1['video_id']::VARCHAR AS "VIDEO_ID",
    $1['start_s']::DOUBLE AS "START_S",
    $1['end_s']::DOUBLE AS "END_S",
    $1['text']::VARCHAR AS "TEXT",
    $1['language']::VARCHAR AS "LANGUAGE",
    $1['confidence']::FLOAT AS "CONFIDENCE",
    $1['run_id']::VARCHAR AS "RUN_ID"
FROM @adscope_lake/speech/ (FILE_FORMAT => 'adscope_parquet', PATTERN => '.*[.]parquet');

CREATE OR REPLACE TEMPORARY VIEW lake_thumbnails AS SELECT
    $1['video_id']::VARCHAR AS "VIDEO_ID",
    $1['time_s']::DOUBLE AS "TIME_S",
    $1['jpeg']::VARCHAR AS "JPEG",
    $1['run_id']::VARCHAR AS "RUN_ID"
FROM @adscope_lake/thumbnails/ (FILE_FORMAT => 'adscope_parquet', PATTERN => '.*[.]parquet');

CREATE OR REPLACE TEMPORARY VIEW lake_signals AS SELECT
    $1['video_id']::VARCHAR AS "VIDEO_ID",
    $1['start_s']::DOUBLE AS "START_S",
    $1['end_s']::DOUBLE AS "END_S",
    $1['highlight']::ARRAY AS "HIGHLIGHT",
    $1['brightness']::ARRAY AS "BRIGHTNESS",
    $1['saturation']::ARRAY AS "SATURATION",
    $1['motion']::ARRAY AS "MOTION",
    $1['loudness']::ARRAY AS "LOUDNESS",
    $1['quietest']::ARRAY AS "QUIETEST",
    $1['bass']::ARRAY AS "BASS",
    $1['treble']::ARRAY AS "TREBLE",
    $1['tonality']::ARRAY AS "TONALITY",
    $1['adnet_odds']::ARRAY AS "ADNET_ODDS",
    $1['adnet_category']::ARRAY AS "ADNET_CATEGORY",
    $1['run_id']::VARCHAR AS "RUN_ID"
FROM @adscope_lake/signals/ (FILE_FORMAT => 'adscope_parquet', PATTERN => '.*[.]parquet');

CREATE OR REPLACE TEMPORARY VIEW lake_fingerprints AS SELECT
    $1['video_id']::VARCHAR AS "VIDEO_ID",
    $1['start_s']::DOUBLE AS "START_S",
    $1['end_s']::DOUBLE AS "END_S",
    $1['picture']::ARRAY AS "PICTURE",
    $1['sound']::ARRAY AS "SOUND",
    $1['landmarks']::ARRAY AS "LANDMARKS",
    $1['run_id']::VARCHAR AS "RUN_ID"
FROM @adscope_lake/fingerprints/ (FILE_FORMAT => 'adscope_parquet', PATTERN => '.*[.]parquet');

CREATE OR REPLACE TEMPORARY VIEW lake_scenes AS SELECT
    $1['video_id']::VARCHAR AS "VIDEO_ID",
    $1['scene']::INTEGER AS "SCENE",
    $1['start_s']::DOUBLE AS "START_S",
    $1['end_s']::DOUBLE AS "END_S",
    $1['boundary_score']::FLOAT AS "BOUNDARY_SCORE",
    $1['run_id']::VARCHAR AS "RUN_ID"
FROM @adscope_lake/scenes/ (FILE_FORMAT => 'adscope_parquet', PATTERN => '.*[.]parquet');

CREATE OR REPLACE TEMPORARY VIEW lake_tags AS SELECT
    $1['video_id']::VARCHAR AS "VIDEO_ID",
    $1['scene']::INTEGER AS "SCENE",
    $1['label']::VARCHAR AS "LABEL",
    $1['label_group']::VARCHAR AS "LABEL_GROUP",
    $1['score']::FLOAT AS "SCORE",
    $1['run_id']::VARCHAR AS "RUN_ID"
FROM @adscope_lake/tags/ (FILE_FORMAT => 'adscope_parquet', PATTERN => '.*[.]parquet');

CREATE OR REPLACE TEMPORARY VIEW lake_breaks AS SELECT
    $1['video_id']::VARCHAR AS "VIDEO_ID",
    $1['start_s']::DOUBLE AS "START_S",
    $1['end_s']::DOUBLE AS "END_S",
    $1['score']::FLOAT AS "SCORE",
    $1['channel']::VARCHAR AS "CHANNEL",
    $1['started_at']::TIMESTAMP_LTZ AS "STARTED_AT",
    $1['ended_at']::TIMESTAMP_LTZ AS "ENDED_AT",
    $1['run_id']::VARCHAR AS "RUN_ID"
FROM @adscope_lake/breaks/ (FILE_FORMAT => 'adscope_parquet', PATTERN => '.*[.]parquet');

CREATE OR REPLACE TEMPORARY VIEW lake_break_spots AS SELECT
    $1['video_id']::VARCHAR AS "VIDEO_ID",
    $1['start_s']::DOUBLE AS "START_S",
    $1['end_s']::DOUBLE AS "END_S",
    $1['break_number']::INTEGER AS "BREAK_NUMBER",
    $1['score']::FLOAT AS "SCORE",
    $1['boundary_score']::FLOAT AS "BOUNDARY_SCORE",
    $1['category']::VARCHAR AS "CATEGORY",
    $1['category_score']::FLOAT AS "CATEGORY_SCORE",
    $1['run_id']::VARCHAR AS "RUN_ID"
FROM @adscope_lake/break_spots/ (FILE_FORMAT => 'adscope_parquet', PATTERN => '.*[.]parquet');

CREATE OR REPLACE TEMPORARY VIEW lake_airings AS SELECT
    $1['video_id']::VARCHAR AS "VIDEO_ID",
    $1['start_s']::DOUBLE AS "START_S",
    $1['end_s']::DOUBLE AS "END_S",
    $1['spot_id']::VARCHAR AS "SPOT_ID",
    $1['known']::BOOLEAN AS "KNOWN",
    $1['version']::VARCHAR AS "VERSION",
    $1['score']::FLOAT AS "SCORE",
    $1['spot_start_s']::DOUBLE AS "SPOT_START_S",
    $1['spot_end_s']::DOUBLE AS "SPOT_END_S",
    $1['coverage']::FLOAT AS "COVERAGE",
    $1['picture_match']::FLOAT AS "PICTURE_MATCH",
    $1['sound_match']::FLOAT AS "SOUND_MATCH",
    $1['channel']::VARCHAR AS "CHANNEL",
    $1['started_at']::TIMESTAMP_LTZ AS "STARTED_AT",
    $1['ended_at']::TIMESTAMP_LTZ AS "ENDED_AT",
    $1['run_id']::VARCHAR AS "RUN_ID"
FROM @adscope_lake/airings/ (FILE_FORMAT => 'adscope_parquet', PATTERN => '.*[.]parquet');

CREATE OR REPLACE TEMPORARY VIEW lake_spots AS SELECT
    $1['spot_id']::VARCHAR AS "SPOT_ID",
    $1['known']::BOOLEAN AS "KNOWN",
    $1['duration_s']::DOUBLE AS "DURATION_S",
    $1['source']::VARCHAR AS "SOURCE",
    $1['framings']::INTEGER AS "FRAMINGS",
    $1['picture']::ARRAY AS "PICTURE",
    $1['sound']::ARRAY AS "SOUND",
    $1['landmarks']::ARRAY AS "LANDMARKS",
    $1['run_id']::VARCHAR AS "RUN_ID"
FROM @adscope_lake/spots/ (FILE_FORMAT => 'adscope_parquet', PATTERN => '.*[.]parquet');

CREATE OR REPLACE TEMPORARY VIEW lake_metrics AS SELECT
    $1['scope']::VARCHAR AS "SCOPE",
    $1['name']::VARCHAR AS "NAME",
    $1['parameter']::DOUBLE AS "PARAMETER",
    $1['metric']::VARCHAR AS "METRIC",
    $1['value']::DOUBLE AS "VALUE",
    $1['low']::DOUBLE AS "LOW",
    $1['high']::DOUBLE AS "HIGH",
    $1['run_id']::VARCHAR AS "RUN_ID"
FROM @adscope_lake/metrics/ (FILE_FORMAT => 'adscope_parquet', PATTERN => '.*[.]parquet');

CREATE OR REPLACE TEMPORARY VIEW lake_runs AS SELECT
    $1['status']::VARCHAR AS "STATUS",
    $1['error']::VARCHAR AS "ERROR",
    $1['started_at']::TIMESTAMP_LTZ AS "STARTED_AT",
    $1['finished_at']::TIMESTAMP_LTZ AS "FINISHED_AT",
    $1['corpus']::VARCHAR AS "CORPUS",
    $1['indexed']::BIGINT AS "INDEXED",
    $1['unchanged']::BIGINT AS "UNCHANGED",
    $1['removed']::BIGINT AS "REMOVED",
    $1['failed']::BIGINT AS "FAILED",
    $1['missing']::BIGINT AS "MISSING",
    $1['backlog']::BIGINT AS "BACKLOG",
    $1['video_s']::DOUBLE AS "VIDEO_S",
    $1['version']::VARCHAR AS "VERSION",
    $1['host']::VARCHAR AS "HOST",
    $1['processes']::INTEGER AS "PROCESSES",
    $1['settings']::VARCHAR AS "SETTINGS",
    $1['recipes']::VARCHAR AS "RECIPES",
    $1['stage_seconds']::VARCHAR AS "STAGE_SECONDS",
    $1['run_id']::VARCHAR AS "RUN_ID"
FROM @adscope_lake/runs/ (FILE_FORMAT => 'adscope_parquet', PATTERN => '.*[.]parquet');

CREATE OR REPLACE TEMPORARY VIEW lake_changes AS SELECT
    $1['video_id']::VARCHAR AS "VIDEO_ID",
    $1['change']::VARCHAR AS "CHANGE",
    $1['changed_tables']::VARCHAR AS "CHANGED_TABLES",
    $1['run_id']::VARCHAR AS "RUN_ID"
FROM @adscope_lake/changes/ (FILE_FORMAT => 'adscope_parquet', PATTERN => '.*[.]parquet');

CREATE TABLE IF NOT EXISTS adscope_loads (lake_id VARCHAR, run_id VARCHAR);

CREATE OR REPLACE TEMPORARY TABLE adscope_head AS
SELECT lake_id, version, run_id, holder IS NOT NULL AS is_held,
    (SELECT coalesce(max(run_id), '') FROM adscope_loads) AS loaded
FROM lake_log ORDER BY version DESC LIMIT 1;

CREATE OR REPLACE TEMPORARY TABLE adscope_changed AS
SELECT video_id, concat(',', changed_tables, ',') AS changed_tables
FROM lake_changes WHERE run_id > (SELECT loaded FROM adscope_head);

EXECUTE IMMEDIATE $$
DECLARE
is_held EXCEPTION (-20001, 'a job is writing to the lake, or crashed while writing: load after adscope index has finished');
is_other_lake EXCEPTION (-20002, 'these tables contain another lake, or a later version of this one: load into new tables');
is_version_changed EXCEPTION (-20003, 'a job started during the load: load again after it has finished');
BEGIN
BEGIN TRANSACTION;
IF ((SELECT is_held FROM adscope_head)) THEN RAISE is_held; END IF;
IF ((SELECT count(*) FROM adscope_loads WHERE lake_id <> (SELECT lake_id FROM adscope_head) OR run_id > (SELECT run_id FROM adscope_head)) > 0) THEN RAISE is_other_lake; END IF;
DELETE FROM "VIDEOS" WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,videos,%');
INSERT INTO "VIDEOS" SELECT *
FROM lake_videos WHERE run_id > (SELECT loaded FROM adscope_head);
DELETE FROM "SHOTS" WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,shots,%');
INSERT INTO "SHOTS" SELECT *
FROM lake_shots WHERE run_id > (SELECT loaded FROM adscope_head);
DELETE FROM "FRAMES" WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,frames,%');
INSERT INTO "FRAMES" SELECT *
FROM lake_frames WHERE run_id > (SELECT loaded FROM adscope_head);
DELETE FROM "FEATURES" WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,features,%');
INSERT INTO "FEATURES" SELECT *
FROM lake_features WHERE run_id > (SELECT loaded FROM adscope_head);
DELETE FROM "OCR" WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,ocr,%');
INSERT INTO "OCR" SELECT *
FROM lake_ocr WHERE run_id > (SELECT loaded FROM adscope_head);
DELETE FROM "SPEECH" WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,speech,%');
INSERT INTO "SPEECH" SELECT *
FROM lake_speech WHERE run_id > (SELECT loaded FROM adscope_head);
DELETE FROM "THUMBNAILS" WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,thumbnails,%');
INSERT INTO "THUMBNAILS" SELECT *
FROM lake_thumbnails WHERE run_id > (SELECT loaded FROM adscope_head);
DELETE FROM "SIGNALS" WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,signals,%');
INSERT INTO "SIGNALS" SELECT *
FROM lake_signals WHERE run_id > (SELECT loaded FROM adscope_head);
DELETE FROM "FINGERPRINTS" WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,fingerprints,%');
INSERT INTO "FINGERPRINTS" SELECT *
FROM lake_fingerprints WHERE run_id > (SELECT loaded FROM adscope_head);
DELETE FROM "SCENES" WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,scenes,%');
INSERT INTO "SCENES" SELECT *
FROM lake_scenes WHERE run_id > (SELECT loaded FROM adscope_head);
DELETE FROM "TAGS" WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,tags,%');
INSERT INTO "TAGS" SELECT *
FROM lake_tags WHERE run_id > (SELECT loaded FROM adscope_head);
DELETE FROM "BREAKS" WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,breaks,%');
INSERT INTO "BREAKS" SELECT *
FROM lake_breaks WHERE run_id > (SELECT loaded FROM adscope_head);
DELETE FROM "BREAK_SPOTS" WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,break_spots,%');
INSERT INTO "BREAK_SPOTS" SELECT *
FROM lake_break_spots WHERE run_id > (SELECT loaded FROM adscope_head);
DELETE FROM "AIRINGS" WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,airings,%');
INSERT INTO "AIRINGS" SELECT *
FROM lake_airings WHERE run_id > (SELECT loaded FROM adscope_head);
DELETE FROM "SPOTS" WHERE true;
INSERT INTO "SPOTS" SELECT *
FROM lake_spots WHERE true;
DELETE FROM "METRICS" WHERE true;
INSERT INTO "METRICS" SELECT *
FROM lake_metrics WHERE true;
DELETE FROM "RUNS" WHERE true;
INSERT INTO "RUNS" SELECT *
FROM lake_runs WHERE true;
DELETE FROM "CHANGES" WHERE run_id > (SELECT loaded FROM adscope_head);
INSERT INTO "CHANGES" SELECT *
FROM lake_changes WHERE run_id > (SELECT loaded FROM adscope_head);
IF ((SELECT max(version) FROM lake_log) <> (SELECT version FROM adscope_head)) THEN RAISE is_version_changed; END IF;
INSERT INTO adscope_loads SELECT lake_id, run_id FROM adscope_head;
COMMIT;
EXCEPTION WHEN OTHER THEN
ROLLBACK;
RAISE;
END;
$$;
