-- Loads the changes since the last load. The first load inserts all rows.

CREATE TABLE IF NOT EXISTS adscope_loads (lake_id String, run_id String) ENGINE = MergeTree ORDER BY run_id;

CREATE OR REPLACE TABLE adscope_head ENGINE = Memory AS
SELECT lake_id, version, run_id, holder IS NOT NULL AS is_held,
    (SELECT coalesce(max(run_id), '') FROM adscope_loads) AS loaded
FROM file('lake/_log/*.json', 'JSONEachRow', 'lake_id String, version Int64, run_id String, holder Nullable(String)') ORDER BY version DESC LIMIT 1;

CREATE OR REPLACE TABLE adscope_changed ENGINE = Memory AS
SELECT video_id, concat(',', changed_tables, ',') AS changed_tables
FROM file('lake/changes/*.parquet', 'Parquet') WHERE run_id > (SELECT loaded FROM adscope_head);

SELECT throwIf(ifNull((SELECT is_held FROM adscope_head), true), 'a job is writing to the lake, or crashed while writing: load after adscope index has finished') FORMAT Null;

SELECT throwIf(ifNull((SELECT count(*) FROM adscope_loads WHERE lake_id <> (SELECT lake_id FROM adscope_head) OR run_id > (SELECT run_id FROM adscope_head)) > 0, true), 'these tables contain another lake, or a later version of this one: load into new tables') FORMAT Null;

DELETE FROM `videos` WHERE has((SELECT groupArray(video_id) FROM adscope_changed WHERE changed_tables LIKE '%,videos,%'), video_id)
SETTINGS mutations_execute_subqueries_on_initiator = 1, mutations_max_literal_size_to_replace = 1000000000;

INSERT INTO `videos` (`video_id`, `uri`, `status`, `error`, `error_kind`, `duration_s`, `width`, `height`, `fps`, `has_audio`, `channel`, `recorded_at`, `missing`, `size_bytes`, `modified_at`, `etag`, `content_hash`, `details_hash`, `stages`, `run_id`)
SELECT `video_id`, `uri`, `status`, `error`, `error_kind`, `duration_s`, `width`, `height`, `fps`, `has_audio`, `channel`, `recorded_at`, `missing`, `size_bytes`, `modified_at`, `etag`, `content_hash`, `details_hash`, `stages`, `run_id`
FROM file('lake/videos/*.parquet', 'Parquet') WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `shots` WHERE has((SELECT groupArray(video_id) FROM adscope_changed WHERE changed_tables LIKE '%,shots,%'), video_id)
SETTINGS mutations_execute_subqueries_on_initiator = 1, mutations_max_literal_size_to_replace = 1000000000;

INSERT INTO `shots` (`video_id`, `start_s`, `end_s`, `transition`, `run_id`)
SELECT `video_id`, `start_s`, `end_s`, `transition`, `run_id`
FROM file('lake/shots/*.parquet', 'Parquet') WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `frames` WHERE has((SELECT groupArray(video_id) FROM adscope_changed WHERE changed_tables LIKE '%,frames,%'), video_id)
SETTINGS mutations_execute_subqueries_on_initiator = 1, mutations_max_literal_size_to_replace = 1000000000;

INSERT INTO `frames` (`video_id`, `time_s`, `embedding`, `model`, `run_id`)
SELECT `video_id`, `time_s`, `embedding`, `model`, `run_id`
FROM file('lake/frames/*.parquet', 'Parquet') WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `features` WHERE has((SELECT groupArray(video_id) FROM adscope_changed WHERE changed_tables LIKE '%,features,%'), video_id)
SETTINGS mutations_execute_subqueries_on_initiator = 1, mutations_max_literal_size_to_replace = 1000000000;

INSERT INTO `features` (`video_id`, `time_s`, `embedding`, `model`, `run_id`)
SELECT `video_id`, `time_s`, `embedding`, `model`, `run_id`
FROM file('lake/features/*.parquet', 'Parquet') WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `ocr` WHERE has((SELECT groupArray(video_id) FROM adscope_changed WHERE changed_tables LIKE '%,ocr,%'), video_id)
SETTINGS mutations_execute_subqueries_on_initiator = 1, mutations_max_literal_size_to_replace = 1000000000;

