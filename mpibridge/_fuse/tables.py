"""What the tables of code for the CPU and for the GPU have in common."""

from __future__ import annotations

from collections.abc import Mapping

ARITHMETIC = {
    "add": "x + y",
    "subtract": "x - y",
    "multiply": "x * y",
    "square": "x * x",
    "negative": "-x",
    "positive": "x",
}
ORDERINGS = {
    "less": "x < y",
    "less_equal": "x <= y",
    "greater": "x > y",
    "greater_equal": "x >= y",
}
EQUALITIES = {"equal": "x == y", "not_equal": "x != y"}
WITHOUT_FRACTIONS = {
    "bitwise_and": "x & y",
    "bitwise_or": "x | y",
    "bitwise_xor": "x ^ y",
    **dict.fromkeys(["floor", "ceil", "trunc"], "x"),
}
TRANSCENDENTALS = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
)


def by_kind(groups: Mapping[str, Mapping[str, str]]) -> dict[tuple[str, str], str]:
    """A table by name and kind of dtype, from groups of code that each serve several kinds."""
    return {
        (name, kind): code
        for kinds, group in groups.items()
        for kind in kinds
        for name, code in group.items()
    }
