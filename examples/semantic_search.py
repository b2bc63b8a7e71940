"""Searches sentences by their meaning. The server keeps them, and sees neither them, the questions nor the answers.

The sentences are the summaries of the functions in Python's standard library. They are embedded with
Xenova/all-MiniLM-L6-v2, the ONNX export of sentence-transformers' model, which is downloaded once (90 MB).
It needs `pip install ".[search]"`.
"""

from __future__ import annotations

import argparse
import inspect
import sys
import time
from collections.abc import Sequence
from importlib import import_module

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from rich.console import Console
from rich.table import Table
from tokenizers import Tokenizer

import slotwise as sw

MODEL = "Xenova/all-MiniLM-L6-v2"
MODULES = """
    base64 bisect calendar cmath codecs csv difflib filecmp fnmatch functools gc glob gzip hashlib heapq inspect
    ipaddress itertools json locale logging math mimetypes operator os os.path pickle platform pprint random re
    secrets shlex shutil signal socket statistics struct subprocess sys tempfile textwrap threading time traceback
    unicodedata urllib.parse uuid warnings zlib
"""
QUESTIONS = ("delete a folder and everything in it", "the middle value of some numbers", "shuffle a deck of cards")
TOLERANCE, BEST = 1e-3, 3


def list_summaries() -> dict[str, str]:
    """Returns the first paragraph of each public function's docstring, by the function's name."""
    summaries = {}
    for module in MODULES.split():
        for name, function in inspect.getmembers(import_module(module), inspect.isroutine):
            if not name.startswith("_") and (text := inspect.getdoc(function)):
                # Those that are written in C begin with their signature.
                paragraphs = [each for each in text.split("\n\n") if not each.startswith(f"{name}(")] or [text]
                summaries[f"{module}.{name}"] = " ".join(paragraphs[0].split())
    return summaries


class Embedder:
    """Turns sentences into vectors of length 1, so that a dot product measures how alike two are."""

    def __init__(self) -> None:
        self._tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
        self._model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))

    def embed(self, sentence: str) -> np.ndarray:
        encoded = self._tokenizer.encode(sentence)
        tokens = np.compress(encoded.attention_mask, encoded.ids)[None].astype(np.int64)  # without the padding
        given = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
        mean = self._model.run(None, given)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)


def score(table: np.ndarray, query: np.ndarray) -> np.ndarray:
    return table @ query


def search(questions: Sequence[str], console: Console) -> float:
    """Shows the best matches of each question, and returns the largest difference from the scores in the clear."""
    embedder, summaries = Embedder(), list_summaries()
    names, table = [*summaries], np.array([*map(embedder.embed, summaries.values())])
    program = sw.compile(
        score,
        sw.Stored(table.shape, "float32", (-1, 1)),
        sw.Secret(table.shape[1], "float32", (-1, 1)),
        tolerance=TOLERANCE,
    )
    client = program.client()
    server = program.server(client.evaluation_keys())
    server.store(stored := client.encrypt(table=table))
    console.print(f"The server keeps {len(table):,} sentences, encrypted in {len(stored) / 1e6:.0f} MB.")

    error = 0.0
    for question in questions:
        request = client.encrypt(query=(query := embedder.embed(question)))
        start = time.perf_counter()
        result = server.run(request)
        milliseconds = 1e3 * (time.perf_counter() - start)
        scores = client.decrypt(result)
        error = max(error, float(np.abs(scores - score(table, query)).max()))

        caption = f"{len(request) / 1e3:.0f} kB up, {milliseconds:.0f} ms, {len(result) / 1e3:.0f} kB down"
        shown = Table("Score", "Function", "Summary", title=question, caption=caption)
        for row in np.argsort(-scores)[:BEST]:
            shown.add_row(f"{scores[row]:.2f}", names[row], summaries[names[row]])
        console.print(shown)
    console.print(f"NumPy's scores differ by {error:.1e} at most.")
    return error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="*", default=QUESTIONS)
    try:
        search(parser.parse_args().questions, Console(highlight=False, markup=False))
    except sw.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
