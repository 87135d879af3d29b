"""The manual's examples run as written, its links lead somewhere, and its reference agrees with the code."""

import re
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import matplotlib.pyplot as plt
import pytest
from typer.main import get_command

import pushforward as pf
from pushforward import errors
from pushforward.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(
        r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), namespace)
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_files_exist(page):
    targets = re.findall(r"\]\((?!https?:)([\w./-]+)(?:#[\w-]+)?\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), flags=re.MULTILINE)
    return {re.sub(r"[-\s]+", "-", re.sub(r"[^\w\s-]", "", heading).strip().lower()) for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections_exist(page):
    links = re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if link[1] not in anchors(page.parent / (link[0] or page.name))] == []


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def public_names():
    """The entries of the API reference. Those of `nn` and `errors` are rendered from their modules."""
    return set(re.findall(r"^::: (\S+)", read("docs/api.md"), flags=re.MULTILINE))


def test_the_reference_lists_exactly_the_public_names():
    exported = {
        f"{package.__name__}.{name}"
        for package in (pf, pf.methods)
        for name in package.__all__
        if name != "methods" and not hasattr(errors, name)
    }
    for_new_methods = {"pushforward.results.info.Info", "pushforward.results.point.PointDistribution"}
    assert public_names() == exported | for_new_methods | {"pushforward.errors"}
    assert all(resolve_name(name) for name in public_names())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_import_only_public_names(page):
    imports = re.findall(r"^from (pushforward\S*) import (.+)", "".join(examples(page)), flags=re.MULTILINE)
    for module, names in imports:
        for name in names.split(", "):
            assert {module, f"{module}.{name}"} & public_names(), name


def test_the_architecture_lists_the_layers_in_their_order():
    layers = tomllib.loads(read("pyproject.toml"))["tool"]["importlinter"]["contracts"][0]["layers"]
    listed = re.findall(
        r"^\| (`[^|]+`) \|", read("docs/architecture.md").split("\n## ")[1], flags=re.MULTILINE
    )
    assert [re.findall(r"\w+", row) for row in listed] == [re.findall(r"\w+", row) for row in layers[::-1]]


def test_every_option_of_every_command_is_in_the_manual():
    documented = set(re.findall(r"--[a-z-]+", "".join(page.read_text(encoding="utf-8") for page in PAGES)))
    commands = get_command(app).commands.values()
    options = {name for command in commands for p in command.params for name in p.opts if name[:2] == "--"}
    assert "--std" in options
    assert options - documented == set()
