"""Findings agree with the executor, and their suggestions hold once applied.

scripts/bench_findings.py does the same for every example.
"""

import re
from dataclasses import replace

import pytest
from cases import CASES, get_device_flags

from kptools.examples import Example, find_source
from kptools.executor import assert_same
from kptools.findings import check_example, compare_accesses, run_as_written
from kptools.suggestions import verify_suggestions


@pytest.mark.parametrize(
    ("name", "device", "expected_kind"),
    [
        ("transpose", "sm_90", "dimension"),
        ("blurcolumns", "gfx942", "dimension"),
        ("median", "sm_90", "pitch"),
        ("columnsums", "sm_90", "pitch"),
        ("deposit", "sm_90", "element"),
        ("histogram", "sm_90", "transposition"),
        ("walsh", "sm_90", "swizzle"),
    ],
)
def test_a_conflict_is_flagged_and_its_suggestion_holds(tmp_path, name, device, expected_kind):
    example = Example.read(find_source(name))
    verdict, result = check_example(example, device, tuned=False), run_as_written(example, device)
    assert verdict.is_flagged
    assert not check_example(example, device, tuned=True).is_flagged
    assert [
        access for access in compare_accesses(verdict.findings, result) if not access.agrees
    ] == []
    [finding] = verdict.findings
    assert (finding["suggestion"]["change"]["kind"], finding["suggestion"]["factor"]) == (
        expected_kind,
        1,
    )
    assert verify_suggestions(example, device, verdict.findings, result, tmp_path) == []


@pytest.mark.parametrize("name", ["matmul", "nbody", "timewarp"])
def test_a_control_has_no_conflict(name):
    verdict = check_example(Example.read(find_source(name)), "sm_90", tuned=False, has_launch=False)
    assert {finding["verdict"] for finding in verdict.findings} == {"no_conflict"}


def test_a_suggestion_for_wmma_changes_the_stride(tmp_path):
    get_device_flags("cuda")
    example = Example.read(CASES.parent / "tiles/wmmagemm.cu")
    findings = check_example(example, "sm_90", tuned=False).findings
    assert all("pass 72 in place of 64" in finding["suggestion"]["text"] for finding in findings)
    before = run_as_written(example, "sm_90")
    assert verify_suggestions(example, "sm_90", findings, before, tmp_path) == []


def test_wmma_tiles_of_one_buffer_each_get_a_stride(tmp_path):
    get_device_flags("cuda")
    example = Example.read(CASES.parent / "tiles/wmmaattention.cu")
    [finding] = check_example(example, "sm_90", tuned=False).findings
    suggestion = finding["suggestion"]
    halves, floats = suggestion["change"]["tiles"]
    assert (halves["start"], floats["start"]) == (0, 4 * 64 * 64 * 2)
    text = example.path.read_text().replace("64 + 8 * TUNED", str(halves["new_stride"]))
    for pattern in r"(scores[^,;=]*\* )PITCH", r"(scores \+ [^;]*, )PITCH":
        text = re.sub(pattern, rf"\g<1>{floats['new_stride']}", text)
    (tmp_path / "wmmaattention.cu").write_text(text)
    dynamic_bytes = example.dynamic_shared_bytes + suggestion["extra_bytes"]
    changed = replace(
        example, path=tmp_path / "wmmaattention.cu", dynamic_shared_bytes=dynamic_bytes
    )
    after = run_as_written(changed, "sm_90")
    assert_same(run_as_written(example, "sm_90"), after)
    assert after.cycles / after.ideal_cycles == pytest.approx(suggestion["factor"], rel=0.1)
