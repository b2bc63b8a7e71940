"""Holds a partial choice of layouts, with its price so far. Plans are extended op by op, and share their past."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from xdsl.ir import SSAValue

from slotwise.compiler.costs.op_prices import Priced
from slotwise.compiler.costs.sketch import Sketch
from slotwise.compiler.layout.choice import LayoutChoice
from slotwise.fhe.layout import Layout
from slotwise.fhe.target import Target


class Placement(NamedTuple):
    """How a plan holds one value."""

    layout: Layout
    depth: int
    clean: bool  # whether the unused slots hold zero, and not junk


class Decision(NamedTuple):
    """One choice of a plan, linked to those before it. `role` is the field of `LayoutChoice` that it goes into."""

    earlier: Decision | None
    value: SSAValue
    layout: Layout
    role: Literal["layouts", "spaces", "reads"] = "layouts"
    network_bits: int = 0


class Charge(NamedTuple):
    """Some ops that a plan has paid for, linked to those before them."""

    earlier: Charge | None
    sketch: Sketch


@dataclass
class Plan:
    """The layouts of the ops so far, with their cost: one entry of the search's beam."""

    placed: dict[SSAValue, Placement] = field(default_factory=dict)  # the live values
    converted: dict[tuple[SSAValue, Layout], Placement] = field(default_factory=dict)
    ms: float = 0.0
    depth: int = 0  # the least that the whole program can still have
    last: Decision | None = None
    charges: Charge | None = None
    has_permutation: bool = False  # of so many diagonals that a shift network may be cheaper

    def charge(self, priced: Priced) -> None:
        self.ms, self.charges = self.ms + priced.ms, Charge(self.charges, priced.sketch)

    def to_sketch(self, target: Target) -> Sketch:
        parts, charge = [], self.charges
        while charge:
            charge, part = charge
            parts.append(part)
        return Sketch.join(target, parts)

    def copy(self) -> Plan:
        return replace(self, placed=dict(self.placed), converted=dict(self.converted))

    def to_choice(self) -> LayoutChoice:
        choice, decision = LayoutChoice(), self.last
        while decision:
            if decision.network_bits:
                choice.networks[decision.value, decision.layout] = decision.network_bits
            else:
                getattr(choice, decision.role)[decision.value] = decision.layout
            decision = decision.earlier
        return choice
