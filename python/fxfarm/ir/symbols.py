"""Symbolic sizes and guards, between Dynamo's ShapeEnv and the IR's expression trees."""

import functools
import math
import operator
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgpack
import sympy
import torch

from fxfarm import _runtime
from fxfarm.errors import UnsupportedError
from fxfarm.ir import Expr, Struct

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_INT64_MAX = 2**63 - 1

#: What each function of the IR means, on Python's numbers and PyTorch's symbolic ones alike.
OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "min": torch.sym_min,
    "max": torch.sym_max,
    "and": operator.and_,
    "or": operator.or_,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "truediv": operator.truediv,
    "pow": operator.pow,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "bitand": operator.and_,
    "bitor": operator.or_,
    "bitxor": operator.xor,
    "not": torch.sym_not,
    "abs": operator.abs,
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "round": round,
    "to_real": torch.sym_float,
    "sqrt": torch.sym_sqrt,
    "log2": torch._sym_log2,
    "where": torch.sym_ite,
}
_VARIADIC = frozenset({"add", "mul", "min", "max", "and", "or"})

# By the name of a class of sympy or of torch.utils._sympy.functions.
_FUNCTIONS = {
    "Add": "add",
    "Mul": "mul",
    "Min": "min",
    "Max": "max",
    "And": "and",
    "Or": "or",
    "FloorDiv": "floordiv",
    "CleanDiv": "floordiv",
    "Mod": "mod",
    "PythonMod": "mod",
    "IntTrueDiv": "truediv",
    "FloatTrueDiv": "truediv",
    "PowByNatural": "pow",
    "FloatPow": "pow",
    "Equality": "eq",
    "Unequality": "ne",
    "StrictLessThan": "lt",
    "LessThan": "le",
    "BitwiseFn_bitwise_and": "bitand",
    "BitwiseFn_bitwise_or": "bitor",
    "BitwiseFn_bitwise_xor": "bitxor",
    "Not": "not",
    "Abs": "abs",
    "floor": "floor",
    "FloorToInt": "floor",
    "ceiling": "ceil",
    "CeilToInt": "ceil",
    "TruncToInt": "trunc",
    "RoundToInt": "round",
    "ToFloat": "to_real",
    "OpaqueUnaryFn_sqrt": "sqrt",
    "OpaqueUnaryFn_log2": "log2",
    "Where": "where",
    "ITE": "where",
}
_COMPOSITES: dict[str, Callable[..., Expr]] = {
    "StrictGreaterThan": lambda a, b: ["lt", b, a],
    "GreaterThan": lambda a, b: ["le", b, a],
    "Identity": lambda a: a,
    "TruncToFloat": lambda a: ["to_real", ["trunc", a]],
    "ModularIndexing": lambda a, divisor, modulus: ["mod", ["floordiv", a, divisor], modulus],
    "ExprCondPair": lambda value, condition: ["where", condition, value],
    "Piecewise": lambda *cases: functools.reduce(lambda rest, case: [*case, rest], cases[-2::-1], cases[-1][2]),
}


def fold(expr: Expr, symbol: Callable[[int], Any], call: Callable[..., Any]) -> Any:
    """Computes `expr` from `symbol(index)` and `call(operator, *operands)`."""
    if isinstance(expr, int):
        return expr
    name, *operands = expr
    if name in ("symbol", "fsymbol"):
        return symbol(operands[0])
    if name == "real":
        return operands[0]
    values = [fold(operand, symbol, call) for operand in operands]
    if name in _VARIADIC:
        return functools.reduce(functools.partial(call, OPERATORS[name]), values)
    return call(OPERATORS[name], *values)


def is_ragged(value: Any) -> bool:
    """The size of a jagged tensor's ragged dimension is a name, and has no value."""
    return isinstance(value, torch.SymInt) and bool(value.node.is_nested_int())


def _only_rules_out_overflow(guard: Any) -> bool:
    """Such as `2 * s0 <= 2**63`, from ATen's checks. The IR cannot hold the bound, and checks for overflow itself."""
    is_bound = guard.is_Relational and guard.rel_op not in ("==", "!=")
    return is_bound and any(abs(side.as_coeff_Add()[0]) >= _INT64_MAX for side in guard.args)


