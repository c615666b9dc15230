"""The executor catches unsound rewrites, and its errors name their cause."""

import re

import pytest
from executor_cases import (
    OUT,
    compile_cuda,
    compile_opencl,
    create_kernel_ir,
    get_fault_kinds,
)

from kptools.examples import KERNELS, Example
from kptools.executor import Buffer, Launch, assert_same, execute
from kptools.toolchain import ToolError

ROW_STEP = r"(getelementptr[a-z ]*(?:\[32 x )?)\[32 x float\]"


@pytest.fixture(scope="module")
def transpose():
    example = Example.read(KERNELS / "transpose.cu")
    module = example.ir("gfx942", plugin=False)

    def compare_rewrite(pattern, replacement, count=0):
        rewritten, changes = re.subn(pattern, replacement, module, count=count)
        assert changes > 0
        assert_same(execute(module, example.launch), execute(rewritten, example.launch))

    return compare_rewrite


@pytest.mark.parametrize(
    ("pattern", "replacement", "count", "expected_error"),
    [
        (ROW_STEP, r"\1[31 x float]", 1, "argument 1 differs"),
        (ROW_STEP, r"\1[33 x float]", 0, "bounds: .*tile"),
        (r".*call void @llvm.amdgcn.s.barrier.*", "", 0, "race: .*tile"),
        (r"(load float, ptr addrspace\(3\) %\d+, align) 4", r"\1 16", 1, "alignment: .*tile"),
    ],
    ids=["some-accesses-moved", "padded-but-not-grown", "barrier-removed", "stale-alignment"],
)
def test_unsound_rewrites_fail(transpose, pattern, replacement, count, expected_error):
    with pytest.raises(AssertionError, match=expected_error):
        transpose(pattern, replacement, count)


def test_an_access_in_a_neighbouring_array_is_out_of_bounds():
    top = "@next = internal addrspace(3) global [1024 x i32] poison"
    body = """%p = getelementptr i32, ptr addrspace(3) @s, i32 200
      store i32 1, ptr addrspace(3) @next
      store i32 1, ptr addrspace(3) %p"""
    assert get_fault_kinds(body, top=top) == {"bounds"}


@pytest.mark.parametrize(
    ("index", "is_near"), [(-1, True), (64, True), (-4096, True), (4096, True), (270_000, False)]
)
@pytest.mark.parametrize("address", ["%element", "%converted"])
def test_a_load_outside_its_array_faults_if_far_or_used(index, is_near, address):
    body = f"""%element = getelementptr inbounds i32, ptr addrspace(3) @s, i32 {index}
      %integer = ptrtoint ptr addrspace(3) %element to i32
      %converted = inttoptr i32 %integer to ptr addrspace(3)
      %loaded = load i32, ptr addrspace(3) {address}
      %is_used = icmp eq i32 %t, 1
      %value = select i1 %is_used, i32 %loaded, i32 7
      store i32 %value, ptr addrspace(1) %slot"""
    assert get_fault_kinds(body, block=1) == (set() if is_near else {"bounds"})
    assert get_fault_kinds(body, block=2) == {"bounds"}


@pytest.mark.parametrize(("element", "expected"), [(0, {"bounds"}), (1, set())])
def test_a_vector_load_may_start_before_its_array(element, expected):
    body = f"""store i32 7, ptr addrspace(3) @s
      %p = getelementptr i32, ptr addrspace(3) @s, i32 -1
      %pair = load <2 x i32>, ptr addrspace(3) %p, align 4
      %value = extractelement <2 x i32> %pair, i32 {element}
      store i32 %value, ptr addrspace(1) %slot"""
    assert get_fault_kinds(body) == expected


def test_a_used_load_from_a_poison_address_is_a_fault():
    body = """%far = getelementptr inbounds i32, ptr addrspace(3) @s, i32 100
      %p = getelementptr i32, ptr addrspace(3) %far, i32 -90
      %value = load i32, ptr addrspace(3) %p"""
    assert get_fault_kinds(body) == set()
    assert get_fault_kinds(f"{body}\nstore i32 %value, ptr addrspace(1) %slot") == {"promise"}


STORE_64 = """%wide = zext i32 %t to i64
  %both = mul i64 %wide, 4294967297
  store i64 %both, ptr addrspace(3) @s
"""
UPPER_HALF = "ptr addrspace(3) getelementptr (i8, ptr addrspace(3) @s, i32 4)"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (STORE_64, set()),
        (STORE_64 + "load i64, ptr addrspace(3) @s", set()),
        (STORE_64.replace("@s", "@s, align 4"), {"race"}),
        (f"store i32 %t, ptr addrspace(3) @s\nstore i32 %t, {UPPER_HALF}", {"race"}),
        (STORE_64 + f"load i32, ptr addrspace(3) @s\nload i32, {UPPER_HALF}", {"race"}),
    ],
    ids=["stores", "loads", "underaligned", "split-stores", "split-loads"],
)
def test_racing_64_bit_scalars_must_not_be_split(body, expected):
    assert get_fault_kinds(body, block=128) == expected


def test_a_missing_barrier_between_64_bit_scalars_is_a_race():
    source = """KERNEL void k(int *out) {
      __shared__ double s[64];
      s[TX] = TX;
      out[TX] = s[63 - TX] == 63 - TX;
    }"""
    assert execute(compile_cuda(source), Launch("k", [OUT], 64)).fault_kinds == {"race"}


