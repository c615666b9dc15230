"""Exit statuses, thresholds and baselines of `kpasses check`."""

import json
from pathlib import Path

import pytest
from checker import (
    NO_TOOLKIT,
    assert_error,
    generate_kernel,
    get_statuses,
    run_check,
    write_source,
)

SOURCE = "src/noyau d'été.cu"
FLAGS = [SOURCE, "--", NO_TOOLKIT]
# Every later release must read this file.
FORMAT_1 = """{
  "format": 1,
  "findings": [
    {"file":"src/noyau d'été.cu","kernel":"columns","array":"tile","factors":{"sm_90":4.0}}
  ]
}
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    write_source(SOURCE, generate_kernel(pitch=36))


@pytest.mark.parametrize(
    ("pitch", "options", "expected_status"),
    [(33, [], 0), (34, [], 1), (34, ["--max-conflict-factor=2.1"], 0)],
)
def test_a_factor_at_the_threshold_fails(pitch, options, expected_status):
    write_source(SOURCE, generate_kernel(pitch=pitch))
    assert run_check(*options, *FLAGS).returncode == expected_status


def test_keep_layout_silences_one_array():
    marked = generate_kernel("marked", attribute="KP_KEEP_LAYOUT")
    write_source(SOURCE, "#include <kpasses.h>\n", marked, generate_kernel("other"))
    assert get_statuses(*FLAGS) == {"marked": "silenced", "other": "conflict"}


def test_the_written_baseline_has_format_1():
    assert run_check("--write-baseline=baseline.json", *FLAGS).returncode == 0
    assert Path("baseline.json").read_text(encoding="utf-8") == FORMAT_1


@pytest.mark.parametrize(
    "contents",
    [
        FORMAT_1.encode(),
        FORMAT_1.replace("\n", "\r\n").encode("utf-8-sig"),
        FORMAT_1.encode("utf-16"),
        FORMAT_1.replace('"src/', '"./src/../src/').encode(),
        FORMAT_1.replace('"kernel"', '"reason": "measured, not hot", "kernel"').encode(),
        json.dumps({"findings": json.loads(FORMAT_1)["findings"] * 2, "format": 1}).encode(),
    ],
    ids=["as written", "CRLF and BOM", "UTF-16", "relative path", "extra field", "duplicates"],
)
def test_an_edited_baseline_accepts_its_finding(contents):
    Path("baseline.json").write_bytes(contents)
    result = run_check("--baseline=baseline.json", *FLAGS)
    summary = "Checked 1 shared array in 1 file: 0 new or worse conflicts, 1 in the baseline.\n"
    assert (result.returncode, result.stdout) == (0, summary)


def test_a_json_report_is_a_baseline():
    assert run_check("--output=report.json", *FLAGS).returncode == 1
    assert run_check("--baseline=report.json", *FLAGS).returncode == 0


def test_a_baseline_survives_moved_lines_another_directory_and_a_newer_device(monkeypatch):
    Path("baseline.json").write_text(FORMAT_1, encoding="utf-8")
    write_source(SOURCE, "\n" * 9, generate_kernel(pitch=36))
    monkeypatch.chdir("src")
    arguments = ["--baseline=../baseline.json", Path(SOURCE).name, "--", NO_TOOLKIT]
    assert get_statuses("--device=sm_80", *arguments) == {"columns": "in_baseline"}
    assert get_statuses("--device=gfx942", *arguments) == {"columns": "conflict"}


def test_only_new_and_worse_findings_fail():
    names = ["same", "better", "worse"]
    write_source(SOURCE, *(generate_kernel(name, 36) for name in names))
    run_check("--write-baseline=baseline.json", *FLAGS)
    write_source(SOURCE, *map(generate_kernel, [*names, "added"], [36, 34, 40, 34]))
    assert get_statuses("--baseline=baseline.json", *FLAGS) == {
        "same": "in_baseline",
        "better": "in_baseline",
        "worse": "worse_than_baseline",
        "added": "conflict",
    }
    result = run_check("--baseline=baseline.json", *FLAGS)
    assert result.returncode == 1
    assert "8.0 on sm_90, up from 4.0 in the baseline" in result.stdout
    assert "'same'" not in result.stdout


def test_an_entry_accepts_only_one_overload():
    Path("baseline.json").write_text(FORMAT_1, encoding="utf-8")
    kernel = generate_kernel(pitch=36)
    write_source(SOURCE, kernel, kernel.replace("float *data", "double *data"))
    result = run_check("--baseline=baseline.json", *FLAGS)
    assert result.stdout.endswith("1 new or worse conflict, 1 in the baseline.\n")


@pytest.mark.parametrize(
    ("contents", "expected_cause"),
    [
        (None, "Create it with --write-baseline"),
        ("", "the file is empty"),
        ("[]", "expected an object with a `format` number"),
        (FORMAT_1[:40], "EOF while parsing"),
        (FORMAT_1.replace('"format": 1', '"format": 2'), "it has format 2"),
        (FORMAT_1.replace('"array":"tile",', ""), "missing field `array` at line 4"),
        (FORMAT_1.replace("4.0", '"high"'), 'invalid type: string "high"'),
        (FORMAT_1.replace("[\n", "[\n<<<<<<< HEAD\n"), "unresolved merge conflict"),
    ],
)
def test_a_broken_baseline_is_named_with_the_cause(contents, expected_cause):
    if contents is not None:
        Path("baseline.json").write_text(contents, encoding="utf-8")
    assert_error(run_check("--baseline=baseline.json", *FLAGS), "baseline.json", expected_cause)


def test_an_overload_is_compared_with_its_own_entry():
    def write_overloads(first_pitch, second_pitch):
        second = generate_kernel(pitch=second_pitch).replace("float *data", "int *data")
        write_source(SOURCE, generate_kernel(pitch=first_pitch), second)

    write_overloads(32, 34)
    run_check("--write-baseline=baseline.json", *FLAGS)
    write_overloads(33, 32)
    assert "up from 2.0 in the baseline" in run_check("--baseline=baseline.json", *FLAGS).stdout


def test_neither_a_failed_run_nor_a_report_replaces_the_baseline():
    Path("baseline.json").write_text(FORMAT_1, encoding="utf-8")
    result = run_check("--write-baseline=baseline.json", *FLAGS, "-include", "absent.h")
    assert_error(result, "the baseline was not written")
    result = run_check("--baseline=baseline.json", "--output=./baseline.json", *FLAGS)
    assert_error(result, "will not overwrite")
    assert Path("baseline.json").read_text(encoding="utf-8") == FORMAT_1
