"""Compiles the kernels of tests/kernels/cases, each of which opens with its right outcome."""

import json
import re
import shlex
import tempfile
from pathlib import Path

import pytest

from kptools.examples import KERNELS
from kptools.executor import assert_same, execute
from kptools.toolchain import (
    CUDA,
    FIRST_LLVM_WITH_CUDA_13,
    HIP,
    clang,
    get_cuda_header_flags,
    llvm_major,
)

CASES = Path(__file__).parent / "kernels/cases"
REMARKS = [f"-Rpass{kind}=kp-lds-banks" for kind in ("", "-missed", "-analysis")]


def get_device_flags(device):
    """`cuda` stands for sm_90 with CUDA's own headers."""
    if device == "cuda":
        if llvm_major() < FIRST_LLVM_WITH_CUDA_13:
            pytest.skip("CUDA 13's headers need clang 22")
        return get_cuda_header_flags()
    if device == "gfx950" and llvm_major() < 20:
        pytest.skip("gfx950 needs LLVM 20")
    return [*shlex.split(CUDA if device.startswith("sm_") else HIP), f"--offload-arch={device}"]


def compile_case(source, device, *flags, plugin=True, options=""):
    """`source` is a file's name in CASES, a path, or the text of a kernel."""
    is_text = "\n" in str(source)
    command = [*get_device_flags(device), "-O3", f"-I{KERNELS}", "-fno-caret-diagnostics", *flags]
    command += ["-S", "-o", "-", "-" if is_text else CASES / source]
    return clang(*command, plugin=plugin, options=options, stdin=source if is_text else None)


def compile_both(source, device, *flags):
    """The IR without and with the plugin."""
    return [
        compile_case(source, device, "-emit-llvm", *flags, plugin=plugin).stdout
        for plugin in (False, True)
    ]


def execute_both(modules, launch):
    """The results without and with the plugin, which must agree."""
    before, after = (execute(module, launch) for module in modules)
    assert_same(before, after)
    return before, after


def list_remarks(source, device, *flags):
    return re.findall(r".*remark: .*", compile_case(source, device, *REMARKS, *flags).stderr)


def find_remark(remarks, kernel):
    return next(remark for remark in remarks if f"in '{kernel}'" in remark)


def list_variables(source, device, *flags, options=""):
    """The manifest's shared variables, of all kernels."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "manifest.json")
        compile_case(source, device, *flags, options=f"out={path};{options}")
        kernels = json.loads(path.read_text())["kernels"]
    return [variable for kernel in kernels for variable in kernel["lds"]["variables"]]
