"""What torch's operations compute for one element. Each function takes an operation's result, and its arguments."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from igrt_engine.runtime.fusion.values import C_TYPES, Fold, Formula, Read, StridedView, Value

_MOST_PRODUCTS = 8_000_000  # a larger matrix product is quicker in cuBLAS
_MOST_TERMS = 300_000  # and a longer sum in torch

# Operands are first converted to the result's type.
_ARITHMETIC = {
    **{"mul": "{0} * {1}", "div": "{0} / {1}", "neg": "-{0}", "reciprocal": "1 / {0}", "abs": "magnitude({0})"},
    **{name: f"{name}f({{0}})" for name in ("sqrt", "exp", "log", "floor", "ceil", "sin", "cos", "tanh")},
    **{"rsqrt": "1 / sqrtf({0})", "round": "rintf({0})", "hypot": "hypotf({0}, {1})"},
    "sign": "({0} > 0) - ({0} < 0)",
    **{"copysign": "copysignf({0}, {1})", "lerp": "lerp_between({0}, {1}, {2})", "where": "{0} ? {1} : {2}"},
    **dict.fromkeys(("maximum", "clamp_min"), "Most::join({0}, {1})"),
    **dict.fromkeys(("minimum", "clamp_max"), "Least::join({0}, {1})"),
    **{"bitwise_and": "{0} & {1}", "bitwise_or": "{0} | {1}", "logical_and": "{0} && {1}", "logical_not": "!{0}"},
}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


class NoFormula(Exception):
    """These arguments are left to torch."""


def formula_of(name: str, out: StridedView, args: Sequence[Any], kwargs: dict[str, Any]) -> Formula | None:
    """`name` is that of the operation's form that does not work in place."""
    try:
        return _FORMULAS[name](out, *args, **kwargs) if name in _FORMULAS else None
    except (NoFormula, TypeError):  # the second from an overload with other arguments
        return None


def _literal(number: float) -> str:
    if not isinstance(number, float):
        return f"({int(number)}LL)"
    if math.isnan(number):
        raise NoFormula
    return f"({number!r}f)" if abs(number) < 3.4028235e38 else f"({math.copysign(1, number)}f * infinity())"


def _read(view: StridedView, strides: Sequence[int], offset: int = 0, further: str = "", share: float = 1.0) -> Read:
    if view.dtype not in C_TYPES or view.conjugate:
        raise NoFormula
    return Read(view.value, view.dtype, tuple(strides), view.offset + offset, further, share)


def _broadcast(view: StridedView, shape: Sequence[int]) -> list[int]:
    own = [stride if size > 1 else 0 for size, stride in zip(view.shape, view.strides)]
    return [0] * (len(shape) - len(own)) + own


def _formula(out: StridedView, expression: str, reads: Sequence[Read] = (), fold: Fold | None = None) -> Formula:
    return Formula(expression, tuple(reads), out.shape, out.strides, fold)


def _elementwise(expression: str, out: StridedView, *operands: StridedView | float, converted: bool = True) -> Formula:
    reads: list[Read] = []
    words = []
    for each in operands:
        if isinstance(each, StridedView):
            reads.append(_read(each, _broadcast(each, out.shape)))
        word = f"{{{len(reads) - 1}}}" if isinstance(each, StridedView) else _literal(each)
        words.append(f"(({C_TYPES[out.dtype]}){word})" if converted else word)
    return _formula(out, expression.format(*words), reads)


def _added(sign: str, out: StridedView, first: StridedView, second: StridedView | float, alpha: float = 1) -> Formula:
    if alpha == 1:
        return _elementwise(f"{{0}} {sign} {{1}}", out, first, second)
    return _elementwise(f"{{0}} {sign} {{2}} * {{1}}", out, first, second, alpha)


def _power(out: StridedView, base: StridedView, exponent: float) -> Formula:
    forms: dict[Any, str] = {1: "{0}", 2: "squared({0})", 0.5: "sqrtf({0})", 3: "squared({0}) * {0}"}
    if exponent not in forms:
        raise NoFormula
    return _elementwise(forms[exponent], out, base)


def _clamp(
    out: StridedView,
    values: StridedView,
    low: StridedView | float | None = None,
    high: StridedView | float | None = None,
) -> Formula:
    raised = "{0}" if low is None else "Most::join({0}, {1})"
    return _elementwise(raised if high is None else f"Least::join({raised}, {{2}})", out, values, low or 0, high or 0)


