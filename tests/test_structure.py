"""The rules of docs/contributing.md that a program can check."""

import ast
import inspect
import re
import sys
from pathlib import Path

import pytest
from oracle import low_rank

import livepca
from livepca import AutoAssociator

SOURCE = Path(livepca.__path__[0])
MODULES = sorted(SOURCE.rglob("*.py"))
LAYERS = [
    {"_types", "_errors", "_extras", "_progress"},
    {"_linalg"},
    {"_stores"},
    {"_missing"},
    {"_tables"},
    {"_dask"},
    {"_model"},
    {"_uses", "_monitor"},
    {"_file"},
    {"_report"},
    {"_estimators", "_cli", "plot"},
    {"__init__", "__main__"},
]


def layer(name):
    return next((level for level, names in enumerate(LAYERS) if name in names), len(LAYERS))


def package_of(path):
    return Path(path).relative_to(SOURCE).parts[0].removesuffix(".py")


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


def test_imports_point_down():
    for path in MODULES:
        own = package_of(path)
        assert layer(own) < len(LAYERS), f"{own} is in no layer"
        for library, name, *_ in imports(path) if path.name != "demo.py" else ():
            assert library != "livepca" or name == own or layer(name) < layer(own), (path, name)
            assert library != "sklearn" or own == "_estimators", path


def test_stores_are_told_apart_only_by_files_and_merges():
    stores = "ThinSVD|Scatter|Window|IncompleteStore|DistributedStore"
    for path in MODULES:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.FunctionDef) and "merge" not in node.name:
                asks = re.search(rf"isinstance\(.*\b({stores})\b", ast.unparse(node))
                assert not asks or package_of(path) == "_file", (path, node.name)


def test_nothing_edits_an_objects_dict():
    for path in MODULES:
        assert not re.search(r"__dict__|vars\(\w+\)(?!\.get\()", path.read_text("utf-8")), path


def functions_run(call):
    seen = set()

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(str(SOURCE)):
            seen.add((package_of(frame.f_code.co_filename), frame.f_code))

    sys.setprofile(note)
    try:
        call()
    finally:
        sys.setprofile(None)
    return seen


@pytest.mark.parametrize("options", [{}, {"window": 50}, {"halflife": 20, "standardize": True}])
def test_a_complete_table_never_enters_the_code_for_unknown_cells(rng, estimator, options):
    X = low_rank(rng, 60, 9, 2, 0.3)

    def life():
        model = estimator(2, **options).fit(X[:40]).partial_fit(X[40:]).remove_features(8)
        if estimator is AutoAssociator:
            model.add_features(X[-model.n_samples_seen_ :, 8]).remove_samples(0).remove_features(8)
        model.transform(X[:, :8])

    assert "_missing" not in {package for package, _ in functions_run(life)}


def test_adding_a_feature_stays_easy_to_follow(rng):
    X = low_rank(rng, 200, 32, 5, 0.3)
    model = AutoAssociator(5).fit(X[:, :30]).add_features(X[:, 30:31])
    assert len(functions_run(lambda: model.add_features(X[:, 31:]))) <= 70


@pytest.mark.parametrize("name", ["AutoAssociator", "IncrementalPCA", "Monitor", "Network"])
def test_public_methods_have_signatures(name):
    """`signature` evaluates annotations, and so fails on a name imported only for type checks."""
    methods = inspect.getmembers(getattr(livepca, name), inspect.isfunction)
    assert [inspect.signature(method) for _, method in methods]
