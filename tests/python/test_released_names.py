"""The names that the release's docs show. test_conformance.py pins the operators, and released_test.cpp the files."""

import inspect
import json
import re
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest

ROOT = Path(__file__).parents[2]
NAMES = json.loads((ROOT / "tests/released/9c05108/names.json").read_text())


def command(line):
    words = [sys.executable, "-m", "ridgeline", *line.split()]
    return subprocess.run(words, capture_output=True, text=True, check=True, cwd=ROOT).stdout


def key_paths(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, prefix)}
    items = value.items() if isinstance(value, dict) else ()
    return {path for key, item in items for path in (prefix + key, *key_paths(item, f"{prefix}{key}."))}


@pytest.mark.parametrize(("name", "pinned"), NAMES["python"].items(), ids=list(NAMES["python"]))
def test_python_parameters(name, pinned):
    positional, _, keywords = (part.split() for part in pinned.partition("*"))
    parameters = inspect.signature(resolve_name(name)).parameters
    assert [each.name for each in parameters.values() if each.kind < each.KEYWORD_ONLY][: len(positional)] == positional
    assert set(keywords) <= set(parameters)


@pytest.mark.parametrize("name", NAMES["flags"])
def test_flags(name):
    assert set(NAMES["flags"][name].split()) <= set(re.findall(r"--[\w-]+", command(f"{name} --help")))


@pytest.mark.parametrize("line", NAMES["json"])
def test_json_keys(line):
    assert set(NAMES["json"][line].split()) <= key_paths(json.loads(command(f"{line} --json")))


@pytest.mark.parametrize("header", NAMES["headers"])
def test_headers(header):
    lines = [f"#include <ridgeline/{header}>"]
    for name, members in NAMES["headers"][header].items():
        lines.append(f"using ridgeline::{name};")
        if members:  # The order of designators must be that of the members.
            lines.append(f"auto a_{name} = {name}{{{', '.join(f'.{each} = {{}}' for each in members.split())}}};")
    compile_it = ["c++", "-std=c++20", "-fsyntax-only", f"-I{ROOT / 'include'}", "-xc++", "-"]
    subprocess.run(compile_it, input="\n".join(lines), text=True, check=True)
