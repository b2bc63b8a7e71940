"""Holds one way to compute a program, and translates specs, samples and signatures between the two."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from xdsl.dialects.func import FuncOp

from slotwise.compiler.analysis.ranges import Arguments
from slotwise.compiler.analysis.rows import BatchAxis
from slotwise.compiler.approximate.demands import Demands
from slotwise.compiler.frontends.source import Source
from slotwise.fhe.codes import Form
from slotwise.fhe.parameters import Scheme
from slotwise.signature import Signature, Unit
from slotwise.specs import Secret, Spec


@dataclass(frozen=True, eq=False)
class Variant:
    """A function that gives the program's results, and that the later stages take for the program itself."""

    source: Source  # with a spec for each form, and int64 for each result that has a unit
    function: FuncOp
    scheme: Scheme
    forms: tuple[Form, ...] = ()  # what its arguments are, if any is a code
    specs: tuple[Spec, ...] = ()  # then those of the program's own arguments
    units: tuple[Unit, ...] = ()

    def list_form_specs(self, specs: Sequence[Spec]) -> list[Spec]:
        """Returns the specs of the function's arguments, given those of the program's."""
        if not self.forms:
            return [*specs]
        pairs = ((form, specs[form.argument]) for form in self.forms)
        return [Secret(form.shape_for(spec.shape), int, (0, 1)) if form.code else spec for form, spec in pairs]

    def encode_samples(self, samples: Sequence[Arguments]) -> Sequence[Arguments]:
        if not self.forms:
            return samples
        return [[form.encode(sample[form.argument]) for form in self.forms] for sample in samples]

    def adapt(self, demands: Demands) -> Demands:
        """Returns the demands on the function, given those on the program."""

        def find_batch_axis() -> BatchAxis:
            rows, batched = demands.batch()
            return BatchAxis(rows, tuple(at for at, form in enumerate(self.forms) if form.argument in batched))

        samples, batch = self.encode_samples(demands.samples), find_batch_axis if self.forms else demands.batch
        return replace(demands, specs=self.source.specs, samples=samples, batch=batch)

    def restore_signature(self, compiled: Signature, result_dtypes: Sequence[np.dtype[np.generic]]) -> Signature:
        """Returns the program's signature, given the one that the function was compiled to."""
        in_units = [each.result for each in self.units]
        dtypes = (result_dtypes[at] if at in in_units else each for at, each in enumerate(compiled.result_dtypes))
        whole = tuple(sorted({*compiled.whole, *in_units}))
        signature = replace(compiled, result_dtypes=tuple(dtypes), whole=whole, units=self.units)
        if not self.forms:
            return signature
        owners, checks = [form.argument for form in self.forms], compiled.checks
        sent = {form.argument: spec for form, spec in zip(self.forms, compiled.specs, strict=True) if not form.code}
        extents = tuple(each._replace(argument=owners[each.argument]) for each in checks.extents)
        checks = replace(checks, batched=tuple(dict.fromkeys(owners[at] for at in checks.batched)), extents=extents)
        specs = tuple(sent.get(at, spec) for at, spec in enumerate(self.specs))
        return replace(signature, specs=specs, checks=checks, coded_forms=self.forms)
