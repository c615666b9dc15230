"""Static counts of each kernel's memory instructions and resources on sm_90."""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass

from kptools.resources import (
    assemble,
    count_sm_90_resident_blocks,
    read_launch_bounds,
    read_sm_90_resources,
)
from kptools.sass import disassemble, parse_instructions
from kptools.toolchain import run, tool

MIN_WIDTH_RATIO = 0.7
"""A mean access width below this fraction of nvcc's is a gap."""

_OPCODES = {
    "local": {"LDL", "STL"},
    "generic": {"LD", "ST"},
    "global": {"LDG", "STG", "LDGSTS"},
    "shared": {"LDS", "STS", "LDSM", "STSM", "LDGSTS"},
}
GAP_KINDS = tuple(_OPCODES)
_MODIFIER_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}


@dataclass(frozen=True)
class KernelMetrics:
    local_access_count: int
    generic_access_count: int
    global_width: float
    """Mean bytes for each lane and instruction; 0 if there is no such instruction."""
    shared_width: float
    instruction_count: int
    registers: int
    spill_bytes: int
    resident_blocks: int
    code_digest: str

    def find_gaps(self, nvcc: "KernelMetrics") -> list[str]:
        has_gap = (
            self.local_access_count and not nvcc.local_access_count,
            self.generic_access_count and not nvcc.generic_access_count,
            self.global_width < MIN_WIDTH_RATIO * nvcc.global_width,
            self.shared_width < MIN_WIDTH_RATIO * nvcc.shared_width,
        )
        return [kind for kind, is_gap in zip(GAP_KINDS, has_gap, strict=True) if is_gap]


def get_access_bytes(opcode: str, modifiers: list[str]) -> int:
    """For each lane."""
    if opcode in ("LDSM", "STSM"):
        matrix_count = int(modifiers[-1]) if modifiers[-1] in ("2", "4") else 1
        return 4 * matrix_count
    return next((_MODIFIER_BYTES[name] for name in modifiers if name in _MODIFIER_BYTES), 4)


def measure_kernels(ptx: str, default_block_size: int) -> dict[str, KernelMetrics]:
    """By demangled name. A kernel's launch bound overrides `default_block_size`."""
    cubin, log = assemble(ptx, 90)
    resources = read_sm_90_resources(log, default_block_size)
    if not resources:
        return {}
    listings, launch_bounds, kernels = disassemble(cubin), read_launch_bounds(ptx), {}
    for (symbol, used), name in zip(resources.items(), _demangle(list(resources)), strict=True):
        instructions = parse_instructions(listings[symbol])
        counts, byte_counts = Counter[str](), Counter[str]()
        for predicate, opcode, operands in instructions:
            for kind in (kind for kind in GAP_KINDS if opcode in _OPCODES[kind]):
                if predicate != "!PT":
                    counts[kind] += 1
                    byte_counts[kind] += get_access_bytes(opcode, operands.split(" ")[0].split("."))
        threads = launch_bounds.get(symbol, default_block_size)
        # Labels and internal functions are numbered across the whole file.
        code = re.sub(r"\.L_x_\d+|\$[\w$]+", "", repr(instructions))
        kernels[name] = KernelMetrics(
            counts["local"],
            counts["generic"],
            byte_counts["global"] / max(counts["global"], 1),
            byte_counts["shared"] / max(counts["shared"], 1),
            sum(opcode != "NOP" for _, opcode, _ in instructions),
            used.registers,
            used.spill_bytes,
            count_sm_90_resident_blocks(threads, used.registers, used.lds_bytes),
            hashlib.sha256(code.encode()).hexdigest()[:16],
        )
    return kernels


def _demangle(symbols: list[str]) -> list[str]:
    """Only overloads keep their parameters, which the two compilers may mangle differently."""
    names, signatures = (
        run(tool("llvm-cxxfilt"), *flags, stdin="\n".join(symbols)).stdout.splitlines()
        for flags in (["--no-params"], [])
    )
    counts = Counter(names)
    pairs = zip(names, signatures, strict=True)
    chosen = (name if counts[name] == 1 else signature for name, signature in pairs)
    # nvcc puts a static function that is a template argument into a namespace of its own.
    return [re.sub(r"_INTERNAL_\w+::", "", name) for name in chosen]