def _finite(out: StridedView, values: StridedView, nan: Any = None, high: Any = None, low: Any = None) -> Formula:
    largest = torch.finfo(torch.float32).max
    instead = (default if each is None else each for each, default in ((nan, 0), (high, largest), (low, -largest)))
    return _elementwise("made_finite({0}, {1}, {2}, {3})", out, values, *instead)


def _copy(out: StridedView, values: StridedView, **_layout: Any) -> Formula:
    return _elementwise("{0}", out, values)


def _filled(number: float, out: StridedView, *_shape: Any, **_layout: Any) -> Formula:
    return _elementwise("{0}", out, number)


def _cat(out: StridedView, parts: Sequence[StridedView], dim: int = 0) -> Formula:
    dim, start, reads, choices = dim % len(out.shape), 0, [], []
    for number, part in enumerate(part for part in parts if math.prod(part.shape)):
        reads.append(_read(part, part.strides, -start * part.strides[dim], share=part.shape[dim] / out.shape[dim]))
        start += part.shape[dim]
        choices.append((f"c{dim} < {start} ? " if start < out.shape[dim] else "") + f"{{{number}}}")
    return _formula(out, " : ".join(choices), reads)


def _stack(out: StridedView, parts: Sequence[StridedView], dim: int = 0) -> Formula:
    at = dim % len(out.shape)
    shape = (*out.shape[:at], 1, *out.shape[at + 1 :])
    slabs = [replace(each, shape=shape, strides=(*each.strides[:at], 0, *each.strides[at:])) for each in parts]
    return _cat(out, slabs, at)


def _pad(out: StridedView, values: StridedView, margins: Sequence[int], fill: float = 0) -> Formula:
    firsts = list(zip(reversed(range(len(out.shape))), margins[::2]))
    inside = " && ".join(f"c{axis} >= {first} && c{axis} < {first + values.shape[axis]}" for axis, first in firsts)
    read = _read(values, values.strides, -sum(first * values.strides[axis] for axis, first in firsts))
    return _formula(out, f"{inside} ? {{0}} : {_literal(fill)}", [read])


def _flip(out: StridedView, values: StridedView, dims: Sequence[int]) -> Formula:
    axes = {dim % len(out.shape) for dim in dims}
    strides = [-stride if axis in axes else stride for axis, stride in enumerate(values.strides)]
    last = sum((values.shape[axis] - 1) * values.strides[axis] for axis in axes)
    return _formula(out, "{0}", [_read(values, strides, last)])


def _along(values: StridedView, strides: Sequence[int], indices: dict[int, str]) -> Read:
    """With an expression in place of the coordinate along some axes."""
    further = " + ".join(f"(int)({index}) * {strides[axis]}" for axis, index in indices.items())
    return _read(values, [0 if axis in indices else stride for axis, stride in enumerate(strides)], further=further)


def _roll(out: StridedView, values: StridedView, shifts: Sequence[int], dims: Sequence[int] = ()) -> Formula:
    by_axis = {dim % len(out.shape): shift for dim, shift in zip(dims, shifts)}
    if len(by_axis) != len(shifts):
        raise NoFormula
    indices = {axis: f"remainder_of(c{axis} - ({shift}), {out.shape[axis]})" for axis, shift in by_axis.items()}
    return _formula(out, "{0}", [_along(values, values.strides, indices)])


def _repeat(out: StridedView, values: StridedView, _times: Sequence[int]) -> Formula:
    indices = {axis: f"c{axis} % {size}" for axis, size in enumerate(values.shape, len(out.shape) - len(values.shape))}
    return _formula(out, "{0}", [_along(values, _broadcast(values, out.shape), indices)])


def _cross(out: StridedView, first: StridedView, second: StridedView, dim: int = -1) -> Formula:
    axis = dim % len(out.shape)
    pairs = (first, 1), (second, 2), (first, 2), (second, 1)
    reads = [_along(each, _broadcast(each, out.shape), {axis: f"(c{axis} + {ahead}) % 3"}) for each, ahead in pairs]
    return _formula(out, "{0} * {1} - {2} * {3}", reads)


