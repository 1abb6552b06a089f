"""Make the tables and the chart of docs/performance.md from docs/performance.toml."""

import re
import tomllib
from decimal import Decimal
from pathlib import Path

from matplotlib.figure import Figure

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"


def results():
    """Decimals keep the digits that were written, trailing zeros too."""
    return tomllib.loads(PAGE.with_suffix(".toml").read_text(encoding="utf-8"), parse_float=Decimal)


def markdown(table):
    def line(row):
        cells = (", ".join(map(str, cell)) if isinstance(cell, list) else cell for cell in row)
        return f"| {' | '.join(cells)} |\n"

    rule = "|---" * len(table["columns"]) + "|\n"
    return line(table["columns"]) + rule + "".join(map(line, table["rows"]))


def page():
    """The page as it is, with a new table after each comment that names one."""
    tables = results()
    return re.sub(
        r"(<!-- table: (\w+) -->\n)(?:\|.*\n)*",
        lambda found: found[1] + markdown(tables[found[2]]),
        PAGE.read_text(encoding="utf-8"),
    )


def leads(table):
    """For each of the three peers, our lead in each case that it can run: the mean of the runs."""
    return {
        peer: {
            row[0]: float(sum(row[column]) / len(row[column]))
            for row in table["rows"]
            if isinstance(row[column], list)
        }
        for column, peer in enumerate(table["columns"][1:4], start=1)
    }


def draw(found, path):
    cases = list(dict.fromkeys(case for values in found.values() for case in values))
    figure = Figure(figsize=(7.5, 1.2 + 0.3 * len(cases)), layout="constrained")
    axes = figure.subplots()
    for (peer, values), marker in zip(found.items(), "os^", strict=True):
        axes.plot(list(values.values()), list(map(cases.index, values)), marker, label=peer)
    axes.axvspan(0, 1, color="0.92")
    axes.set_yticks(range(len(cases)), cases)
    axes.set(xlim=(0, None), xlabel="The peer's time over ours. In the grey, the peer is faster.")
    axes.invert_yaxis()
    axes.grid(axis="y", color="0.8")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    draw(leads(results()["transforms"]), PAGE.with_suffix(".png"))
