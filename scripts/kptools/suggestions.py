"""Applies the suggestions of `kpasses check` to a copy of an example's source."""

import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path

from kptools.examples import Example
from kptools.executor import Result, differences
from kptools.findings import TOLERANCE, Finding, run_as_written

SUBSCRIPT = r"\[(?:[^][]|\[(?:[^][]|\[[^][]*\])*\])*\]"


@dataclass(frozen=True)
class Recipe:
    """What a programmer knows of an example that does not access its arrays only by their names."""

    accesses: str = ""
    """A pattern for the lvalues that point into the array. POINTER is its name without `all_`."""
    member: str | None = None
    """The struct member that stands for every array."""
    length: str | None = None
    """The text of the declaration up to the end of its length, if no suggestion gives it."""
    is_used_by_helpers: bool = False


RECIPES = {
    "attention": Recipe(rf"\b(queries|keys|scores){SUBSCRIPT}"),
    "columnsums": Recipe(rf"\b(sums|squares){SUBSCRIPT}"),
    "dct": Recipe(rf"\b(v|mine){SUBSCRIPT}", is_used_by_helpers=True),
    "deposit": Recipe(length="Cell[CELLS"),
    "digest": Recipe(rf"\bw{SUBSCRIPT}"),
    "fragments": Recipe(r"\*reinterpret_cast<[^>]*>\((at|tile[^)]*)\)", is_used_by_helpers=True),
    "gemm": Recipe(member="items", length="items[Rows * Columns"),
    "integral": Recipe(r"(?<!float )\*item", is_used_by_helpers=True),
    "outerreduce": Recipe(rf"\bscratch{SUBSCRIPT}", is_used_by_helpers=True),
    "owntables": Recipe(rf"\bPOINTER{SUBSCRIPT}", is_used_by_helpers=True),
    "pairplanes": Recipe(rf"\bplane{SUBSCRIPT}", is_used_by_helpers=True),
    "particles": Recipe(length="tile[COUNT"),
    "view_braces": Recipe(rf"\bcells{SUBSCRIPT}", is_used_by_helpers=True),
}

MAP_TEMPLATE = """__device__ inline unsigned index_{name}(unsigned i) {{ return {index}; }}
template <class T> __device__ inline T &map_{name}(void *base, T &element) {{
  char *start = (char *)base;
  unsigned offset = (char *)&element - start;
  return *(T *)(start + index_{name}(offset / {unit}) * {unit} + offset % {unit});
}}"""


def apply_suggestions(example: Example, findings: list[Finding], directory: Path) -> Example:
    """Writes the changed source into `directory`."""
    recipe = RECIPES.get(example.name, Recipe())
    lines = example.path.read_text().split("\n")
    findings = [finding for finding in findings if finding["suggestion"]]
    edits = [edit for finding in findings for edit in finding["suggestion"]["edits"]]
    for edit in sorted(edits, key=lambda edit: -edit["location"]["column"]):
        index, start = edit["location"]["line"] - 1, edit["location"]["column"] - 1
        rest = lines[index][start:]
        if not rest.startswith(edit["old_text"]):
            raise ValueError(f"{example.path}:{index + 1} does not have `{edit['old_text']}`")
        lines[index] = lines[index][:start] + edit["new_text"] + rest[len(edit["old_text"]) :]

    definitions: list[str] = []
    dynamic_bytes = example.dynamic_shared_bytes
    for finding in findings[:1] if recipe.member else findings:
        suggestion = finding["suggestion"]
        if suggestion["edits"]:
            continue
        if suggestion["change"]["kind"] == "dimension":
            _change_strides(lines, finding)
        else:
            definitions.append(_map_accesses(lines, finding, recipe))
        if finding["bytes"] is None:
            dynamic_bytes += suggestion["extra_bytes"]
        elif suggestion["extra_bytes"]:
            _enlarge_array(lines, finding, recipe)
    if definitions and recipe.is_used_by_helpers:
        declaration = findings[0]["location"]["line"] - 1
        first_function = next(
            i for i, line in enumerate(lines) if re.match("template|__device__|struct", line)
        )
        lines.insert(first_function, lines.pop(declaration))
    last_include = max(i for i, line in enumerate(lines) if line.startswith("#include"))
    lines[last_include + 1 : last_include + 1] = definitions
    path = directory / example.path.name
    path.write_text("\n".join(lines))
    return dataclasses.replace(example, path=path, dynamic_shared_bytes=dynamic_bytes)


