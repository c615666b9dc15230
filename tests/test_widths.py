"""Neighbouring accesses of any types are merged, and wide ones split, with their bytes intact."""

from random import Random

import pytest

from kptools.executor import Buffer, Launch, assert_same, execute_all
from kptools.toolchain import opt

ELEMENTS = {"i8": 1, "i16": 2, "half": 2, "i32": 4, "float": 4, "i64": 8, "double": 8}
KERNELS_PER_SEED = 100


def random_type(random, size):
    element = random.choice([name for name, width in ELEMENTS.items() if width <= size])
    count = size // ELEMENTS[element]
    return element if count == 1 else f"<{count} x {element}>"


def fields(random, start=0, size=16):
    """Starts and types that fill the bytes."""
    if size == 1 or random.random() < (0.2 if size == 16 else 0.7):
        return [(start, random_type(random, size))]
    half = size // 2
    return fields(random, start, half) + fields(random, start + half, half)


def copy(tag, start, ty, source, target):
    def at(pointer):
        return f"ptr addrspace({3 if 'shared' in pointer else 1})"

    return f"""
      %from{tag} = getelementptr i8, {at(source)} {source}, i32 {start}
      %to{tag} = getelementptr i8, {at(target)} {target}, i32 {start}
      %value{tag} = load {ty}, {at(source)} %from{tag}
      store {ty} %value{tag}, {at(target)} %to{tag}"""


def random_kernel(random, name):
    """Each thread fills the start of its own row, and reads it back as other types, some twice."""
    first, again = fields(random), fields(random)
    loads = [(field, "%out") for field in first]
    loads += [(field, "%out_again") for field in random.sample(again, len(again) // 2)]
    random.shuffle(loads)
    stores = fields(random)
    # A column of words leaves a conflict unless the layout moves single words.
    barrier = "\ncall void @llvm.nvvm.barrier0()"
    rounds = range(random.choice([0, 4]))
    column = "".join(barrier + copy(f"c{i}", 4, "i32", "%shared", "%out_again") for i in rounds)
    return f"""
    @{name}_rows = internal addrspace(3) global [4096 x i8] undef, align 16
    define ptx_kernel void @{name}(ptr addrspace(1) %input, ptr addrspace(1) %output) #0 {{
      %id = call range(i32 0, 1024) i32 @llvm.nvvm.read.ptx.sreg.tid.x()
      %shared = getelementptr [128 x i8], ptr addrspace(3) @{name}_rows, i32 %id
      %in = getelementptr [16 x i8], ptr addrspace(1) %input, i32 %id
      %out = getelementptr [32 x i8], ptr addrspace(1) %output, i32 %id
      %out_again = getelementptr i8, ptr addrspace(1) %out, i32 16
      {"".join(copy(f"s{i}", *field, "%in", "%shared") for i, field in enumerate(stores))}{barrier}
      {"".join(copy(f"l{i}", *field, "%shared", to) for i, (field, to) in enumerate(loads))}
      {column}
      ret void
    }}"""


@pytest.mark.parametrize("seed", range(3))
def test_regrouped_accesses_move_the_same_bytes(seed):
    random, names = Random(seed), [f"kernel{number}" for number in range(KERNELS_PER_SEED)]
    module = f"""
    target triple = "nvptx64-nvidia-cuda"
    declare void @llvm.nvvm.barrier0()
    {"".join(random_kernel(random, name) for name in names)}
    attributes #0 = {{ "target-cpu"="sm_90" }}"""
    launches = [Launch(name, [Buffer("i32", 128), Buffer("i32", 256)], block=32) for name in names]
    stock = opt("verify", module).stdout
    changed = opt("kp-lds-banks", module, "-pass-remarks=kp-lds-banks")
    runs = execute_all(stock, launches), execute_all(changed.stdout, launches)
    for before, after in zip(*runs, strict=True):
        assert_same(before, after)
        assert after.cycles < before.cycles
    assert "units of 4 bytes" in changed.stderr and "units of 16 bytes" in changed.stderr
