"""The layers keep to themselves, and the documented examples run."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

import jaxproc
from jaxproc import fm, graphgru, hawkes, plots, tables
from jaxproc._core.xla import code_space

ROOT = Path(__file__).parents[1]
HEAVY = {"flax", "sklearn", "matplotlib", "duckdb", "narwhals", "optax", "jaxproc.reference"}


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=ROOT).stdout


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("hawkes", HEAVY | {"jaxproc.fm", "jaxproc.graphgru"}),
        ("fm", HEAVY | {"jaxproc.hawkes", "jaxproc.graphgru"}),
        ("graphgru", HEAVY | {"jaxproc.hawkes", "jaxproc.fm"}),
        ("reference", {"jax", "jaxproc._core"}),
        ("cli", {"jax", "numpy"}),
    ],
)
def test_an_import_brings_only_what_it_needs(module, unwanted):
    assert not unwanted & set(run(f"import sys, jaxproc.{module}; print(*sys.modules)").split())


def test_importing_changes_no_jax_setting():
    changed = run(
        "import jax; before = dict(jax.config.values); import jaxproc.hawkes, jaxproc.fm, jaxproc.graphgru\n"
        "print([name for name, value in before.items() if jax.config.values[name] != value])"
    )
    assert changed.strip() == "[]"


def test_compiled_code_is_let_go_only_near_the_limit_on_memory_maps(tmp_path, monkeypatch):
    cleared = []
    monkeypatch.setattr("jax.clear_caches", lambda: cleared.append(True))
    for name, content in {"_MAPS": "map\n" * 900, "_LIMIT": ""}.items():
        (tmp_path / name).write_text(content)
        monkeypatch.setattr(code_space, name, tmp_path / name)
    for limit, expected in [("2000", []), ("1000", [True])]:
        (tmp_path / "_LIMIT").write_text(limit)
        monkeypatch.setattr(code_space, "_last_look", -10)
        code_space.make_room_for_code()
        assert cleared == expected


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if python_blocks(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_examples_run(page):
    exec(compile("\n".join(python_blocks(page)), page.name, "exec"), {"__name__": "example"})


@pytest.mark.parametrize("notebook", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda notebook: notebook.name)
def test_the_notebooks_run(notebook):
    cells = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    assert any(cell.get("outputs") for cell in cells), "a notebook is stored with its output"
    pyplot.switch_backend("agg")
    exec(compile(code.replace("SMALL = False", "SMALL = True"), notebook.name, "exec"), {"__name__": "example"})
    pyplot.close("all")


def test_the_api_page_names_everything():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs/api.md").read_text(encoding="utf-8")))
    assert {name for module in (jaxproc, hawkes, fm, graphgru, plots, tables) for name in module.__all__} <= named
