"""Sixteen float32 values that numba treats as one number.

LLVM does not vectorise trilinear sampling by itself. With this type a kernel is written in ordinary
arithmetic, and compiles to whatever vector instructions the processor has, about three times as fast.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # whose stubs wrongly keep the typing context among the arguments
WIDTH = 16
_INDEX = ir.IntType(32)
_FLOATS, _INDICES = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(_INDEX, WIDTH)
_FLAGS = ("contract", "nsz", "arcp")


class LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


LANES = LanesType()


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def _repeat(builder: Any, value: Any) -> Any:
    blank = ir.VectorType(value.type, WIDTH)(None)
    return builder.shuffle_vector(builder.insert_element(blank, value, _INDEX(0)), blank, _INDICES([0] * WIDTH))


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """An operation on two operands, each of which is lanes or a plain number."""

    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = (
                value if kind == LANES else _repeat(builder, context.cast(builder, value, kind, types.float32))
                for value, kind in zip(values, signature.args)
            )
            return emit(builder, *operands)

        return LANES(left, right), generate

    return operation


def _overload(symbol: Any, instruction: str) -> None:
    operation = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FLAGS))
    overload(symbol)(lambda a, b: (lambda a, b: operation(a, b)) if LANES in (a, b) else None)


_overload(operator.add, "fadd")
_overload(operator.sub, "fsub")
_overload(operator.mul, "fmul")
_overload(operator.truediv, "fdiv")
# Both give their second operand when the first is NaN, so a clamped index is always inside its array.
larger = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
smaller = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
# One where the first is less than the second, and zero elsewhere.
below = _binary(lambda builder, a, b: builder.uitofp(builder.fcmp_ordered("<", a, b), _FLOATS))


@intrinsic
def ramp(_: Any) -> Any:
    """0, 1, 2... across the lanes."""
    return LANES(), lambda *_: _FLOATS([float(lane) for lane in range(WIDTH)])


def picking(order: list[int]) -> Any:
    """An operation that rearranges lanes: lane n takes the value of lane `order[n]`."""

    @intrinsic
    def picked(_: Any, values: Any) -> Any:
        return LANES(LANES), lambda _, builder, __, args: builder.shuffle_vector(args[0], args[0], _INDICES(order))

    return picked


@intrinsic
def truncate(_: Any, values: Any) -> Any:
    return LANES(LANES), lambda _, builder, __, args: builder.sitofp(builder.fptosi(args[0], _INDICES), _FLOATS)


@intrinsic
def root(_: Any, values: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{WIDTH}f32"), args)

    return LANES(LANES), generate


@intrinsic
def lane(_: Any, values: Any, number: Any) -> Any:
    return types.float32(LANES, types.int32), lambda _, builder, __, args: builder.extract_element(*args)


@intrinsic
def total(_: Any, values: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        sums, half = args[0], WIDTH // 2
        while half:
            turned = _INDICES([(lane + half) % WIDTH for lane in range(WIDTH)])
            sums, half = builder.fadd(sums, builder.shuffle_vector(sums, sums, turned)), half // 2
        return builder.extract_element(sums, _INDEX(0))

    return types.float32(LANES), generate


def _is_row(row: Any, *elements: Any) -> bool:
    return any(row == each[::1] for each in elements)


@intrinsic
def store(_: Any, row: Any, start: Any, values: Any) -> Any:
    """row[start : start + WIDTH] = values, as far as the contiguous row goes.

    A row is float32, or uint16 for bfloat16's bits, or uint8 for values from 0 to 255, which are cut to whole numbers.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, values = context.make_array(row)(context, builder, args[0]), args[2]
        kind = ir.VectorType(context.get_data_type(row.dtype), WIDTH)
        if row.dtype == types.uint8:
            values = builder.trunc(builder.fptosi(values, _INDICES), kind)
        elif row.dtype == types.uint16:
            rounded = builder.add(builder.bitcast(values, _INDICES), _INDICES([1 << 15] * WIDTH))
            values = builder.trunc(builder.lshr(rounded, _INDICES([16] * WIDTH)), kind)
        left, first = builder.sub(array.nitems, args[1]), builder.gep(array.data, [args[1]])
        with builder.if_else(builder.icmp_signed(">=", left, left.type(WIDTH)), likely=True) as (whole, part):
            with whole:
                builder.store(values, builder.bitcast(first, kind.as_pointer()), align=1)
            with part, cgutils.for_range(builder, left) as loop:
                builder.store(builder.extract_element(values, loop.index), builder.gep(first, [loop.index]))
        return context.get_dummy_value()

    known = _is_row(row, types.float32, types.uint16, types.uint8)
    return (types.void(row, types.intp, LANES), generate) if known else None