INSERT INTO `ocr` (`video_id`, `start_s`, `end_s`, `text`, `confidence`, `box`, `run_id`)
SELECT `video_id`, `start_s`, `end_s`, `text`, `confidence`, `box`, `run_id`
FROM file('lake/ocr/*.parquet', 'Parquet') WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `speech` WHERE has((SELECT groupArray(video_id) FROM adscope_changed WHERE changed_tables LIKE '%,speech,%'), video_id)
SETTINGS mutations_execute_subqueries_on_initiator = 1, mutations_max_literal_size_to_replace = 1000000000;

INSERT INTO `speech` (`video_id`, `start_s`, `end_s`, `text`, `language`, `confidence`, `run_id`)
SELECT `video_id`, `start_s`, `end_s`, `text`, `language`, `confidence`, `run_id`
FROM file('lake/speech/*.parquet', 'Parquet') WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `thumbnails` WHERE has((SELECT groupArray(video_id) FROM adscope_changed WHERE changed_tables LIKE '%,thumbnails,%'), video_id)
SETTINGS mutations_execute_subqueries_on_initiator = 1, mutations_max_literal_size_to_replace = 1000000000;

INSERT INTO `thumbnails` (`video_id`, `time_s`, `jpeg`, `run_id`)
SELECT `video_id`, `time_s`, `jpeg`, `run_id`
FROM file('lake/thumbnails/*.parquet', 'Parquet') WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `signals` WHERE has((SELECT groupArray(video_id) FROM adscope_changed WHERE changed_tables LIKE '%,signals,%'), video_id)
SETTINGS mutations_execute_subqueries_on_initiator = 1, mutations_max_literal_size_to_replace = 1000000000;

INSERT INTO `signals` (`video_id`, `start_s`, `end_s`, `highlight`, `brightness`, `saturation`, `motion`, `loudness`, `quietest`, `bass`, `treble`, `tonality`, `adnet_odds`, `adnet_category`, `run_id`)
SELECT `video_id`, `start_s`, `end_s`, `highlight`, `brightness`, `saturation`, `motion`, `loudness`, `quietest`, `bass`, `treble`, `tonality`, `adnet_odds`, `adnet_category`, `run_id`
FROM file('lake/signals/*.parquet', 'Parquet') WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `fingerprints` WHERE has((SELECT groupArray(video_id) FROM adscope_changed WHERE changed_tables LIKE '%,fingerprints,%'), video_id)
SETTINGS mutations_execute_subqueries_on_initiator = 1, mutations_max_literal_size_to_replace = 1000000000;

INSERT INTO `fingerprints` (`video_id`, `start_s`, `end_s`, `picture`, `sound`, `landmarks`, `run_id`)
SELECT `video_id`, `start_s`, `end_s`, `picture`, `sound`, `landmarks`, `run_id`
FROM file('lake/fingerprints/*.parquet', 'Parquet') WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `scenes` WHERE has((SELECT groupArray(video_id) FROM adscope_changed WHERE changed_tables LIKE '%,scenes,%'), video_id)
SETTINGS mutations_execute_subqueries_on_initiator = 1, mutations_max_literal_size_to_replace = 1000000000;

INSERT INTO `scenes` (`video_id`, `scene`, `start_s`, `end_s`, `boundary_score`, `run_id`)
SELECT `video_id`, `scene`, `start_s`, `end_s`, `boundary_score`, `run_id`
FROM file('lake/scenes/*.parquet', 'Parquet') WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `tags` WHERE has((SELECT groupArray(video_id) FROM adscope_changed WHERE changed_tables LIKE '%,tags,%'), video_id)
SETTINGS mutations_execute_subqueries_on_initiator = 1, mutations_max_literal_size_to_replace = 1000000000;

INSERT INTO `tags` (`video_id`, `scene`, `label`, `label_group`, `score`, `run_id`)
SELECT `video_id`, `scene`, `label`, `label_group`, `score`, `run_id`
FROM file('lake/tags/*.parquet', 'Parquet') WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `breaks` WHERE has((SELECT groupArray(video_id) FROM adscope_changed WHERE changed_tables LIKE '%,breaks,%'), video_id)
SETTINGS mutations_execute_subqueries_on_initiator = 1, mutations_max_literal_size_to_replace = 1000000000;

