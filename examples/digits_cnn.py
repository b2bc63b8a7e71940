"""Classifies encrypted handwritten digits with a ReLU convolutional network that PyTorch exported.

train_digits_cnn.py made the model. The images are scikit-learn's copy of the UCI optical digits, by E. Alpaydin and
C. Kaynak.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnxruntime
from label_comparison import Matches, compare_labels, run_example
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import slotwise as sw

MODEL = Path(__file__).with_name("digits_cnn.onnx")
TOLERANCE = 0.5  # on the scores, of which the best leads by several units


def classify(backend: str, encrypted: int, simulated: int | None = None) -> Matches:
    images = load_digits().images[:, None].astype("float32")
    known, held_out = train_test_split(images, test_size=360, random_state=0)

    image = sw.Secret((1, 1, 8, 8), "float32", (0, 16))
    program = sw.compile(MODEL, image, samples=[[each[None]] for each in known], backend=backend, tolerance=TOLERANCE)

    clear = onnxruntime.InferenceSession(MODEL)
    (scores,) = clear.run(None, {clear.get_inputs()[0].name: held_out})
    return compare_labels(program, np.argmax, held_out[:, None], scores.argmax(axis=1), encrypted, simulated)


if __name__ == "__main__":
    run_example(classify, __doc__)
