"""Writes and reads the executable's record in a saved program. Its spec and its ports are those of the bundle."""

from __future__ import annotations

from typing import Literal, cast

import msgspec
import numpy as np

from slotwise.base.arrays import Array
from slotwise.base.frames import Part
from slotwise.base.records import Blobs, Coding, deserialize, require, serialize
from slotwise.errors import Location
from slotwise.executable import MAX_DEGREE, UNUSED, ClientSpec, Executable, Instruction, Ports, Table, Value

_BINARY = ("add", "sub", "mul", "square")
_WITH_TABLE = ("add_plain", "sub_plain", "dot")


_Dtype = Literal["int8", "int16", "int32", "int64", "float16", "float32", "float64"]


class _Weights(msgspec.Struct, array_like=True):
    blob: int
    coding: Coding
    dtype: _Dtype


class _Record(msgspec.Struct):
    name: str
    values: tuple[Value, ...]
    outputs: tuple[int, ...]
    tables: tuple[Table, ...]
    instructions: tuple[Instruction, ...]
    weights: dict[int, _Weights]
    places: tuple[Location | None, ...]
    modular: bool
    key_memory: int


def serialize_executable(executable: Executable) -> list[Part]:
    blobs = Blobs()

    def store(rows: Array) -> _Weights:
        return _Weights(*blobs.add_array(rows), cast(_Dtype, rows.dtype.name))

    fields = {name: getattr(executable, name) for name in _Record.__struct_fields__}
    fields["weights"] = {number: store(rows) for number, rows in executable.weights.items()}
    return serialize(_Record(**fields), blobs)


def deserialize_executable(data: bytes, spec: ClientSpec, ports: Ports) -> Executable:
    """Returns the executable, once it is clear that no instruction names anything that it lacks."""
    record, blobs = deserialize(data, _Record)
    fields = msgspec.structs.asdict(record)
    fields["weights"] = {
        number: blobs.array(blob.blob, blob.coding, blob.dtype).reshape(record.tables[number].rows, -1)
        for number, blob in record.weights.items()
    }
    executable = Executable(spec=spec, ports=ports, **fields)
    _verify_data(executable)
    _verify_instructions(executable)
    return executable


def _verify_data(executable: Executable) -> None:
    spec, values, tables = executable.spec, executable.values, executable.tables
    types, levels = [each.type for each in values] + [each.type for each in tables], len(spec.parameters.primes)
    sound = (0 <= level < levels and scale > 0 and 0 <= degree <= MAX_DEGREE for level, scale, degree, _ in types)
    require(all(sound), "its levels and scales")
    require(all(0 <= value.buffer < len(values) for value in values), "its buffers")
    require(values[: len(spec.inputs)] == (*map(Value, spec.inputs, range(len(values))),), "its inputs")
    outputs = (values[number].type for number in executable.outputs if number >= 0)
    require(tuple(outputs) == spec.outputs and len(executable.outputs) == len(spec.outputs), "its outputs")
    require([*executable.weights] == [number for number, table in enumerate(tables) if not table.late], "its tables")
    require(all(0 <= table.cached_rows <= table.rows for table in tables), "its tables")
    for rows in executable.weights.values():
        require(spec.parameters.slots % rows.shape[1] == 0 and np.isfinite(rows).all(), "its weights")


def _verify_instructions(executable: Executable) -> None:
    defined, keys = len(executable.spec.inputs), executable.spec.keys
    for each in executable.instructions:
        counts = {"dot": len(each.rows), "rotate_sum": len(each.shifts)}
        operands, results = counts.get(each.opcode, 1 + (each.opcode in _BINARY)), len(each.results)
        require(0 < operands == len(each.operands) and all(0 <= at < defined for at in each.operands), "an operand")
        require(0 < results == (len(each.shifts) if each.opcode == "rotate" else 1), "a result")
        require(each.results == (*range(defined, defined := defined + results),), "a result")
        if each.opcode in _WITH_TABLE:
            rows = executable.tables[each.table].rows if each.table >= 0 else 0
            require(all(0 <= row < rows for row in each.rows or [0]), "a plaintext")
        shifts = (0,) if each.opcode == "relinearize" else each.shifts
        for shift, key in zip(shifts, each.keys, strict=True):
            require(key == UNUSED if not shift and each.shifts else key >= 0 and keys[key].shift == shift, "a key")
        require(0 <= each.place < len(executable.places), "a source line")
    require(defined == len(executable.values), "its values")
