"""Reads an ONNX file into a `Model`, and checks specs against the shapes and dtypes of its inputs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from slotwise.base.arrays import Shape
from slotwise.base.files import read_file
from slotwise.base.formatting import format_count
from slotwise.base.limits import ARRAY_FILE, require_bytes, require_inlinable, require_shape
from slotwise.compiler.frontends.onnx.dtypes import is_native, to_dtype
from slotwise.compiler.frontends.onnx.graph import DType, Graph, Node
from slotwise.compiler.frontends.onnx.local_functions import inline_functions, walk_protos
from slotwise.compiler.frontends.onnx.schemas import NEWEST_OPSETS
from slotwise.errors import InputError, Location, SourceError, UnsupportedError, locating
from slotwise.specs import Secret, Spec

_EXPORT_AGAIN = "Export the model again, or check that it was copied whole."
_MAIN = ("", "")  # the graph, among the functions
_WIDE_TYPES = (onnx.TensorProto.DOUBLE, onnx.TensorProto.INT64, onnx.TensorProto.UINT64)


@dataclass(frozen=True)
class Input:
    name: str
    dtype: DType
    shape: tuple[int | str, ...] | None  # a string for a symbolic size, and None if not even the rank is given

    @property
    def has_batch(self) -> bool:
        """Whether the first size is left open, or is a batch of one."""
        return bool(self.shape and (isinstance(self.shape[0], str) or (len(self.shape) > 1 and self.shape[0] == 1)))

    def fixed_shape(self, start: int = 0) -> Shape | None:
        """Returns the sizes from this axis on, unless one is symbolic."""
        if self.shape is None or any(isinstance(size, str) for size in self.shape[start:]):
            return None
        return tuple(map(int, self.shape[start:]))

    def __str__(self) -> str:
        sizes = ["..."] if self.shape is None else [str(size) or "?" for size in self.shape]
        return f"{self.name!r}, a {self.dtype} of shape ({', '.join(sizes)})"


@dataclass(frozen=True)
class Model:
    """An ONNX model as plain values, with its local functions inlined."""

    location: Location
    graph: Graph
    inputs: Sequence[Input]
    result_dtypes: Sequence[DType]  # `object` where the file gives none

    def declared_specs(self, shapes: Sequence[Shape]) -> list[Spec]:
        """Returns a secret spec for each input. The shapes are those of some arguments, and give the symbolic sizes."""
        with locating(self.location):
            if all(each.fixed_shape() is not None for each in self.inputs):
                return [Secret(each.fixed_shape() or (), each.dtype) for each in self.inputs]
            if not shapes:
                raise InputError(
                    f"the model leaves a size open: it takes {' and '.join(map(str, self.inputs))}",
                    "Give samples or specs of the shape that you will use, such as a batch of 1.",
                )
            self._check_shapes(shapes)
            return [Secret(shape, each.dtype) for shape, each in zip(shapes, self.inputs, strict=True)]

    def check(self, specs: Sequence[Spec]) -> None:
        with locating(self.location):
            self._check_shapes([spec.shape for spec in specs])
            for number, (spec, each) in enumerate(zip(specs, self.inputs, strict=True)):
                if not np.can_cast(spec.dtype, each.dtype, "same_kind" if each.dtype.kind == "f" else "safe"):
                    raise InputError(f"arg{number} is {each}, but is given as {spec.dtype}", "Make the two agree.")

    def _check_shapes(self, shapes: Sequence[Shape]) -> None:
        if len(shapes) != len(self.inputs):
            raise InputError(
                f"the model takes {format_count(len(self.inputs), 'argument')}, but is given {len(shapes)}",
                f"Give one for each of: {'; '.join(map(str, self.inputs))}.",
            )
        for number, (shape, each) in enumerate(zip(shapes, self.inputs, strict=True)):
            if each.shape is not None and not _fits(shape, each.shape):
                raise InputError(
                    f"arg{number} is {each}, but is given with shape {shape}",
                    "Give it a batch axis, as in samples=[[x[None]] for x in X]."
                    if _fits((1, *shape), each.shape)
                    else "Reshape it, or export the model for that shape.",
                )


def _fits(shape: Shape, declared: Sequence[int | str]) -> bool:
    return len(shape) == len(declared) and all(
        isinstance(declared_size, str) or declared_size == size
        for size, declared_size in zip(shape, declared, strict=True)
    )


def read_model(path: Path) -> Model:
    with locating(location := Location(str(path))):
        proto = _load_proto(path)
    return _read_checked_proto(proto, location)


def read_proto(proto: onnx.ModelProto, location: Location) -> Model:
    """Reads a model that is in memory, with its weights."""
    with locating(location):
        if not proto.graph.output:
            raise SourceError("this ONNX model has no graph with an output", _EXPORT_AGAIN)
        if any(each.data_location == onnx.TensorProto.EXTERNAL for each in proto.graph.initializer):
            raise SourceError("this model keeps its weights in another file", "Give the path of its .onnx file.")
        _check_limits(proto, proto.ByteSize())
    return _read_checked_proto(proto, location)


def _read_checked_proto(proto: onnx.ModelProto, location: Location) -> Model:
    with locating(location):
        try:
            proto = inline_functions(proto) if proto.functions else proto
        except (onnx.checker.ValidationError, RuntimeError, ValueError) as error:
            raise SourceError(f"cannot expand this model's functions: {error}", _EXPORT_AGAIN) from None
        try:
            graph = read_graph(proto, location)
            inputs = [_read_input(each) for each in proto.graph.input if each.name not in graph.constants]
            dtypes = [to_dtype(each.type.tensor_type.elem_type) for each in proto.graph.output]
        except (ValueError, TypeError, KeyError) as error:
            raise SourceError(f"this model is damaged: {error}", _EXPORT_AGAIN) from None
        if not inputs:
            raise SourceError("this model has no input", "Export it with the data as an input, and not as a constant.")
    return Model(location, graph, inputs, dtypes)


def _load_proto(path: Path) -> onnx.ModelProto:
    data = read_file(path, ARRAY_FILE)
    try:
        proto = onnx.load_model_from_string(data)
    except DecodeError:
        raise SourceError("this is not an ONNX model, or it is damaged", _EXPORT_AGAIN) from None
    if not proto.graph.output:
        raise SourceError("this file holds no ONNX graph with an output", _EXPORT_AGAIN)
    _check_limits(proto, len(data))
    try:
        # The library refuses a path or a link that leads out of the folder.
        onnx.load_external_data_for_model(proto, str(path.absolute().parent))
    except (onnx.checker.ValidationError, OSError, ValueError, TypeError) as error:
        raise SourceError(
            f"cannot read the weights that this model keeps in another file: {error}",
            "Put that file in the model's folder, under the name that it was exported with, or export a single file.",
        ) from None
    return proto


def _check_limits(proto: onnx.ModelProto, size: int) -> None:
    """Raises if the model is too large, before the weights in other files are read and the functions expanded."""
    for tensor in proto.graph.initializer:
        require_shape(tensor.dims)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            size += math.prod(tensor.dims) * (8 if tensor.data_type in _WIDE_TYPES else 4)
    require_bytes(size, ARRAY_FILE)
    bodies = {(each.domain, each.name): _list_called_ops(each.node) for each in proto.functions}
    bodies[_MAIN] = _list_called_ops(proto.graph.node)
    require_inlinable(_MAIN, lambda key: len(bodies[key]), lambda key: filter(bodies.__contains__, bodies[key]))


def _list_called_ops(nodes: Iterable[onnx.NodeProto]) -> list[tuple[str, str]]:
    """Returns the domain and the name of each node's op, and of those in its branches."""
    return [(node.domain, node.op_type) for node in walk_protos(nodes)]


