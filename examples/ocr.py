"""Find and read the text in an image, with PaddleOCR's three models compiled by tvm_ext.

    python examples/ocr.py IMAGE --det DET --cls CLS --rec REC --keys ppocr_keys_v1.txt

DET and REC are PP-OCRv4's detection and recognition folders, and CLS is the direction
classifier's. Each may also be a file that `tvm-ext compile` saved. This needs Pillow.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage

import tvm_ext
from tvm_ext import Model, compile_model, load_model

# The sizes and thresholds that PaddleOCR uses with these models.
PAGE_SIDE, PAGE_MULTIPLE = 960, 32
PAGE_MEAN, PAGE_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LINE_HEIGHT, CLASSIFIER_WIDTH, LEAST_LINE_WIDTH = 48, 192, 320
PIXEL_THRESHOLD, BOX_THRESHOLD, TURN_THRESHOLD = 0.3, 0.6, 0.9
GROWTH = 1.6


def as_batch(image: Image.Image, mean: object = 0.5, deviation: object = 0.5) -> np.ndarray:
    """One image as [1, 3, height, width], blue first."""
    pixels = (np.asarray(image)[:, :, ::-1] / 255 - np.array(mean)) / np.array(deviation)
    return pixels.transpose(2, 0, 1)[None].astype("float32")


def enclosing_box(points: np.ndarray) -> np.ndarray:
    """The corners around (x, y) points, anticlockwise from the upper left."""
    angles = np.radians(np.arange(-45, 45, 0.5))
    frames = np.array([[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]])
    spans = [(frame, points @ frame.T) for frame in frames.transpose(2, 0, 1)]
    frame, turned = min(spans, key=lambda span: (np.ptp(span[1], axis=0) + 1).prod())
    # The detector marks a line's core, shrunk by a margin in proportion to area over perimeter.
    size = np.ptp(turned, axis=0) + 1
    margin = GROWTH * size.prod() / (2 * size.sum())
    (left, top), (right, bottom) = turned.min(0) - margin, turned.max(0) + 1 + margin
    return np.array([[left, top], [left, bottom], [right, bottom], [right, top]]) @ frame


def find_lines(detector: Model, image: Image.Image) -> list[np.ndarray]:
    """A box for each line of text, from top to bottom."""
    shrink = min(PAGE_SIDE / max(image.size), 1)
    width, height = (max(round(n * shrink / PAGE_MULTIPLE), 1) * PAGE_MULTIPLE for n in image.size)
    scores = detector(as_batch(image.resize((width, height)), PAGE_MEAN, PAGE_DEVIATION))[0, 0]
    regions, _ = ndimage.label(scores > PIXEL_THRESHOLD)
    boxes = [
        enclosing_box(np.column_stack([xs, ys])) * image.size / (width, height)
        for ys, xs in ndimage.value_indices(regions, ignore_value=0).values()
        if min(np.ptp(xs), np.ptp(ys)) >= 2 and scores[ys, xs].mean() >= BOX_THRESHOLD
    ]
    return sorted(boxes, key=lambda box: box[:, 1].mean())


def cut_out(image: Image.Image, box: np.ndarray) -> Image.Image:
    width, height = (round(np.linalg.norm(box[corner] - box[0])) or 1 for corner in (3, 1))
    corners = box.ravel().tolist()
    line = image.transform(
        (width, height), Image.Transform.QUAD, corners, Image.Resampling.BICUBIC, fillcolor="white"
    )
    return line.rotate(90, expand=True) if height >= 1.5 * width else line


def line_batch(line: Image.Image, least_width: int) -> np.ndarray:
    width = max(round(line.width * LINE_HEIGHT / line.height), 1)
    batch = as_batch(line.resize((width, LINE_HEIGHT)))
    return np.pad(batch, [(0, 0), (0, 0), (0, 0), (0, max(least_width - width, 0))])


def read_text(
    image: Image.Image, detector: Model, classifier: Model, recogniser: Model, keys: list[str]
) -> list[str]:
    """The lines of text in `image`. `keys` are the characters that the recogniser knows."""
    image, alphabet, texts = image.convert("RGB"), ["", *keys, " "], []
    for box in find_lines(detector, image):
        line = cut_out(image, box)
        # The classifier is surer of a long line's start than of all of it, squeezed to fit.
        start = line_batch(line, CLASSIFIER_WIDTH)[..., :CLASSIFIER_WIDTH]
        if classifier(start)[0, 1] > TURN_THRESHOLD:
            line = line.rotate(180)
        [steps] = recogniser(line_batch(line, LEAST_LINE_WIDTH))
        if steps.shape[1] != len(alphabet):
            sys.exit(f"--keys has {len(keys)} lines, but the model knows {steps.shape[1] - 2}")
        # A character lasts for several steps, and a blank separates two that are the same.
        best = steps.argmax(1)
        texts.append("".join(alphabet[i] for i in best[np.diff(best, prepend=0) != 0]).strip())
    return [text for text in texts if text]


def open_model(path: Path, shape: tuple[int, ...]) -> Model:
    return load_model(path) if path.is_file() else compile_model(path, {"x": shape})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("image", type=Path)
    for option in ("--det", "--cls", "--rec", "--keys"):
        parser.add_argument(option, type=Path, required=True)
    args = parser.parse_args()
    try:
        image = ImageOps.exif_transpose(Image.open(args.image))
        keys = args.keys.read_text(encoding="utf-8-sig").rstrip("\n").split("\n")
        detector = open_model(args.det, (1, 3, -1, -1))
        classifier = open_model(args.cls, (1, 3, LINE_HEIGHT, CLASSIFIER_WIDTH))
        recogniser = open_model(args.rec, (1, 3, LINE_HEIGHT, -1))
        print(*read_text(image, detector, classifier, recogniser, keys), sep="\n")
    except (tvm_ext.Error, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
