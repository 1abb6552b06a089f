"""Write docs/reference.md from the docstrings, and the table of docs/numpy.md from the code."""

import inspect
import operator
import re
from pathlib import Path

import numpy as np

import mpibridge as mb
from mpibridge._array.dispatch import FUNCTIONS, Communicates

PAGE = Path(__file__).parents[2] / "docs" / "reference.md"
NUMPY_PAGE = PAGE.with_name("numpy.md")
LISTS = ("Parameters", "Returns", "Yields", "Raises", "Attributes")
INTRODUCTION = """\
# Reference

Every public name, with `mb` for `mpibridge` and `np` for `numpy`. Every rank must make a
*collective* call, in the same order. Reading an attribute never communicates. The
[guide](guide.md) covers operators and indexing, and another page [NumPy's own functions](numpy.md).

`python scripts/tools/reference.py` makes this page from the docstrings."""


def is_exported(thing):
    return any(thing is getattr(mb, name) for name in mb.__all__) or thing is mb.fft.Plan


def results(thing):
    """The classes that users meet only as what a function gives, such as `Shard`."""
    if not inspect.isfunction(thing):
        return []
    names = re.findall(r"\w+", thing.__annotations__.get("return", ""))
    found = filter(inspect.isclass, map(inspect.unwrap(thing).__globals__.get, names))
    return [c for c in found if c.__module__.startswith("mpibridge") and not is_exported(c)]


def public():
    """Each public name with its object, in the order of the page."""
    found = {}

    def add(name, thing):
        found[name] = thing
        if inspect.ismodule(thing):
            members = {key: getattr(thing, key) for key in thing.__all__}
            for key in sorted(members, key=lambda key: (inspect.ismodule(members[key]), key)):
                add(f"{name}.{key}", members[key])
        elif inspect.isclass(thing):
            for key, member in inspect.getmembers(thing):
                if key[0] != "_" and (inspect.isfunction(member) or isinstance(member, property)):
                    add(f"{name}.{key}", member)

    add("mb", mb)
    for thing in list(found.values()):
        for result in results(thing):
            add(result.__name__, result)
    return found


def signature(thing):
    """With no annotations, whose text depends on versions. None if users do not call `thing`."""
    made_by_us = inspect.isclass(thing) and (
        thing in (mb.Layout, mb.UsageWarning) or not is_exported(thing)
    )
    if made_by_us or not callable(thing):
        return None
    given = inspect.signature(thing).parameters.values()
    return inspect.Signature([p.replace(annotation=p.empty) for p in given if p.name != "self"])


def sections(thing):
    """A docstring's parts by their titles. The text before the first has the title ""."""
    parts = ["", *re.split(r"\n\n(.+)\n-{3,}\n", inspect.getdoc(thing) or "")]
    return dict(zip(parts[::2], parts[1::2], strict=True))


def entries(text):
    """The name, type and description of each entry in a list such as Parameters."""
    for head, body in re.findall(r"(?m)^(\S.*)((?:\n+ .*)*)", text):
        name, _, kind = head.partition(" : ")
        yield name, kind, " ".join(body.split())


def bullets(text):
    return "\n".join(
        f"- `{name}`" + (f" ({kind})" if kind else "") + (f": {body}" if body else "")
        for name, kind, body in entries(text)
    )


def paragraphs(name, thing):
    yield f"{'##' if inspect.ismodule(thing) else '###'} `{name}`"
    if (parameters := signature(thing)) is not None:
        yield f"`{name.rpartition('.')[2]}" + re.sub(r"<class '(\w+)'>", r"\1", f"{parameters}`")
    for title, text in sections(thing).items():
        if title:
            yield f"**{title}**"
        if title == "Examples":
            yield f"```pycon\n{text}\n```"
            continue
        for part in text.replace("``", "`").split("\n\n"):
            yield bullets(part) if title in LISTS or re.match(r"\w+ : ", part) else part


def page():
    parts = [part for name, thing in public().items() for part in paragraphs(name, thing)]
    return "\n\n".join([INTRODUCTION, *parts]) + "\n"


def numpy_name(function):
    special = {
        operator.getitem: "u[indices]",
        operator.setitem: "u[indices] = v",
        np.ufunc.at: "ufunc.at",
        np.ufunc.__call__: "gufunc(...)",
    }
    if function in special:
        return special[function]
    module = getattr(function, "__module__", "numpy")
    return f"{module}.{function.__name__}".removeprefix("numpy.")


def numpy_table():
    cells = {}
    for function, entry in FUNCTIONS.items():
        row = cells.setdefault(entry.topic, {kind: [] for kind in Communicates})
        row[entry.communicates].append(f"`{numpy_name(function)}`")
    rows = [["Kind", "Never communicate", "Only for a split axis", "Collective"], ["---"] * 4]
    for topic, row in sorted(cells.items()):
        rows.append([topic, *(", ".join(sorted(names)) for names in row.values())])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def numpy_page():
    """The page as it is, but for its table of functions."""
    text = NUMPY_PAGE.read_text(encoding="utf-8")
    before, after = re.split(r"(?m)^\| Kind \| Never.*\n(?:\|.*\n)*", text)
    return before + numpy_table() + after


if __name__ == "__main__":
    NUMPY_PAGE.write_text(numpy_page(), encoding="utf-8")
    PAGE.write_text(page(), encoding="utf-8")
