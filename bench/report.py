"""Results as text for the terminal, or as Markdown for the docs.

python -m bench.report FIGURES...    the Markdown tables of what `pytest --figures` wrote
"""

import argparse
import statistics
from pathlib import Path

from bench import results


def _microseconds(result):
    return f"{result.seconds * 1e6:,.{1 if result.seconds < 1e-4 else 0}f}"


def _name(result):
    return result.contender + " (result differs)" * result.differs


def _ratio(standing):
    return f"{standing.ratio:,.{2 if standing.ratio < 10 else 0}f}x " + (
        "as fast" if standing.target.faster else "as long"
    )


def _verdict(standing):
    faster, bound, *_ = standing.target
    if bound is None:
        return ""
    return f"at {'least' if faster else 'most'} {bound:g}x" + ": MISSED" * standing.missed


def _standings(rows):
    return [standing for race in rows.values() for standing in results.standings(race)]


def _mean(standings):
    counted = [standing for standing in standings if standing.target.in_mean]
    if counted:
        mean = statistics.geometric_mean(standing.ratio for standing in counted)
        yield f"Geometric mean of {', '.join(s.own.row for s in counted)}: {mean:.1f}x."


def times(rows):
    """The lines of one table's times."""
    for row, race in rows.items():
        yield row
        for result in sorted(race, key=lambda result: result.seconds):
            yield f"  {_name(result):60}{_microseconds(result):>14}"


def summary(rows):
    """The lines of one table's ratios, each beside its target."""
    standings = _standings(rows)
    for standing in standings:
        own, rival, _ = standing
        line = f"=> {own.row}: {own.contender} is {_ratio(standing)} as {_name(rival)}"
        yield f"{line}  [{verdict}]" if (verdict := _verdict(standing)) else line
    yield from _mean(standings)


def _table(header, lines):
    """Columns with nothing in them are left out."""
    columns = [column for column in zip(header, *lines, strict=True) if any(column[1:])]
    text = [f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True)]
    return "\n".join([text[0], "|---" * len(columns) + "|", *text[1:]])


def _ratios_table(standings):
    lines = [
        (
            *(s.own.row, s.own.contender, _microseconds(s.own)),
            *(_name(s.rival), _microseconds(s.rival), _ratio(s), _verdict(s)),
        )
        for s in standings
    ]
    return _table(("input", "call", "µs", "against", "µs", "ratio", "target"), lines)


def _times_table(rows):
    cells = {}
    for row, race in rows.items():
        for result in race:
            cells.setdefault(result.contender, {})[row] = (
                _microseconds(result) + "†" * result.differs
            )
    lines = [(name, *(found.get(row, "") for row in rows)) for name, found in cells.items()]
    return _table(("µs per call († result differs)", *rows), lines)


def markdown(found, every_time=False):
    for table, rows in results.by_table(found).items():
        yield f"### {table}"
        if standings := _standings(rows):
            yield _ratios_table(standings)
            yield from _mean(standings)
        if every_time or not standings:
            yield _times_table(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print `pytest --figures` files as Markdown.")
    parser.add_argument("figures", type=Path, nargs="+")
    parser.add_argument("--all", action="store_true", help="add the time of every contender")
    arguments = parser.parse_args()
    found = [result for path in arguments.figures for result in results.read(path)]
    print(*markdown(found, arguments.all), sep="\n\n")
