"""Sixteen floats as one Numba value. They are float64, unless loaded from a float32 array.

The kernels' inner loops are too short for the auto-vectoriser, and it never vectorises `exp` or
`log`. LLVM lowers these explicit vectors to whatever instructions the processor has.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

LANES = 16
# Its callers leave out the typing context, which a type checker cannot know.
intrinsic: Any = extending.intrinsic
_FLOATS = ir.VectorType(ir.DoubleType(), LANES)
_BYTES = ir.VectorType(ir.IntType(8), LANES)
_INTEGERS = ir.VectorType(ir.IntType(64), LANES)


class _Lanes(types.Type):
    def __init__(self, scalar: Any, vector: Any) -> None:
        super().__init__(f"lanes of {scalar}")
        self.scalar, self.vector = scalar, vector


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.vector)


_lanes = _Lanes(types.float64, _FLOATS)
_narrow_lanes = _Lanes(types.float32, ir.VectorType(ir.FloatType(), LANES))


def _lanes_for(*numba_types: Any) -> _Lanes:
    """The lanes that go with these values, or with this array."""
    narrow = _narrow_lanes in numba_types or getattr(numba_types[0], "dtype", None) == types.float32
    return _narrow_lanes if narrow else _lanes


def _widen(context: Any, builder: Any, value: Any, numba_type: Any, lanes: _Lanes) -> Any:
    if numba_type == lanes:
        return value
    return _repeat(builder, lanes.vector, context.cast(builder, value, numba_type, lanes.scalar))


def _repeat(builder: Any, vector: Any, scalar: Any) -> Any:
    first = builder.insert_element(vector(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)([0] * LANES))


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code generation for `emit(builder, *vectors)`, with scalar arguments broadcast."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs, lanes = zip(values, signature.args, strict=True), _lanes_for(*signature.args)
        return emit(builder, *(_widen(context, builder, *pair, lanes) for pair in pairs))

    return lower


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    vector = _lanes_for(signature.args[0]).vector
    return builder.bitcast(builder.gep(data, [values[1]]), vector.as_pointer())


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """The lanes from flat position `start` of a contiguous array."""
    signature = _lanes_for(array)(array, types.intp)
    return signature, lambda c, b, s, v: b.load(_address(c, b, s, v), align=4)


@intrinsic
def store(_: Any, array: Any, start: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.void(array, types.intp, _lanes_for(array)), lower


@intrinsic
def splat(_: Any, x: Any) -> Any:
    return _lanes(x), _lowering(lambda b, x: x)


@intrinsic
def if_less(_: Any, x: Any, y: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where x < y, and `otherwise` in the rest."""
    lower = _lowering(lambda b, x, y, t, o: b.select(b.fcmp_ordered("<", x, y), t, o))
    return _lanes(x, y, then, otherwise), lower


@intrinsic
def mark_less(_: Any, array: Any, start: Any, x: Any, y: Any, mark: Any) -> Any:
    """Write `mark` to those of the bytes from flat position `start` whose lanes have x < y."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        at = builder.bitcast(_address(context, builder, signature, values), _BYTES.as_pointer())
        byte = context.cast(builder, values[4], signature.args[4], types.uint8)
        marks, less = _repeat(builder, _BYTES, byte), builder.fcmp_ordered("<", *values[2:4])
        builder.store(builder.select(less, marks, builder.load(at, align=1)), at, align=1)

    return types.void(array, types.intp, _lanes, _lanes, mark), lower


@njit(inline="always")
def aligned(rows: int, value: float | np.float32) -> Any:
    """[rows, LANES] of a value, starting on a cache line so that no load straddles more."""
    spare = np.full((rows + 1) * LANES, value)
    skip = -np.int64(spare.ctypes.data) % 64 // spare.itemsize
    return spare[skip : skip + rows * LANES].reshape(rows, LANES)


def _reduce(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, values, fastmath=("reassoc",) * (result == ir.DoubleType()))


@intrinsic
def any_less(_: Any, x: Any, y: Any) -> Any:
    name = f"llvm.vector.reduce.or.v{LANES}i1"
    lower = _lowering(lambda b, x, y: _reduce(b, name, ir.IntType(1), b.fcmp_ordered("<", x, y)))
    return types.boolean(x, y), lower


@intrinsic
def total(_: Any, x: Any) -> Any:
    name, double = f"llvm.vector.reduce.fadd.v{LANES}f64", ir.DoubleType()
    return types.float64(x), _lowering(lambda b, x: _reduce(b, name, double, double(0), x))


@intrinsic
def greatest(_: Any, x: Any) -> Any:
    name = f"llvm.vector.reduce.fmax.v{LANES}f64"
    return types.float64(x), _lowering(lambda b, x: _reduce(b, name, ir.DoubleType(), x))


@intrinsic
def swapped(_: Any, x: Any) -> Any:
    """With its two halves changing places."""
    order = ir.VectorType(ir.IntType(32), LANES)([(i + LANES // 2) % LANES for i in range(LANES)])
    return _lanes(x), _lowering(lambda b, x: b.shuffle_vector(x, x, order))


def _on_bits(instruction: str, operand: int) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        bits = builder.bitcast(x, _INTEGERS), _INTEGERS([operand] * LANES)
        return builder.bitcast(getattr(builder, instruction)(*bits), _FLOATS)

    return intrinsic(lambda _, x: (_lanes(x), _lowering(emit)))


def _define_arithmetic(python: Any, in_place: Any, instruction: str) -> None:
    lower = _lowering(lambda b, x, y: getattr(b, instruction)(x, y, flags=("contract",)))
    apply = intrinsic(lambda _, x, y: (_lanes_for(x, y)(x, y), lower))

    def implementation(x: Any, y: Any) -> Any:
        return (lambda x, y: apply(x, y)) if _Lanes in (type(x), type(y)) else None

    for function in (python, in_place):
        overload(function, strict=False)(implementation)


_define_arithmetic(operator.add, operator.iadd, "fadd")
_define_arithmetic(operator.sub, operator.isub, "fsub")
_define_arithmetic(operator.mul, operator.imul, "fmul")
_define_arithmetic(operator.truediv, operator.itruediv, "fdiv")

_to_exponent = _on_bits("shl", 52)
_from_exponent = _on_bits("lshr", 52)
_onto_2_52 = _on_bits("or_", 0x4330000000000000)
_LOG_2 = math.log(2)
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(10, -1, -1))
_LOG_SERIES = tuple(2 / k for k in range(15, 0, -2))


@njit(inline="always")
def exp(x: Any) -> Any:
    """exp(x) to about 1e-13, with x clipped to ±700."""
    x = if_less(x, -700.0, -700.0, if_less(700.0, x, 700.0, x))
    # Adding 2^52 rounds to an integer, and leaves that integer in the low bits.
    rounded = x * (1 / _LOG_2) + (2.0**52 + 1023)
    rest = x - (rounded - (2.0**52 + 1023)) * _LOG_2
    series = splat(_EXP_SERIES[0])
    for k in range(1, len(_EXP_SERIES)):
        series = series * rest + _EXP_SERIES[k]
    return series * _to_exponent(rounded)


@njit(inline="always")
def log(x: Any) -> Any:
    """log(x) to about 1e-13, for positive x."""
    biased = _from_exponent(x * 2.0**0.5)
    mantissa = x / _to_exponent(biased)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    series = splat(_LOG_SERIES[0])
    for k in range(1, len(_LOG_SERIES)):
        series = series * square + _LOG_SERIES[k]
    return series * ratio + (_onto_2_52(biased) - (2.0**52 + 1023)) * _LOG_2