INSERT INTO `breaks` (`video_id`, `start_s`, `end_s`, `score`, `channel`, `started_at`, `ended_at`, `run_id`)
SELECT `video_id`, `start_s`, `end_s`, `score`, `channel`, `started_at`, `ended_at`, `run_id`
FROM file('lake/breaks/*.parquet', 'Parquet') WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `break_spots` WHERE has((SELECT groupArray(video_id) FROM adscope_changed WHERE changed_tables LIKE '%,break_spots,%'), video_id)
SETTINGS mutations_execute_subqueries_on_initiator = 1, mutations_max_literal_size_to_replace = 1000000000;

INSERT INTO `break_spots` (`video_id`, `start_s`, `end_s`, `break_number`, `score`, `boundary_score`, `category`, `category_score`, `run_id`)
SELECT `video_id`, `start_s`, `end_s`, `break_number`, `score`, `boundary_score`, `category`, `category_score`, `run_id`
FROM file('lake/break_spots/*.parquet', 'Parquet') WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `airings` WHERE has((SELECT groupArray(video_id) FROM adscope_changed WHERE changed_tables LIKE '%,airings,%'), video_id)
SETTINGS mutations_execute_subqueries_on_initiator = 1, mutations_max_literal_size_to_replace = 1000000000;

INSERT INTO `airings` (`video_id`, `start_s`, `end_s`, `spot_id`, `known`, `version`, `score`, `spot_start_s`, `spot_end_s`, `coverage`, `picture_match`, `sound_match`, `channel`, `started_at`, `ended_at`, `run_id`)
SELECT `video_id`, `start_s`, `end_s`, `spot_id`, `known`, `version`, `score`, `spot_start_s`, `spot_end_s`, `coverage`, `picture_match`, `sound_match`, `channel`, `started_at`, `ended_at`, `run_id`
FROM file('lake/airings/*.parquet', 'Parquet') WHERE run_id > (SELECT loaded FROM adscope_head);

DELETE FROM `spots` WHERE true
SETTINGS mutations_execute_subqueries_on_initiator = 1, mutations_max_literal_size_to_replace = 1000000000;

INSERT INTO `spots` (`spot_id`, `known`, `duration_s`, `source`, `framings`, `picture`, `sound`, `landmarks`, `run_id`)
SELECT `spot_id`, `known`, `duration_s`, `source`, `framings`, `picture`, `sound`, `landmarks`, `run_id`
FROM file('lake/spots/*.parquet', 'Parquet') WHERE true;

DELETE FROM `metrics` WHERE true
SETTINGS mutations_execute_subqueries_on_initiator = 1, mutations_max_literal_size_to_replace = 1000000000;

INSERT INTO `metrics` (`scope`, `name`, `parameter`, `metric`, `value`, `low`, `high`, `run_id`)
SELECT `scope`, `name`, `parameter`, `metric`, `value`, `low`, `high`, `run_id`
FROM file('lake/metrics/*.parquet', 'Parquet') WHERE true;

DELETE FROM `runs` WHERE true
SETTINGS mutations_execute_subqueries_on_initiator = 1, mutations_max_literal_size_to_replace = 1000000000;

INSERT INTO `runs` (`status`, `error`, `started_at`, `finished_at`, `corpus`, `indexed`, `unchanged`, `removed`, `failed`, `missing`, `backlog`, `video_s`, `version`, `host`, `processes`, `settings`, `recipes`, `stage_seconds`, `run_id`)
SELECT `status`, `error`, `started_at`, `finished_at`, `corpus`, `indexed`, `unchanged`, `removed`, `failed`, `missing`, `backlog`, `video_s`, `version`, `host`, `processes`, `settings`, `recipes`, `stage_seconds`, `run_id`
FROM file('lake/runs/*.parquet', 'Parquet') WHERE true;

DELETE FROM `changes` WHERE run_id > (SELECT loaded FROM adscope_head)
SETTINGS mutations_execute_subqueries_on_initiator = 1, mutations_max_literal_size_to_replace = 1000000000;

INSERT INTO `changes` (`video_id`, `change`, `changed_tables`, `run_id`)
SELECT `video_id`, `change`, `changed_tables`, `run_id`
FROM file('lake/changes/*.parquet', 'Parquet') WHERE run_id > (SELECT loaded FROM adscope_head);

SELECT throwIf(ifNull((SELECT max(version) FROM file('lake/_log/*.json', 'JSONEachRow', 'lake_id String, version Int64, run_id String, holder Nullable(String)')) <> (SELECT version FROM adscope_head), true), 'a job started during the load: load again after it has finished') FORMAT Null;

INSERT INTO adscope_loads SELECT lake_id, run_id FROM adscope_head;
