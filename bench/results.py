"""The times of a race's contenders, and how they stand against their targets."""

import json
from typing import NamedTuple

OURS, LOOP, BARE_PASS = "fastnms", "NumPy loop", "scores.max()"
YARDSTICKS = LOOP, BARE_PASS  # shown, but no peers

HEADLINE = {"greedy at IoU 0.5": 0.5, "greedy at IoU 0.7": 0.7, "Gaussian Soft-NMS": None}


class Target(NamedTuple):
    """A ratio of a contender's time and its rival's. Without a bound, it is only shown."""

    faster: bool  # whether the ratio is how many times faster, or how many times as long
    bound: float | None
    rival: str | None  # None stands for the fastest peer
    in_mean: bool = False


def faster(bound=None, *, than=None, in_mean=False):
    return Target(True, bound, than, in_mean)


def within(bound=None, *, of):
    return Target(False, bound, of)


class Result(NamedTuple):
    table: str
    row: str
    contender: str
    seconds: float
    differs: bool
    targets: list[Target]


class Standing(NamedTuple):
    own: Result
    rival: Result
    target: Target

    @property
    def ratio(self):
        share = self.own.seconds / self.rival.seconds
        return 1 / share if self.target.faster else share

    @property
    def missed(self):
        bound = self.target.bound
        return bound is not None and (
            self.ratio < bound if self.target.faster else self.ratio > bound
        )


def standings(race):
    """One for each target in the results of a row, if its rival ran too."""

    def rivals(target):
        if target.rival is None:
            return [other for other in race if not other.contender.startswith((OURS, *YARDSTICKS))]
        return [other for other in race if other.contender == target.rival]

    return [
        Standing(own, min(found, key=lambda rival: rival.seconds), target)
        for own in race
        for target in own.targets
        if (found := rivals(target))
    ]


def by_table(results):
    """table -> row -> results."""
    tables = {}
    for result in results:
        tables.setdefault(result.table, {}).setdefault(result.row, []).append(result)
    return tables


def write(path, results):
    path.write_text(json.dumps([result._asdict() for result in results], indent=1))


def read(path):
    return [
        Result(**fields | {"targets": [Target(*target) for target in fields["targets"]]})
        for fields in json.loads(path.read_text())
    ]
