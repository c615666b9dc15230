"""Run a kernel's IR on the host with `kp-exec`, and compare runs.

    launch = Launch("scan", block=128, arguments=[Buffer("f32", 4096), Buffer.zeros("f32", 4096)])
    before, after = execute(stock_ir, launch), execute(plugin_ir, launch)
    assert_same(before, after)
    print(before.cycles, after.cycles, after.values(1))

KPASSES_EXECUTOR selects another build of the executor.
"""

import itertools
import json
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from kptools.toolchain import ROOT, ToolError, run

EXECUTOR = Path(os.environ.get("KPASSES_EXECUTOR", ROOT / "target/executor/release/kp-exec"))
BUILD_COMMAND = (
    "cargo build --release --manifest-path executor/Cargo.toml --target-dir target/executor"
)

Element = Literal["i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f16", "f32", "f64"]
FORMATS: dict[Element, str] = {
    **{"i8": "b", "i16": "h", "i32": "i", "i64": "q"},
    **{"u8": "B", "u16": "H", "u32": "I", "u64": "Q"},
    **{"f16": "e", "f32": "f", "f64": "d"},
}
Size = int | Sequence[int]


@dataclass(frozen=True)
class Buffer:
    """`count` elements, drawn evenly from [low, high) as they are touched, or given `contents`.

    The default range is [0, 1) for floats and [0, 100) for integers. The default seed is the
    argument's position.
    """

    element: Element
    count: int
    seed: int | None = None
    low: float = 0
    high: float | None = None
    contents: Sequence[float] | None = None

    @staticmethod
    def of(element: Element, contents: Sequence[float]) -> "Buffer":
        return Buffer(element, len(contents), contents=contents)

    @staticmethod
    def zeros(element: Element, count: int) -> "Buffer":
        return Buffer(element, count, high=0)


@dataclass(frozen=True)
class Local:
    """An OpenCL `local` pointer argument."""

    bytes: int


Argument = int | float | Buffer | Local


@dataclass(frozen=True)
class Launch:
    """One launch. A vector or struct passed by value takes one argument for each scalar.

    `grid` counts thread blocks. `items` replaces it with a count of work-items, which may leave
    the last blocks partial. `groups` chooses which blocks run; by default all do.
    """

    kernel: str
    arguments: Sequence[Argument] = ()
    block: Size = 1
    grid: Size = 1
    items: Size | None = None
    groups: Sequence[Size] | None = None
    dynamic_bytes: int = 0
    step_limit: int = 50_000_000


@dataclass(frozen=True)
class Fault:
    kind: Literal["race", "bounds", "alignment", "promise", "trap"]
    message: str


@dataclass(frozen=True)
class Cycles:
    cycles: int
    ideal: int


@dataclass(frozen=True)
class AccessCycles:
    """The requests that one instruction made to one array."""

    array: str
    frames: list[list[int]]
    """The line and column of its debug location, then those of each call that it is inlined at."""
    operation: Literal["load", "store", "atomic"]
    cycles: int
    ideal: int


@dataclass(frozen=True)
class Contents:
    """A buffer after the run. `data` is hexadecimal, and None past 1 MiB."""

    digest: int
    changed_bytes: int
    data: str | None


@dataclass(frozen=True)
class Result:
    launch: Launch
    buffers: list[Contents | None]
    """By argument position."""
    globals: dict[str, Contents]
    """The module's variables that changed."""
    faults: list[Fault]
    lds_bytes: int
    """What the kernel can reach, or its `amdgpu-lds-size`; without dynamic shared memory."""
    arrays: dict[str, Cycles]
    dynamic_bytes: int = 0
    """The size of the dynamic buffer and the `local` arguments, if the kernel uses any."""
    highest_dynamic_byte: int | None = None
    """The highest offset in those bytes that an access touched, discarded loads included."""
    accesses: Sequence[AccessCycles] = ()
    """In order of first execution."""

    @property
    def cycles(self) -> int:
        return sum(array.cycles for array in self.arrays.values())

    @property
    def ideal_cycles(self) -> int:
        return sum(array.ideal for array in self.arrays.values())

    @property
    def fault_kinds(self) -> set[str]:
        return {fault.kind for fault in self.faults}

    @property
    def changed_bytes(self) -> int:
        return sum(each.changed_bytes for each in [*self.buffers, *self.globals.values()] if each)

    def values(self, position: int) -> list[Any]:
        """The elements of the buffer at an argument position."""
        buffer, contents = self.launch.arguments[position], self.buffers[position]
        if not isinstance(buffer, Buffer) or contents is None or contents.data is None:
            raise ValueError(f"argument {position} is not a buffer of at most 1 MiB")
        layout = f"<{buffer.count}{FORMATS[buffer.element]}"
        return list(struct.unpack(layout, bytes.fromhex(contents.data)))


