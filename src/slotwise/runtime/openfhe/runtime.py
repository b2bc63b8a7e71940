"""The worker. It is a script for OpenFHE's interpreter, which may be Python 3.10 and has no slotwise.

The compiler has fixed every prime, level and scale. OpenFHE is set to manage none of them.
"""

from __future__ import annotations

import json
import re
import runpy
import time
from bisect import bisect_left
from pathlib import Path
from typing import Any

import numpy as np
import openfhe

# OpenFHE encodes and decodes at this scale alone, so values are given to it in units that make up for that.
_SCALE_BITS = 40
_WORD = 31  # bits of a factor that it takes at once


def new_context(setup: dict[str, Any]) -> Any:
    """OpenFHE takes no primes as parameters, but does read them from a saved context. The compiler has checked them."""
    scheme, degree, primes, t = (setup[key] for key in ("scheme", "degree", "primes", "t"))
    literal = getattr(openfhe, f"CCParams{scheme.upper()}RNS")()
    literal.SetSecurityLevel(openfhe.HEStd_NotSet)
    literal.SetRingDim(degree)
    literal.SetKeySwitchTechnique(openfhe.BV)
    literal.SetMultiplicativeDepth(1)
    if scheme == "bfv":
        literal.SetMultiplicationTechnique(openfhe.HPSPOVERQ)  # BEHZ, which SEAL has, holds no large t here
    else:
        literal.SetScalingTechnique(openfhe.FIXEDMANUAL)
    if t:
        literal.SetPlaintextModulus(786433)  # it suits every ring, until it is replaced below
    else:
        literal.SetScalingModSize(_SCALE_BITS)
        literal.SetCKKSDataType(openfhe.COMPLEX)  # real ones get noise added as they are decoded
    saved = json.loads(openfhe.Serialize(openfhe.GenCryptoContext(literal), openfhe.JSON))
    openfhe.ReleaseAllContexts()
    rns = _inside(_inside(saved["value0"])["cc"])["value0"]
    rlwe, modulus = rns["value0"], 1
    ring, encoding = (_inside(rlwe["value0"][key]) for key in ("elp", "enp"))
    template, ring["p"] = json.dumps(ring["p"][0]), []
    for number, prime in enumerate(primes):
        # Only the first object of a class names its version.
        tower = json.loads(re.sub(r'"cereal_class_version": \d+, ', "", template) if number else template)
        ring["p"].append(tower)
        tower["ptr_wrapper"]["id"] += 1000 + number
        own = _inside(tower)["value0"]
        own["cm"]["v"], own["ru"]["v"], modulus = prime, _root(prime, 2 * degree), modulus * prime
    words = [modulus >> at & (1 << 64) - 1 for at in range(0, modulus.bit_length(), 64)]
    ring["value0"]["cm"].update(v=words, m=modulus.bit_length())
    if t:
        encoding["m"], rlwe["ns"] = t, t if scheme == "bgv" else 1
    if special := setup["special"]:
        rns.update(ks=int(openfhe.HYBRID), dnum=len(primes), ab=special.bit_length())
    context = openfhe.DeserializeCryptoContextString(json.dumps(saved), openfhe.JSON)
    for feature in (openfhe.PKE, openfhe.KEYSWITCH, openfhe.LEVELEDSHE):
        context.Enable(feature)
    if special:
        # It picks the special prime itself, and the security rests on its being just the one that was counted.
        key = openfhe.Serialize(
            context.KeySwitchGen(context.KeyGen().secretKey, context.KeyGen().secretKey), openfhe.BINARY
        )
        if special.to_bytes(8, "little") not in key or len(key) // (16 * degree * len(primes)) != len(primes) + 1:
            raise RuntimeError("OpenFHE has picked other special primes than the compiler expected")
    return context


def _inside(pointer: Any) -> Any:
    return pointer["ptr_wrapper"]["data"]


