"""Imports run one way. Those within functions, or only for type checking, count too."""

import ast
from pathlib import Path

import cloudpickle
import networkx as nx

import bayesirl

ROOT = Path(bayesirl.__file__).parent
# A part may import only those of earlier lines.
LAYERS = [
    "errors progress cache",
    "workers",
    "compiling forking kernels cluster",
    "data",
    "planning envs inference",
    "models",
    "inference.paper decisions",
    "report",
    "runs",
    "fitting rl",
    "asking",
    "experiments",
    "cli",
]


def import_graph(root):
    files = {
        ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): file
        for file in root.rglob("*.py")
    }
    graph = nx.DiGraph()
    for module, file in files.items():
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import"
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            for name in names:
                inner = name.removeprefix("bayesirl.")
                found = inner if inner in files else inner.rpartition(".")[0]
                if name.startswith("bayesirl.") and found in files:
                    graph.add_edge(module, found)
    return graph


def upward_imports(graph):
    level = {part: i for i, line in enumerate(LAYERS) for part in line.split()} | {"__main__": 99}

    def part_of(module):
        return max((part for part in level if f"{module}.".startswith(f"{part}.")), key=len)

    pairs = ((part_of(a), part_of(b), a, b) for a, b in graph.edges)
    return [(a, b) for one, other, a, b in pairs if one != other and level[one] <= level[other]]


def test_there_is_no_cycle_and_no_import_from_above():
    graph = import_graph(ROOT)
    assert len(graph) > 100
    assert not list(nx.simple_cycles(graph))
    assert not upward_imports(graph)


def test_a_cycle_behind_a_lazy_import_is_found(tmp_path):
    (tmp_path / "data.py").write_text("def late():\n    from bayesirl.runs import load\n")
    (tmp_path / "runs.py").write_text("import bayesirl.data\n")
    graph = import_graph(tmp_path)
    assert list(nx.simple_cycles(graph)) and upward_imports(graph) == [("data", "runs")]


def test_inference_knows_no_site_name():
    sites = {"actions", "ranks", "beta", "weight", "threshold", "cost", "reward", "alpha", "gamma"}
    for file in (ROOT / "inference").glob("*.py"):
        nodes = ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        assert not sites & {node.value for node in nodes if isinstance(node, ast.Constant)}, file


def test_a_model_that_names_our_packages_can_be_sent_to_a_worker():
    """lazy_loader makes a package unpicklable if it exports a name that a file in it has too."""
    packages = [bayesirl, bayesirl.models, bayesirl.inference, bayesirl.envs]
    assert cloudpickle.loads(cloudpickle.dumps(packages)) == packages
