"""Compares what `kpasses check` finds in a kernel with the cycles that the executor counts."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kptools.examples import KERNELS, Example, merge_accesses, uses_cuda_headers
from kptools.executor import Result, execute
from kptools.toolchain import PLUGIN, ToolError, run, tool

COMMAND = Path(os.environ.get("KPASSES_COMMAND", PLUGIN.with_name("kpasses")))
TOLERANCE = 0.1

Finding = dict[str, Any]


@dataclass(frozen=True)
class Verdict:
    is_flagged: bool
    findings: list[Finding]


def check_example(
    example: Example, device: str, *, tuned: bool, has_launch: bool = True
) -> Verdict:
    """Without `has_launch`, the command infers or guesses the block size and the arguments."""
    options = [f"--device={device}", f"--plugin={PLUGIN}", f"--clang={tool('clang')}"]
    if has_launch:
        options += [
            f"--block-size={'x'.join(map(str, example.block))}",
            f"--argument=arg2={example.n}",
        ]
        options += [f"--dynamic-shared-bytes={example.dynamic_shared_bytes}"]
    flags = [f"-I{KERNELS}", f"-DTUNED={int(tuned)}"]
    if not uses_cuda_headers(example.path):
        flags += ["-nocudainc"] if device.startswith("sm_") else ["-x", "hip", "-nogpuinc"]
    done = run(COMMAND, "check", "--format=json", *options, example.path, "--", *flags, check=False)
    if done.returncode not in (0, 1):
        raise ToolError(f"{example.path} was not checked: {done.stderr}")
    findings = [group["worst"] for group in json.loads(done.stdout)["findings"]]
    return Verdict(done.returncode == 1, findings)


def run_as_written(example: Example, device: str, *, tuned: bool = False) -> Result:
    """Executes stock clang's code, with accesses as wide as the vendor's compiler makes them.

    ptxas knows the address of each array, and merges the words that this proves aligned.
    """
    flags = ["-S", "-emit-llvm", "-gline-tables-only"]
    module = example.compile(device, *flags, plugin=False, tuned=tuned).stdout
    if device.startswith("sm_"):
        module = re.sub(r"(addrspace\(3\) global .*, align )[48]\b", r"\g<1>16", module)
        passes = "-passes=infer-address-spaces,instcombine<no-verify-fixpoint>,infer-alignment"
        module = run("opt-22", "-S", passes, stdin=module).stdout
    return execute(merge_accesses(module), example.launch)


@dataclass(frozen=True)
class AccessComparison:
    """The sums of one access's cycles and ideal cycles, as reported and as counted."""

    line: int
    kind: str
    reported: tuple[float, float] = (0, 0)
    counted: tuple[float, float] = (0, 0)
    depends_on_data: bool = False

    @property
    def is_paired(self) -> bool:
        return self.reported[1] > 0 and self.counted[1] > 0

    @property
    def factors(self) -> list[float]:
        """An access that one side lacks has no conflict there."""
        return [cycles / ideal if ideal else 1 for cycles, ideal in (self.reported, self.counted)]

    @property
    def agrees(self) -> bool:
        reported, counted = self.factors
        return abs(reported - counted) <= TOLERANCE * counted


def compare_accesses(findings: list[Finding], result: Result) -> list[AccessComparison]:
    """Pairs accesses by kind, line and column.

    A merged access takes the location of any of its parts, or none. So the accesses without a
    partner pair by line, and then by kind.
    """
    entries = []
    for access in (access for finding in findings for access in finding["accesses"]):
        count, location = access["request_count"], access["location"]
        reported = (access["wavefronts"] * count, access["ideal_wavefronts"] * count)
        depends_on_data = access["is_data_dependent"] or access["is_upper_bound"]
        entry = AccessComparison(
            location["line"], access["kind"], reported, (0, 0), depends_on_data
        )
        entries.append((location["column"], entry))
    positions = {(entry.line, column) for column, entry in entries}
    for access in result.accesses:
        frames = [(line, column) for line, column in access.frames] or [(0, 0)]
        line, column = next((frame for frame in frames if frame in positions), frames[0])
        counted = (access.cycles, access.ideal)
        entries.append((column, AccessComparison(line, access.operation, counted=counted)))

    keys: list[Callable[[int, AccessComparison], object]] = [
        lambda column, entry: (entry.kind, entry.line, column),
        lambda _, entry: (entry.kind, entry.line),
        lambda _, entry: entry.kind,
    ]
    paired = []
    for get_key in keys:
        groups = defaultdict(list)
        for column, entry in entries:
            groups[get_key(column, entry)].append(entry)
        sums = [_add_comparisons(group) for group in groups.values()]
        paired += [total for total in sums if total.is_paired]
        entries = [(0, total) for total in sums if not total.is_paired]
    return paired + [entry for _, entry in entries]


def _add_comparisons(group: list[AccessComparison]) -> AccessComparison:
    def add(pairs: list[tuple[float, float]]) -> tuple[float, float]:
        return sum(cycles for cycles, _ in pairs), sum(ideal for _, ideal in pairs)

    reported, counted = add([c.reported for c in group]), add([c.counted for c in group])
    depends_on_data = any(entry.depends_on_data for entry in group)
    return AccessComparison(group[0].line, group[0].kind, reported, counted, depends_on_data)
