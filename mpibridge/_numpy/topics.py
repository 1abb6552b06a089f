"""The headings under which the docs list NumPy's functions, each with its decorators."""

from .._array.dispatch import Topic

ATTRIBUTES = Topic("Attributes and copies")
AXES = Topic("Axes")
BLOCKWISE = Topic("Blockwise")
BY_VALUE = Topic("By value")
MOVES = Topic("Moves")
PRODUCTS = Topic("Products and matrices")
REDUCTIONS = Topic("Reductions")
STACKS = Topic("Stacks of lines and matrices")
TRANSFORMS = Topic("Transforms")
