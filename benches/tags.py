"""Measures how accurately the zero-shot tags predict an advert's product category.

    tags.py LAKE MANIFEST_CSV

The manifest has the columns `file` and `category`; files that are not in the lake are skipped. The predicted category
is the label of the group `category` with the highest sum of score times scene duration.
"""

import argparse
import csv
import json
from pathlib import Path

import duckdb

RANKED_CATEGORIES_SQL = """
    select video_id, list(label order by weight desc) from (
        select video_id, label, sum(score * (end_s - start_s)) as weight
        from read_parquet($lake || '/tags/*.parquet') as tags join read_parquet($lake || '/scenes/*.parquet') as scenes
        using (video_id, scene) where label_group = 'category' group by all)
    group by all"""
VIDEO_IDS_SQL = "select video_id from read_parquet($lake || '/videos/*.parquet') order by video_id"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("lake")
    parser.add_argument("manifest", type=Path)
    args = parser.parse_args()
    predictions = dict(duckdb.execute(RANKED_CATEGORIES_SQL, {"lake": args.lake}).fetchall())
    with args.manifest.open(encoding="utf-8-sig") as manifest:
        truth = {Path(row["file"]).name: row["category"] for row in csv.DictReader(manifest)}
    adverts = [
        (video_id, truth[Path(video_id).name], predictions.get(video_id, []))
        for (video_id,) in duckdb.execute(VIDEO_IDS_SQL, {"lake": args.lake}).fetchall()
        if Path(video_id).name in truth
    ]
    for video_id, category, labels in adverts:
        if labels[:1] != [category]:
            print(f"{video_id}: expected {category}, tagged {', '.join(labels[:3])}")
    hit_counts = {f"top_{k}": sum(category in labels[:k] for _, category, labels in adverts) for k in (1, 3)}
    print(json.dumps({"adverts": len(adverts), **hit_counts}))


if __name__ == "__main__":
    main()
