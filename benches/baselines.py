"""The baselines of the Ad-Net paper: HOG or LBP features of a shot's key frames, and a support vector machine."""

from collections.abc import Callable
from pathlib import Path

import av
import numpy as np
from skimage.feature import hog, local_binary_pattern
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

CROP_SIZE = 112
KEY_FRAME_COUNT = 3
TimeRange = tuple[float, float]


def extract_key_frames(video: Path, shots: list[TimeRange]) -> np.ndarray:
    """Returns grayscale center crops of `KEY_FRAME_COUNT` evenly spaced frames for each of `shots`."""
    sample_times = [
        start + (end - start) * (index + 0.5) / KEY_FRAME_COUNT
        for start, end in shots
        for index in range(KEY_FRAME_COUNT)
    ]
    crops: list[np.ndarray] = []
    with av.open(str(video)) as container:
        container.streams.video[0].thread_type = "AUTO"
        start_time = None
        for frame in container.decode(video=0):
            start_time = frame.time if start_time is None else start_time
            while len(crops) < len(sample_times) and sample_times[len(crops)] <= frame.time - start_time:
                scale = CROP_SIZE / min(frame.width, frame.height)
                image = frame.to_ndarray(
                    width=round(frame.width * scale), height=round(frame.height * scale), format="gray"
                )
                top, left = ((length - CROP_SIZE) // 2 for length in image.shape)
                crops.append(image[top : top + CROP_SIZE, left : left + CROP_SIZE])
    crops += crops[-1:] * (len(sample_times) - len(crops))
    return np.reshape(crops, (len(shots), KEY_FRAME_COUNT, CROP_SIZE, CROP_SIZE))


def compute_hog(crop: np.ndarray) -> np.ndarray:
    return hog(crop, orientations=9, pixels_per_cell=(16, 16), cells_per_block=(2, 2))


def compute_lbp_histograms(crop: np.ndarray) -> np.ndarray:
    """Returns a histogram of the 59 uniform patterns for each quadrant of `crop`."""
    codes = local_binary_pattern(crop, 8, 1, "nri_uniform").astype(int)
    quadrants = [quadrant for half in np.vsplit(codes, 2) for quadrant in np.hsplit(half, 2)]
    return np.concatenate(
        [np.sqrt(np.bincount(quadrant.ravel(), minlength=59) / quadrant.size) for quadrant in quadrants]
    )


FEATURE_EXTRACTORS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "HOG+SVM": compute_hog,
    "LBP+SVM": compute_lbp_histograms,
}


def compute_shot_features(baseline_name: str, key_frames: np.ndarray) -> np.ndarray:
    extract_features = FEATURE_EXTRACTORS[baseline_name]
    return np.array([np.mean([extract_features(crop) for crop in shot], axis=0) for shot in key_frames])


def fit_classifier(baseline_name: str, key_frames: np.ndarray, is_advert: np.ndarray) -> Pipeline:
    classifier = make_pipeline(StandardScaler(), SVC(kernel="linear", C=1e-3, class_weight="balanced"))
    return classifier.fit(compute_shot_features(baseline_name, key_frames), is_advert)
