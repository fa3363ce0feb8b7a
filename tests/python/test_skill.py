"""The skill for coding agents: its format, and each of its commands."""

import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

import ridgeline
from device import ON_GPU

ROOT = Path(__file__).parents[2]
SKILL = ROOT / "skills/design-kernel/SKILL.md"
PROGRAMS = Path(ridgeline.__file__).parents[2] / "bin"


def test_it_has_the_format_of_a_skill():
    text = SKILL.read_text()
    header = yaml.safe_load(text.split("---\n")[1])
    assert header["name"] == SKILL.parent.name
    assert 0 < len(header["description"]) <= 1024
    assert len(text.splitlines()) < 150


def test_it_names_every_remedy():
    remedies = re.findall(r"^## (.+)", (ROOT / "docs/remedies.md").read_text(), re.MULTILINE)
    assert remedies
    assert [name for name in remedies if f"`{name}`" not in SKILL.read_text()] == []


def test_every_command_runs(tmp_path):
    commands = "".join(re.findall(r"```sh\n(.*?)```", SKILL.read_text(), re.DOTALL)).splitlines()
    variables = os.environ | {"PATH": f"{PROGRAMS}:{os.environ['PATH']}", "RIDGELINE_CACHE": str(tmp_path / "cache")}
    variables["RIDGELINE_PYTHON"] = sys.executable
    for command in commands:
        line = command if ON_GPU else f"emulate {command}"
        result = subprocess.run(line, shell=True, cwd=tmp_path, env=variables, capture_output=True, check=False)
        assert result.returncode == 0, (command, result.stdout, result.stderr)
        if command == "ridgeline new mine" and not ON_GPU:
            spec = tmp_path / "mine.toml"
            spec.write_text(spec.read_text().replace("4_194_304", "600"))
    assert (tmp_path / "kernel-log.md").read_text().count("\n## ") == 3
    assert "Why the winner won" in (tmp_path / "tune.html").read_text()
