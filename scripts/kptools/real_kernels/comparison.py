"""Builds one source with and without the plugin, and compares all that a user could notice."""

import re
import tempfile
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from kptools.examples import merge_accesses
from kptools.executor import differences, execute
from kptools.measure import Cost, measure
from kptools.real_kernels.images import stub_image_reads
from kptools.real_kernels.launches import first_sound_run
from kptools.real_kernels.source import Description, Source
from kptools.resources import (
    DEFAULT_BLOCK_SIZE,
    Resources,
    read_amdgcn_resources,
    read_launch_bounds,
    sm_90_occupancy,
    sm_90_resources,
)
from kptools.toolchain import PLUGIN, ToolError, tool


@dataclass
class ChangedLayout:
    kernel: str
    cycles: tuple[int, int, int] | None
    """Bank cycles before, after, and with no conflict; None if the kernel could not be run."""
    not_run_because: str = ""


@dataclass
class Comparison:
    source: Source
    stock: Cost
    plugin: Cost
    counts: Counter[str] = field(default_factory=Counter)
    layouts: list[ChangedLayout] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


class StockError(Exception):
    """Stock clang cannot build the source either."""


def compare(source: Source, device: str, repeats: int) -> Comparison:
    """Raises ToolError if only the build with the plugin fails."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)

        def build(output: str, *flags: str) -> Cost:
            arguments = [*source.arguments(device), *flags, "-S", "-o", directory / output]
            return measure(tool("clang"), *arguments, env={"KPASSES_OPTIONS": ""})

        stock_costs, plugin_costs = [], []
        # In turns, so that both meet the same load on the machine.
        for _ in range(repeats):
            try:
                stock_costs.append(build("stock.s"))
            except ToolError as error:
                raise StockError from error
            plugin_costs.append(build("plugin.s", f"-fpass-plugin={PLUGIN}"))
        stock, plugin = (min(each, key=lambda c: c.seconds) for each in (stock_costs, plugin_costs))

        comparison = Comparison(source, stock, plugin)
        comparison.faults += [
            f"new {text}" for text in _collect_warnings(plugin) - _collect_warnings(stock)
        ]
        before, after = (
            (directory / output).read_text(errors="replace") for output in ("stock.s", "plugin.s")
        )
        comparison.counts["kernels"] = len(re.findall(r"\.(amdhsa_kernel|entry) ", before))
        if _strip_comments(before) != _strip_comments(after):
            promoted = _find_local_memory_users(before) - _find_local_memory_users(after)
            _compare_resources(
                comparison, _read_resources(before), _read_resources(after), promoted
            )
            if re.search(r"\.shared |^; LDSByteSize: [1-9]", before, re.MULTILINE):
                _compare_runs(comparison, device)
    return comparison


def _collect_warnings(cost: Cost) -> set[str]:
    """Without locations, and without the numbers that the plugin may rightly change."""
    return {re.sub(r"\d+", "N", text) for text in re.findall("warning: .*", cost.diagnostics)}


def _strip_comments(assembly: str) -> str:
    """Also without the symbol that HIP derives from the command line."""
    return re.sub(r"^\s*//.*|__hip_cuid_\w+", "", assembly, flags=re.MULTILINE)


def _read_resources(assembly: str) -> dict[str, Resources]:
    if ".amdhsa_kernel" in assembly:
        return read_amdgcn_resources(assembly)
    resources = sm_90_resources(assembly, DEFAULT_BLOCK_SIZE)
    for name, threads in read_launch_bounds(assembly).items():
        used = resources[name]
        occupancy = sm_90_occupancy(threads, used.registers, used.lds_bytes)
        resources[name] = replace(used, occupancy=occupancy)
    return resources


def _find_local_memory_users(ptx: str) -> set[str]:
    return set(re.findall(r"\.entry (\w+)[^{]*\{\s*\.local ", ptx))


def _compare_resources(
    comparison: Comparison,
    before: dict[str, Resources],
    after: dict[str, Resources],
    promoted: set[str],
) -> None:
    """The `promoted` kernels may lose occupancy, since their arrays moved into registers."""
    if before.keys() != after.keys():
        comparison.faults.append(f"kernels came or went: {sorted(before.keys() ^ after.keys())}")
    for name in (name for name in before if name in after):
        old, new = before[name], after[name]
        comparison.counts["bytes saved"] += max(old.lds_bytes - new.lds_bytes, 0)
        comparison.counts["bytes added"] += max(new.lds_bytes - old.lds_bytes, 0)
        if old.occupancy is None or new.occupancy is None:
            comparison.counts["occupancy unknown"] += 1
        elif new.occupancy > old.occupancy:
            comparison.counts["occupancy up"] += 1
        elif new.occupancy < old.occupancy:
            comparison.counts["occupancy down"] += 1
            if name not in promoted:
                comparison.faults.append(f"{name} lost occupancy: {old} became {new}")


def _has_new_layout(kernel: Description) -> bool:
    variables = kernel["lds"]["variables"]
    return any(each["layout"] != "source" or each["shares_bytes"] for each in variables)


def _compare_runs(comparison: Comparison, device: str) -> None:
    source = comparison.source
    after, kernels = source.described_ir(device)
    changed = [kernel for kernel in kernels if _has_new_layout(kernel)]
    if not changed:
        return
    before = source.ir(device, plugin=False)
    before, after = (stub_image_reads(merge_accesses(each)) for each in (before, after))
    for kernel in changed:
        name = kernel["name"]
        old = first_sound_run(before, kernel)
        if isinstance(old, str):
            comparison.layouts.append(ChangedLayout(name, None, old))
            continue
        try:
            new = execute(after, old.launch)
        except ToolError as error:
            comparison.faults.append(f"{name} runs only without the plugin: {error}")
            continue
        added = [fault for fault in new.faults if fault.kind not in old.fault_kinds]
        old, new = replace(old, faults=[]), replace(new, faults=added)
        comparison.faults += [f"{name}: {difference}" for difference in differences(old, new)]
        comparison.layouts.append(ChangedLayout(name, (old.cycles, new.cycles, old.ideal_cycles)))
