"""`kpasses check` reads compilation databases as tools and people write them."""

import json
import os
import platform
import pty
import shlex
import subprocess
from pathlib import Path

import pytest
from checker import (
    NO_TOOLKIT,
    assert_error,
    create_entry,
    generate_kernel,
    get_report,
    get_statuses,
    run_check,
    write_database,
    write_source,
)
from installation import COMMAND

from kptools.toolchain import PLUGIN, cuda_tool, run

SOURCE = "données d'été/noyau 核.cu"
ARGUMENTS = [
    "ccache",
    "nvcc",
    NO_TOOLKIT,
    "-I../en tête",
    "-DPITCH=(16 + 16)",
    "-c",
    f"../{SOURCE}",
]
ENTRY = {"directory": ".", "file": f"../{SOURCE}", "arguments": ARGUMENTS}
DATABASE = json.dumps([ENTRY], indent=2, ensure_ascii=False)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def replace_in_entry(**fields):
    entry = {name: value for name, value in (ENTRY | fields).items() if value is not None}
    return json.dumps([entry]).encode()


VALID_DATABASES = {
    "arguments": DATABASE.encode(),
    "command": replace_in_entry(arguments=None, command=shlex.join(ARGUMENTS)),
    "backslashes": replace_in_entry(
        arguments=None,
        command=rf'nvcc {NO_TOOLKIT} -I../en\ tête "-DPITCH=sizeof(\"{"x" * 31}\")" -c x.cu',
    ),
    "response file": replace_in_entry(arguments=["nvcc", "--options-file", "flags.rsp"]),
    "no directory": replace_in_entry(directory=None, output="a.o", unknown=[1]),
    "CRLF and BOM": DATABASE.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": DATABASE.encode("utf-16"),
    "duplicates and host code": json.dumps(
        [
            ENTRY,
            ENTRY | {"arguments": [*ARGUMENTS, "-o", "other.o"], "file": f"../build/../{SOURCE}"},
            {"directory": "/absent", "file": "main.cpp", "command": "g++ -c main.cpp @absent"},
        ]
    ).encode(),
}


@pytest.mark.parametrize("name", VALID_DATABASES)
def test_a_valid_database_gives_the_finding_once(name):
    write_source("en tête/kernel.h", generate_kernel(pitch="PITCH"))
    Path(SOURCE).parent.mkdir()
    Path(SOURCE).write_text("#include <kernel.h>\n")
    Path("build").mkdir()
    Path("build/flags.rsp").write_text(f'{NO_TOOLKIT}\r\n-I"../en tête" -DPITCH=32\r\n')
    Path("build/compile_commands.json").write_bytes(VALID_DATABASES[name])

    result = run_check("-p", "build", "--verbose")
    assert result.returncode == 1, result.stdout + result.stderr
    assert result.stdout.startswith("en tête/kernel.h:13:")
    assert result.stdout.endswith("Checked 1 shared array in 1 file: 1 conflict.\n")
    assert result.stderr.count("check=prepare") == 1


@pytest.mark.parametrize(
    ("contents", "expected_cause"),
    [
        (b"", "the file is empty"),
        (b'{"file": "a.cu"}', "expected a JSON array"),
        (b'[{"file": "a.cu", "command": "nvcc"},\n]', "trailing comma at line 2"),
        (b'[{"file": "a.cu", "comm', "EOF while parsing"),
        (b'["nvcc a.cu"]', "expected an object with `directory`, `file`"),
        (b'[{"command": "nvcc"}]', "missing field `file`"),
        (b'[{"file": "a.cu"}]', "entry 1, for 'a.cu', has neither `arguments` nor `command`"),
        (b'[{"file": "a.cu", "arguments": "nvcc"}]', "expected a sequence at line 1"),
        (b'[\n{"file": "\xe9.cu"}]', "invalid UTF-8 at line 2"),
        (b"[]", "none of the 0 commands"),
    ],
)
def test_a_broken_database_is_named_with_the_cause(contents, expected_cause):
    Path("compile_commands.json").write_bytes(contents)
    assert_error(run_check(), "compile_commands.json", expected_cause)


