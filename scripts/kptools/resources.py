"""What a kernel costs a device: its shared bytes, and how many of its waves fit at once."""

import math
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from kptools.toolchain import cuda_tool, llc, run

# One multiprocessor of compute capability 9.0, from the CUDA programming guide and
# cuda_occupancy.h. Registers are split among four schedulers.
WARP_SIZE = 32
MAX_WARPS, MAX_BLOCKS = 64, 32
SCHEDULERS, SCHEDULER_REGISTERS, REGISTER_GRANULE = 4, 16384, 256
SHARED_BYTES, SHARED_GRANULE, RESERVED_BYTES_PER_BLOCK = 228 * 1024, 128, 1024
DEFAULT_BLOCK_SIZE = 256


@dataclass(frozen=True)
class Resources:
    lds_bytes: int
    registers: int
    occupancy: int | None
    """Waves for each SIMD (AMD) or multiprocessor (NVIDIA); None if the tool cannot tell."""
    spill_bytes: int = 0
    """For each thread."""


def list_ptxas_architectures() -> list[str]:
    """Every `sm_*` value that ptxas accepts for `-arch`."""
    return sorted(set(re.findall(r"'(sm_\w+)'", run(cuda_tool("ptxas"), "--help").stdout)))


def amdgcn_resources(module: str, cpu: str = "gfx942") -> dict[str, Resources]:
    """llc's own figures for each kernel of a module's IR."""
    return read_amdgcn_resources(llc(module, f"-mcpu={cpu}", "-O3", "-o", "-").stdout)


def read_amdgcn_resources(assembly: str) -> dict[str, Resources]:
    resources = {}
    spills = dict(
        re.findall(r"\.symbol: +(\S+)\.kd\n.*?vgpr_spill_count: (\d+)", assembly, re.DOTALL)
    )
    for section in assembly.split(".amdhsa_kernel ")[1:]:
        figures = dict(reversed(re.findall(r"^; (\w+): (\d+)\b", section, re.MULTILINE)))
        occupancy = int(figures["Occupancy"]) if "Occupancy" in figures else None
        lds_bytes, registers = int(figures["LDSByteSize"]), int(figures.get("NumVgprs", 0))
        name = section.split()[0]
        resources[name] = Resources(lds_bytes, registers, occupancy, 4 * int(spills.get(name, 0)))
    return resources


def assemble(ptx: str, capability: int | str) -> tuple[bytes, str]:
    """The cubin, and the report of `ptxas -v`. `capability` may have a suffix, as in "90a"."""
    with tempfile.TemporaryDirectory() as directory:
        source, cubin = Path(directory, "kernels.ptx"), Path(directory, "kernels.cubin")
        source.write_text(ptx, encoding="utf-8")
        log = run(cuda_tool("ptxas"), "-v", f"-arch=sm_{capability}", source, "-o", cubin).stderr
        return cubin.read_bytes(), log


def sm_90_resources(ptx: str, threads: int) -> dict[str, Resources]:
    """What `ptxas -v` reports for each kernel, and the occupancy for blocks of `threads`."""
    return read_sm_90_resources(assemble(ptx, 90)[1], threads)


def read_launch_bounds(ptx: str) -> dict[str, int]:
    """The thread count of each kernel that declares one."""
    pattern = r"\.entry (\w+)[^{]*\.(?:max|req)ntid (\d+(?:, \d+)*)"
    return {name: math.prod(map(int, axes.split(","))) for name, axes in re.findall(pattern, ptx)}


def read_sm_90_resources(log: str, threads: int) -> dict[str, Resources]:
    resources = {}
    for name, spill_bytes, registers, rest in re.findall(
        r"entry function '([^']+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers([^\n]*)",
        log,
        re.DOTALL,
    ):
        shared = re.search(r"(\d+) bytes smem", rest)
        lds_bytes = int(shared[1]) if shared else 0
        occupancy = sm_90_occupancy(threads, int(registers), lds_bytes)
        resources[name] = Resources(lds_bytes, int(registers), occupancy, int(spill_bytes))
    return resources


def _round_up(value: int, granule: int) -> int:
    return -(-value // granule) * granule


def sm_90_occupancy(threads: int, registers: int, lds_bytes: int) -> int:
    """Resident warps on one multiprocessor."""
    warps = _round_up(threads, WARP_SIZE) // WARP_SIZE
    return warps * count_sm_90_resident_blocks(threads, registers, lds_bytes)


def count_sm_90_resident_blocks(threads: int, registers: int, lds_bytes: int) -> int:
    warps = _round_up(threads, WARP_SIZE) // WARP_SIZE
    warp_registers = _round_up(max(registers, 1) * WARP_SIZE, REGISTER_GRANULE)
    return min(
        MAX_BLOCKS,
        MAX_WARPS // warps,
        SCHEDULER_REGISTERS // warp_registers * SCHEDULERS // warps,
        SHARED_BYTES // _round_up(lds_bytes + RESERVED_BYTES_PER_BLOCK, SHARED_GRANULE),
    )
