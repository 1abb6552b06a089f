import pytest

from mpibridge._fuse import cpu, program, stepwise, tiling


@pytest.fixture
def small_tiles(monkeypatch):
    """Give small blocks the tiles and strips of large ones."""
    monkeypatch.setattr(stepwise, "TILE_POINTS", 20)
    monkeypatch.setattr(tiling, "TILE_POINTS", 12)
    monkeypatch.setattr(tiling, "STRIP_POINTS", 4)
    program._programs.clear()
    yield
    program._programs.clear()


@pytest.fixture
def compiling(monkeypatch, small_tiles):
    """Compile every formula that can be, however small the arrays and slow the functions."""
    monkeypatch.setattr(cpu, "MOST_SMALL_POINTS", 0)
    monkeypatch.setattr(cpu, "PASSES_PER_CALL", {})
