"""What the Python client makes of each kind of test vector. web/tests/vectors.test.ts does the same in JavaScript.

A file of vectors has a `bundle`, and lists of cases. A case has its input, and either an `answer` or a `refusal`:

| List        | Input                                   | Answer                                                 |
| `requests`  | `arguments`, by their numbers           | for each batch, its rows and a digest of each input    |
| `results`   | the decrypted `slots` that are not zero | what the caller gets                                   |
| `forgeries` | another `bundle`                        | none: it is refused                                    |

JSON has no NaN and no data frame, so those are `{"float": "NaN"}` and `{"header": ..., "rows": ...}`. A large array
that repeats a few elements is `{"shape": ..., "cycle": ...}`.
"""

import base64
import hashlib
import json
import math
from functools import lru_cache

import numpy as np
import pandas as pd

import slotwise as sw
from slotwise.deploy.client import load_client
from slotwise.deploy.format.bundle import Bundle
from slotwise.deploy.format.envelope import Kind, open_envelope
from slotwise.deploy.format.messages import Head
from slotwise.deploy.vectors import pack_arguments, unpack_results
from slotwise.fhe.capabilities import LIBRARIES
from slotwise.runtime.lattigo.backend import _compute_sizes
from slotwise.runtime.workers.descriptions import describe_spec
from slotwise.runtime.workers.protocol import encode_table

CYCLE = 97


def is_cyclic(array):
    return array.size > 5 * CYCLE and (np.resize(array.flat[:CYCLE], array.shape) == array).all()


def to_json(value):
    if isinstance(value, np.ndarray) and is_cyclic(value):
        return {"shape": [*value.shape], "cycle": value.flat[:CYCLE].tolist()}
    if isinstance(value, pd.DataFrame):
        return {"header": [*map(str, value.columns)], "rows": to_json(value.to_numpy(object))}
    if isinstance(value, np.ndarray | np.generic):
        return to_json(value.tolist())
    if isinstance(value, dict):
        return {key: to_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(to_json, value)]
    return {"float": json.dumps(value)} if isinstance(value, float) and not math.isfinite(value) else value


def from_json(value):
    if isinstance(value, list):
        return [*map(from_json, value)]
    if not isinstance(value, dict):
        return value
    if "cycle" in value:
        return np.resize(value["cycle"], value["shape"])
    if "header" in value:
        return pd.DataFrame(from_json(value["rows"]), columns=value["header"])
    return float(value["float"]) if "float" in value else {key: from_json(each) for key, each in value.items()}


def read_bundle(text):
    return Bundle.read(open_envelope(base64.b64decode(text), Kind.BUNDLE))


@lru_cache(1)
def open_client(sealed_bundle):
    return load_client(Bundle.read(open_envelope(sealed_bundle, Kind.BUNDLE)), None)


def describe_to_engine(bundle):
    sizes = _compute_sizes(bundle.spec)
    spec = describe_spec(bundle.spec, LIBRARIES["lattigo"])
    return to_json({"spec": spec, "sizes": [sizes.secret, *sizes.keys, *sizes.outputs]})


def answer_request(bundle, case):
    given = {int(number): from_json(value) for number, value in case["arguments"].items()}
    batches, t = open_client(bundle.seal())._check_batches(given), bundle.spec.parameters.plain_modulus

    def digest(vector):
        return hashlib.sha256(encode_table(vector[None], t)).hexdigest()[:12]

    return [{"rows": each.rows, "inputs": [*map(digest, pack_arguments(bundle, each.arrays))]} for each in batches]


def answer_result(bundle, case):
    vectors = np.zeros((len(bundle.spec.outputs), bundle.ports.slots), float if bundle.ports.real else np.int64)
    for output, slot, value in from_json(case["slots"]):
        vectors[output, slot] = value
    span = case["span"] and range(*case["span"])
    finished = bundle.signature.finish(unpack_results(bundle, [*vectors], Head(case["rows"]), span))
    parts = finished if isinstance(finished, tuple) else [finished]
    parts = [each.to_dict("records") if isinstance(each, pd.DataFrame) else each for each in parts]
    return to_json(parts if isinstance(finished, tuple) else parts[0])


def answer_forgery(_, case):
    read_bundle(case["bundle"])


ANSWERS = {"requests": answer_request, "results": answer_result, "forgeries": answer_forgery}


def answer_case(kind, bundle, case):
    """Returns the case with its answer or its refusal."""
    given = {name: value for name, value in case.items() if name not in ("answer", "refusal")}
    try:
        return given | {"answer": ANSWERS[kind](bundle, case)}
    except sw.Error as error:
        return given | {"refusal": error.cause}