def _index_select(out: StridedView, values: StridedView, dim: int, index: StridedView) -> Formula:
    """An index outside the array wraps round, as a negative one should."""
    if len(index.shape) != 1 or index.dtype != torch.int64:
        raise NoFormula
    axis = dim % len(out.shape)
    which = _read(index, [index.strides[0] if each == axis else 0 for each in range(len(out.shape))])
    wrapped = f"remainder_of({{0}}, {values.shape[axis]})"
    return _formula(out, "{1}", [which, _along(values, values.strides, {axis: wrapped})])


def _index(out: StridedView, values: StridedView, indices: Sequence[StridedView | None]) -> Formula:
    if any(indices[:-1]) or not indices[-1]:
        raise NoFormula
    return _index_select(out, values, len(indices) - 1, indices[-1])


def _folded(
    out: StridedView,
    values: StridedView,
    dims: Any,
    keepdim: bool,
    join: str = "Sum",
    term: str = "{0}",
    finish: str = "{}",
) -> Formula:
    every = range(len(values.shape))
    axes = {dim % len(every) for dim in ([dims] if isinstance(dims, int) else dims or every)}
    folded = sorted(axes, key=lambda axis: -values.strides[axis])
    fold = Fold(tuple(values.shape[axis] for axis in folded), join, finish)
    if not 0 < fold.terms <= _MOST_TERMS:
        raise NoFormula
    kept = [0 if axis in axes else values.strides[axis] for axis in every if keepdim or axis not in axes]
    return _formula(out, term, [_read(values, kept + [values.strides[axis] for axis in folded])], fold)


def _reduction(join: str, out: StridedView, values: StridedView, dims: Any = None, keepdim: bool = False) -> Formula:
    if not values.shape or isinstance(dims, StridedView):
        raise NoFormula
    return _folded(out, values, dims, keepdim, join)


def _mean(out: StridedView, values: StridedView, dims: Any = None, keepdim: bool = False) -> Formula:
    return _folded(out, values, dims, keepdim, finish=f"{{}} / {math.prod(values.shape) // math.prod(out.shape)}")


def _norm(out: StridedView, values: StridedView, order: float = 2, dims: Any = None, keepdim: bool = False) -> Formula:
    if order != 2:
        raise NoFormula
    return _folded(out, values, dims, keepdim, term="squared({0})", finish="sqrtf({})")


def _pooled(out: StridedView, values: StridedView, size: Sequence[int]) -> Formula:
    """Over cubes that do not overlap."""
    fold, inner = Fold(tuple(size), finish=f"{{}} / {math.prod(size)}"), values.strides[-3:]
    outer = [*values.strides[:-3], *(stride * side for stride, side in zip(inner, size, strict=True))]
    return _formula(out, "{0}", [_read(values, [*outer, *inner])], fold)


def _interpolated(
    out: StridedView, values: StridedView, places: Sequence[str], reads: Sequence[Read], held: bool
) -> Formula:
    """[batch, channel, ...] read linearly at an expression for each further axis, which may use `reads`."""
    sides = [f"{at}, {size}, k >> {bit} & 1" for bit, (at, size) in enumerate(zip(places, values.shape[2:]))]
    further = " + ".join(f"cell_at({side}) * {stride}" for side, stride in zip(sides, values.strides[2:]))
    corner = _read(values, [*values.strides[:2], *[0] * (len(places) + 1)], further=further)
    weights = "".join(f" * weight_at({side}, {int(held)})" for side in sides)
    return _formula(out, f"{{{len(reads)}}}{weights}", [*reads, corner], Fold((2 ** len(places),)))


def _grid_sample(
    out: StridedView, values: StridedView, grid: StridedView, mode: int, padding: int, align_corners: bool
) -> Formula:
    """Linear, with zeros or the border outside. The grid's axes come in the reverse of the array's order."""
    if mode or padding > 1 or align_corners:
        raise NoFormula
    sizes, strides = values.shape[2:], [grid.strides[0], 0, *grid.strides[1:-1], 0]
    reads = [_read(grid, strides, axis * grid.strides[-1]) for axis in reversed(range(len(sizes)))]
    places = [f"(({{{axis}}} + 1) * {size} - 1) / 2" for axis, size in enumerate(sizes)]
    return _interpolated(out, values, places, reads, held=padding == 1)


