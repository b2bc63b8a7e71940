"""How long a circuit will take, by a backend's table of costs."""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from slotwise.backends.circuit import Circuit
from slotwise.dialects import rlwe
from slotwise.dialects.rlwe import state_of
from slotwise.dialects.values import to_integers
from slotwise.schemes.costs import Costs, key_ms, sending_ms

_MEASURED_AS: dict[type[Operation], str] = {
    rlwe.AddPlainOp: "add_plain",
    rlwe.SubPlainOp: "add_plain",
    rlwe.MulOp: "mul",
    rlwe.MulIntegerOp: "mul_integer",
    rlwe.UpscaleOp: "mul_integer",
    rlwe.RelinearizeOp: "relinearize",
    rlwe.RescaleOp: "rescale",
}


def predicted_ms(circuit: Circuit, costs: Costs) -> float:
    """To encrypt, to evaluate and to decrypt, on one thread."""
    scheme, degree = circuit.parameters.scheme, circuit.parameters.ring_degree

    def ms(op: str, value: SSAValue) -> float:
        return costs.ms(op, scheme, degree, state_of(value).level + 1)

    total = sum(ms("encrypt", value) for value in circuit.inputs) + sum(
        ms("decrypt", value) for value in circuit.outputs
    )
    for encode in (circuit.tables.encodes[number] for number in circuit.tables.late):
        total += len(to_integers(encode.shifts)) * ms("encode", encode.result)
    for op in circuit.ops:
        if isinstance(op, rlwe.RotateOp):
            total += ms("hoist", op.input) + len(op.results) * ms("hoisted", op.input)
        elif isinstance(op, rlwe.DotOp):
            total += len(op.inputs) * ms("dot", op.result)
        else:
            total += ms(_MEASURED_AS.get(type(op), "add"), op.operands[0])
    return total


def traffic_ms(circuit: Circuit) -> float:
    """The price on sending the ciphertexts and the keys."""
    degree, relinearization = circuit.parameters.ring_degree, circuit.relinearization_level()
    levels = [*circuit.rotation_keys().values(), *([] if relinearization is None else [relinearization])]
    sent = sum(sending_ms(degree, state_of(value).level + 1) for value in (*circuit.inputs, *circuit.outputs))
    return sent + sum(key_ms(degree, level + 1) for level in levels)
