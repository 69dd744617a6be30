"""A numba type for 16 floats in one register, which LLVM lowers to AVX-512, AVX2 or NEON.

numba vectorises neither a transposition nor a short loop, and the loops here consist of those. Arrays must be
C-contiguous float32, positions are flat indices, and nothing is checked against an array's bounds.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, models, register_model

from featstore.dsp.compiled.choice import LANES

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)


class _Lanes(types.Type):
    pass


_LANES = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _instruction(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function that emits LLVM instructions into one that compiled code can call. ``None`` takes an array."""

    def define(emit: Callable[..., Any]) -> Any:
        @wraps(emit)  # numba reads the number of parameters from the signature
        def typed(_: Any, *given: Any) -> Any:
            kinds = [own or kind for own, kind in zip(parameters, given, strict=True)]

            def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
                values = [
                    value if own else context.make_array(kind)(context, builder, value).data
                    for own, kind, value in zip(parameters, kinds, values, strict=True)
                ]
                return emit(builder, *values) or context.get_dummy_value()

            return result(*kinds), generate

        return intrinsic(typed)

    return define


def _shuffle(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INDEX, LANES), order))


def _address(builder: Any, data: Any, position: Any) -> Any:
    return builder.bitcast(builder.gep(data, [position]), _VECTOR.as_pointer())


def _call(builder: Any, name: str, *values: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(values))
    return builder.call(get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32"), values)


@_instruction(_LANES, None, types.intp)
def load(builder: Any, data: Any, position: Any) -> Any:
    return builder.load(_address(builder, data, position), align=4)


@_instruction(types.void, None, types.intp, _LANES)
def store(builder: Any, data: Any, position: Any, values: Any) -> None:
    builder.store(values, _address(builder, data, position), align=4)


def _splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.Constant(_VECTOR, None), value, _INDEX(0))
    return _shuffle(builder, first, first, [0] * LANES)


# A value, or the one at a position, in every lane.
splat = _instruction(_LANES, types.float32)(_splat)
spread = _instruction(_LANES, None, types.intp)(
    lambda builder, data, at: _splat(builder, builder.load(builder.gep(data, [at])))
)
add = _instruction(_LANES, _LANES, _LANES)(lambda builder, a, b: builder.fadd(a, b))
times = _instruction(_LANES, _LANES, _LANES)(lambda builder, a, b: builder.fmul(a, b))
times_plus = _instruction(_LANES, _LANES, _LANES, _LANES)(lambda builder, a, b, c: _call(builder, "fmuladd", a, b, c))
root = _instruction(_LANES, _LANES)(lambda builder, a: _call(builder, "sqrt", a))
# Both give b where either is NaN.
lower = _instruction(_LANES, _LANES, _LANES)(
    lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b)
)
upper = _instruction(_LANES, _LANES, _LANES)(
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
)


@_instruction(types.int64, _LANES, _LANES)
def greater(builder: Any, a: Any, b: Any) -> Any:
    """A bit for each lane in which ``a > b``."""
    return builder.zext(builder.bitcast(builder.fcmp_ordered(">", a, b), ir.IntType(LANES)), ir.IntType(64))


@_instruction(_LANES, _LANES, _LANES)
def pair_sums(builder: Any, a: Any, b: Any) -> Any:
    """The sums of neighbours: first those in ``a``, then those in ``b``."""
    return builder.fadd(*(_shuffle(builder, a, b, list(range(odd, 2 * LANES, 2))) for odd in (0, 1)))


def _in_quarters(*order: int) -> list[int]:
    """The same shuffle within each quarter of two vectors, which is the cheapest kind. 4 to 7 are of the second."""
    return [start + each % 4 + each // 4 * LANES for start in range(0, LANES, 4) for each in order]


def _of_quarters(*order: int) -> list[int]:
    """A shuffle of whole quarters."""
    return [4 * quarter + lane for quarter in order for lane in range(4)]


def _turned(builder: Any, four: list[Any], shuffle: Callable[..., list[int]]) -> list[Any]:
    """Four vectors transposed as a square of 4 x 4, whose elements are what ``shuffle`` moves."""
    a, b, c, d = four
    ab, cd = ([_shuffle(builder, *two, shuffle(k, k + 1, k + 4, k + 5)) for k in (0, 2)] for two in ((a, b), (c, d)))
    return [_shuffle(builder, ab[half], cd[half], shuffle(k, k + 2, k + 4, k + 6)) for half in (0, 1) for k in (0, 1)]


def _transposer(squared: bool) -> Any:
    @_instruction(types.void, None, types.intp, None, types.intp, types.intp, types.intp)
    def transpose(builder: Any, out: Any, start: Any, rows: Any, position: Any, stride: Any, last: Any) -> None:
        def read(row: int) -> Any:
            index = builder.select(builder.icmp_signed("<", last, last.type(row)), last, last.type(row))
            place = _address(builder, rows, builder.add(position, builder.mul(index, stride)))
            if not squared:
                return builder.load(place, align=4)
            a, b = (
                builder.fmul(x, x) for x in (builder.load(builder.gep(place, [_INDEX(k)]), align=4) for k in (0, 1))
            )
            return builder.fadd(*(_shuffle(builder, a, b, _in_quarters(k, k + 2, k + 4, k + 6)) for k in (0, 1)))

        fours = [_turned(builder, [read(4 * four + row) for row in range(4)], _in_quarters) for four in range(4)]
        for lane in range(4):
            for quarter, values in enumerate(_turned(builder, [four[lane] for four in fours], _of_quarters)):
                column = 2 * quarter + lane % 2 + lane // 2 * 8 if squared else 4 * quarter + lane
                builder.store(values, _address(builder, out, builder.add(start, start.type(column * LANES))), align=4)

    return transpose


# (out, start, rows, position, stride, last): write the 16 columns of 16 rows, ``stride`` apart, one after the other.
# Rows beyond the one numbered ``last`` repeat it. The second reads complex numbers, and writes their power.
transpose, transpose_squared = _transposer(False), _transposer(True)