class SymbolTable:
    """Numbers the symbols of one compile by first appearance, since their names hash the user's variable names."""

    def __init__(self, shape_env: Any, gpu: torch.device | None = None) -> None:
        self.shape_env = shape_env
        #: If the program is for a GPU, that device. Like a symbol, it has another name in the IR than in PyTorch.
        self.gpu = gpu
        self._symbols: list[Any] = []
        self._first_ranges: list[Struct] = []
        self._encoded: dict[Any, Expr] = {}

    def __len__(self) -> int:
        return len(self._symbols)

    def encode(self, number: Any) -> Expr:
        """The tree of a Python number, or of a SymInt, SymFloat or SymBool."""
        if isinstance(number, SYMBOLIC):
            return self.encode_sympy(number.node.expr)
        return ["real", number] if isinstance(number, float) else int(number)

    def encode_sympy(self, expr: Any) -> Expr:
        """The tree of a sympy expression. It is shared, and must not be changed."""
        if not isinstance(expr, sympy.Basic):
            return self.encode(expr)
        if expr.is_Float:  # Not through the table, where 1.0 could find 1.
            return ["real", float(expr)]
        if expr not in self._encoded:
            self._encoded[expr] = self._translate(expr)
        return self._encoded[expr]

    def decode(self, expr: Expr) -> Any:
        """The value of a tree as a Python number, or as a symbolic one over Dynamo's live symbols."""
        return fold(expr, self.live, operator.call)

    def live(self, index: int) -> Any:
        """The SymInt or SymFloat of a symbol."""
        symbol = self._symbols[index]
        create = self.shape_env.create_symintnode if symbol.is_integer else self.shape_env.create_symfloatnode
        return create(symbol, hint=self._sample(symbol))

    def adopt(self, symbols: list[Struct]) -> None:
        """Adds the symbols of a program that another tracer met first."""
        for _ in symbols[len(self) :]:
            with self.shape_env.ignore_fresh_unbacked_symbols():
                self.encode(self.shape_env.create_unbacked_symint())

    def export_symbols(self) -> list[Struct]:
        """`Program.symbols`. Call it after everything else is encoded."""
        return [self._export(symbol) for symbol in self._symbols]

    def export_guards(self) -> list[Expr]:
        """`Program.guards`: all that the ShapeEnv assumes about the table's symbols, in a canonical order."""
        if not self._symbols:
            return []
        backed = {symbol for symbol in self._symbols if self._sample(symbol) is not None}
        facts = [guard.expr for guard in self.shape_env.guards if not _only_rules_out_overflow(guard.expr)]
        facts += [sympy.Eq(old, new, evaluate=False) for old, new in self.shape_env.replacements.items()]
        guards = [self.encode_sympy(fact) for fact in facts if fact.free_symbols and fact.free_symbols <= backed]
        guards += self._narrowed_ranges(backed)
        return [guard for _, guard in sorted({repr(guard): guard for guard in guards}.items())]

    def install_guards(self, guards: Iterable[Expr]) -> bool:
        """Makes Dynamo guard on each of `guards`, and returns whether they hold for this call."""
        # Most are Dynamo's own, which the farm has multiplied out. sympy may take minutes to prove those again.
        assumed = set(map(repr, msgpack.unpackb(_runtime.canonical(msgpack.packb(self.export_guards())))))
        return all(bool(self.decode(guard)) for guard in guards if repr(guard) not in assumed)

    def _translate(self, expr: Any) -> Expr:
        if expr.is_Symbol:
            self._symbols.append(expr)
            self._first_ranges.append(self._range(expr))
            return ["symbol" if expr.is_integer else "fsymbol", len(self) - 1]
        if expr.is_Integer or expr is sympy.true or expr is sympy.false:
            return int(expr) if expr.is_Integer else int(bool(expr))
        if expr.is_Rational:
            return ["truediv", int(expr.p), int(expr.q)]
        if expr.is_Pow and expr.exp.is_Integer:
            product: Expr = ["mul", *[self.encode_sympy(expr.base)] * abs(int(expr.exp))]
            return product if expr.exp > 0 else ["truediv", 1, product]
        name = type(expr).__name__
        operands = [self.encode_sympy(operand) for operand in expr.args]
        if name in _COMPOSITES:
            return _COMPOSITES[name](*operands)
        if name not in _FUNCTIONS:
            raise UnsupportedError(f"the symbolic expression {expr} uses {name}, which fxfarm cannot evaluate")
        if _FUNCTIONS[name] in _VARIADIC:
            operands.sort(key=repr)  # sympy orders them by the symbols' names.
        return [_FUNCTIONS[name], *operands]

    def _sample(self, symbol: Any) -> int | float | None:
        value = self.shape_env.backed_var_to_val.get(symbol)
        if value is None:
            return None
        return int(value) if symbol.is_integer else float(value)

    def _range(self, symbol: Any) -> Struct:
        bounds = self.shape_env.var_to_range.get(symbol)
        if bounds is None or not symbol.is_integer:
            return {}
        ends = {"lower": bounds.lower, "upper": bounds.upper}
        return {end: int(bound) for end, bound in ends.items() if bound.is_Integer and abs(int(bound)) < _INT64_MAX}

    def _narrowed_ranges(self, backed: set[Any]) -> Iterator[Expr]:
        for symbol, first in zip(self._symbols, self._first_ranges, strict=True):
            now = self._range(symbol) if symbol in backed else {}
            if "lower" in now and now["lower"] != first.get("lower"):
                yield ["le", now["lower"], self._encoded[symbol]]
            if "upper" in now and now["upper"] != first.get("upper"):
                yield ["le", self._encoded[symbol], now["upper"]]

    def _export(self, symbol: Any) -> Struct:
        sample, bounds = self._sample(symbol), self._range(symbol)
        if isinstance(sample, int):
            return {"sample": sample, "range": bounds}
        # Dynamo passes a float in a 0-d tensor, so it too is known only once a node has read it.
        if sample is None:
            sample = max(bounds.get("lower", 0), min(bounds.get("upper", _INT64_MAX), 0))
        else:
            (sample,) = struct.unpack("q", struct.pack("d", sample))
        return {"sample": sample, "range": bounds, "data_dependent": True}