def _root(prime: int, order: int) -> int:
    roots = (pow(base, (prime - 1) // order, prime) for base in range(2, prime))
    return next(root for root in roots if pow(root, order // 2, prime) == prime - 1)


class Worker:
    def answer(self, request: bytes, parts: list[bytes]) -> list[bytes]:
        if request == b"p":
            self.load(json.loads(parts[0]), parts[1:])
        elif request == b"k":
            self.make_keys()
        elif request == b"n":
            return [b"%d" % min(map(self.noise_budget, self.outputs, self.setup["outputs"]))]
        elif request == b"b":
            self.begin(parts[0])
            self.set_tables(True, parts[1:])
        elif request == b"t":
            self.step()
        elif request == b"o":
            held = json.loads(parts[0])
            return [self.decrypt(self.buffers[held[0]], held).astype(self.dtype).tobytes()]
        else:
            return self.run(parts)
        return []

    def load(self, setup: dict[str, Any], tables: list[bytes]) -> None:
        self.setup, self.context, self.t, self.room = setup, new_context(setup), setup["t"], setup["budget"]
        self.dtype = np.dtype("<i8" if self.t else "<f8")
        self.tables: dict[int, Any] = {}
        self.encodings: dict[tuple[int, int], Any] = {}
        self.set_tables(False, tables)
        for number, table in self.tables.items():
            for row in range(len(table)):
                if self.room > 0:
                    self.plaintext(number, row)

    def make_keys(self) -> None:
        context, setup = self.context, self.setup
        openfhe.ClearEvalMultKeys()
        context.ClearEvalAutomorphismKeys()
        self.secret = context.KeyGen().secretKey
        if setup["relinearizes"]:
            context.EvalMultKeyGen(self.secret)
        self.keys = context.EvalAutomorphismKeyGen(self.secret, setup["elements"]) if setup["elements"] else None

    def run(self, parts: list[bytes]) -> list[bytes]:
        setup, clock = self.setup, [time.perf_counter()]
        self.begin(parts[0])
        clock.append(time.perf_counter())
        self.set_tables(True, parts[1:])
        for _ in setup["ops"]:
            clock.append(time.perf_counter())
            self.step()
        clock.append(time.perf_counter())
        self.outputs = [self.buffers[output[0]] for output in setup["outputs"]]
        outputs = np.stack([*map(self.decrypt, self.outputs, setup["outputs"])]).astype(self.dtype)
        return [outputs.tobytes(), (1e3 * np.diff([*clock, time.perf_counter()])).tobytes()]

    def begin(self, inputs: bytes) -> None:
        vectors = np.frombuffer(inputs, self.dtype).reshape(len(self.setup["inputs"]), -1)
        self.buffers = {at: self.encrypt(vectors[at], *state) for at, state in enumerate(self.setup["inputs"])}
        self.ops = iter(self.setup["ops"])

    def step(self) -> None:
        name, into, operands, *details = next(self.ops)
        if (results := getattr(self, name)([self.buffers[at] for at in operands], *details)) is not None:
            self.buffers.update(zip(into, results, strict=True))

    def set_tables(self, late: bool, parts: list[bytes]) -> None:
        numbers = [number for number, table in enumerate(self.setup["tables"]) if table["late"] == late]
        for number, part in zip(numbers, parts, strict=True):
            self.tables[number] = np.frombuffer(part, self.dtype).reshape(self.setup["tables"][number]["rows"], -1)
        for key in [key for key in self.encodings if key[0] in numbers]:
            del self.encodings[key]
            self.room += self.size(key[0])

    def size(self, number: int) -> int:
        return int(8 * self.setup["degree"] * (self.setup["tables"][number]["level"] + 3))

    def plaintext(self, number: int, row: int) -> Any:
        if (plaintext := self.encodings.get((number, row))) is None:
            how = self.setup["tables"][number]
            plaintext = self.encode(self.tables[number][row], how["level"], how["scale"])
            if self.room > 0:
                self.encodings[number, row] = plaintext
                self.room -= self.size(number)
        return plaintext

    def encode(self, values: Any, level: int, scale: float) -> Any:
        degree, dropped = self.setup["degree"], len(self.setup["primes"]) - 1 - level
        if self.t:
            centred = (values + self.t // 2) % self.t - self.t // 2
            return self.context.MakePackedPlaintext(np.tile(centred, degree // len(values)), 1, dropped)
        # It refuses coefficients that are all under one half, unless they are zero. They would round to that.
        units = values * (scale / 2**_SCALE_BITS) * (np.abs(values).max() * scale >= 0.5)
        try:
            return self.context.MakeCKKSPackedPlaintext(np.tile(units, degree // 2 // len(values)), 1, dropped)
        except RuntimeError as error:
            if "too small" not in str(error):
                raise
            return self.encode(0 * values, level, scale)

    def encrypt(self, values: Any, level: int, scale: float) -> Any:
        return self.context.Encrypt(self.secret, self.encode(values, level, scale))

    def decrypt(self, ciphertext: Any, output: list[Any]) -> Any:
        _, level, scale = output
        ciphertext.SetNoiseScaleDeg(1)
        plaintext = self.context.Decrypt(self.secret, ciphertext)
        if not self.t:
            return np.real(plaintext.GetCKKSPackedValueArray()) * (2**_SCALE_BITS / scale)
        values, factor = np.array(plaintext.GetPackedValue()[: self.setup["slots"]]), 1
        # It decrypts BGV by dividing out all primes but the first, and takes them to be 1 modulo t.
        for prime in self.setup["primes"][1 : level + 1] if self.setup["scheme"] == "bgv" else ():
            factor = factor * prime % self.t
        return values if factor == 1 else (values.astype(object) * factor + self.t // 2) % self.t - self.t // 2

    def noise_budget(self, ciphertext: Any, output: list[Any]) -> int:
        """The doublings at which it first fails, which is at most a bit too high."""
        values = self.decrypt(ciphertext, output).astype(object)

        def fails(bits: int) -> bool:
            doubled = self.decrypt(self.times([ciphertext], 1 << bits)[0], output)
            return bool(((doubled - (values << bits)) % self.t).any())

        return bisect_left(range(64 * len(self.setup["primes"])), True, key=fails)

    # The ops. One that returns nothing has written over its first operand.

    def copy(self, operands: list[Any]) -> list[Any]:
        return [operands[0].Clone()]

    def keep(self, operands: list[Any]) -> None:
        pass

    def add(self, operands: list[Any]) -> None:
        self.context.EvalAddInPlace(*operands)

    def sub(self, operands: list[Any]) -> None:
        self.context.EvalSubInPlace(*operands)

    def add_plain(self, operands: list[Any], table: int) -> None:
        self.context.EvalAddInPlace(operands[0], self.plaintext(table, 0))

    def sub_plain(self, operands: list[Any], table: int) -> None:
        self.context.EvalSubInPlace(operands[0], self.plaintext(table, 0))

    def mul(self, operands: list[Any]) -> list[Any]:
        return [_unmanaged(self.context.EvalMultNoRelin(*operands))]

    def dot(self, operands: list[Any], table: int, rows: list[int]) -> list[Any]:
        pairs = zip(operands, rows, strict=True)
        terms = (self.context.EvalMult(operand, self.plaintext(table, row)) for operand, row in pairs)
        total = next(terms)
        for term in terms:
            self.context.EvalAddInPlace(total, term)
        return [_unmanaged(total)]

    def times(self, operands: list[Any], amount: int) -> list[Any]:
        context, (high, low) = self.context, divmod(abs(amount), 1 << _WORD)
        result = context.EvalMultNoCheck(operands[0], low)
        if high:
            shifted = context.EvalMultNoCheck(context.EvalMultNoCheck(self.times(operands, high)[0], 2), 1 << _WORD - 1)
            context.EvalAddInPlace(result, shifted)
        if amount < 0:
            context.EvalNegateInPlace(result)
        return [result]

    def rotate(self, operands: list[Any], shifts: list[int], elements: list[int]) -> list[Any]:
        """A shift of half the degree or more also swaps the rows, which OpenFHE cannot hoist."""
        context, (source,), half = self.context, operands, self.setup["degree"] // 2
        digits = context.EvalFastRotationPrecompute(source) if sum(shift < half for shift in shifts) > 1 else None
        return [
            context.EvalFastRotation(source, shift, digits)
            if digits is not None and shift < half
            else context.EvalAutomorphism(source, element, self.keys)
            for shift, element in zip(shifts, elements, strict=True)
        ]

    def relinearize(self, operands: list[Any]) -> None:
        self.context.RelinearizeInPlace(operands[0])

    def rescale(self, operands: list[Any]) -> None:
        self.context.ModReduceInPlace(operands[0])
        _unmanaged(operands[0])

    def drop_level(self, operands: list[Any], count: int) -> None:
        self.context.LevelReduceInPlace(operands[0], None, count)


def _unmanaged(ciphertext: Any) -> Any:
    ciphertext.SetNoiseScaleDeg(1)
    return ciphertext


if __name__ == "__main__":
    runpy.run_path(str(Path(__file__).parents[2] / "base" / "frames.py"))["serve"](Worker().answer)
