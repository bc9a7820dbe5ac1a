"""The package's modules form no import cycle."""

import ast
import graphlib
import importlib.util
from pathlib import Path

import pytest

import kerngraph as kg


def import_graph(folder):
    """Each module's imports, including those inside functions and those only for type checkers."""
    files = {
        ".".join(file.relative_to(folder.parent).with_suffix("").parts): file
        for file in folder.rglob("*.py")
    }
    modules = {name.removesuffix(".__init__") for name in files}
    graph = {}
    for name, file in files.items():
        imported = graph.setdefault(name.removesuffix(".__init__"), set())
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                base = importlib.util.resolve_name(relative, name.rpartition(".")[0])
                members = [f"{base}.{alias.name}" for alias in node.names]
                imported.update(member if member in modules else base for member in members)
        imported &= modules
    return graph


def test_the_package_has_no_import_cycle():
    graph = import_graph(Path(kg.__file__).parent)
    assert "kerngraph._views" in graph["kerngraph._graph"]
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(
    "hidden", ["def f():\n    from . import a", "if TYPE_CHECKING:\n    from .a import A"]
)
def test_a_hidden_cycle_is_found(tmp_path, hidden):
    folder = tmp_path / "package"
    folder.mkdir()
    (folder / "a.py").write_text("import package.b")
    (folder / "b.py").write_text(hidden)
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(import_graph(folder)).prepare()