@intrinsic
def load(_: Any, row: Any, start: Any) -> Any:
    """row[start : start + WIDTH] of a contiguous row of float32, or of bfloat16's bits. Lanes past its end are zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(row)(context, builder, args[0])
        kind = ir.VectorType(context.get_data_type(row.dtype), WIDTH)
        left, first = builder.sub(array.nitems, args[1]), builder.gep(array.data, [args[1]])
        values = cgutils.alloca_once_value(builder, kind(None))
        with builder.if_else(builder.icmp_signed(">=", left, left.type(WIDTH)), likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(builder.bitcast(first, kind.as_pointer()), align=2), values)
            with part, cgutils.for_range(builder, left) as loop:
                one = builder.load(builder.gep(first, [loop.index]))
                builder.store(builder.insert_element(builder.load(values), one, loop.index), values)
        if row.dtype == types.float32:
            return builder.load(values)
        bits = builder.shl(builder.zext(builder.load(values), _INDICES), _INDICES([16] * WIDTH))
        return builder.bitcast(bits, _FLOATS)

    return (LANES(row, types.intp), generate) if _is_row(row, types.float32, types.uint16) else None


def _prefetch_slices(builder: Any, data: Any, offsets: list[Any], plane: Any) -> None:
    """Loops go through a volume slice by slice, upward or downward. Asking early for the voxels that come soon takes
    a third off the time of a large one. It is only a hint, so it may point outside the array."""
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INDEX, _INDEX, _INDEX])
    prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    to_read, into_second_cache, as_data = _INDEX(0), _INDEX(2), _INDEX(1)
    for slices in (-1, 2):
        ahead = builder.gep(data, [builder.mul(plane, plane.type(slices))])
        for offset in offsets[WIDTH // 4 :: WIDTH // 2]:
            address = builder.bitcast(builder.gep(ahead, [offset]), cgutils.voidptr_t)
            builder.call(prefetch, [address, to_read, into_second_cache, as_data])


@intrinsic
def corners(_: Any, volume: Any, i: Any, j: Any, k: Any) -> Any:
    """The eight voxels from [k, j, i] to [k + 1, j + 1, i + 1] of a contiguous float32 or int16 array.

    Nothing is checked. Neighbours along x are fetched in one load. An array of one slice repeats it.
    A 2-D array gives the four pixels from [j, i], whatever `k` is.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, args[0])
        sizes = [builder.trunc(size, _INDEX) for size in cgutils.unpack_tuple(builder, array.shape)]
        slices, rows, columns = [_INDEX(1), *sizes][-3:]
        plane = builder.select(builder.icmp_signed(">", slices, _INDEX(1)), builder.mul(rows, columns), _INDEX(0))
        x, y, z = (builder.fptosi(value, _INDICES) for value in args[1:])
        flat = builder.add(x, builder.mul(y, _repeat(builder, columns)))
        flat = builder.add(flat, builder.mul(z, _repeat(builder, plane)))
        offsets = [builder.zext(builder.extract_element(flat, _INDEX(n)), cgutils.intp_t) for n in range(WIDTH)]
        element = context.get_data_type(volume.dtype)
        pair = ir.DoubleType() if volume.dtype == types.float32 else ir.FloatType()
        found = []
        if volume.ndim == 3:
            _prefetch_slices(builder, array.data, offsets, builder.zext(plane, cgutils.intp_t))
        for step in (_INDEX(0), columns, plane, builder.add(columns, plane))[: 2 ** (volume.ndim - 1)]:
            base = builder.gep(array.data, [builder.zext(step, cgutils.intp_t)])
            pairs = ir.VectorType(pair, WIDTH)(None)
            for n, offset in enumerate(offsets):
                loaded = builder.load(builder.bitcast(builder.gep(base, [offset]), pair.as_pointer()), align=2)
                pairs = builder.insert_element(pairs, loaded, _INDEX(n))
            both = builder.bitcast(pairs, ir.VectorType(element, 2 * WIDTH))
            for side in (0, 1):
                values = builder.shuffle_vector(both, both, _INDICES(list(range(side, 2 * WIDTH, 2))))
                found.append(values if volume.dtype == types.float32 else builder.sitofp(values, _FLOATS))
        return context.make_tuple(builder, signature.return_type, found)

    if volume.ndim in (2, 3) and volume.layout == "C" and volume.dtype in (types.float32, types.int16):
        return types.UniTuple(LANES, 2**volume.ndim)(volume, LANES, LANES, LANES), generate
    return None
