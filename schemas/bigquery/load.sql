-- Loads the changes since the last load. The first load inserts all rows.

CREATE OR REPLACE EXTERNAL TABLE lake_log (lake_id STRING, version INT64, run_id STRING, holder STRUCT<pid INT64>)
OPTIONS (format = 'NEWLINE_DELIMITED_JSON', ignore_unknown_values = true, uris = ['gs://my-bucket/lake/_log/*.json']);

CREATE OR REPLACE EXTERNAL TABLE lake_videos
OPTIONS (format = 'PARQUET', enable_list_inference = true, uris = ['gs://my-bucket/lake/videos/*.parquet']);

CREATE OR REPLACE EXTERNAL TABLE lake_shots
OPTIONS (format = 'PARQUET', enable_list_inference = true, uris = ['gs://my-bucket/lake/shots/*.parquet']);

CREATE OR REPLACE EXTERNAL TABLE lake_frames
OPTIONS (format = 'PARQUET', enable_list_inference = true, uris = ['gs://my-bucket/lake/frames/*.parquet']);

CREATE OR REPLACE EXTERNAL TABLE lake_features
OPTIONS (format = 'PARQUET', enable_list_inference = true, uris = ['gs://my-bucket/lake/features/*.parquet']);

CREATE OR REPLACE EXTERNAL TABLE lake_ocr
OPTIONS (format = 'PARQUET', enable_list_inference = true, uris = ['gs://my-bucket/lake/ocr/*.parquet']);

CREATE OR REPLACE EXTERNAL TABLE lake_speech
OPTIONS (format = 'PARQUET', enable_list_inference = true, uris = ['gs://my-bucket/lake/speech/*.parquet']);

CREATE OR REPLACE EXTERNAL TABLE lake_thumbnails
OPTIONS (format = 'PARQUET', enable_list_inference = true, uris = ['gs://my-bucket/lake/thumbnails/*.parquet']);

CREATE OR REPLACE EXTERNAL TABLE lake_signals
OPTIONS (format = 'PARQUET', enable_list_inference = true, uris = ['gs://my-bucket/lake/signals/*.parquet']);

CREATE OR REPLACE EXTERNAL TABLE lake_fingerprints
OPTIONS (format = 'PARQUET', enable_list_inference = true, uris = ['gs://my-bucket/lake/fingerprints/*.parquet']);

CREATE OR REPLACE EXTERNAL TABLE lake_scenes
OPTIONS (format = 'PARQUET', enable_list_inference = true, uris = ['gs://my-bucket/lake/scenes/*.parquet']);

CREATE OR REPLACE EXTERNAL TABLE lake_tags
OPTIONS (format = 'PARQUET', enable_list_inference = true, uris = ['gs://my-bucket/lake/tags/*.parquet']);

CREATE OR REPLACE EXTERNAL TABLE lake_breaks
OPTIONS (format = 'PARQUET', enable_list_inference = true, uris = ['gs://my-bucket/lake/breaks/*.parquet']);

CREATE OR REPLACE EXTERNAL TABLE lake_break_spots
OPTIONS (format = 'PARQUET', enable_list_inference = true, uris = ['gs://my-bucket/lake/break_spots/*.parquet']);

CREATE OR REPLACE EXTERNAL TABLE lake_airings
OPTIONS (format = 'PARQUET', enable_list_inference = true, uris = ['gs://my-bucket/lake/airings/*.parquet']);

CREATE OR REPLACE EXTERNAL TABLE lake_spots
OPTIONS (format = 'PARQUET', enable_list_inference = true, uris = ['gs://my-bucket/lake/spots/*.parquet']);

CREATE OR REPLACE EXTERNAL TABLE lake_metrics
OPTIONS (format = 'PARQUET', enable_list_inference = true, uris = ['gs://my-bucket/lake/metrics/*.parquet']);

CREATE OR REPLACE EXTERNAL TABLE lake_runs
OPTIONS (format = 'PARQUET', enable_list_inference = true, uris = ['gs://my-bucket/lake/runs/*.parquet']);

CREATE OR REPLACE EXTERNAL TABLE lake_changes
OPTIONS (format = 'PARQUET', enable_list_inference = true, uris = ['gs://my-bucket/lake/changes/*.parquet']);