def test_a_missing_database_says_how_to_create_one():
    assert_error(run_check("-p", "."), "CMAKE_EXPORT_COMPILE_COMMANDS")
    assert_error(run_check(), "found no compile_commands.json")


def test_a_file_that_fails_is_listed_and_the_others_are_checked():
    Path("syntax.cu").write_text("\nint a = b;\nint c = d;\n")
    Path("header.cu").write_text('#include "generated.h"\n')
    for name in ("good", "quote", "response", "directory"):
        write_source(f"{name}.cu")
    write_database(
        *map(create_entry, ["syntax.cu", "header.cu", "deleted.cu"]),
        {"file": "quote.cu", "command": "nvcc '-DA -c quote.cu"},
        create_entry("response.cu", "-optf", "absent.rsp"),
        create_entry(Path("directory.cu").absolute()) | {"directory": "removed"},
        create_entry("good.cu"),
    )
    report = get_report()
    assert [finding["file"] for finding in report["findings"]] == ["good.cu"]
    reasons = {unchecked["file"]: unchecked["reason"] for unchecked in report["unchecked"]}
    assert reasons.pop("syntax.cu") == "syntax.cu:2:9: error: use of undeclared identifier 'b'"
    assert "'generated.h' file not found" in reasons.pop("header.cu")
    assert "does not exist" in reasons.pop("deleted.cu")
    assert "inside a quotation" in reasons.pop("quote.cu")
    assert "absent.rsp" in reasons.pop("response.cu")
    assert "working directory" in reasons.pop("directory.cu")
    assert (reasons, report["checked_file_count"], run_check().returncode) == ({}, 1, 2)


def test_no_text_reaches_a_shell_and_no_file_is_written(tmp_path):
    source = write_source("$(touch a)`touch b`;touch c.cu")
    outputs = "-MD -MF k.d -o k.o --keep -save-temps -ftime-trace -Xcompiler=-Wp,-MD,h.d"
    command = f"./nvcc {NO_TOOLKIT} -DA=$(touch) {outputs} -c {shlex.quote(source.name)} > log"
    write_database({"file": source.name, "command": f"{command} && touch d; `touch e`"})
    Path("nvcc").write_text("#!/bin/sh\ntouch f\n")
    Path("nvcc").chmod(0o755)
    Path("temporary").mkdir()
    files_before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*") if path.is_file()}

    assert run_check(env={"TMPDIR": str(tmp_path / "temporary")}).returncode == 1
    files_after = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*") if path.is_file()}
    assert files_after == files_before
    assert list(Path("temporary").iterdir()) == []


def test_paths_select_files_and_flags_extend_their_commands():
    names = ["src/a", "src/third_party/b", "tests/c"]
    sources = [write_source(f"{n}.cu", generate_kernel(n[-1], pitch="PITCH")) for n in names]
    write_database(*map(create_entry, sources))
    selection = ["-p", ".", "src", "--exclude", "src/third_party"]
    assert get_statuses(*selection, "--", "-DPITCH=33") == {"a": "no_conflict"}
    assert_error(run_check("-p", ".", "source"), "has no GPU compile command for", "source")


def test_a_whole_command_can_replace_the_database():
    write_source("k.cu", generate_kernel(pitch="PITCH"))
    command = ["nvcc", NO_TOOLKIT, "-DPITCH=32", "-arch=sm_75", "-o", "program", "k.cu"]
    assert get_report("--", *command)["findings"][0]["factors"] == {"sm_75": 32}


@pytest.mark.parametrize(
    ("pitch", "expected_factors"),
    [("32", {"sm_90": 32}), ("(__CUDA_ARCH__ < 800 ? 32 : 34)", {"sm_75": 32, "sm_90": 2})],
)
def test_older_architectures_are_checked_if_their_code_can_differ(pitch, expected_factors):
    write_source("k.cu", generate_kernel(pitch=pitch))
    flags = [f"--generate-code=arch=compute_{n},code=[compute_{n},sm_{n}]" for n in (90, 75)]
    write_database(create_entry("k.cu", *flags))
    assert max((f["factors"] for f in get_report()["findings"]), key=len) == expected_factors


