"""Imports run one way, among files and among folders. What only old callers use stands aside, in `released`."""

import ast
from graphlib import TopologicalSorter

from conftest import ROOT

TOPS = ("demur", "eval", "optimize", "programs", "signatures")


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(parts if parts[0] == "demur" else ("demur", *parts))


FILES = {
    module_name(path): path
    for top in TOPS
    for path in (ROOT / top).rglob("*.py")
    if path.name != "__init__.py" and "released" not in path.parts and path.resolve() == path
}


def imported_by(path):
    """Anywhere in the file, but for what only a type checker or a script's start imports."""
    tree = ast.parse(path.read_bytes())
    tree.body = [node for node in tree.body if not isinstance(node, ast.If)]
    froms = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    return {
        name for node in froms for name in (node.module, *(f"{node.module}.{one.name}" for one in node.names))
    } & set(FILES)


GRAPH = {name: imported_by(path) for name, path in FILES.items()}


def test_no_files_import_one_another():
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(FILES) > 150


def test_the_models_files_import_one_way_even_for_their_types():
    files = {name: path for name, path in FILES.items() if name.startswith("demur.models.")}
    nodes = {name: ast.walk(ast.parse(path.read_bytes())) for name, path in files.items()}
    graph = {name: {getattr(node, "module", "") for node in its} & set(files) for name, its in nodes.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(files) > 15


def test_nothing_reaches_into_dspys_private_folder():
    assert not [name for name, path in FILES.items() if "dspy._vendor" in path.read_text(encoding="utf-8")]


def test_no_parts_of_the_compiler_import_one_another():
    package = "demur.optimize"

    def part(name):
        return name.removeprefix(f"{package}.").partition(".")[0]

    graph = {}
    for name, imported in GRAPH.items():
        if name.startswith(package):
            graph.setdefault(part(name), set()).update(
                {part(one) for one in imported if one.startswith(package)} - {part(name)}
            )
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph) > 3


def test_the_layers_import_only_those_below_them():
    layers = ["signatures", "programs", "eval", "optimize", "cli"]
    for name, imported in GRAPH.items():
        if (layer := name.split(".")[1]) in layers:
            assert not {one.split(".")[1] for one in imported} & set(layers[layers.index(layer) + 1 :]), name