CREATE TABLE IF NOT EXISTS adscope_loads (lake_id STRING, run_id STRING);

CREATE OR REPLACE TEMPORARY TABLE adscope_head AS
SELECT lake_id, version, run_id, holder IS NOT NULL AS is_held,
    (SELECT coalesce(max(run_id), '') FROM adscope_loads) AS loaded
FROM lake_log ORDER BY version DESC LIMIT 1;

CREATE OR REPLACE TEMPORARY TABLE adscope_changed AS
SELECT video_id, concat(',', changed_tables, ',') AS changed_tables
FROM lake_changes WHERE run_id > (SELECT loaded FROM adscope_head);

BEGIN TRANSACTION;

SELECT error('a job is writing to the lake, or crashed while writing: load after adscope index has finished') FROM adscope_head WHERE (SELECT is_held FROM adscope_head);

SELECT error('these tables contain another lake, or a later version of this one: load into new tables') FROM adscope_head WHERE (SELECT count(*) FROM adscope_loads WHERE lake_id <> (SELECT lake_id FROM adscope_head) OR run_id > (SELECT run_id FROM adscope_head)) > 0;

DELETE FROM `videos` WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,videos,%');

INSERT INTO `videos` (`video_id`, `uri`, `status`, `error`, `error_kind`, `duration_s`, `width`, `height`, `fps`, `has_audio`, `channel`, `recorded_at`, `missing`, `size_bytes`, `modified_at`, `etag`, `content_hash`, `details_hash`, `stages`, `run_id`)
SELECT `video_id`, `uri`, `status`, `error`, `error_kind`, `duration_s`, `width`, `height`, `fps`, `has_audio`, `channel`, `recorded_at`, `missing`, `size_bytes`, `modified_at`, `etag`, `content_hash`, `details_hash`, `stages`, `run_id`
FROM lake_videos WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `shots` WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,shots,%');

INSERT INTO `shots` (`video_id`, `start_s`, `end_s`, `transition`, `run_id`)
SELECT `video_id`, `start_s`, `end_s`, `transition`, `run_id`
FROM lake_shots WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `frames` WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,frames,%');

INSERT INTO `frames` (`video_id`, `time_s`, `embedding`, `model`, `run_id`)
SELECT `video_id`, `time_s`, `embedding`, `model`, `run_id`
FROM lake_frames WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `features` WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,features,%');

INSERT INTO `features` (`video_id`, `time_s`, `embedding`, `model`, `run_id`)
SELECT `video_id`, `time_s`, `embedding`, `model`, `run_id`
FROM lake_features WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `ocr` WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,ocr,%');

INSERT INTO `ocr` (`video_id`, `start_s`, `end_s`, `text`, `confidence`, `box`, `run_id`)
SELECT `video_id`, `start_s`, `end_s`, `text`, `confidence`, `box`, `run_id`
FROM lake_ocr WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `speech` WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,speech,%');

INSERT INTO `speech` (`video_id`, `start_s`, `end_s`, `text`, `language`, `confidence`, `run_id`)
SELECT `video_id`, `start_s`, `end_s`, `text`, `language`, `confidence`, `run_id`
FROM lake_speech WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `thumbnails` WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,thumbnails,%');

INSERT INTO `thumbnails` (`video_id`, `time_s`, `jpeg`, `run_id`)
SELECT `video_id`, `time_s`, `jpeg`, `run_id`
FROM lake_thumbnails WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `signals` WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,signals,%');

INSERT INTO `signals` (`video_id`, `start_s`, `end_s`, `highlight`, `brightness`, `saturation`, `motion`, `loudness`, `quietest`, `bass`, `treble`, `tonality`, `adnet_odds`, `adnet_category`, `run_id`)
SELECT `video_id`, `start_s`, `end_s`, `highlight`, `brightness`, `saturation`, `motion`, `loudness`, `quietest`, `bass`, `treble`, `tonality`, `adnet_odds`, `adnet_category`, `run_id`
FROM lake_signals WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `fingerprints` WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,fingerprints,%');