def test_only_a_terminal_gets_a_progress_bar():
    write_database(create_entry(write_source("k.cu")))
    assert run_check().stderr == ""
    reader, terminal = pty.openpty()
    command = [COMMAND, "check", "--plugin", PLUGIN]
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run(
        command, stdout=subprocess.DEVNULL, stderr=terminal, env=environment, check=False
    )
    os.close(terminal)
    assert b"0/1" in os.read(reader, 4096)
    os.close(reader)


def test_an_interrupted_run_starts_no_compile_and_leaves_no_file():
    write_database(*(create_entry(write_source(f"{name}.cu")) for name in "ab"))
    Path("temporary").mkdir()
    compiler = Path("clang").absolute()
    compiler.write_text('#!/bin/sh\necho >> runs\ncase "$*" in *.cu*) kill -INT $PPID; esac\n')
    compiler.chmod(0o755)
    result = run_check("-j1", "--clang", compiler, env={"TMPDIR": f"{Path.cwd()}/temporary"})
    assert (result.returncode, result.stdout, list(Path("temporary").iterdir())) == (130, "", [])
    # Two runs query the compiler, and the third is interrupted.
    assert Path("runs").read_text() == "\n" * 3


def test_ccbin_selects_the_cxx_library():
    for version in ("11", "12"):
        installation = Path(f"gcc/lib/gcc/{platform.machine()}-linux-gnu/{version}")
        installation.mkdir(parents=True)
        (installation / "crtbegin.o").touch()
        write_source(f"gcc/include/c++/{version}/library", f"#define VERSION {version}\n")
    Path("gcc/bin").mkdir()
    Path("gcc/bin/g++-11").touch(mode=0o755)
    write_source("k.cu", "#include <library>\n", generate_kernel(pitch="21 + VERSION"))
    write_database(create_entry("k.cu", "-ccbin", "gcc/bin/g++-11"))
    assert get_statuses() == {"columns": "conflict"}


def test_every_architecture_of_nvcc_is_checked():
    listing = run(cuda_tool("nvcc"), "--list-gpu-code").stdout.split()
    devices = ",".join([*listing, "sm_90a", "sm_100a", "sm_120f"])
    arguments = [write_source("k.cu"), f"--device={devices}", "--", NO_TOOLKIT]
    assert get_statuses(*arguments) == {"columns": "conflict"}


def test_a_linked_source_finds_the_headers_beside_the_link():
    write_source("store/k.cu", '#include "pitch.h"\n', generate_kernel(pitch="PITCH"))
    Path("pitch.h").write_text("#define PITCH 32\n")
    Path("k.cu").symlink_to("store/k.cu")
    write_database(create_entry("k.cu"))
    assert get_statuses("-p", ".", "k.cu") == {"columns": "conflict"}


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ('#include "large/vector"', "-include kernel.h -Xcompiler -xHost"),
        ('#if __CUDA_ARCH__ < 800\n#include "kernel.h"\n#endif', "-arch=sm_75 -arch=sm_90"),
    ],
    ids=["forced", "older device"],
)
def test_a_kernel_in_a_header_is_found(source, flags):
    write_source("src/kernel.h")
    Path("src/large").mkdir()
    Path("src/large/vector").touch()
    Path("src/k.cu").write_text(source)
    write_database({"file": "src/k.cu", "command": f"cd src && nvcc {NO_TOOLKIT} {flags} k.cu"})
    assert get_statuses() == {"columns": "conflict"}


def test_no_entry_and_no_device_is_skipped_silently():
    write_database(create_entry(write_source("k.cu")), create_entry("k.cpp", "-optf", "absent"))
    assert [unchecked["file"] for unchecked in get_report()["unchecked"]] == ["k.cpp"]
    assert_error(run_check("--device=gfx942"), "no command compiles for that vendor")
