"""The layers of docs/code.md, read from the source: who may import whom."""

import ast
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "jaxproc"
FAMILIES = "hawkes", "fm", "graphgru"
FRONT_ENDS = "tables", "plots", "cli"
ROOMS = "_model", "_solvers", "_simulation", "_data", "_estimators"
LAYERS = ("_core",), ("_migrations",), ("_saving",), FAMILIES, ("tables",), ("plots",), ("cli",), ("__main__",)

FILES = {
    ".".join(("jaxproc", *path.relative_to(PACKAGE).with_suffix("").parts)).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


@cache
def nodes_of(module):
    return list(ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8"))))


def imports_of(module):
    """Of jaxproc's modules, lazily or not. The package itself only holds its version and two lazy exports."""
    found = set()
    for node in nodes_of(module):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            found |= {
                name if name in FILES else node.module for name in (f"{node.module}.{a.name}" for a in node.names)
            }
    return found & FILES.keys() - {"jaxproc"}


def modules_in(package):
    return [module for module in FILES if module.split(".")[1:2] == [package]]


def imports_in(package):
    """Pairs of importer and imported, each as the parts of its name after "jaxproc"."""
    return [
        (module.split(".")[1:], other.split(".")[1:]) for module in modules_in(package) for other in imports_of(module)
    ]


@pytest.mark.parametrize("package", ["reference", *(name for layer in LAYERS for name in layer)])
def test_a_package_imports_only_itself_and_earlier_layers(package):
    depth = next((depth for depth, layer in enumerate(LAYERS) if package in layer), 0)
    allowed = {package, *(name for layer in LAYERS[:depth] for name in layer)}
    assert [pair for pair in imports_in(package) if pair[1][0] not in allowed] == []


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_has_the_common_rooms_and_they_import_only_earlier_ones(family):
    rooms = {module.split(".")[2] for module in modules_in(family) if module.count(".") > 1}
    assert rooms | {"_simulation"} == set(ROOMS)
    inside = [(source, target) for source, target in imports_in(family) if source[1:] and target[0] == family]
    assert [(s, t) for s, t in inside if not t[1:] or ROOMS.index(t[1]) > ROOMS.index(s[1])] == []


@pytest.mark.parametrize("package", ["_core", "_migrations", *FAMILIES, *FRONT_ENDS])
def test_no_import_runs_in_a_circle_or_hides_in_a_function(package):
    TopologicalSorter({module: imports_of(module) for module in modules_in(package)}).prepare()
    for module in modules_in(package):
        imports = [node for node in nodes_of(module) if isinstance(node, ast.Import | ast.ImportFrom)]
        assert [node.lineno for node in imports if node.col_offset] == [], f"{module}: use a lazy import"


@pytest.mark.parametrize("package", FRONT_ENDS)
def test_a_front_end_uses_only_public_names(package):
    """The command line does without the core too."""
    allowed = {package} if package == "cli" else {package, "_core"}
    outside = [(source, target) for source, target in imports_in(package) if target[0] not in allowed]
    assert [(source, target) for source, target in outside if any(part[0] == "_" for part in target)] == []
    private = [
        f"{module}: {ast.unparse(node)}"
        for module in modules_in(package)
        for node in nodes_of(module)
        if isinstance(node, ast.Attribute) and node.attr[0] == "_" and node.attr[:2] != "__"
        if node.attr not in ("_asdict", "_fields", "_replace") and ast.unparse(node.value) not in ("self", "argparse")
    ]
    assert private == []


@pytest.mark.parametrize("family", FAMILIES)
def test_one_module_of_a_family_deals_with_several_processes(family):
    calls = {"several", "require_same", "require_own_parts"}
    found = {
        module
        for module in modules_in(family)
        for node in nodes_of(module)
        if isinstance(node, ast.Attribute) and node.attr in calls
    }
    assert found == {f"jaxproc.{family}._data.processes"}