@pytest.mark.parametrize(
    ("device", "barrier", "producer_count"),
    [
        ("sm_90", "__nvvm_barrier_sync(0)", 64),
        ("sm_90", "__nvvm_barrier_sync(0)", 7),
        ("sm_90", 'asm volatile("barrier.sync 0;" ::: "memory")', 40),
        ("sm_90", 'asm volatile("bar.sync %0;" :: "n"(0) : "memory")', 32),
        ("gfx942", "__syncthreads()", 64),
        ("gfx1100", 'asm volatile("s_waitcnt lgkmcnt(0)\\ns_barrier" ::: "memory")', 32),
    ],
)
def test_barriers_at_different_instructions(device, barrier, producer_count):
    source = f"""__shared__ int s[128];
    __device__ __attribute__((noinline)) int consume() {{ {barrier}; return s[0]; }}
    KERNEL void k(int *out, int first_producer) {{
      if (TX < first_producer) {{ out[TX] = consume(); return; }}
      s[TX - first_producer] = 5;
      {barrier};
      out[TX] = s[0] + 1;
    }}"""
    consumer_count = 128 - producer_count
    launch = Launch("k", [Buffer.zeros("i32", 128), consumer_count], 128)
    result = execute(compile_cuda(source, device), launch)
    assert (result.faults, result.values(0)) == ([], [5] * consumer_count + [6] * producer_count)


def test_alignment_beyond_the_arrays_own_is_a_fault():
    assert get_fault_kinds("store i32 1, ptr addrspace(3) @s, align 16") == set()
    assert get_fault_kinds("store i32 1, ptr addrspace(3) @s, align 32") == {"alignment"}


@pytest.mark.parametrize(
    ("index", "promise"),
    [
        ("add {} i32 %one, -1", "nuw"),
        ("sub {} i32 -2147483648, %one", "nsw"),
        ("shl {} i32 %one, 31", "nsw"),
        ("mul {} i32 %minus, 2", "nuw"),
        ("or {} i32 %one, 3", "disjoint"),
        ("lshr {} i32 %one, 1", "exact"),
        ("zext {} i8 -1 to i32", "nneg"),
        ("trunc {} i64 4294967296 to i32", "nuw"),
        ("call {} i32 @llvm.amdgcn.workitem.id.x()", "range(i32 1, 64)"),
        ("load i32, ptr addrspace(1) %out {}", ", !range !{i32 1, i32 9}"),
    ],
)
def test_a_false_promise_that_feeds_an_address(index, promise):
    body = """%one = add i32 %t, 1
      %minus = sub i32 %t, 1
      %raw = INDEX
      %i = and i32 %raw, 63
      %p = getelementptr i32, ptr addrspace(3) @s, i32 %i
      store i32 1, ptr addrspace(3) %p"""
    assert get_fault_kinds(body.replace("INDEX", index.format(""))) == set()
    assert get_fault_kinds(body.replace("INDEX", index.format(promise))) == {"promise"}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [("", "", set()), ("inbounds", "", {"promise"}), ("", "nuw", {"promise"})],
)
def test_false_gep_flags(first, second, expected):
    body = f"""%far = getelementptr {first} i32, ptr addrspace(3) @s, i32 100
      %p = getelementptr {second} i32, ptr addrspace(3) %far, i32 -90
      store i32 1, ptr addrspace(3) %p"""
    assert get_fault_kinds(body) == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("atomicrmw add ptr addrspace(3) @s, i32 1 monotonic", set()),
        ("store i32 5, ptr addrspace(3) @s", set()),
        ("store i32 %t, ptr addrspace(3) @s", {"race"}),
        (
            "atomicrmw add ptr addrspace(3) @s, i32 1 monotonic\nload i32, ptr addrspace(3) @s",
            {"race"},
        ),
    ],
)
def test_race_conditions(body, expected):
    assert get_fault_kinds(body, block=128) == expected


def test_a_barrier_for_global_memory_orders_no_local_access():
    source = """kernel void k(global int *out) {
      local int s[2];
      s[get_local_id(0)] = 1;
      barrier(CLK_GLOBAL_MEM_FENCE);
      out[get_local_id(0)] = s[1 - get_local_id(0)];
    }"""
    assert execute(compile_opencl(source), Launch("k", [OUT], 2)).fault_kinds == {"race"}


def test_a_false_attribute_is_a_fault():
    body = "call i32 @llvm.amdgcn.workitem.id.y()"
    assert get_fault_kinds(body, attributes='"amdgpu-no-workitem-id-y"') == {"promise"}


@pytest.mark.parametrize(
    ("module", "launch", "message"),
    [
        ("define", Launch("k"), "invalid IR"),
        (create_kernel_ir(""), Launch("missing"), "does not define"),
        (create_kernel_ir(""), Launch("k"), "takes 1 arguments, not 0"),
        (create_kernel_ir(""), Launch("k", [1.5]), "does not suit"),
        (create_kernel_ir(""), Launch("k", [OUT], groups=[1]), "outside the grid"),
        (
            create_kernel_ir("call void @f()", "declare void @f()"),
            Launch("k", [OUT]),
            "not supported",
        ),
        (
            create_kernel_ir("br label %l\nl: br label %l\n"),
            Launch("k", [OUT], step_limit=99),
            "limit",
        ),
    ],
)
def test_errors_name_their_cause(module, launch, message):
    with pytest.raises(ToolError, match=message):
        execute(module, launch)


def test_runs_that_write_nothing_do_not_count_as_equal():
    result = execute(create_kernel_ir(""), Launch("k", [OUT]))
    with pytest.raises(AssertionError, match="changed no buffer"):
        assert_same(result, result)
