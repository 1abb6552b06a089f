"""Drawn programs of slices, shifts, assignments and reductions, against NumPy.

The values are small whole numbers, so that every result is exact in any order of summation.
"""

import numpy as np
import pytest
from support import draw_layout, every_backend, host, on_device, same, spread

import mpibridge as mb

pytestmark = [every_backend, pytest.mark.backends("cpu", "staged")]

PAD_MODES = ["'edge'", "'wrap'", "'reflect'", "'symmetric'", "constant_values=2"]


class Program:
    """The source of a function of ``u``, the staggered ``v``, a view ``w`` of ``u``, a field ``f``
    with two components, and a plain array ``a``."""

    def __init__(self, rng, shapes, statements):
        self.rng, self.ndim = rng, len(shapes["u"])
        self.shapes = {name: shapes[name] for name in "uvw"}
        self.shapes |= dict.fromkeys(["f[0]", "f[1]"], shapes["u"])
        self.plain = shapes["a"]
        lines = [self.statement(f"t{number}") for number in range(statements)]
        results = [self.value(self.shape(), 1), f"{self.array()}.{self.pick('max', 'sum')}()"]
        lines.append(f"return {', '.join(results[: rng.integers(3)])}")
        self.text = "def step(u, v, w, f, a):\n" + "".join(f"    {line}\n" for line in lines)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def array(self):
        return self.pick(*self.shapes)

    def shape(self, name=None):
        return tuple(max(n - self.pick(0, 0, 1, 2, n // 2), 1) for n in self.shapes[name or "u"])

    def index(self, lengths, shape):
        entries = []
        for n, count in zip(lengths, shape, strict=True):
            step = self.pick(1, 1, 1, 1, 2, -1) if 2 * count - 1 <= n else self.pick(*[1] * 7, -1)
            span = (count - 1) * abs(step) + 1
            start = int(self.rng.integers(n - span + 1))
            falling = f"{start + span - 1}:{start - 1 if start else ''}:-1"
            entries.append(f"{start}:{start + span}:{step}" if step > 0 else falling)
        return entries

    def view(self, shape, name=None):
        """Some of an array, which is padded if it is too small."""
        name = name or self.array()
        lengths = self.shapes.get(name, self.plain)
        lacking = [max(count - n, 0) for n, count in zip(lengths, shape, strict=True)]
        if any(lacking):
            name = f"np.pad({name}, {[(n // 2, n - n // 2) for n in lacking]}, 'wrap')"
        lengths = np.maximum(lengths, shape)
        return f"{name}[{', '.join(self.index(lengths, shape))}]"

    def value(self, shape, depth):
        axis = int(self.rng.integers(self.ndim))

        def inner(length=shape[axis]):
            return self.value((*shape[:axis], length, *shape[axis + 1 :]), depth - 1)

        def padded():
            before, after = sorted(self.rng.integers(shape[axis], size=2).tolist())
            widths = [(before, after - before) if n == axis else (0, 0) for n in range(self.ndim)]
            return f"np.pad({inner(shape[axis] - after)}, {widths}, {self.pick(*PAD_MODES)})"

        def rolled():
            shifts = self.rng.integers(-3, 4, self.ndim).tolist()
            return f"np.roll({inner()}, {shifts}, {list(range(self.ndim))})"

        if depth == 0:
            return self.view(shape)
        return self.pick(
            lambda: f"({inner()} + {inner()})",
            lambda: f"({inner()} - 2 * {inner()})",
            lambda: f"np.maximum({inner()}, {inner(1)})",
            lambda: f"({inner()} + {self.view(shape, 'a')})",
            lambda: f"({inner()} - {inner()}.{self.pick('sum', 'min', 'any')}() % 3)",
            lambda: f"np.diff({inner(shape[axis] + 1)}, axis={axis})",
            lambda: f"np.stack([{inner()}, {inner()}]).{self.pick('sum', 'max')}(axis=0)",
            lambda: f"np.roll({inner()}, {self.pick(1, -1, 5)}, {axis})",
            rolled,
            padded,
        )()

    def statement(self, new):
        name = self.array()
        shape, depth = self.shape(name), int(self.rng.integers(3))
        kind = self.pick(*["assign", "update", "new"] * 2, "view", "wall", "mask", "field", "alone")
        if kind in ("assign", "update"):
            operator = "=" if kind == "assign" else self.pick("+=", "-=")
            return f"{self.view(shape, name)} {operator} {self.value(shape, depth)}"
        if kind == "wall":
            lengths, axis = self.shapes[name], int(self.rng.integers(self.ndim))
            one, other = (
                f"{name}[{':, ' * axis}{i}]" for i in self.rng.integers(lengths[axis], size=2)
            )
            return f"{one} = {self.pick('3', other, f'-{other}')}"
        if kind == "mask":
            whole, other = self.shapes[name], self.value(self.shapes[name], 0)
            use = self.pick("= 1", "*= -1", f"= {other}[chosen] + 1")
            return f"chosen = {self.value(whole, depth)} > 0; {name}[chosen] {use}"
        if kind == "field":
            return self.pick("f -= f.sum(axis=0)", "f[...] = np.roll(f, 1, -1) + f[::-1]")
        text = self.view(shape, name) if kind == "view" else f"1 + {self.value(shape, depth)}"
        self.shapes[new] = shape
        return f"{new} = np.cumsum({text}, axis=0)" if kind == "alone" else f"{new} = {text}"


def check(seed, statements=5):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(2, 8, rng.integers(1, 4)).tolist())
    layout, axis = draw_layout(rng, shape), int(rng.integers(len(shape)))
    layouts = layout, layout.staggered(axis), layout.stacked(2), layout
    u, v, f, a = (rng.integers(-5, 6, x.shape).astype(float) for x in layouts)
    index = tuple(slice(int(rng.integers(n)), None) for n in shape)
    theirs = {"u": u, "v": v, "w": u[index], "f": f, "a": a}
    if rng.integers(6):
        ours = dict(zip("uvf", map(spread, (u, v, f), layouts), strict=False))
    else:
        ours = {name: on_device(theirs[name].copy()) for name in "uvf"}
    ours |= {"w": ours["u"][index], "a": a}
    program = Program(rng, {name: x.shape for name, x in theirs.items()}, statements)
    exec(program.text, names := {"np": np})
    fused = mb.fuse(names["step"])
    try:
        for _ in range(2):  # The second call follows the first one's trace.
            got, expected = fused(**ours), names["step"](**theirs)
            got, expected = (x if isinstance(x, tuple) else (x,) for x in (got, expected))
            for result, wanted in zip(got, expected, strict=True):
                assert (result is None) == (wanted is None)
                if wanted is not None:
                    same(result if isinstance(result, mb.DistArray) else host(result), wanted, 0)
            for name in "uvf":
                same(ours[name], theirs[name], 0)
    except Exception as error:
        error.add_note(f"The seed is {seed}, and the layout {layout!r}.\n{program.text}")
        raise


@pytest.mark.ranks(1, 2, 3, 4, 6)
@pytest.mark.backends("cpu")
@pytest.mark.usefixtures("small_tiles")
def test_step_by_step():
    for seed in range(40):
        check(seed)


@pytest.mark.sweep
@pytest.mark.ranks(1, 4)
@pytest.mark.usefixtures("compiling")
def test_compiled():
    for seed in range(100, 105):
        check(seed, statements=3)
