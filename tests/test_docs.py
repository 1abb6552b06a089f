"""The docs' examples run. A word after the language of a code block says what it needs.

``julia``, ``torch``, ``xarray``: those. ``gpu``: CuPy. ``alone``: no launcher. ``test``: pytest.
``excerpt``: nothing, since its lines are from a tested example. A page's blocks run as one program.
"""

import doctest
import importlib.util
import pkgutil
import re
import subprocess

import figures
import numpy as np
import pytest
from support import ROOT, on_emulator, output_of

import mpibridge as mb
from mpibridge._base import settings
from mpibridge._launcher import mpiexec

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
KINDS = {"python", "pycon", "julia", "julia excerpt"}
KINDS |= {f"python {need}" for need in ("julia", "gpu", "torch", "xarray", "alone", "test")}


def blocks_of(page):
    return re.findall(r"(?ms)^```(.*?)\n(.*?)^```", page.read_text(encoding="utf-8"))


def code_of(page, *kinds):
    return "\n".join(code for kind, code in blocks_of(page) if kind in kinds)


def pages_with(kind):
    pages = [page for page in PAGES if code_of(page, kind)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def check_prints(ranks, code, **options):
    assert output_of(ranks, "-c", code, **options).splitlines() == re.findall(
        r"# prints: (.*)", code
    )


@pytest.fixture(autouse=True)
def in_a_folder_like_the_clone(tmp_path, monkeypatch):
    (tmp_path / "scripts").symlink_to(ROOT / "scripts")
    monkeypatch.chdir(tmp_path)


def test_no_block_is_of_a_kind_that_nothing_runs():
    assert {kind for page in PAGES for kind, _ in blocks_of(page)} <= KINDS


@pytest.mark.sweep
@pytest.mark.parametrize(("ranks", "way"), [(4, "cpu"), (0, "cpu"), (3, "staged"), (2, "direct")])
@pages_with("python")
def test_examples_run_and_print_what_they_say(page, ranks, way):
    env = on_emulator(way, gpus=0 if way == "cpu" else 2)
    env["MPIBRIDGE_DEVICE"] = None if way == "cpu" else "gpu"
    env["MPIBRIDGE_CHECK"] = "1" if ranks in (3, 4) else None
    check_prints(ranks, code_of(page, "python", "python gpu" if way != "cpu" else ""), env=env)


@pytest.mark.sweep
@pages_with("python xarray")
def test_examples_that_use_xarray(page):
    pytest.importorskip("xarray", reason="NOT RUN: it needs the extra `readers`")
    check_prints(0, code_of(page, "python", "python xarray"))


@pytest.mark.sweep
@pages_with("python torch")
def test_examples_that_use_pytorch(page):
    if not importlib.util.find_spec("torch"):
        pytest.skip("NOT RUN: it needs PyTorch")
    check_prints(3, code_of(page, "python torch"))


@pytest.mark.sweep
@pages_with("python alone")
def test_examples_without_a_launcher(page):
    check_prints(0, code_of(page, "python alone"))


@pytest.mark.sweep
@pages_with("python test")
def test_examples_that_are_tests(page, tmp_path):
    (tmp_path / "test_example.py").write_text(code_of(page, "python test"))
    assert " passed" in output_of(0, "-m", "pytest", "test_example.py")


@pages_with("python julia")
def test_examples_that_call_julia(page, julia):
    code = code_of(page, "python", "python julia")
    check_prints(2, code, env={"CUDA_VISIBLE_DEVICES": ""}, timeout=900)


@pages_with("julia")
def test_examples_in_julia(page, julia):
    command = [*mpiexec.command(2), *julia.command(), "-O1", "-e", code_of(page, "julia")]
    env = settings.without_launch() | julia.variables() | {"MPIBRIDGE_DEVICE": "cpu"}
    subprocess.run(command, env=env, check=True, timeout=600)


@pages_with("julia excerpt")
def test_excerpts_are_from_the_examples(page):
    sources = "".join(f.read_text(encoding="utf-8") for f in ROOT.glob("scripts/examples/*.jl"))
    lines = code_of(page, "julia excerpt").replace("...\n", "").splitlines()
    assert not [line for line in lines if line.strip() not in sources]


def test_the_tables_and_the_chart_are_made_from_the_results(tmp_path):
    is_current = figures.PAGE.read_text(encoding="utf-8") == figures.page()
    assert is_current, "docs/performance.md is stale: run `python scripts/tools/figures.py`."
    table = {"columns": ["Case", "A", "B", "C"], "rows": [["8³", [1, 2], "not run", [3]]]}
    assert figures.leads(table) == {"A": {"8³": 1.5}, "B": {}, "C": {"8³": 3}}
    figures.draw(figures.leads(figures.results()["transforms"]), tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in PAGES:
        for name, anchor in re.findall(
            r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
        ):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            assert not anchor or anchor in anchors_of(target), f"{page.name}: {name}#{anchor}"


@pytest.mark.sweep
@pytest.mark.ranks(1)
def test_docstring_examples(monkeypatch):
    monkeypatch.delenv("MPIBRIDGE_DEVICE", raising=False)
    names = [m.name for m in pkgutil.walk_packages(mb.__path__, "mpibridge.")]
    results = [
        doctest.testmod(importlib.import_module(name), extraglobs={"mb": mb, "np": np})
        for name in names
        if not name.endswith("__main__")
    ]
    assert sum(result.attempted for result in results) > 10
    assert not any(result.failed for result in results)
