"""Times the page of `slotwise serve --page` in headless Chromium, on loopback. Exits 1 if either target is missed.

python -m benchmarks.browser [logistic | digits | forest ...]

Each round is a first visit in a new profile: from opening the address, through dropping a file of one row, to the
answer. Then it asks again. The figures are the medians of the rounds.
"""

from __future__ import annotations

import argparse
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from playwright.sync_api import Browser
from sklearn import datasets, ensemble, linear_model, pipeline, preprocessing

import slotwise as sw
from examples import digits
from tests.support.browser import launching_chromium
from tests.support.served import serving
from tests.web.wiretap import tapping

MOST_PAGE_MB, MOST_FIRST_ANSWER_S = 5, 3
ROUNDS = 5
# Playwright's own waiting looks only twice a second.
WAIT_FOR = """async (selector) => {
  for (;; await new Promise((resolve) => setTimeout(resolve, 5))) {
    const shown = [...document.querySelectorAll(selector)].find((each) => !each.hidden);
    if (shown) return shown.textContent;
  }
}"""

Job = tuple[Any, str, str]  # a program, a CSV file of one row, and what the answer must say


def classify_tumour(model: Any) -> Job:
    rows, labels = datasets.load_breast_cancer(return_X_y=True, as_frame=True)
    model.fit(rows, np.array(["malignant", "benign"])[labels])
    return sw.compile(model.predict, samples=rows), rows[:1].to_csv(index=False), model.predict(rows[:1])[0]


def read_digit() -> Job:
    images, labels = (data := datasets.load_digits()).images, data.target
    scores, image = digits.train(images[1:], labels[1:]), sw.Secret((8, 8), "float64", (0, digits.BRIGHTEST))
    program = sw.compile(scores, image, samples=[[each] for each in images[1:]])
    text = pd.DataFrame(images[0]).to_csv(header=False, index=False)
    return program, text, f"The largest is [{scores(images[0]).argmax()}]"


JOBS: dict[str, Callable[[], Job]] = {
    "logistic": lambda: classify_tumour(
        pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression())
    ),
    "digits": read_digit,
    "forest": lambda: classify_tumour(ensemble.RandomForestClassifier(50, max_depth=4, random_state=0)),
}


def time_visit(browser: Browser, url: str, text: str, expected: str) -> list[float]:
    """Returns the MB that the page loads, the seconds to its form and to two answers, and the MB of keys and a row."""
    with browser.new_context() as context, tapping(url) as tap:
        page, start = context.new_page(), time.perf_counter()
        page.goto(tap.url)
        page.evaluate(WAIT_FOR, "#call")
        seconds, loaded = [time.perf_counter() - start], sum(map(len, tap.downloads))
        page.set_input_files("#call [type=file]", {"name": "row.csv", "mimeType": "text/csv", "buffer": text.encode()})
        for _ in range(2):
            page.click("#call .actions > button:not(.quiet)")
            answer = page.evaluate(WAIT_FOR, "#result, #refusal")
            seconds.append(-start + (start := time.perf_counter()))
            if expected not in answer:
                sys.exit(f"The page says {answer!r}, not {expected!r}.")
        bodies = {each.target.rpartition("/")[2]: len(each.body) for each in tap.list_requests()}
    return [loaded / 1e6, *seconds, bodies["keys"] / 1e6, bodies["run"] / 1e6]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", default=[*JOBS])
    is_missed = False
    print("| Program | Page, MB | Form, s | First answer, s | Next answer, s | Keys, MB | A row, MB |")
    with launching_chromium(shutil.which("chromium")) as browser, tempfile.TemporaryDirectory() as folder:
        for name in parser.parse_args().jobs:
            program, text, expected = JOBS[name]()
            with serving(Path(folder), "--page", program=program) as (url, _):
                figures = np.median([time_visit(browser, url, text, expected) for _ in range(ROUNDS)], axis=0)
            print(f"| {name} |", *(f"{each:.3g} |" for each in figures), flush=True)
            is_missed |= figures[0] > MOST_PAGE_MB or (name == "logistic" and figures[2] > MOST_FIRST_ANSWER_S)
    sys.exit(int(is_missed))


if __name__ == "__main__":
    main()
