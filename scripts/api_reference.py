#!/usr/bin/env python3
"""Writes docs/api.md from the Python docstrings and the public C++ headers. It only reads text, so needs no build."""

import ast
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = ROOT / "python" / "ridgeline"
PAGE = ROOT / "docs" / "api.md"
INTRODUCTION = """# API reference

`scripts/api_reference.py` writes this page from the docstrings and the headers, so edit those and run it. The guides
for [PyTorch](python.md), [C++](cpp.md), [sparse attention](sparse.md), [prefill](prefill.md),
[the indexer](indexer.md), [GEMM](gemm.md), [experts](experts.md) and [layers](layers.md) have examples."""
TABLE_HEADS = {"Args": "| argument | meaning |", "Raises": "| raises | when |"}

Definition = ast.FunctionDef | ast.ClassDef


@dataclass(frozen=True)
class Section:
    title: str
    summary: str
    entries: dict[str, str]


def fenced(language: str, code: str) -> str:
    return f"```{language}\n{code.strip()}\n```"


def markdown_of(docstring: str) -> str:
    """Google's sections become tables, or a paragraph if they have no entries."""

    def section(match: re.Match[str]) -> str:
        title, body = match[1], textwrap.dedent(match[2]).strip()
        if title not in TABLE_HEADS:
            return f"**{title}:** {body}\n"
        entries = (" ".join(entry.replace("|", r"\|").split()).split(": ", 1) for entry in re.split(r"\n(?=\S)", body))
        rows = "".join(f"| `{name}` | {text} |\n" for name, text in entries)
        return f"{TABLE_HEADS[title]}\n| --- | --- |\n{rows}"

    return re.sub(r"^(\w+):\n((?:    .*\n?)+)", section, docstring, flags=re.MULTILINE).strip()


def find(file: Path, name: str) -> tuple[Path, Definition] | None:
    """Follows imports within the package. Of overloads it takes the last, which has the docstring."""
    tree = ast.parse(file.read_text())
    for node in reversed(tree.body):
        if isinstance(node, Definition) and node.name == name:
            return file, node
    for each in ast.walk(tree):
        if isinstance(each, ast.ImportFrom) and each.level and each.module and name in (a.name for a in each.names):
            return find(file.parents[each.level - 1] / f"{each.module}.py", name)
    return None


def declaration(lines: list[str], node: Definition) -> str:
    """The source of a signature; for a class, also of its public members and their docstrings."""
    head = "\n".join(lines[node.lineno - 1 : node.body[0].lineno - 1]).rstrip()
    if isinstance(node, ast.FunctionDef):
        head = re.sub(r"  # .*", "", head)
        return "".join(f"{lines[each.lineno - 1]}\n" for each in node.decorator_list) + head
    members = [head]
    for member in node.body[bool(ast.get_docstring(node)) :]:
        if isinstance(member, ast.FunctionDef):
            if member.name == "__init__":
                members.append(declaration(lines, member).removesuffix(":"))
            elif not member.name.startswith("_") and (docstring := ast.get_docstring(member)):
                members.append(f'{declaration(lines, member)}\n        """{docstring}"""')
        elif not lines[member.lineno - 1].lstrip().startswith("_"):
            members += lines[member.lineno - 1 : member.end_lineno]
    return "\n".join(members)


def python_entries(module: Path, names: list[str], described: dict[tuple[Path, str], str]) -> Iterator[tuple[str, str]]:
    """Each name, and then the classes that their declarations mention."""
    pending = [find(module, name) for name in names]
    for found in pending:
        if found is None:
            raise LookupError(f"{module} exports a name that is no function or class of the package.")
        file, node = found
        if (file, node.name) in described:
            if node.name in names and described[file, node.name] != title_of(module):
                yield node.name, f"The same as in `{described[file, node.name]}`."
            continue
        described[file, node.name] = title_of(module)
        code = declaration(file.read_text().splitlines(), node).removesuffix(":")
        yield node.name, f"{fenced('python', code)}\n\n{markdown_of(ast.get_docstring(node) or '')}".strip()
        pending += filter(None, (find(file, word) for word in dict.fromkeys(re.findall(r"\b[A-Z]\w+", code))))


def title_of(module: Path) -> str:
    return ".".join(module.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


def python_sections() -> Iterator[Section]:
    described: dict[tuple[Path, str], str] = {}
    for module in [PACKAGE / "__init__.py", PACKAGE / "layers" / "__init__.py", *sorted(PACKAGE.glob("[a-z]*.py"))]:
        tree = ast.parse(module.read_text())
        for node in tree.body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                entries = dict(python_entries(module, ast.literal_eval(node.value), described))
                yield Section(title_of(module), markdown_of(ast.get_docstring(tree) or ""), entries)


def comment_text(comment: str) -> str:
    """Indented lines are tables or examples, and keep their columns."""
    text = re.sub(r"^///? ?", "", comment, flags=re.MULTILINE)
    return re.sub(
        r"(?:^  .*\n)+", lambda match: f"```\n{textwrap.dedent(match[0])}```\n", text, flags=re.MULTILINE
    ).strip()


def cpp_section(header: Path) -> Section:
    """It relies on clang-format: a declaration starts in the first column, and a blank line parts it from the last."""
    opening, _, rest = header.read_text().partition("#pragma once")
    body = rest.partition("namespace ridgeline {")[2].rpartition("}  // namespace ridgeline")[0]
    entries: dict[str, str] = {}
    for block in re.split(r"\n\n(?=\S)", body.strip()):
        comment = "".join(re.findall(r"\A(?:///.*\n)*", block))
        code = re.sub(r"\n+ private:.*\n};", "\n};", block.removeprefix(comment), flags=re.DOTALL)
        names = re.search(r"^(?:struct|class|enum class|using) (\w+)|(\w+)(?:\(| =)", code, flags=re.MULTILINE)
        if names is None:
            raise LookupError(f"{header} has a declaration without a name: {code}")
        name = names[1] or names[2]
        entries[name] = "\n\n".join(filter(None, (entries.get(name), fenced("cpp", code), comment_text(comment))))
    return Section(f"<ridgeline/{header.name}>", comment_text(opening), entries)


def page() -> str:
    sections = [*python_sections(), *map(cpp_section, sorted((ROOT / "include" / "ridgeline").glob("*.hpp")))]
    contents = ["| module or header | has |", "| --- | --- |"]
    parts = []
    for section in sections:
        anchor = re.sub(r"\W", "", section.title)
        contents.append(f"| [`{section.title}`](#{anchor}) | {', '.join(f'`{name}`' for name in section.entries)} |")
        parts += [f"## `{section.title}`", section.summary]
        parts += (f"### `{name}`\n\n{text}" for name, text in section.entries.items())
    return "\n\n".join([INTRODUCTION, "\n".join(contents), *parts]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
