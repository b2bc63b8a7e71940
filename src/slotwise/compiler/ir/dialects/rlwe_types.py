"""The types of the `rlwe` dialect, and the attribute that holds a function's parameters."""

from __future__ import annotations

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Data, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from slotwise.executable import CiphertextState as CiphertextState
from slotwise.fhe.parameters import FORMAT_1_MAX_LOG_QP, SCHEMES, Bootstrapping, Parameters, Ring

_PARAMETERS = "rlwe.parameters"  # the function attribute that holds a `ParametersAttr`
_INSECURE = "these parameters give less than 128-bit security"


def _parse_key(parser: AttrParser, key: str, first: bool = False) -> AttrParser:
    if not first:
        parser.parse_punctuation(",")
    parser.parse_keyword(key)
    parser.parse_punctuation("=")
    return parser


class _StateType(Data[CiphertextState], TypeAttribute):
    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> CiphertextState:
        with parser.in_angle_brackets():
            level = _parse_key(parser, "level", first=True).parse_integer(allow_negative=False)
            scale = float(_parse_key(parser, "scale").parse_number())
            degree = _parse_key(parser, "degree").parse_integer(allow_negative=False)
            extended = bool(parser.parse_optional_punctuation(",") and parser.parse_keyword("extended"))
            return CiphertextState(level, scale, degree, extended)

    def print_parameter(self, printer: Printer) -> None:
        level, scale, degree, extended = self.data
        digits = f"{scale:.0f}" if scale < 1e15 and not scale % 1 else f"{scale:.16e}"
        printer.print_string(f"<level = {level}, scale = {digits}, degree = {degree}{', extended' * extended}>")


@irdl_attr_definition
class CiphertextType(_StateType):
    name = "rlwe.ciphertext"


@irdl_attr_definition
class PlaintextsType(_StateType):
    """The encodings of the rows of a table. Their degree is 0."""

    name = "rlwe.plaintexts"


def state_of(value: SSAValue) -> CiphertextState:
    assert isinstance(value.type, _StateType)
    return value.type.data


@irdl_attr_definition
class ParametersAttr(Data[Parameters]):
    name = "rlwe.parameters"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Parameters:
        def primes(key: str) -> tuple[int, ...]:
            return tuple(
                _parse_key(parser, key).parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
            )

        def bootstrapping() -> Bootstrapping:
            return Bootstrapping(
                _parse_key(parser, "period", first=True).parse_integer(),
                _parse_key(parser, "lower").parse_integer(),
                float(_parse_key(parser, "gain").parse_number()),
                primes("upper"),
                primes("upper_p"),
                _parse_key(parser, "twice").parse_boolean(),
                bool(parser.parse_optional_punctuation(",") and parser.parse_keyword("few_keys")),
            )

        with parser.in_angle_brackets():
            scheme = next((name for name in SCHEMES if parser.parse_optional_keyword(name)), None)
            if scheme is None:
                parser.raise_error(f"expected one of {', '.join(SCHEMES)}")
            ring = Ring(_parse_key(parser, "n").parse_integer(), _parse_key(parser, "full").parse_boolean())
            return Parameters(
                scheme,
                ring,
                primes("q"),
                primes("p"),
                _parse_key(parser, "t").parse_integer(),
                _parse_key(parser, "public_key").parse_boolean(),
                _parse_key(parser, "rounds").parse_boolean(),
                bootstrapping() if parser.parse_optional_punctuation(",") else None,
            )

    def print_parameter(self, printer: Printer) -> None:
        p = self.data
        printer.print_string(
            f"<{p.scheme}, n = {p.ring_degree}, full = {p.ring.full}, q = {list(p.primes)}, "
            f"p = {list(p.special_primes)}, t = {p.plain_modulus}, public_key = {p.public_key}, "
            f"rounds = {p.rounds}".lower()
        )
        if boot := p.bootstrapping:
            printer.print_string(
                f", period = {boot.period}, lower = {boot.lower}, gain = {boot.gain:.16e}, upper = {list(boot.upper)}, "
                f"upper_p = {list(boot.special_primes)}, twice = {boot.twice}{', few_keys' * boot.few_keys}".lower()
            )
        printer.print_string(">")

    def verify(self) -> None:
        """Takes the widest limits that any stored program may have. `set_parameters` holds new ones to today's."""
        if not self.data.is_within(FORMAT_1_MAX_LOG_QP):
            raise VerifyException(_INSECURE)


def parameters_of(function: FuncOp) -> Parameters:
    attribute = function.attributes[_PARAMETERS]
    assert isinstance(attribute, ParametersAttr)
    return attribute.data


def set_parameters(function: FuncOp, parameters: Parameters) -> None:
    """Puts parameters on a function. It refuses insecure ones, so no backend is ever given any."""
    if not parameters.secure:
        raise VerifyException(_INSECURE)
    function.attributes[_PARAMETERS] = ParametersAttr(parameters)


def is_encrypted(type: Attribute) -> bool:
    return isinstance(type, CiphertextType)
