"""Random private arrays, struct copies and by-value parameters keep their results."""

import pytest

from kptools.random_kernels.trials import compare_modules
from kptools.random_private_memory import build_trial


@pytest.mark.parametrize("seed", range(2))
def test_results_stay_the_same(seed):
    trial = build_trial(seed, range(24))
    stock, changed = trial.ir(plugin=False), trial.ir(plugin=True)
    assert compare_modules(trial, stock, changed).problems == []
    assert changed.count(" = alloca ") < stock.count(" = alloca ")
    assert changed.count("@llvm.mem") < stock.count("@llvm.mem")
