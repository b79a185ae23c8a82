"""The CPU's loops as CUDA C++, so that each piece of the projector is written once.

A loop over `prange` is shared among the blocks of a launch, and one over `range(0, n, WIDTH)` among a block's threads,
each of which is one lane. All real numbers are float32. `+=` on an array's element is atomic. Only plain arithmetic,
tuples, `if` and `for` are known; anything else is an error here or in the compiler, never a different meaning.
"""

import ast
import inspect
import math
import textwrap
from collections.abc import Callable
from typing import Any

from numba import prange

from igrt_engine.errors import BackendError
from igrt_engine.projection.cpu import lanes, layer_loops

_SAME_NAMES = ("ramp", "larger", "smaller", "below", "root", "lane", "total", "load", "store", "corners")
_PROVIDED: dict[Any, str] = {  # by lanes.cuh
    **{getattr(lanes, name): name for name in _SAME_NAMES},
    layer_loops.between_rays: "between_rays",
    **{lanes.truncate: "truncated", len: "len", int: "int", float: "float", min: "least", max: "most"},
    **{round: "rounded", math.ceil: "rounded_up", math.floor: "rounded_down", math.sqrt: "root"},
}
_FORMS: dict[type, str] = {
    **{ast.Add: "({} + {})", ast.Sub: "({} - {})", ast.Mult: "({} * {})", ast.Div: "(float({}) / {})"},
    **{ast.FloorDiv: "quotient_of({}, {})", ast.Mod: "remainder_of({}, {})", ast.USub: "(-{})", ast.Not: "(!{})"},
    **{ast.Lt: "({} < {})", ast.LtE: "({} <= {})", ast.Gt: "({} > {})", ast.GtE: "({} >= {})"},
    **{ast.Eq: "({} == {})", ast.NotEq: "({} != {})"},
}


def translated(loop: Callable[..., None]) -> tuple[str, str]:
    """The source of a loop and of all that it calls, and the loop's name there."""
    definitions: dict[Any, tuple[str, str]] = {}
    name = _defined(loop, definitions)
    return "\n".join(source for _, source in definitions.values()), name


