#!/usr/bin/env python3
"""Build CUDA sources with nvcc, clang, and clang with the plugin, and compare each kernel's SASS.

Needs no GPU. Each figure is printed as nvcc/stock/plugin, for sm_90. Exits with status 1 if a
source does not build. docs/nvcc-comparison.md defines the gaps and the format of --list.
"""

import argparse
import fnmatch
import json
import math
import shlex
import sys
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

from kptools.examples import examples, uses_cuda_headers
from kptools.nvcc_comparison.builds import Builder, CudaSource
from kptools.nvcc_comparison.summary import KernelComparison, format_kernel, format_summary
from kptools.resources import DEFAULT_BLOCK_SIZE
from kptools.toolchain import PLUGIN, ToolError


def read_source_list(path: Path) -> list[CudaSource]:
    try:
        sources = [CudaSource(**entry) for entry in json.loads(path.read_bytes())]
        return [replace(source, path=(path.parent / source.path).resolve()) for source in sources]
    except (OSError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a list of sources: {error}") from error


def list_examples() -> list[CudaSource]:
    return [
        CudaSource(
            f"examples/{example.name}",
            example.path,
            flags=["-DTUNED=0"],
            clang_flags=[] if uses_cuda_headers(example.path) else ["-nocudainc"],
            block_size=math.prod(example.block),
        )
        for example in examples()
        if "sm_90" in example.devices
    ]


def select_sources(arguments: argparse.Namespace) -> list[CudaSource]:
    sources = [
        CudaSource(str(path), path.resolve(), block_size=arguments.block_size)
        for path in arguments.sources
    ]
    sources += read_source_list(arguments.list) if arguments.list else []
    sources += list_examples() if arguments.examples else []
    selected = [
        replace(
            source,
            flags=[*source.flags, *arguments.flags],
            nvcc_flags=[*source.nvcc_flags, *arguments.nvcc_flags],
            clang_flags=[*source.clang_flags, *arguments.clang_flags],
        )
        for source in sources
        if any(fnmatch.fnmatch(source.name, pattern) for pattern in arguments.only or ["*"])
    ]
    if not selected:
        raise ValueError("no source is selected")
    for source in selected:
        if not source.path.is_file():
            raise ValueError(f"{source.path} is not a file")
        if not 1 <= source.block_size <= 1024:
            raise ValueError(f"the block size must be 1 to 1024, not {source.block_size}")
    return selected


def run_benchmark(
    sources: list[CudaSource], builder: Builder, arguments: argparse.Namespace
) -> int:
    kernels: list[KernelComparison] = []
    failure_count, stock_seconds, plugin_seconds = 0, 0.0, 0.0
    for source in sources:
        try:
            stock = builder.build_with_clang(source, plugin=False)
            plugin = builder.build_with_clang(source, plugin=True)
            nvcc = builder.build_with_nvcc(source)
        except ToolError as error:
            print(f"error: {source.name}: {error}", file=sys.stderr)
            failure_count += 1
            continue
        stock_seconds += stock.seconds
        plugin_seconds += plugin.seconds
        for name in sorted(nvcc.kernels | stock.kernels | plugin.kernels):
            builds = [
                build.kernels[name] for build in (nvcc, stock, plugin) if name in build.kernels
            ]
            if len(builds) < 3:
                print(f"{source.name}: {name} is skipped: it is not in all builds", file=sys.stderr)
                continue
            kernels.append(KernelComparison(source.name, name, *builds))
            if arguments.all or kernels[-1].list_tags():
                print(format_kernel(kernels[-1]), flush=True)
    print(*format_summary(kernels), sep="\n")
    if stock_seconds:
        growth = plugin_seconds / stock_seconds - 1
        print(f"compile time: {stock_seconds:.1f} s, with the plugin {growth:+.1%}")
    if arguments.json:
        arguments.json.write_text(json.dumps(kernels, default=asdict), encoding="utf-8")
    return 1 if failure_count else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("sources", nargs="*", type=Path, metavar="SOURCE")
    add("--list", type=Path, metavar="FILE", help="a JSON list of sources, each with its own flags")
    add("--examples", action="store_true", help="also build examples/kernels")
    add("--only", action="append", metavar="PATTERN", help="select sources by name, with wildcards")
    for option, compilers in ("", "both compilers"), ("nvcc-", "nvcc"), ("clang-", "clang"):
        text = f"for {compilers}, as in --{option}flags='-Iinclude -DN=4'"
        add(f"--{option}flags", type=shlex.split, default=[], help=text)
    add(
        "--block-size",
        type=int,
        default=DEFAULT_BLOCK_SIZE,
        help="threads of SOURCE's kernels that have no launch bound; default: %(default)s",
    )
    add(
        "--cache",
        type=Path,
        metavar="DIRECTORY",
        help="keep the peers' builds and clang's unoptimized bitcode; changed headers are not seen",
    )
    add("--all", action="store_true", help="also print unchanged kernels that have no gap")
    add("--json", type=Path, metavar="FILE", help="write every kernel's figures")
    arguments = parser.parse_args()
    if not PLUGIN.exists():
        parser.error(f"{PLUGIN} is missing; run cargo build --release")
    try:
        sources = select_sources(arguments)
        with tempfile.TemporaryDirectory() as temporary_directory:
            cache_directory = arguments.cache or Path(temporary_directory)
            cache_directory.mkdir(parents=True, exist_ok=True)
            builder = Builder(cache_directory, reuses_bitcode=bool(arguments.cache))
            return run_benchmark(sources, builder, arguments)
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.exit(main())
