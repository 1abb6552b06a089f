import inspect
import re

import pytest
import reference

PUBLIC = reference.public()
TITLES = {"", *reference.LISTS, "See Also", "Notes", "Examples"}


def faults(thing, owner=None):
    parts, signature = reference.sections(thing), reference.signature(thing)
    if not re.match(r".+\.(\n\n|$)", parts[""]):
        yield "it does not start with a summary of one line"
    if set(parts) - TITLES or re.search(
        r"(?m)^(Args:|Returns:|:param|---)", "\n".join(parts.values())
    ):
        yield "its sections are not NumPy's"
    if signature is None:
        return
    if "Parameters" in parts:
        heads = " ".join(name for name, _, _ in reference.entries(parts["Parameters"]))
        if set(re.findall(r"\w+", heads)) != set(signature.parameters):
            yield "its Parameters are not those of its signature"
    for_all = inspect.isclass(owner) and "None of its methods is collective" in owner.__doc__
    if not for_all and not re.search(r"(?i)collective|does not\scommunicate", parts[""]):
        yield "it does not say whether the call is collective"


def test_the_page_is_current():
    current = reference.PAGE.read_text(encoding="utf-8") == reference.page()
    assert current, "docs/reference.md is stale: run `python scripts/tools/reference.py`."


def test_the_table_of_numpys_functions_is_current():
    current = reference.NUMPY_PAGE.read_text(encoding="utf-8") == reference.numpy_page()
    assert current, "docs/numpy.md is stale: run `python scripts/tools/reference.py`."


def test_it_finds_functions_members_and_results():
    assert {"mb.slab", "mb.mpi.Send", "mb.fft.Plan.layout", "Shard.batches"} <= set(PUBLIC)


def test_every_public_name_is_documented():
    assert not [
        f"{name}: {fault}"
        for name, thing in PUBLIC.items()
        for fault in faults(thing, PUBLIC.get(name.rpartition(".")[0]))
    ]


@pytest.mark.parametrize(
    ("docstring", "fault"),
    [
        (None, "summary"),
        ("Add up.", "collective"),
        ("Add up. Collective.\n\nArgs:\n    x: An array.", "sections"),
        ("Add up. Collective.\n\nParameters\n----------\ny : int", "signature"),
    ],
)
def test_a_poor_docstring_is_found(docstring, fault):
    def function(x):
        return x

    function.__doc__ = docstring
    assert fault in next(faults(function))