def _change_strides(lines: list[str], finding: Finding) -> None:
    pattern = rf"(_matrix_sync\(.*&{finding['array']}\[.*\], )\w+"
    stride = finding["suggestion"]["change"]["new_length"]
    lines[:] = [re.sub(pattern, rf"\g<1>{stride}", line) for line in lines]


def _map_accesses(lines: list[str], finding: Finding, recipe: Recipe) -> str:
    """Passes every access through the suggested index function, and returns its definition."""
    name, change = recipe.member or finding["array"], finding["suggestion"]["change"]
    if change["kind"] == "element":
        unit, index = 1, f"i + i / {change['bytes']} * {change['new_bytes'] - change['bytes']}"
    else:
        unit, index = change["element_bytes"], change["index"]
    dimension_count = max(len(re.findall(SUBSCRIPT, finding["declaration"])), 1)
    by_name = rf"\b{name}(?:{SUBSCRIPT}){{{dimension_count}}}"
    by_pointer = recipe.accesses.replace("POINTER", name.removeprefix("all_"))

    def replace(match: re.Match[str]) -> str:
        if dimension_count == 1 and change["kind"] != "element" and re.fullmatch(by_name, match[0]):
            return f"{name}[index_{name}({match[0][len(name) + 1 : -1]})]"
        return f"map_{name}({name}, {match[0]})"

    pattern = "|".join(filter(None, [by_name, by_pointer]))
    for number, line in enumerate(lines):
        is_declaration = "__shared__" in line or "alignas" in line
        if not is_declaration and number + 1 != change.get("fill_line"):
            lines[number] = re.sub(pattern, replace, line)
    return MAP_TEMPLATE.format(name=name, unit=unit, index=index)


def _enlarge_array(lines: list[str], finding: Finding, recipe: Recipe) -> None:
    suggestion, change = finding["suggestion"], finding["suggestion"]["change"]
    if suggestion["declaration"]:
        old, new = (
            text[text.index(f"{finding['array']}[") :]
            for text in (finding["declaration"], suggestion["declaration"])
        )
    elif recipe.length:
        unit = change.get("bytes") or change["element_bytes"]
        old, new = recipe.length, f"{recipe.length} + {suggestion['extra_bytes'] // unit}"
    else:
        raise ValueError(f"no recipe enlarges `{finding['declaration']}`")
    number = next(number for number, line in enumerate(lines) if old in line)
    lines[number] = lines[number].replace(old, new, 1)


def verify_suggestions(
    example: Example, device: str, findings: list[Finding], before: Result, directory: Path
) -> list[str]:
    """Runs the changed source. Returns how it falls short of equal results and of each promise."""
    after = run_as_written(apply_suggestions(example, findings, directory), device)
    problems = differences(before, after)
    for finding in filter(lambda finding: finding["suggestion"], findings):
        name, suggestion = finding["array"], finding["suggestion"]
        [cycles] = [
            cycles
            for symbol, cycles in after.arrays.items()
            if re.search(rf"(^|\d){name}(_\d+)?$", symbol)
        ]
        if (factor := cycles.cycles / cycles.ideal) > suggestion["factor"] * (1 + TOLERANCE):
            problems.append(f"{name} has a factor of {factor:.2f}, not {suggestion['factor']}")
    return problems
