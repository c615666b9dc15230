"""The text, JSON, SARIF and HTML reports of `kpasses check`."""

import json
from pathlib import Path
from urllib.parse import unquote

import jsonschema
import pytest
from checker import (
    NO_TOOLKIT,
    assert_error,
    create_entry,
    generate_kernel,
    get_report,
    run_check,
    write_database,
    write_source,
)
from test_report import in_chromium, needs_chromium

from kptools.toolchain import ROOT, run

FLAGS = ["k.cu", "--", NO_TOOLKIT]
TEMPLATE = (
    "template <int PITCH>"
    + generate_kernel("rows", pitch="PITCH")
    + "".join(f"template __global__ void rows<{n}>(float *);\n" for n in (33, 34, 32))
)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_source("k.cu")


@pytest.fixture(scope="module")
def sarif_schema():
    """OASIS's schema, as the crate serde-sarif ships it."""
    command = ["cargo", "metadata", "--locked", "--format-version=1", "--manifest-path"]
    packages = json.loads(run(*command, ROOT / "Cargo.toml").stdout)["packages"]
    manifest = next(item["manifest_path"] for item in packages if item["name"] == "serde-sarif")
    return json.loads((Path(manifest).parent / "src/schema.json").read_text(encoding="utf-8"))


def get_sarif_run(schema, *arguments):
    log = json.loads(run_check("--format=sarif", *arguments).stdout)
    jsonschema.validate(log, schema, format_checker=jsonschema.FormatChecker())
    return log["runs"][0]


def test_text_has_the_declaration_each_access_the_assumption_and_the_suggestion():
    lines = run_check("--block-size=64", *FLAGS).stdout.splitlines()
    assert lines[0].startswith("k.cu:13:")
    assert lines[0].endswith(
        ": warning: 'tile' in 'columns' has a conflict factor of 32.0 on sm_90 [bank-conflict]"
    )
    for source, label in [("tile[X % 32][0] =", "store"), ("= tile[31 - X % 32][0]", "load")]:
        index = next(index for index, line in enumerate(lines) if source in line)
        assert lines[index + 1].endswith(f"4-byte {label} takes 32 wavefronts instead of 1")
    text = "\n".join(lines)
    assert "assumes block 64x1x1 (given as an option)" in text
    assert "float tile[32][33]" in text
    assert "128 more bytes" in text
    assert "\x1b" not in text


def test_template_instances_and_devices_are_one_finding():
    write_source("k.cu", TEMPLATE)
    (finding,) = get_report("--device=sm_80,sm_90,gfx942", *FLAGS)["findings"]
    assert (finding["kernel"], len(finding["instances"])) == ("rows", 9)
    assert finding["factors"] == {"gfx942": 32, "sm_80": 32, "sm_90": 32}
    assert finding["instances"][0]["kernel"] == "void rows<32>(float*)"
    assert "in 2 of 3 template instances" in run_check(*FLAGS).stdout


def test_the_report_does_not_depend_on_the_number_of_jobs():
    write_source("k.cuh", TEMPLATE)
    for name in "abcd":
        Path(f"{name}.cu").write_text('#include "k.cuh"\n' + generate_kernel(name))
    write_database(*(create_entry(f"{name}.cu") for name in "abcd"))
    report = get_report("--jobs=1")
    assert [finding["kernel"] for finding in report["findings"]] == [*"abcd", "rows"]
    assert get_report("--jobs=4") == report


def test_sarif_is_valid_and_its_fix_removes_the_conflict(sarif_schema):
    source = write_source("dossier é/a #1.cu", generate_kernel(attribute="/* é */"))
    write_database(create_entry(source), create_entry("absent.cu"))
    sarif = get_sarif_run(sarif_schema)
    rule_ids = [rule["id"] for rule in sarif["tool"]["driver"]["rules"]]
    assert rule_ids == ["bank-conflict", "data-dependent-conflict", "not-analysed"]
    assert len(sarif["invocations"][0]["toolExecutionNotifications"]) == 1
    (result,) = sarif["results"]
    assert (result["ruleId"], len(result["relatedLocations"])) == ("bank-conflict", 2)

    (change,) = result["fixes"][0]["artifactChanges"]
    assert change["artifactLocation"]["uri"] == "dossier%20%C3%A9/a%20%231.cu"
    lines = Path(unquote(change["artifactLocation"]["uri"])).read_text("utf-8").split("\n")
    (replacement,) = change["replacements"]
    region, new_text = replacement["deletedRegion"], replacement["insertedContent"]["text"]
    line = lines[region["startLine"] - 1]
    start, end = region["startColumn"] - 1, region["endColumn"] - 1
    lines[region["startLine"] - 1] = line[:start] + new_text + line[end:]
    source.write_text("\n".join(lines), encoding="utf-8")
    assert run_check(source, "--", NO_TOOLKIT).returncode == 0


