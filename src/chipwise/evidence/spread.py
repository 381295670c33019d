"""How wide a prediction's range is, and the evidence that stands behind it."""

import json
import math
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist
from typing import Any

from chipwise.catalog.chip import Chip
from chipwise.catalog.stacks import find_stack
from chipwise.evidence.distance import Case, distances, kernel_distance, own_distances, timed_chips
from chipwise.evidence.profiles import OwnRun, for_kernels, for_runs, profile_notes, run_owners, runs_on
from chipwise.evidence.runs import DATA, METRICS, published

Z80 = NormalDist().inv_cdf(0.9)  # an 80% interval is this many deviations to each side
GUESSED_POWER_DEVIATION = 0.3  # assumed: TPU v4 draws at most 56% of its estimated rating, two such deviations off
PRIOR_RUNS = 5  # the published spread counts as this many of the user's own runs
BORROWED_DOUBT = 0.5  # assumed: the deviation of a correction from other chips, as a share of that correction
_LEVELS = ((1.0, "strong"), (2.0, "fair"), (3.5, "thin"), (math.inf, "none"))


@dataclass(frozen=True)
class PublishedRun:
    id: str
    publisher: str
    model: str
    chip: str
    chips: int
    stack: str
    date: str | None
    source: str


@dataclass(frozen=True)
class Evidence:
    level: str  # strong, fair, thin or none: from the distance to the nearest run
    distance: float
    runs_on_chip: int  # published runs of this task on this chip
    runs_on_stack: int  # those of them on this software family
    nearest: PublishedRun
    unmeasured: tuple[str, ...]  # methods in use that no published run covers
    own_runs: int = 0  # of the user's, on this software
    profiles: tuple[str, ...] = ()  # a sentence for each that corrects the prediction


@cache
def fitted_spreads() -> dict[str, Any]:
    spreads: dict[str, Any] = json.loads((DATA / "spreads.json").read_text(encoding="utf-8"))["metrics"]
    return spreads


def deviation(spread: dict[str, Any], owners: tuple[str, ...], distance: float) -> float:
    """The deviation of the log error: that of the nearest owner with enough runs, grown with the distance."""
    scale = next((spread["scales"][owner] for owner in owners if owner in spread["scales"]), spread["unseen_scale"])
    return float(scale * math.sqrt(1 + spread["growth"] * distance))


def _own_runs(case: Case) -> tuple[list[OwnRun], float]:
    """The user's runs on this software, and the distance that they leave: that of the nearest, and more if few."""
    profile = for_runs(case.chip, case.stack)
    runs = [run for run in runs_on(profile, case.stack) if run.errors] if profile else []
    return runs, min(own_distances(case, runs), default=math.inf) + 1 / max(len(runs), 1)


def deviations(case: Case) -> dict[str, float]:
    """For each metric of the case's task.

    Where the user's own runs are nearer than any published one, the range follows them: it narrows with the distance,
    and by as much as they are well predicted, each with itself left out. On any other chip it only widens.
    """
    distance, owners = float(distances(case).min()), case.stack.lineage[:-1]
    found = {metric: deviation(fitted_spreads()[metric], owners, distance) for metric in METRICS[case.stack.task]}
    runs, own_distance = _own_runs(case)
    for metric, usual in found.items():
        if errors := [run.errors[metric] for run in runs if metric in run.errors]:
            spread = fitted_spreads()[metric]
            variance = (sum(e**2 for e in errors) + PRIOR_RUNS * deviation(spread, owners, 0) ** 2) / (
                len(errors) + PRIOR_RUNS
            )
            own = math.sqrt(variance * (1 + spread["growth"] * min(own_distance, distance)))
            found[metric] = own if own_distance < distance else usual + (own - usual) / (1 + own_distance - distance)
            if all(run.chip != case.chip.id for run in runs):
                found[metric] = math.hypot(max(found[metric], usual), BORROWED_DOUBT * _borrowed(case))
    return found


def _borrowed(case: Case) -> float:
    """The log of the change in speed that a chip takes from the user's runs on other chips."""
    profile = for_runs(case.chip, case.stack)
    shared = profile.factors.get(run_owners(case.chip, case.stack)[0], {}) if profile else {}
    return math.log(shared.get("time_scale", 1))


def expected_slowdown(speed_deviation: float) -> float:
    """The mean of a log-normal time over its median. It is why thin evidence is no advantage in a ranking."""
    return math.exp(speed_deviation**2 / 2)


def evidence_for(case: Case) -> Evidence:
    task, apart = case.stack.task, distances(case)
    row, distance = published(task)[int(apart.argmin())], round(float(apart.min()), 2)
    labels = [run.get("stack") for run in published(task) if run["chip"] == case.chip.id]
    same = {label for label in set(labels) if find_stack(task, case.chip.vendor, label)[0] == case.stack}
    nearest = PublishedRun(
        row["id"],
        row["publisher"],
        row["model"],
        row["chip"],
        int(row["chips"]),
        row.get("stack", "unnamed software"),
        row.get("date"),
        row["source"],
    )
    runs, own_distance = _own_runs(case)
    distance, on_stack = min(distance, round(own_distance, 2)), sum(label in same for label in labels)
    level, notes = next(name for limit, name in _LEVELS if distance < limit), profile_notes(case.chip, case.stack)
    return Evidence(level, distance, len(labels), on_stack, nearest, case.unmeasured, len(runs), tuple(notes))


def matmul_deviation(chip: Chip) -> float:
    return deviation(
        fitted_spreads()["time_us"], chip.lineage[-1:], 0 if for_kernels(chip) else kernel_distance(chip, timed_chips())
    )


def power_deviation(chip: Chip) -> float:
    """Far wider where even the chip's rated power is someone's estimate."""
    rated = "power_max" in chip.figures or ("tdp" in chip.figures and not chip.figures["tdp"].estimate)
    measured = deviation(fitted_spreads()["watts_per_chip"], (f"energy/{chip.vendor}",), 0)
    return math.hypot(measured, GUESSED_POWER_DEVIATION * (not rated))


def power_is_measured(chip: Chip) -> bool:
    return f"energy/{chip.vendor}" in fitted_spreads()["watts_per_chip"]["scales"]