def _normalize_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def _read_input(proto: onnx.ValueInfoProto) -> Input:
    tensor = proto.type.tensor_type
    if (dtype := to_dtype(tensor.elem_type)).kind in "Oc":
        raise UnsupportedError(
            f"the input {proto.name!r} is not a tensor of numbers",
            "Turn text and categories into numbers before encrypting, and export the rest of the model.",
        )
    if not is_native(dtype):
        raise UnsupportedError(
            f"the input {proto.name!r} is of {dtype}, which is not supported", "Export the model for float32 inputs."
        )
    shape = tuple(size.dim_value if size.dim_value > 0 else size.dim_param for size in tensor.shape.dim)
    return Input(proto.name, dtype, shape if tensor.HasField("shape") else None)


def read_graph(proto: onnx.ModelProto, file: Location) -> Graph:
    return _read_graph(proto.graph, {_normalize_domain(each.domain): each.version for each in proto.opset_import}, file)


def _read_graph(proto: onnx.GraphProto, opsets: Mapping[str, int], file: Location) -> Graph:
    outputs = [each.name for each in proto.output]
    needed, nodes = set(outputs), []
    for number, node in reversed(list(enumerate(proto.node))):
        if needed.intersection(filter(None, node.output)):
            read = [name if name in needed else "" for name in node.output]
            nodes.append(replace(_read_node(node, number, opsets, file), outputs=read))
            needed |= _names_read_by(node)
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in proto.initializer}
    return Graph(nodes[::-1], constants, outputs, [each.name for each in proto.input])


def _names_read_by(node: onnx.NodeProto) -> set[str]:
    """Returns the names of the values that a node reads.

    A branch reads the values around it without naming them as inputs.
    """
    names = set(node.input)
    for body in (attribute.g for attribute in node.attribute):
        names.update((each.name for each in body.output), *map(_names_read_by, body.node))
    return names


def _read_node(proto: onnx.NodeProto, number: int, opsets: Mapping[str, int], file: Location) -> Node:
    def convert_attribute(value: Any) -> Any:
        if isinstance(value, onnx.GraphProto):
            return _read_graph(value, opsets, file)
        if isinstance(value, onnx.TensorProto):
            return onnx.numpy_helper.to_array(value)
        if isinstance(value, list):
            return [*map(convert_attribute, value)]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    domain = _normalize_domain(proto.domain)
    op = str(proto.op_type) if domain in NEWEST_OPSETS else f"{proto.domain}.{proto.op_type}"
    attributes = {each.name: convert_attribute(onnx.helper.get_attribute_value(each)) for each in proto.attribute}
    place = f"{file}, node {proto.name or number!r} ({op if op.isprintable() else ascii(op)})"
    return Node(op, [*proto.input], [*proto.output], attributes, domain, opsets[domain], Location(place))
