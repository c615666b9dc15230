"""Kernels with dynamic shared memory or tensor-core tiles, written without running the plugin."""

import pytest
from cases import CASES

from kptools.examples import Example, uses_cuda_headers
from kptools.executor import assert_same
from kptools.toolchain import FIRST_LLVM_WITH_CUDA_13, llvm_major

MAX_RATIO_TO_TUNED = 1.25
# The limits that docs/benchmarks.md lists.
ABOVE_RATIO = {
    ("blockfilter", "sm_90"),
    ("blockfilter", "gfx942"),
    ("quantscores", "gfx942"),
}
EXAMPLES = [
    Example.read(path)
    for directory in ("dynamic", "tiles")
    for path in sorted((CASES.parent / directory).glob("*.cu"))
]


@pytest.mark.parametrize(
    ("example", "device"),
    [
        pytest.param(example, device, id=f"{example.name}-{device}")
        for example in EXAMPLES
        for device in [d for d in ("sm_90", "gfx942") if d in example.devices] or example.devices
    ],
)
def test_results_stay_and_cycles_approach_the_tuned_variant(example, device):
    if uses_cuda_headers(example.path) and (
        device != "sm_90" or llvm_major() < FIRST_LLVM_WITH_CUDA_13
    ):
        pytest.skip("CUDA 13's headers need sm_90 and clang 22")
    stock, plugin = (example.run(device, plugin=plugin) for plugin in (False, True))
    assert_same(stock, plugin)
    assert plugin.cycles <= stock.cycles
    if example.kind == "conflict" and (example.name, device) not in ABOVE_RATIO:
        tuned = example.run(device, plugin=False, tuned=True)
        assert plugin.cycles <= MAX_RATIO_TO_TUNED * tuned.cycles
