"""Runs a model's reference implementation on the files in a directory, and prints its output as JSON.

reference_models.py siglip DIRECTORY PROMPT...   224x224 RGB images in images.rgb
reference_models.py whisper DIRECTORY            16 kHz float samples in voice.f32
reference_models.py ocr DIRECTORY                a 640x352 RGB image in page.rgb
"""

import json
import sys
from pathlib import Path

import numpy as np


def run_siglip(directory: Path, *prompts: str) -> object:
    import torch
    from transformers import AutoModel, AutoTokenizer

    name = "google/siglip2-base-patch16-224"
    model = AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    pixels = torch.from_numpy(np.fromfile(directory / "images.rgb", np.uint8)).view(-1, 224, 224, 3)
    lowered = [prompt.lower() for prompt in prompts]
    ids = AutoTokenizer.from_pretrained(name)(lowered, padding="max_length", max_length=64, return_tensors="pt")
    with torch.no_grad():
        output = model(input_ids=ids.input_ids, pixel_values=pixels.permute(0, 3, 1, 2) / 127.5 - 1)
    return {
        "images": output.image_embeds.tolist(),
        "texts": output.text_embeds.tolist(),
        "logits": output.logits_per_image.tolist(),
    }


def run_whisper(directory: Path) -> object:
    import torch
    from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

    name = "openai/whisper-base"
    model = WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32).eval()
    samples = np.fromfile(directory / "voice.f32", np.float32)
    features = WhisperFeatureExtractor.from_pretrained(name)(samples, sampling_rate=16000, return_tensors="pt")
    with torch.no_grad():
        encoded = model.model.encoder(features.input_features).last_hidden_state
        tokens = model.generate(features.input_features, return_timestamps=True, task="transcribe", num_beams=1)
    return {"encoded": encoded[0, ::50].flatten().tolist(), "tokens": tokens[0].tolist()}


def run_ocr(directory: Path) -> object:
    from rapidocr import RapidOCR

    settings = {"Global.use_cls": False, "Global.log_level": "error", "Det.limit_type": "max"}
    engine = RapidOCR(params=settings | {"Det.limit_side_len": 960})
    result = engine(np.fromfile(directory / "page.rgb", np.uint8).reshape(352, 640, 3)[:, :, ::-1].copy())
    bounds = [[*box.min(0).tolist(), *box.max(0).tolist()] for box in result.boxes]
    return list(zip(result.txts, map(float, result.scores), bounds, strict=True))


print(json.dumps(globals()[f"run_{sys.argv[1]}"](Path(sys.argv[2]), *sys.argv[3:])))
