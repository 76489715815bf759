"""How often the intervals of `compare` cover the truth, and how often a study without an effect has a finding.

python -m benchmarks.studies coverage    # simulated values, 5 animals a group
python -m benchmarks.studies clouding    # simulated values, under a window that clouds
python -m benchmarks.studies scans       # analysed scans, under a window that clouds
"""

import argparse
import itertools
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.study_scans import summaries
from octa_rt.study.compare.design import EFFECTS, INTERACTION, Design, design_of
from octa_rt.study.compare.groups import Groups, Member
from octa_rt.study.compare.statistics import SIGNIFICANT
from octa_rt.study.compare.tables import Columns, Row, tables_of

Visit = tuple[int, int, int, int]
"""The subject, its group, the eye and the time."""
MICE = [(mouse, mouse % 2, 0, time) for mouse in range(10) for time in range(3)]
WEEKLY = [(mouse, mouse % 2, 0, time) for mouse in range(10) for time in range(6)]
EYES = [(patient, eye, eye, time) for patient in range(5) for eye in range(2) for time in range(3)]

# The visits, the share that is missed, and standard deviations over that of the noise.
DESIGNS: dict[str, tuple[list[Visit], float, dict[str, float]]] = {
    "Animals differ as much as their scans": (MICE, 0, {"subject": 1}),
    "Animals do not differ": (MICE, 0, {}),
    "Animals differ three times as much, and miss 15% of their visits": (MICE, 0.15, {"subject": 3}),
    "Five patients, with an eye in each group": (EYES, 0.1, {"subject": 2, "eye": 1, "visit": 0.5}),
    "Animals also change at their own rates": (MICE, 0, {"subject": 1, "slope": 1}),
    "Treated animals respond by different amounts, and miss 10%": (MICE, 0.1, {"subject": 1, "response": 2}),
    "Six visits, between which each animal drifts": (WEEKLY, 0, {"subject": 1, "drift": 1}),
}
MEASURES = ("length_density_mm_per_mm3", "capillary_mean_diameter_um", "vessel_volume_fraction")


def design_for(visits: Sequence[Visit]) -> Design:
    members = [
        Member(at, f"s{at}", f"g{group}", f"m{m}", str(eye)) for at, (m, group, eye, _) in enumerate(visits)
    ]
    return design_of(Groups("", members, {"visit": [str(visit[3]) for visit in visits]}, []), False, None, {})


def tests_of(visits: Sequence[Visit], measures: Columns, quality: Columns) -> list[Row]:
    tables = tables_of(design_for(visits), "subject", measures, quality, ignore_quality=False)[0]
    return tables["statistics"] + tables["effects"]


def null_study(name: str, rng: Generator) -> list[Row]:
    """An effect would move the truth and the intervals alike, so none is needed."""
    visits, missed, sd = DESIGNS[name]
    visits = [visit for visit in visits if rng.random() >= missed]
    subject, group, eye, time = np.transpose(visits)
    parts = {
        "subject": rng.normal(size=10)[subject],
        "eye": rng.normal(size=(10, 2))[subject, eye],
        "visit": rng.normal(size=(10, time.max() + 1))[subject, time],
        "slope": rng.normal(size=10)[subject] * time,
    }
    noise = rng.normal(size=len(visits))
    parts["response"] = rng.normal(size=10)[subject] * group * (time > 0)
    parts["drift"] = rng.normal(size=(10, 6)).cumsum(axis=1)[subject, time]
    values = noise + sum(sd[part] * parts[part] for part in sd)
    return tests_of(visits, {"y": values.tolist()}, {})


def clouding_study(
    rng: Generator, loss: float, clouds: Sequence[int] = (0, 1), effect: float = 0
) -> list[Row]:
    """Each window in the groups that `clouds` names loses about `loss` of its signal to noise by the last visit.

    The measure falls by a quarter as much, as the capillaries' diameter does. It is as precise as in a large field.
    """
    mouse, group, _, time = np.transpose(MICE)
    fall = np.log(1 - loss) * rng.lognormal(0, 0.3, 10)[mouse] * time / 2 * np.isin(group, clouds)
    signal = rng.normal(0, 0.08, 10)[mouse] + fall
    values = (
        rng.normal(0, 0.05, 10)[mouse] + signal / 4 + effect * group * (time > 0) + rng.normal(0, 0.01, 30)
    )
    measured = 7 * np.exp(signal + rng.normal(0, 0.02, 30))
    return tests_of(MICE, {"y": np.exp(values).tolist()}, {"signal_to_noise": measured.tolist()})