INSERT INTO `fingerprints` (`video_id`, `start_s`, `end_s`, `picture`, `sound`, `landmarks`, `run_id`)
SELECT `video_id`, `start_s`, `end_s`, `picture`, `sound`, `landmarks`, `run_id`
FROM lake_fingerprints WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `scenes` WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,scenes,%');

INSERT INTO `scenes` (`video_id`, `scene`, `start_s`, `end_s`, `boundary_score`, `run_id`)
SELECT `video_id`, `scene`, `start_s`, `end_s`, `boundary_score`, `run_id`
FROM lake_scenes WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `tags` WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,tags,%');

INSERT INTO `tags` (`video_id`, `scene`, `label`, `label_group`, `score`, `run_id`)
SELECT `video_id`, `scene`, `label`, `label_group`, `score`, `run_id`
FROM lake_tags WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `breaks` WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,breaks,%');

INSERT INTO `breaks` (`video_id`, `start_s`, `end_s`, `score`, `channel`, `started_at`, `ended_at`, `run_id`)
SELECT `video_id`, `start_s`, `end_s`, `score`, `channel`, `started_at`, `ended_at`, `run_id`
FROM lake_breaks WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `break_spots` WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,break_spots,%');

INSERT INTO `break_spots` (`video_id`, `start_s`, `end_s`, `break_number`, `score`, `boundary_score`, `category`, `category_score`, `run_id`)
SELECT `video_id`, `start_s`, `end_s`, `break_number`, `score`, `boundary_score`, `category`, `category_score`, `run_id`
FROM lake_break_spots WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `airings` WHERE video_id IN (SELECT video_id FROM adscope_changed WHERE changed_tables LIKE '%,airings,%');

INSERT INTO `airings` (`video_id`, `start_s`, `end_s`, `spot_id`, `known`, `version`, `score`, `spot_start_s`, `spot_end_s`, `coverage`, `picture_match`, `sound_match`, `channel`, `started_at`, `ended_at`, `run_id`)
SELECT `video_id`, `start_s`, `end_s`, `spot_id`, `known`, `version`, `score`, `spot_start_s`, `spot_end_s`, `coverage`, `picture_match`, `sound_match`, `channel`, `started_at`, `ended_at`, `run_id`
FROM lake_airings WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `spots` WHERE true;

INSERT INTO `spots` (`spot_id`, `known`, `duration_s`, `source`, `framings`, `picture`, `sound`, `landmarks`, `run_id`)
SELECT `spot_id`, `known`, `duration_s`, `source`, `framings`, `picture`, `sound`, `landmarks`, `run_id`
FROM lake_spots WHERE true;

DELETE FROM `metrics` WHERE true;

INSERT INTO `metrics` (`scope`, `name`, `parameter`, `metric`, `value`, `low`, `high`, `run_id`)
SELECT `scope`, `name`, `parameter`, `metric`, `value`, `low`, `high`, `run_id`
FROM lake_metrics WHERE true;

DELETE FROM `runs` WHERE true;

INSERT INTO `runs` (`status`, `error`, `started_at`, `finished_at`, `corpus`, `indexed`, `unchanged`, `removed`, `failed`, `missing`, `backlog`, `video_s`, `version`, `host`, `processes`, `settings`, `recipes`, `stage_seconds`, `run_id`)
SELECT `status`, `error`, `started_at`, `finished_at`, `corpus`, `indexed`, `unchanged`, `removed`, `failed`, `missing`, `backlog`, `video_s`, `version`, `host`, `processes`, `settings`, `recipes`, `stage_seconds`, `run_id`
FROM lake_runs WHERE true;

DELETE FROM `changes` WHERE run_id > (SELECT loaded FROM adscope_head);

INSERT INTO `changes` (`video_id`, `change`, `changed_tables`, `run_id`)
SELECT `video_id`, `change`, `changed_tables`, `run_id`
FROM lake_changes WHERE run_id > (SELECT loaded FROM adscope_head);

SELECT error('a job started during the load: load again after it has finished') FROM adscope_head WHERE (SELECT max(version) FROM lake_log) <> (SELECT version FROM adscope_head);

INSERT INTO adscope_loads SELECT lake_id, run_id FROM adscope_head;

COMMIT;