def _defined(function: Any, definitions: dict[Any, tuple[str, str]]) -> str:
    function = getattr(function, "py_func", function)
    if function not in definitions:
        signature = inspect.signature(function).parameters
        (tree,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
        assert isinstance(tree, ast.FunctionDef)
        body = _Translator(function, definitions).block(tree.body, set(signature))
        name = f"{function.__name__.strip('_')}{len(definitions)}"
        types = ", ".join(f"class T{number}" for number in range(len(signature)))
        parameters = ", ".join(f"T{number} {each}_" for number, each in enumerate(signature))
        definitions[function] = name, f"template <{types}> inline auto {name}({parameters}) {body}"
    return definitions[function][0]


def _literal(value: float) -> str:
    return f"({value!r}f)" if isinstance(value, float) else f"({int(value)})"


class _Translator:
    """Of one function. Its variables gain a trailing underscore, so that none is a word of C++."""

    def __init__(self, function: Any, definitions: dict[Any, tuple[str, str]]) -> None:
        self._function, self._definitions, self._temporaries = function, definitions, 0

    def block(self, statements: list[ast.stmt], outer: set[str]) -> str:
        declared = set(outer)
        return "{\n" + "".join(f"{self._statement(each, declared)}\n" for each in statements) + "}"

    def _statement(self, node: ast.stmt, declared: set[str]) -> str:
        match node:
            case ast.Expr(ast.Constant()):
                return ""
            case ast.Expr(value):
                return f"{self._value(value)};"
            case ast.Return(ast.expr() as value):
                return f"return {self._value(value)};"
            case ast.Break():
                return "break;"
            case ast.Assign(targets, value):
                return self._assigned(targets, value, declared)
            case ast.AugAssign(ast.Subscript() as element, ast.Add(), value):
                return f"atomicAdd(&{self._value(element)}, {self._value(value)});"
            case ast.AugAssign(ast.Name() as name, operator, value):
                return self._assigned([name], ast.BinOp(name, operator, value), declared)
            case ast.If(test, then, otherwise):
                return f"if ({self._value(test)}) {self.block(then, declared)} else {self.block(otherwise, declared)}"
            case ast.For(target, ast.Tuple(values), body, []):
                return "".join(self.block([ast.Assign([target], each), *body], declared) for each in values)
            case ast.For(ast.Name(name), ast.Call(function, limits, []), body, []) if name not in declared:
                first, end, step = self._range(function, limits)
                head = f"for (int {name}_ = {first}, end = {end}; {name}_ < end; {name}_ += {step})"
                return f"{head} {self.block(body, declared | {name})}"
        raise self._unknown(node)

    def _range(self, function: ast.expr, limits: list[ast.expr]) -> tuple[str, str, str]:
        kind = self._global(function)
        match limits:
            case [end] if kind is prange:
                return "blockIdx.x", self._value(end), "gridDim.x"
            case [ast.Constant(0), end, ast.Name("WIDTH")] if kind is range:
                return "threadIdx.x", self._value(end), "blockDim.x"
            case [end] if kind is range:
                return "0", self._value(end), "1"
            case [first, end] if kind is range:
                return self._value(first), self._value(end), "1"
        raise self._unknown(function)

    def _assigned(self, targets: list[ast.expr], value: ast.expr, declared: set[str]) -> str:
        def bound(target: ast.expr, source: str) -> str:
            match target:
                case ast.Tuple(parts):
                    return "".join(bound(part, f"item<{number}>({source})") for number, part in enumerate(parts))
                case ast.Name("_"):
                    return ""
                case ast.Name(name) if name not in declared:
                    declared.add(name)
                    return f" auto {name}_ = {source};"
            return f" assign({self._value(target)}, {source});"

        self._temporaries += 1
        held = f"held_{self._temporaries}"
        return f"auto {held} = {self._value(value)};" + "".join(bound(target, held) for target in targets)

    def _value(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(int() | float() as number):
                return _literal(number)
            case ast.Name(name) if name in self._function.__code__.co_varnames:
                return f"{name}_"
            case ast.Name(name) if isinstance(constant := self._global(node), int | float):
                return _literal(1 if name == "WIDTH" else constant)
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]) if type(operator) in _FORMS:
                return _FORMS[type(operator)].format(self._value(left), self._value(right))
            case ast.UnaryOp(sign, operand) if type(sign) in _FORMS:
                return _FORMS[type(sign)].format(self._value(operand))
            case ast.IfExp(test, then, otherwise):
                return "({} ? {} : {})".format(*map(self._value, (test, then, otherwise)))
            case ast.Tuple(parts):
                return f"tuple({', '.join(map(self._value, parts))})"
            case ast.Attribute(array, "shape" | "size" as what):
                return f"{what}({self._value(array)})"
            case ast.Subscript(whole, index):
                return self._indexed(self._value(whole), index.elts if isinstance(index, ast.Tuple) else [index])
            case ast.Call(function, arguments, []):
                return self._called(self._global(function), list(map(self._value, arguments)))
        raise self._unknown(node)

    def _indexed(self, whole: str, indices: list[ast.expr]) -> str:
        for index in indices:
            match index:
                case ast.Constant(int() as number):
                    whole = f"item<{number}>({whole})"
                case ast.Slice(ast.Name(first) as at, ast.BinOp(ast.Name(last), ast.Add(), ast.Constant(1)), None) if (
                    first == last and index is indices[-1]
                ):
                    whole = f"one_of({whole}, {self._value(at)})"
                case ast.UnaryOp():  # counted from the end
                    raise self._unknown(index)
                case _:
                    whole = f"item({whole}, {self._value(index)})"
        return whole

    def _called(self, function: Any, arguments: list[str]) -> str:
        if function in _PROVIDED:
            return f"{_PROVIDED[function]}({', '.join(arguments)})"
        left_out = list(inspect.signature(function).parameters.values())[len(arguments) :]
        arguments += [_literal(each.default) for each in left_out]
        return f"{_defined(function, self._definitions)}({', '.join(arguments)})"

    def _global(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return self._function.__globals__.get(name, self._function.__builtins__.get(name))
            case ast.Attribute(module, name):
                return getattr(self._global(module), name)
        raise self._unknown(node)

    def _unknown(self, node: ast.AST) -> BackendError:
        return BackendError(f"{self._function.__name__} cannot be translated to CUDA at `{ast.unparse(node)[:60]}`")
