#!/usr/bin/env python3
"""Compare `kpasses check` with the executor, and apply its suggestions to copies of the sources.

The exit status is 1 if a verdict is wrong or a suggestion falls short.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from kptools.examples import KERNELS, Example, examples, find_source
from kptools.findings import check_example, compare_accesses, run_as_written
from kptools.suggestions import verify_suggestions
from kptools.toolchain import DEVICE_FLAGS, ROOT

FLAGGED_FACTOR = 2


def measure_variant(
    example: Example, device: str, arguments: argparse.Namespace, *, tuned: bool
) -> Counter[str]:
    """Prints each disagreement, and returns the counts."""
    counts: Counter[str] = Counter()
    title = f"{example.name}{' (tuned)' if tuned else ''} on {device}"

    def count(what: str, problem: object) -> None:
        counts[what] += 1
        counts[f"failed {what}"] += bool(problem)
        if problem:
            print(f"{title}: {problem}", flush=True)

    verdict = check_example(example, device, tuned=tuned, has_launch=not arguments.no_launch)
    if tuned or example.kind != "conflict":
        count("tuned variants and controls not flagged", verdict.is_flagged and "flagged")
    else:
        # The narrower accesses of stock clang, so that wider ones excuse no kernel.
        stock = example.run(device, plugin=False)
        if stock.cycles >= FLAGGED_FACTOR * stock.ideal_cycles:
            count("conflicting kernels flagged", not verdict.is_flagged and "not flagged")
    if arguments.no_launch:
        return counts

    result = run_as_written(example, device, tuned=tuned)
    for access in compare_accesses(verdict.findings, result):
        reported, counted = access.factors
        problem = (
            f"the {access.kind} in line {access.line} is {reported:.2f}, and counts {counted:.2f}"
        )
        what = "data-dependent accesses" if access.depends_on_data else "other accesses"
        count(f"{what} within 10%", not access.agrees and f"{problem} ({what})")
    suggestion_count = sum(bool(finding["suggestion"]) for finding in verdict.findings)
    is_example = (KERNELS / example.path.name).exists() or example.name in ("mmagemm", "wmmagemm")
    if suggestion_count and is_example and not tuned:
        with tempfile.TemporaryDirectory() as directory:
            problems = verify_suggestions(
                example, device, verdict.findings, result, Path(directory)
            )
        count("kernels whose suggestions hold", "; ".join(problems))
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        help="examples or files; by default all with a launch in their first line",
    )
    parser.add_argument("--device", choices=DEVICE_FLAGS, default="sm_90")
    parser.add_argument(
        "--no-launch",
        action="store_true",
        help="do not tell the command the block size and the arguments",
    )
    arguments = parser.parse_args()
    held_out = [
        path
        for name in ("dynamic", "tiles")
        for path in sorted((ROOT / "tests/kernels" / name).glob("*.cu"))
    ]
    try:
        selected = [Example.read(find_source(name)) for name in arguments.names]
    except ValueError as error:
        parser.error(str(error))
    counts: Counter[str] = Counter()
    for example in selected or [*examples(), *map(Example.read, held_out)]:
        if example.supports(arguments.device):
            for tuned in (False, True) if example.kind == "conflict" else (False,):
                counts.update(measure_variant(example, arguments.device, arguments, tuned=tuned))
    totals = sorted(what for what in counts if not what.startswith("failed"))
    for what in totals:
        print(f"{counts[what] - counts[f'failed {what}']} of {counts[what]} {what}")
    return int(any(counts[f"failed {what}"] for what in totals if "accesses" not in what))


if __name__ == "__main__":
    sys.exit(main())
