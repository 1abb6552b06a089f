"""An array from Python goes by its logical axes in Julia, whether or not its block is a cube."""

import numpy as np
import pytest
from support import everyones, refused, same, sample, spread, world

import mpibridge as mb
from mpibridge.julia import call, eval

pytestmark = [pytest.mark.usefixtures("functions"), pytest.mark.ranks(1, 2, 3, 4, timeout=1800)]


def with_cubes_for_blocks(dtype=float):
    return spread(sample((3 * world().size, 3, 3), dtype), mb.slab((3 * world().size, 3, 3)))


@pytest.mark.parametrize("kind", ["slab", "pencil with a halo", "matrix"])
def test_base_does_to_it_what_it_does_to_an_array(kind):
    """There are few kinds, since Julia compiles every operation for each."""
    rng, ndim, wrong = np.random.default_rng(30), 2 if kind == "matrix" else 3, set()
    halo = int("halo" in kind)
    for draw in range(12):
        axes = tuple(rng.permutation(ndim)[: 1 + halo].tolist())
        shape = rng.integers(1, 6, ndim)
        if draw % 2 or halo:
            shape[:] = rng.integers(2, 4) if draw % 2 else shape + 1
            shape[list(axes)] *= mb.pencil((9,) * ndim, axes)._partition.grid
        layout = mb.pencil(tuple(shape.tolist()), axes)
        u = mb.zeros(layout, int, halo=halo)
        for name in call("Operations.listed"):
            u[...] = rng.integers(-99, 99, layout.shape)
            other = rng.integers(-99, 99, layout.shape)[layout.slices]
            if cause := call("Operations.difference", name, u, other, int(rng.integers(ndim)) + 1):
                wrong.add(f"{name}: {cause}")
    wrong = set().union(*everyones(wrong))
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    "code",
    ["u .= a", "a .= u", "u .+ Array(a)", "u .*= a[:, 1, 1]", "u .*= (1, 2, 3)", "parent(u) .= u"],
)
def test_a_plain_operand_is_refused_on_a_cube_and_on_any_other_block(code):
    for u in (with_cubes_for_blocks(), spread(sample((5, 4, 3)))):
        before = u.copy()
        with refused(RuntimeError, r"view\(u, :, :, :\).*parent\(u\)"):
            eval(f"(u, a) -> {code}")(u, np.ones(u.local.shape))
        assert np.array_equal(u, before)


def test_the_remedies_for_a_plain_operand():
    u = with_cubes_for_blocks()
    a = sample(u.local.shape)
    eval("(u, a) -> (u[:, :, :] .= a; nothing)")(u, a)
    same(u.local, a)
    eval("(u, a) -> (parent(u) .= a; nothing)")(u, a)
    same(u.local, a.T)
    same(eval("(u, a) -> view(u, :, :, :) .- a")(u, a), a.T - a)


def test_a_copy_in_the_order_of_the_parent_is_refused():
    u = spread(sample((4 * world().size, 3, 2)))
    with refused(RuntimeError, r"Copy to or from parent\(u\)"):
        eval("u -> copyto!(u, copy(parent(u)))")(u)


def test_a_slice_of_a_line_is_refused_with_its_remedy():
    with refused(RuntimeError, "Take a view"):
        eval("u -> u[1:1]")(mb.ones(mb.slab(8)))


def test_a_reduction_along_a_dimension_is_refused():
    with refused(RuntimeError, r"reduce view\(u, :, :, :\)"):
        eval("u -> sum(u; dims=1)")(with_cubes_for_blocks())


@pytest.mark.ranks(4, timeout=900)
def test_blocks_of_one_size_from_different_splits_are_refused():
    u, v = (mb.ones(mb.pencil((4, 4, 4), axes)) for axes in ((0, 1), (1, 0)))
    with refused(RuntimeError, "split differently"):
        call("add", u, v)


def test_what_julia_makes_on_its_pencil_is_alike():
    u = with_cubes_for_blocks()
    make = "u -> (v = PencilArray{Float64}(undef, pencil(u)); v .= u; v[:, :, 1] .= 0; v)"
    expected = u.gather(None)
    expected[:, :, 0] = 0
    same(eval(make)(u), expected)


def test_a_grid_of_pencilarrays_broadcasts_and_iterates_with_it():
    u = with_cubes_for_blocks()
    i, j, k = np.indices(u.shape, float) + 1
    for code in (
        "r = g.x .+ 10 .* g.y; @. u = r + 100g.z",
        "for (n, (x, y, z)) in enumerate(g); u[n] = x + 10y + 100z; end",
        "for I in eachindex(g); x, y, z = g[I]; u[I] = x + 10y + 100z; end",
    ):
        u.fill(0)
        eval(f"u -> (g = localgrid(pencil(u), map(n -> 1:n, size_global(u))); {code}; nothing)")(u)
        same(u, i + 10 * j + 100 * k)


def test_pencilarrays_transposes_and_gathers_it():
    u = with_cubes_for_blocks()
    moved = """u -> let v = similar(u, Pencil(pencil(u); decomp_dims=(3,)))
        transpose!(v, u)
        v[:, 1, :] .= 0
        MPI.bcast(gather(v), get_comm(v))
    end"""
    expected = u.gather(None)
    expected[:, 0] = 0
    same(eval(moved)(u), expected)


def test_loops_go_through_memory_and_broadcasts_allocate_nothing():
    u = mb.ones(mb.slab((2 * world().size, 3, 4)))
    for indices in ("eachindex", "CartesianIndices"):
        eval(f"u -> (n = 0; for i in {indices}(u); u[i] = n; n += 1; end)")(u)
        same(u.local.ravel(), np.arange(24.0))
    eval("u -> for i in eachindex(u); u[i] = 2i - i; end")(u)  # As numbers, they count by columns.
    same(u.local.ravel("F"), np.arange(1.0, 25))
    allocated = eval("(u, v) -> (step!() = @.(u = 2u + v); step!(); @allocated step!())")
    assert allocated(u, u + 1) == 0
