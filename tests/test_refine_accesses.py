"""Accesses get their address space and their widest form, and results stay the same."""

import pytest
from kernel_file import KernelFile

from kptools.executor import assert_same
from kptools.random_kernels.definitions import Definitions
from kptools.toolchain import llvm_major

FILE = KernelFile("wide_accesses.cu")


@pytest.mark.parametrize("name", FILE.names)
def test_results_stay_the_same(name):
    assert_same(FILE.run(False)[name], FILE.run(True)[name])
    assert FILE.run(True)[name].changed_bytes > 0


@pytest.mark.parametrize("name", FILE.list_names("global_") + FILE.list_names("shared_"))
def test_accesses_become_wider(name):
    field = name.split("_")[0] + "_width"
    before, after = (getattr(FILE.measure(plugin)[name], field) for plugin in (False, True))
    assert after >= (1.2 if llvm_major() >= 22 else 1) * before


@pytest.mark.parametrize("name", FILE.list_names("generic_"))
def test_no_access_stays_generic(name):
    assert FILE.measure(False)[name].generic_access_count > 0 or llvm_major() < 22
    assert FILE.measure(True)[name].generic_access_count == 0


@pytest.mark.parametrize("name", FILE.list_names("unchanged_"))
def test_a_kernel_without_a_provable_gain_is_unchanged(name):
    before, after = (Definitions(FILE.build(plugin).stdout) for plugin in (False, True))
    assert after.collect_reachable([name]) == before.collect_reachable([name])


def test_the_option_turns_the_pass_off():
    assert (
        FILE.compile(options="refine=off;promote=off").stdout == FILE.compile(plugin=False).stdout
    )
