"""Disassemble NVIDIA's machine code (SASS), and find the hottest loops of a kernel.

The hottest loop is the deepest natural loop that reads shared memory; among equally deep loops,
the one with the most accesses. Loops that only fill it rank last. A kernel may select among several
bodies. Each has its own hottest loop: loops are in different bodies if neither reaches the other.
"""

import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kptools.toolchain import cuda_tool, run

# LD, ST and ATOM take generic addresses, so they may access shared memory.
READ_OPCODES = {"LDS", "LDSM", "ATOMS", "LD", "ATOM"}
WRITE_OPCODES = {"STS", "STSM", "LDGSTS", "ST"}
CONTROL_OPCODES = {"BRA", "BRX", "CALL", "RET", "EXIT"}
_INSTRUCTION = re.compile(r"\s*/\*\w+\*/\s+(?:@(\S+)\s+)?(\w+)(.*);")

Graph = list[set[int]]
"""The successors, or the predecessors, of each basic block. Block 0 is the entry."""


@dataclass(frozen=True)
class HotLoop:
    depth: int
    """0 if no loop accesses shared memory. The counts then cover a whole body."""
    instruction_count: int
    shared_access_count: int


@dataclass
class _BasicBlock:
    instruction_count: int = 0
    shared_access_count: int = 0
    reads_shared_memory: bool = False
    terminator: str = ""
    targets: Sequence[str] = ()
    falls_through: bool = True


def disassemble(cubin: bytes) -> dict[str, str]:
    """`nvdisasm`'s listing by section. A kernel's includes the functions that it calls."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(cubin)
        listing = run(cuda_tool("nvdisasm"), "--print-code", file.name).stdout
    sections = (section.partition(":\n") for section in listing.split("\n.text.")[1:])
    return {name: text.partition("\t.section")[0] for name, _, text in sections}


def disassemble_kernel(cubin: bytes, kernel: str) -> str:
    return disassemble(cubin).get(kernel, "")


def parse_instructions(listing: str) -> list[tuple[str, str, str]]:
    """The predicate, the opcode, and the modifiers with the operands, of each instruction."""
    return _INSTRUCTION.findall(listing)


def _parse_blocks(listing: str) -> tuple[list[_BasicBlock], dict[str, int]]:
    """The basic blocks, and the block index of each label."""
    blocks, labels = [_BasicBlock()], {}
    for line in listing.splitlines():
        if label := re.fullmatch(r"(\S+):", line):
            labels[label[1]] = len(blocks)
            blocks.append(_BasicBlock())
        elif instruction := _INSTRUCTION.match(line):
            predicate, opcode, operands = instruction.groups()
            block = blocks[-1]
            block.instruction_count += 1
            if predicate != "!PT":  # ptxas emits loads that never execute next to LDGSTS
                block.shared_access_count += opcode in READ_OPCODES or opcode in WRITE_OPCODES
                block.reads_shared_memory |= opcode in READ_OPCODES
            if opcode in CONTROL_OPCODES:
                is_conditional = predicate or re.search(r"\.DIV|\bU?P\d", operands)
                block.terminator = opcode
                block.falls_through = bool(is_conditional) or opcode == "CALL"
                if opcode != "RET":
                    block.targets = re.findall(r"[.$][\w.$]+", operands.partition(" ")[2])
                blocks.append(_BasicBlock())
    return blocks, labels


def _collect_reachable(graph: Graph, roots: Iterable[int], stop_at: int | None = None) -> set[int]:
    """Includes `roots`. The edges that leave `stop_at` are not followed."""
    reached = set(roots)
    pending = list(reached)
    while pending:
        if (block := pending.pop()) != stop_at:
            pending += graph[block] - reached
            reached |= graph[block]
    return reached


def _reverse_edges(graph: Graph) -> Graph:
    reverse: Graph = [set() for _ in graph]
    for source, targets in enumerate(graph):
        for target in targets:
            reverse[target].add(source)
    return reverse


def _find_natural_loops(successors: Graph) -> list[set[int]]:
    predecessors, live = _reverse_edges(successors), _collect_reachable(successors, [0])
    loops = []
    for header in sorted(live):
        dominated = live - _collect_reachable(successors, [0], stop_at=header) | {header}
        if latches := predecessors[header] & dominated:
            loops.append(_collect_reachable(predecessors, [header, *latches], header) & live)
    return loops


def _add_return_edges(blocks: Sequence[_BasicBlock], successors: Graph) -> Graph:
    graph = [set(targets) for targets in successors]
    for index, block in enumerate(blocks):
        if block.terminator == "CALL":
            for reached in _collect_reachable(successors, successors[index] - {index + 1}):
                if blocks[reached].terminator == "RET":
                    graph[reached].add(index + 1)
    return graph


def find_hottest_loops(listing: str) -> list[HotLoop]:
    """One loop for each body of the kernel in `listing`, the hottest first."""
    blocks, labels = _parse_blocks(listing)
    successors = [{labels[name] for name in block.targets if name in labels} for block in blocks]
    for index, block in enumerate(blocks[:-1]):
        if block.falls_through:
            successors[index].add(index + 1)
    forward = _add_return_edges(blocks, successors)
    backward, live = _reverse_edges(forward), _collect_reachable(forward, [0])

    def count_accesses(indices: set[int]) -> int:
        return sum(blocks[index].shared_access_count for index in indices)

    def get_rank(depth: int, indices: set[int]) -> tuple[bool, int, int]:
        has_reads = any(blocks[index].reads_shared_memory for index in indices)
        return has_reads, depth, count_accesses(indices)

    loops = [loop for loop in _find_natural_loops(successors) if count_accesses(loop)]
    candidates = [(sum(loop <= outer for outer in loops), loop) for loop in loops]
    candidates = candidates or [(0, {index}) for index in sorted(live) if count_accesses({index})]
    candidates.sort(key=lambda candidate: get_rank(*candidate), reverse=True)
    hottest, covered = [], set[int]()
    for depth, members in candidates or [(0, {0})]:
        if not members & covered:
            body = _collect_reachable(forward, members) | _collect_reachable(backward, members)
            covered |= body
            counted = members if depth else body & live
            instruction_count = sum(blocks[index].instruction_count for index in counted)
            hottest.append(HotLoop(depth, instruction_count, count_accesses(counted)))
    return hottest
