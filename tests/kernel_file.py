"""Builds a file of tests/kernels for sm_90 with and without the plugin, runs it, and assembles it.

Each kernel takes an input, an output and `n`, and perhaps a by-value `Table` of 49 words.
"""

import re
from functools import cache
from pathlib import Path

from cases import compile_case

from kptools.executor import Buffer, Launch, execute_all
from kptools.nvcc_comparison.metrics import measure_kernels
from kptools.toolchain import llc

REMARKS = [f"-Rpass{kind}=kp-(promote|refine)" for kind in ("", "-missed")]
BUFFERS = [Buffer("f32", 16384, low=0.5), Buffer("f32", 16384)]
TABLE = [Buffer("f32", 49)]


class KernelFile:
    def __init__(self, name):
        self.path = Path(__file__).parent / "kernels" / name
        self.text = self.path.read_text()
        self.names = re.findall(r"^(?:TEST\(|KERNEL void (?:__.*?\) )?)(\w+)", self.text, re.M)
        self.build, self.run, self.measure = map(cache, (self._build, self._run, self._measure))

    def list_names(self, prefix):
        return [name for name in self.names if name.startswith(prefix)]

    def compile(self, *flags, plugin=True, options=""):
        options = f"banks=off;overlay=off;{options}"
        return compile_case(
            self.path, "sm_90", "-emit-llvm", *flags, plugin=plugin, options=options
        )

    def execute(self, module):
        has_table = {*re.findall(r"(\w+)\(PARAMETERS, Table", self.text)}
        launches = [
            Launch(name, [*BUFFERS, 5, *TABLE * (name in has_table)], 32) for name in self.names
        ]
        return dict(zip(self.names, execute_all(module, launches), strict=True))

    def _build(self, plugin):
        return self.compile(*REMARKS, plugin=plugin)

    def _run(self, plugin):
        return self.execute(self.build(plugin).stdout)

    def _measure(self, plugin):
        ptx = llc(self.build(plugin).stdout, "-mcpu=sm_90", "-mattr=+ptx80", "-O3").stdout
        return measure_kernels(ptx, 256)
