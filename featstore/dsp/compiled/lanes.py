"""A numba type for 16 floats in one register, which LLVM lowers to AVX-512, AVX2 or NEON.

numba vectorises neither a transposition nor a short loop, and the loops here consist of those. Arrays must be
C-contiguous float32, positions are flat indices, and nothing is checked against an array's bounds.

numba's cache notices changes to ``loops.py`` only. After a change here, delete this folder's ``__pycache__``.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, models, register_model

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)


class _Lanes(types.Type):
    pass


_LANES = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _instruction(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function that emits LLVM instructions into one that compiled code can call. ``None`` takes an array."""

    def define(emit: Callable[..., Any]) -> Any:
        def typed(_: Any, *given: Any) -> Any:
            kinds = [own or kind for own, kind in zip(parameters, given, strict=True)]

            def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
                values = [
                    value if own else context.make_array(kind)(context, builder, value).data
                    for own, kind, value in zip(parameters, kinds, values, strict=True)
                ]
                return emit(builder, *values) or context.get_dummy_value()

            return result(*kinds), generate

        # numba counts the parameters of what it is given.
        fixed = [lambda t, a: typed(t, a), lambda t, a, b: typed(t, a, b), lambda t, a, b, c: typed(t, a, b, c)]
        fixed.append(lambda t, a, b, c, d: typed(t, a, b, c, d))
        return intrinsic(fixed[len(parameters) - 1])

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


@_instruction(_LANES, types.float32)
def splat(builder: Any, value: Any) -> Any:
    """``value`` in every lane."""
    first = builder.insert_element(ir.Constant(_VECTOR, None), value, _INDEX(0))
    return _shuffle(builder, first, first, [0] * LANES)


add = _instruction(_LANES, _LANES, _LANES)(lambda builder, a, b: builder.fadd(a, b))
times = _instruction(_LANES, _LANES, _LANES)(lambda builder, a, b: builder.fmul(a, b))
times_plus = _instruction(_LANES, _LANES, _LANES, _LANES)(lambda builder, *abc: _call(builder, "fmuladd", *abc))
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


@_instruction(types.void, None, types.intp)
def transpose(builder: Any, data: Any, position: Any) -> None:
    """Transpose, in place, the square of 16 x 16 values that starts at ``position``."""
    places = [_address(builder, data, builder.add(position, position.type(row * LANES))) for row in range(LANES)]
    rows, half = [builder.load(place, align=4) for place in places], LANES // 2
    zipped = [[start + lane // 2 + lane % 2 * LANES for lane in range(LANES)] for start in (0, half)]
    for _ in range(LANES.bit_length() - 1):
        rows = [_shuffle(builder, rows[row], rows[row + half], order) for row in range(half) for order in zipped]
    for row, place in zip(rows, places, strict=True):
        builder.store(row, place, align=4)