def test_a_fingerprint_is_fixed_by_file_kernel_and_array(sarif_schema):
    def list_fingerprints(*options):
        results = get_sarif_run(sarif_schema, *options, *FLAGS)["results"]
        return [result["partialFingerprints"]["kpassesArray/v1"] for result in results]

    # Services store this value, so a release must not change it.
    expected_fingerprint = "8228c5f6ede001a284ebf9cec98a4bcb"
    assert list_fingerprints() == [expected_fingerprint]
    kernel = generate_kernel(pitch=36)
    write_source("k.cu", "\n\n", kernel, kernel.replace("float *data", "double *data"))
    first, overload = list_fingerprints("--device=sm_80", "--write-baseline=baseline.json")
    assert first == expected_fingerprint != overload


@needs_chromium
def test_the_page_shows_text_from_the_project_as_text():
    markup = "<img src=x onerror=document.title='changed'>"
    kernel = generate_kernel().replace("data[X];", f"data[X]; /*{markup}*/")
    source = write_source(f"{markup}.cu", generate_kernel("mild", pitch=34), kernel)
    Path("error.cu").write_text("#error </td></pre><script>document.title='changed'</script>\n")
    write_database(*map(create_entry, [source, "error.cu", f'"><b id=bold>{markup}.cu']))
    assert run_check("--output=report.html").returncode == 2
    page = in_chromium(
        Path("report.html").absolute(),
        """document.currentScript.remove();
        return {title: document.title, text: document.body.textContent,
                injected_count: all("img, #bold").length};""",
    )
    assert page["injected_count"] == 0
    assert page["title"] != "changed"
    for text in (f"{markup}.cu", f"/*{markup}*/", "</pre><script>", '"><b id=bold>'):
        assert text in page["text"]
    assert page["text"].index("columns(") < page["text"].index("mild(")


@pytest.mark.parametrize(
    ("option", "expected_message"),
    [
        ("--output=absent/report.html", "its directory does not exist"),
        ("--output=k.cu", "will not overwrite 'k.cu'"),
        ("--block-size=64x64", "1 to 1024 threads"),
        ("--argument=n=1;out=file", "`=` and an integer"),
        ("--max-conflict-factor=nan", "at least 1"),
        ("--device=hopper", "such as sm_90"),
        ("--cuda-path=.", "it has no include/cuda_runtime.h"),
        ("--plugin=absent.so", "there is no plugin at"),
        ("--clang=false", "Install the package clang-"),
    ],
)
def test_an_invalid_option_is_explained(option, expected_message):
    assert_error(run_check(option, *FLAGS), expected_message)


def test_an_assumption_for_an_unknown_kernel_gets_a_warning():
    result = run_check(
        "--block-size=columns:64", "--block-size=colums:64", "--argument=n=1", *FLAGS
    )
    assert result.stderr.splitlines() == [
        "kpasses: warning: no kernel with shared memory is named 'colums'",
        "kpasses: warning: no access depends on a parameter named 'n'",
    ]


def test_opencl_is_checked_for_both_vendors():
    Path("k.cl").write_text("""kernel void columns(global float *data) {
      local float tile[64][32];
      tile[get_local_id(0)][0] = data[get_local_id(0)];
      barrier(CLK_LOCAL_MEM_FENCE);
      data[get_local_id(0)] = tile[63 - get_local_id(0)][0];
    }""")
    (finding,) = get_report("k.cl", "--device=sm_90,sm_110,gfx942", "--block-size=64")["findings"]
    assert finding["factors"].items() >= {"gfx942": 32, "sm_90": 32}.items()
    # A clang that predates sm_110 takes an older architecture.
    assert len(finding["factors"]) == 3