def _upsampled(
    out: StridedView, values: StridedView, sizes: Sequence[int], align_corners: bool, *scales: float | None
) -> Formula:
    ratios = [old / new for old, new in zip(values.shape[2:], sizes)]
    if align_corners or any(scale and scale * ratio != 1 for scale, ratio in zip(scales, ratios)):
        raise NoFormula
    places = [f"(c{axis} + 0.5f) * {_literal(ratio)} - 0.5f" for axis, ratio in enumerate(ratios, 2)]
    return _interpolated(out, values, places, [], held=True)


def _product(out: StridedView, left: StridedView, right: StridedView) -> Formula:
    """Of matrices, batches of them or vectors. Only the band of a constant matrix is read, as of a blur's."""
    *batch, terms = left.shape
    has_columns = len(right.shape) > 1
    columns, inner = (right.strides[-1:], right.strides[-2]) if has_columns else ((), right.strides[0])
    rows = [0] * (len(batch) > 0)
    strides = [*left.strides[:-1], *[0] * has_columns, left.strides[-1]], [*right.strides[:-2], *rows, *columns, inner]
    firsts, further = [], ("", "")
    for matrix, own in zip((left, right), strides):
        if band := _band(matrix, (*out.shape, terms), own):
            terms, firsts, further = band[0], [band[1]], (f"(int){{0}} * {strides[0][-1]}", f"(int){{0}} * {inner}")
            break
    if not 0 < math.prod(out.shape) * terms <= _MOST_PRODUCTS or terms > _MOST_TERMS:
        raise NoFormula
    reads = [_read(each, own, further=more) for each, own, more in zip((left, right), strides, further)]
    return _formula(out, "{1} * {2}" if firsts else "{0} * {1}", [*firsts, *reads], Fold((terms,)))


def _band(matrix: StridedView, shape: Sequence[int], strides: Sequence[int]) -> tuple[int, Read] | None:
    """The width that holds every line's non-zero elements, and where in each line it starts."""
    lines, terms = [axis for axis, stride in enumerate(strides[:-1]) if stride and shape[axis] > 1], shape[-1]
    if not matrix.value.constant or matrix.value.tensor is None or len(lines) != 1 or terms < 16:
        return None
    places = (shape[lines[0]], terms), (strides[lines[0]], strides[-1]), matrix.offset
    used = matrix.value.tensor.as_strided(*places) != 0
    first, last = used.long().argmax(1), terms - 1 - used.flip(1).long().argmax(1)
    width = max(int(((last - first + 1) * used.any(1)).max()), 1)
    table = Value(len(first), torch.int64, first.clamp(max=terms - width), constant=True)
    steps = tuple(int(axis == lines[0]) for axis in range(len(shape)))
    return (width, Read(table, torch.int64, steps, 0)) if width < terms else None


_FORMULAS: dict[str, Callable[..., Formula]] = {
    **{name: partial(_elementwise, form) for name, form in _ARITHMETIC.items()},
    **{name: partial(_elementwise, f"{{0}} {sign} {{1}}", converted=False) for name, sign in _COMPARISONS.items()},
    **{"add": partial(_added, "+"), "sub": partial(_added, "-"), "pow": _power, "clamp": _clamp, "nan_to_num": _finite},
    "rsub": lambda out, first, second: _added("-", out, second, first),
    "addcmul": lambda out, *operands: _elementwise("{0} + {1} * {2}", out, *operands),
    "bitwise_not": lambda out, values: _elementwise("!{0}" if out.dtype == torch.bool else "~{0}", out, values),
    **{"clone": _copy, "_to_copy": _copy, "copy": lambda out, _old, values: _copy(out, values)},
    **dict.fromkeys(("zeros", "new_zeros", "zeros_like", "zero"), partial(_filled, 0)),
    **dict.fromkeys(("ones", "new_ones", "ones_like"), partial(_filled, 1)),
    **{"cat": _cat, "stack": _stack, "constant_pad_nd": _pad, "flip": _flip, "roll": _roll},
    **{"linalg_cross": _cross, "index_select": _index_select, "index": _index, "repeat": _repeat},
    **{"sum": partial(_reduction, "Sum"), "mean": _mean, "linalg_vector_norm": _norm, "avg_pool3d": _pooled},
    **dict.fromkeys(("amax", "max", "any"), partial(_reduction, "Most")),
    **dict.fromkeys(("amin", "min", "all"), partial(_reduction, "Least")),
    **{"grid_sampler_2d": _grid_sample, "upsample_bilinear2d": _upsampled},
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), _product),
}
