"""Prints, as JSON, the result of parsing an exported playlist or VMAP file with independent parsers."""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import m3u8

VMAP = {"vmap": "http://www.iab.net/videosuite/vmap"}


def parse_playlist(path):
    segments = m3u8.loads(path.read_text()).segments
    breaks, returns, elapsed_s = [], [], 0.0
    for segment in segments:
        if segment.cue_out_start:
            breaks.append([round(elapsed_s, 3), float(segment.scte35_duration)])
        if segment.cue_in:
            returns.append(round(elapsed_s, 3))
        elapsed_s += segment.duration or 0
    return {"breaks": breaks, "returns": returns, "duration": round(elapsed_s, 3), "first": segments[0].uri}


def parse_vmap(path):
    return [
        [node.get("timeOffset"), node.findtext(".//Duration"), node.findtext(".//vmap:AdTagURI", namespaces=VMAP)]
        for node in ElementTree.parse(path).findall("vmap:AdBreak", VMAP)
    ]


file = Path(sys.argv[1])
print(json.dumps(parse_playlist(file) if file.suffix == ".m3u8" else parse_vmap(file)))
