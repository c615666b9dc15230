"""The executor counts the right bank cycles."""

import pytest
from executor_cases import OUT, compile_cuda, create_kernel_ir

from kptools.examples import KERNELS, Example
from kptools.executor import Buffer, Launch, execute


@pytest.mark.parametrize(
    ("name", "stock", "expected_tuned"),
    [
        ("transpose", (1056, 4096), (64, 4224)),
        ("pairdist", (270848, 8192), (16896, 8320)),
        ("rowscan", (8448, 16384), (512, 16896)),
        ("treescan", (1402, 4096), (317, 4224)),
        ("matmul", (16896, 8192), (16896, 8192)),
        ("stages", (1116, 47616), (1116, 15872)),
    ],
)
def test_known_cycles_and_bytes(name, stock, expected_tuned):
    example = Example.read(KERNELS / f"{name}.cu")
    modules = [example.ir("sm_90", plugin=False, tuned=tuned) for tuned in (False, True)]
    results = [execute(module, example.launch) for module in modules]
    assert [(result.cycles, result.lds_bytes) for result in results] == [stock, expected_tuned]


@pytest.mark.parametrize(
    ("cpu", "ty", "stride", "cycles", "ideal"),
    [
        ("gfx942", "i32", 0, 2, 2),
        ("gfx942", "i8", 1, 2, 2),
        ("gfx942", "i32", 8, 4, 2),
        ("gfx1100", "i16", 128, 64, 2),
        ("gfx1100", "i64", 8, 4, 4),
        ("gfx1100", "i64", 16, 8, 4),
        ("gfx942", "<4 x i32>", 16, 8, 8),
        ("gfx1201", "<4 x i32>", 64, 32, 8),
    ],
)
def test_strided_reads(cpu, ty, stride, cycles, ideal):
    top = "@big = internal addrspace(3) global [8192 x i8] poison, align 16"
    body = f"""%i = mul i32 %t, {stride}
      %p = getelementptr i8, ptr addrspace(3) @big, i32 %i
      %v = load {ty}, ptr addrspace(3) %p"""
    result = execute(create_kernel_ir(body, top, cpu=cpu), Launch("k", [OUT], 64))
    assert (result.cycles, result.ideal_cycles, list(result.arrays)) == (cycles, ideal, ["big"])


def count_cycles(cpu, element, indices, access="load {element}, ptr addrspace(3) %p"):
    """`(cycles, ideal)` when thread `t` accesses element `indices[t]`."""
    is_nvidia = cpu.startswith("sm_")
    thread_id = "llvm.nvvm.read.ptx.sreg.tid.x" if is_nvidia else "llvm.amdgcn.workitem.id.x"
    module = f"""
    target triple = "{"nvptx64-nvidia-cuda" if is_nvidia else "amdgcn-amd-amdhsa"}"
    @array = internal addrspace(3) global [2048 x {element}] poison, align 16
    define void @k(ptr addrspace(1) %indices) "target-cpu"="{cpu}" {{
      %t = call i32 @{thread_id}()
      %source = getelementptr i32, ptr addrspace(1) %indices, i32 %t
      %index = load i32, ptr addrspace(1) %source
      %p = getelementptr {element}, ptr addrspace(3) @array, i32 %index
      {access.format(element=element)}
      ret void
    }}"""
    result = execute(module, Launch("k", [Buffer.of("i32", indices)], len(indices)))
    assert result.faults == []
    return result.cycles, result.ideal_cycles


@pytest.mark.parametrize(
    ("cpu", "phase_lanes"),
    [
        ("gfx942", [*range(4), *range(20, 24)]),
        ("gfx942", [*range(44, 48), *range(56, 60)]),
        ("gfx1100", [*range(8, 12), *range(28, 32)]),
        ("gfx950", [*range(4), *range(12, 16), *range(20, 28)]),
        ("gfx950", [*range(36, 44), *range(48, 52), *range(60, 64)]),
        ("gfx1201", range(8)),
        ("gfx1250", range(16, 32)),
    ],
)
def test_phases_of_16_byte_reads(cpu, phase_lanes):
    """`phase_lanes` read different rows of one bank, and the other lanes read element 1."""
    wave_size = 32 if cpu.startswith("gfx1") else 64
    indices = [16 * lane if lane in phase_lanes else 1 for lane in range(wave_size)]
    phase_count = wave_size // len(phase_lanes)
    expected = (len(phase_lanes) + phase_count - 1, phase_count)
    assert count_cycles(cpu, "<4 x i32>", indices) == expected


@pytest.mark.parametrize(
    ("cpu", "element", "indices", "expected"),
    [
        ("gfx1250", "i32", range(0, 64, 2), (1, 1)),
        ("gfx1201", "i32", range(0, 64, 2), (2, 1)),
        ("gfx950", "i64", range(64), (2, 2)),
        ("gfx950", "i32", range(64), (2, 2)),
        pytest.param("gfx950", "i32", [*range(0, 64, 2), *range(1, 64, 2)], (4, 2), id="32-banks"),
        pytest.param("gfx950", "i32", [*range(32), *range(64, 96)], (3, 2), id="64-banks"),
        ("sm_90", "i64", range(32), (2, 2)),
        ("sm_90", "i64", [lane // 2 for lane in range(32)], (1, 1)),
        ("sm_90", "i64", [lane // 16 * 32 for lane in range(32)], (2, 1)),
        ("sm_90", "<4 x i32>", [lane // 4 * 2 + lane % 2 for lane in range(32)], (2, 2)),
        ("sm_90", "<4 x i32>", [lane % 4 for lane in range(32)], (4, 4)),
        ("gfx1100", "i64", [0] * 32, (2, 2)),
    ],
)
def test_bank_counts_and_broadcasts(cpu, element, indices, expected):
    assert count_cycles(cpu, element, indices) == expected


def test_paired_lanes_do_not_speed_up_stores():
    assert count_cycles("sm_90", "i64", [0] * 32, "store i64 1, ptr addrspace(3) %p") == (2, 2)


@pytest.mark.parametrize(
    ("indices", "expected"),
    [([0] * 32, (32, 32)), ([0, 1] * 16, (16, 16)), ([0, 32] * 16, (32, 16)), (range(32), (1, 1))],
)
def test_atomics_to_one_word_are_serialised(indices, expected):
    atomic = "atomicrmw add ptr addrspace(3) %p, i32 1 monotonic"
    assert count_cycles("sm_90", "i32", indices, atomic) == expected


def test_lanes_reconverge_after_a_branch_in_a_loop():
    source = """KERNEL void k(int *out, int n) {
      __shared__ volatile int s[64];
      #pragma nounroll
      for (int i = 0; i < n; i++) {
        if ((TX + i) % 2) continue;
        s[TX] = i;
      }
      out[TX] = s[TX];
    }"""
    result = execute(compile_cuda(source), Launch("k", [OUT, 6], 32))
    assert (result.cycles, result.values(0)[:2]) == (7, [4, 5])