def three_axes(size: Size, missing: int = 1) -> list[int]:
    axes = [size] if isinstance(size, int) else list(size)
    return axes + [missing] * (3 - len(axes))


def _encode_argument(position: int, argument: Argument) -> dict[str, object]:
    if isinstance(argument, Local):
        return {"local": argument.bytes}
    if not isinstance(argument, Buffer):
        return {"int": int(argument)} if isinstance(argument, int) else {"float": argument}
    code = FORMATS[argument.element]
    if argument.contents is not None:
        return {"bytes": struct.pack(f"<{argument.count}{code}", *argument.contents).hex()}
    is_float = argument.element.startswith("f")
    seeded = {
        "float": is_float,
        "element_bytes": struct.calcsize(f"<{code}"),
        "count": argument.count,
        "seed": position if argument.seed is None else argument.seed,
        "low": argument.low,
        "high": (1 if is_float else 100) if argument.high is None else argument.high,
    }
    return {"seeded": seeded}


def _encode_launch(launch: Launch) -> dict[str, object]:
    block = three_axes(launch.block)
    whole = [size * count for size, count in zip(block, three_axes(launch.grid), strict=True)]
    items = whole if launch.items is None else three_axes(launch.items)
    groups = launch.groups
    if groups is None:
        counts = [-(-count // max(size, 1)) for count, size in zip(items, block, strict=True)]
        groups = [group[::-1] for group in itertools.product(*map(range, reversed(counts)))]
    return {
        "kernel": launch.kernel,
        "items": items,
        "block": block,
        "groups": [three_axes(group, missing=0) for group in groups],
        "dynamic_bytes": launch.dynamic_bytes,
        "arguments": [_encode_argument(*pair) for pair in enumerate(launch.arguments)],
        "step_limit": launch.step_limit,
    }


def execute_all(module: str, launches: Sequence[Launch]) -> list[Result]:
    """Run launches on a module's text, each with fresh memory.

    Raises ToolError if the IR is invalid, or a kernel hangs or reaches something unsupported.
    """
    if not EXECUTOR.exists():
        raise ToolError(f"{EXECUTOR} is missing; build it with: {BUILD_COMMAND}")
    request = {"module": module, "launches": [_encode_launch(launch) for launch in launches]}
    reports = json.loads(run(EXECUTOR, stdin=json.dumps(request)).stdout)
    return [
        Result(
            launch,
            [contents and Contents(**contents) for contents in report["buffers"]],
            {name: Contents(**contents) for name, contents in report["globals"].items()},
            [Fault(**fault) for fault in report["faults"]],
            report["lds_bytes"],
            {name: Cycles(**cycles) for name, cycles in report["arrays"].items()},
            report["dynamic_bytes"],
            report["highest_dynamic_byte"],
            [AccessCycles(**access) for access in report["accesses"]],
        )
        for launch, report in zip(launches, reports, strict=True)
    ]


def execute(module: str, launch: Launch) -> Result:
    return execute_all(module, [launch])[0]


def differences(before: Result, after: Result) -> list[str]:
    """Every fault of either run, and every buffer or variable in which they differ."""
    found = [
        f"{side}: {fault.kind}: {fault.message}"
        for side, result in (("before", before), ("after", after))
        for fault in result.faults
    ]
    for position, (old, new) in enumerate(zip(before.buffers, after.buffers, strict=True)):
        if old != new:
            found.append(f"argument {position} differs")
    old_globals, new_globals = (
        {name: contents.digest for name, contents in result.globals.items()}
        for result in (before, after)
    )
    if old_globals != new_globals:
        found.append("the module's variables differ")
    return found


def assert_same(before: Result, after: Result) -> None:
    """Fail unless both runs are free of faults, wrote something, and wrote the same."""
    problems = differences(before, after)
    if not problems and before.changed_bytes == 0:
        problems = ["it changed no buffer, so the comparison shows nothing"]
    if problems:
        raise AssertionError("\n  ".join([f"kernel {before.launch.kernel}:", *problems]))