def scan_study(mice: Sequence[dict[str, Any]], rng: Generator, *courses: Sequence[str]) -> list[Row]:
    """`courses` names the scans of each group's mice. "clear" is any of a mouse's clear scans, but each only once."""
    chosen, clear = rng.permutation(len(mice)), [rng.permutation(3) for _ in range(10)]
    names = [courses[group][time].replace("clear", f"clear {clear[m][time]}") for m, group, _, time in MICE]
    scans = [mice[chosen[visit[0]]][name] for visit, name in zip(MICE, names, strict=True)]
    quality = {name: [scan["quality"].get(name) for scan in scans] for name in scans[0]["quality"]}
    return tests_of(MICE, {name: [scan[name] for scan in scans] for name in MEASURES}, quality)


def has_finding(tests: Sequence[Row]) -> bool:
    return any(row["p_corrected"] < SIGNIFICANT for row in tests)


def coverage(studies: int) -> Iterator[str]:
    yield "| Design | Between groups | Between times | Between changes | Worst difference | Studies with a finding |"
    for name in DESIGNS:
        done = [null_study(name, np.random.default_rng(seed)) for seed in range(studies)]
        by_effect, by_difference = defaultdict(list), defaultdict(list)
        for row in itertools.chain(*done):
            if np.isfinite(row.get("ci95_low", np.nan)):
                by_effect[row["effect"]].append(covers := row["ci95_low"] <= 0 <= row["ci95_high"])
                groups = frozenset((row["group_a"], row["group_b"]))
                by_difference[row["effect"], groups, row["time_b"]].append(covers)
        shares = [np.mean(by_effect[effect]) for effect in EFFECTS]
        shares += [min(np.mean(each) for each in by_difference.values()), np.mean([*map(has_finding, done)])]
        yield f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |"


def findings(cases: dict[str, Callable[[Generator], list[Row]]], studies: int) -> Iterator[str]:
    yield "| Study | With a finding | If the quality were ignored |"
    for name, study in cases.items():
        done = [study(np.random.default_rng(seed)) for seed in range(studies)]
        wanted = [INTERACTION] if name.endswith("true effect") else EFFECTS
        rows = [[row for row in tests if row["effect"] in wanted] for tests in done]
        # Holm's correction finds something just where Bonferroni's does.
        ignoring = [any(row["p"] * len(done[0]) < SIGNIFICANT for row in tests) for tests in rows]
        yield f"| {name} | {np.mean([*map(has_finding, rows)]):.1%} | {np.mean(ignoring):.1%} |"


def clouding(studies: int) -> Iterator[str]:
    cases: dict[str, Callable[[Generator], list[Row]]] = {
        "All windows lose 5%": lambda rng: clouding_study(rng, 0.05),
        "All windows lose 15%": lambda rng: clouding_study(rng, 0.15),
        "All windows lose 40%": lambda rng: clouding_study(rng, 0.4),
        "One group's windows lose 15%": lambda rng: clouding_study(rng, 0.15, [1]),
        "All windows lose 40%, and one group gains 10%, a true effect": lambda rng: clouding_study(
            rng, 0.4, effect=0.1
        ),
    }
    return findings(cases, studies)


def scans(studies: int, cache: Path) -> Iterator[str]:
    mice, clear = summaries(cache), ["clear"] * 3
    slow, fast = ["clear", "clouded 0.15", "clouded 0.3"], ["clear", "clouded 0.6", "clouded 1.0"]
    clouded, dilated = ["clear", "clear", "clouded 0.6"], ["clear", "dilated", "dilated and clouded"]
    cases: dict[str, Callable[[Generator], list[Row]]] = {
        "The windows stay clear": lambda rng: scan_study(mice, rng, clear, clear),
        "All windows cloud a little": lambda rng: scan_study(mice, rng, slow, slow),
        "All windows cloud much": lambda rng: scan_study(mice, rng, fast, fast),
        "One group's windows cloud much": lambda rng: scan_study(mice, rng, clear, fast),
        "All windows cloud, and one group dilates by 15%, a true effect": lambda rng: scan_study(
            mice, rng, clouded, dilated
        ),
    }
    return findings(cases, studies)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=("coverage", "clouding", "scans"))
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "octa_rt_mice.json"))
    args = parser.parse_args()
    part = {"coverage": coverage, "clouding": clouding}.get(args.part)
    for line in part(args.studies) if part else scans(args.studies, args.cache):
        print(line, flush=True)


if __name__ == "__main__":
    main()
