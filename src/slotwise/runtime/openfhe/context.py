"""OpenFHE's context and encodings. The compiler fixes every prime, level and scale, so OpenFHE manages none."""

from __future__ import annotations

import json
import re
from typing import Any

import numpy as np
import openfhe

from slotwise.base.arrays import Array, centre
from slotwise.executable import CiphertextState

# OpenFHE encodes and decodes at this scale alone, so values are given to it in units that make up for that.
_SCALE_BITS = 40
_FACTOR_BITS = 31  # a larger integer is multiplied in pieces of this many bits

Ciphertext = Any
Plaintext = Any


class Context:
    """Holds OpenFHE's `CryptoContext`. `t` is the plaintext modulus, which is 0 in CKKS."""

    def __init__(self, parameters: Any) -> None:
        """Takes the parameters as they were described to the worker."""
        self.scheme, self.degree, self.slots = parameters.scheme, parameters.ring_degree, parameters.slots
        # BFV has no levels, and takes the primes of its products from under the last of Q.
        self.primes = sorted(parameters.primes, reverse=True) if self.scheme == "bfv" else parameters.primes
        self.t, special = parameters.plain_modulus, next(iter(parameters.special_primes), 0)
        self.openfhe = _build_context(self.scheme, self.degree, self.primes, special, self.t)

    def encode(self, values: Array, state: CiphertextState) -> Plaintext:
        dropped = len(self.primes) - 1 - state.level
        if self.t:
            return self.openfhe.MakePackedPlaintext(np.tile(values, self.degree // len(values)), 1, dropped)
        # OpenFHE refuses nonzero coefficients that are all under one half. They would round to zero, so pass zeros.
        units = values * (state.scale / 2**_SCALE_BITS) * (np.abs(values).max() * state.scale >= 0.5)
        try:
            return self.openfhe.MakeCKKSPackedPlaintext(np.tile(units, self.degree // 2 // len(values)), 1, dropped)
        except RuntimeError as error:
            if "too small" not in str(error):  # the bindings have one class for all errors
                raise
            return self.encode(0 * values, state)

    def decode(self, plaintext: Plaintext, state: CiphertextState) -> Array:
        if not self.t:
            return np.asarray(np.real(plaintext.GetCKKSPackedValueArray()) * (2**_SCALE_BITS / state.scale))
        values, factor = np.array(plaintext.GetPackedValue()[: self.slots]), 1
        # OpenFHE decrypts BGV by dividing out all primes but the first, and assumes that they are 1 modulo t.
        for prime in self.primes[1 : state.level + 1] if self.scheme == "bgv" else ():
            factor = factor * prime % self.t
        return values if factor == 1 else centre(values.astype(object) * factor, self.t)

    def multiply_by_integer(self, ciphertext: Ciphertext, amount: int) -> Ciphertext:
        context, (high, low) = self.openfhe, divmod(abs(amount), 1 << _FACTOR_BITS)
        product = context.EvalMultNoCheck(ciphertext, low)
        if high:
            doubled = context.EvalMultNoCheck(self.multiply_by_integer(ciphertext, high), 2)
            context.EvalAddInPlace(product, context.EvalMultNoCheck(doubled, 1 << _FACTOR_BITS - 1))
        if amount < 0:
            context.EvalNegateInPlace(product)
        return product


def _build_context(scheme: str, degree: int, primes: list[int], special: int, t: int) -> Any:
    """Returns a context with exactly these primes. OpenFHE has no option for that, so this edits a serialized one."""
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
        literal.SetPlaintextModulus(786433)  # a placeholder that suits every ring, replaced below
    else:
        literal.SetScalingModSize(_SCALE_BITS)
        literal.SetCKKSDataType(openfhe.COMPLEX)  # with REAL, decoding would add noise
    saved = json.loads(openfhe.Serialize(openfhe.GenCryptoContext(literal), openfhe.JSON))
    openfhe.ReleaseAllContexts()
    rns = _dereference(_dereference(saved["value0"])["cc"])["value0"]
    rlwe, modulus = rns["value0"], 1
    ring, encoding = (_dereference(rlwe["value0"][key]) for key in ("elp", "enp"))
    template, ring["p"] = json.dumps(ring["p"][0]), []
    for number, prime in enumerate(primes):
        # Only the first object of a class names its version.
        tower = json.loads(re.sub(r'"cereal_class_version": \d+, ', "", template) if number else template)
        ring["p"].append(tower)
        tower["ptr_wrapper"]["id"] += 1000 + number
        residue = _dereference(tower)["value0"]
        residue["cm"]["v"], residue["ru"]["v"], modulus = prime, _find_root(prime, 2 * degree), modulus * prime
    words = [modulus >> at & (1 << 64) - 1 for at in range(0, modulus.bit_length(), 64)]
    ring["value0"]["cm"].update(v=words, m=modulus.bit_length())
    if t:
        encoding["m"], rlwe["ns"] = t, t if scheme == "bgv" else 1
    if special:
        rns.update(ks=int(openfhe.HYBRID), dnum=len(primes), ab=special.bit_length())
    context = openfhe.DeserializeCryptoContextString(json.dumps(saved), openfhe.JSON)
    for feature in (openfhe.PKE, openfhe.KEYSWITCH, openfhe.LEVELEDSHE):
        context.Enable(feature)
    if special:
        # OpenFHE picks the special prime itself. The security rests on its picking only the one that was counted.
        key = openfhe.Serialize(
            context.KeySwitchGen(context.KeyGen().secretKey, context.KeyGen().secretKey), openfhe.BINARY
        )
        if special.to_bytes(8, "little") not in key or len(key) // (16 * degree * len(primes)) != len(primes) + 1:
            raise RuntimeError("OpenFHE has picked other special primes than the compiler expected")
    return context


def _dereference(pointer: Any) -> Any:
    return pointer["ptr_wrapper"]["data"]


def _find_root(prime: int, order: int) -> int:
    """Returns a primitive root of unity modulo the prime, of an order that is a power of two."""
    roots = (pow(base, (prime - 1) // order, prime) for base in range(2, prime))
    return next(root for root in roots if pow(root, order // 2, prime) == prime - 1)
