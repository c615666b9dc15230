"""debian/copyright states the licence of every crate that the plugin or the command links."""

import json
import re

import pytest

from kptools.toolchain import ROOT, run

CRATE_PATTERN = re.compile(r"crates/([\w-]+)/\*")


def parse_paragraphs() -> list[dict[str, str]]:
    """Returns the fields of each paragraph of debian/copyright."""
    return [
        dict(re.findall(r"^([\w-]+): ?(.*(?:\n .*)*)", paragraph, re.MULTILINE))
        for paragraph in (ROOT / "debian/copyright").read_text().split("\n\n")
    ]


def normalize_license(spdx_expression: str) -> str:
    """Converts an SPDX expression to Debian's syntax, with the alternatives sorted."""
    expression = spdx_expression.replace("/", " OR ").replace(" AND ", ", and ")
    expression = re.sub(r" WITH (\w+)-exception", r" with \1 exception", expression)
    terms = re.sub(r"[()]", "", expression).split(", and ")
    return ", and ".join(" or ".join(sorted(re.split(" OR | or ", term))) for term in terms)


def get_linked_crates(llvm_major: int) -> set[tuple[str, str]]:
    """Returns the name and licence of each transitive dependency that contributes object code."""
    command = [
        "cargo",
        "metadata",
        "--locked",
        "--format-version=1",
        "--filter-platform=host-tuple",
    ]
    command += ["--no-default-features", f"--features=llvm{llvm_major}"]
    metadata = json.loads(run(*command, "--manifest-path", ROOT / "Cargo.toml").stdout)
    packages = {package["id"]: package for package in metadata["packages"]}
    dependencies = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}
    linked_ids, worklist = set(), list(metadata["workspace_members"])
    while worklist:
        for dependency in dependencies[worklist.pop()]:
            package_id = dependency["pkg"]
            is_normal = any(kind["kind"] is None for kind in dependency["dep_kinds"])
            targets = packages[package_id]["targets"]
            is_macro = any("proc-macro" in target["kind"] for target in targets)
            if is_normal and not is_macro and package_id not in linked_ids:
                linked_ids.add(package_id)
                worklist.append(package_id)
    linked_packages = (packages[package_id] for package_id in linked_ids)
    return {(package["name"], normalize_license(package["license"])) for package in linked_packages}


@pytest.mark.parametrize("llvm_major", [19, 22])
def test_listed_crates_and_licenses_match_cargo_metadata(llvm_major: int) -> None:
    listed_crates = {
        (name, normalize_license(paragraph["License"].splitlines()[0]))
        for paragraph in parse_paragraphs()
        for name in CRATE_PATTERN.findall(paragraph.get("Files", ""))
    }
    assert listed_crates == get_linked_crates(llvm_major)


def test_every_referenced_license_has_its_text() -> None:
    referenced_licenses, defined_licenses = set(), set()
    for paragraph in parse_paragraphs()[1:]:
        expression, _, text = paragraph["License"].partition("\n")
        if text:
            defined_licenses.add(expression)
        if "Files" in paragraph:
            assert paragraph["Copyright"]
            referenced_licenses.update(re.split(", and | or ", expression))
    assert "Zlib" in referenced_licenses
    assert referenced_licenses == defined_licenses
