"""Usage: python scripts/write-api-reference.py > docs/api.md

Prints the reference of the Python API, from the signatures and docstrings of the names that `mvkubric` exports.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property

import mvkubric
from mvkubric.cluster.asset_import import AssetImportResult
from mvkubric.cluster.asset_prefetch import FetchResult
from mvkubric.cluster.doctor import Check
from mvkubric.cluster.estimate import Estimate
from mvkubric.cluster.run import GenerationResult
from mvkubric.cluster.status import Status
from mvkubric.postprocess.convert.exports.run import ExportResult
from mvkubric.postprocess.convert.scene_import import ImportResult
from mvkubric.postprocess.evaluate.score import Metrics, Score
from mvkubric.postprocess.evaluate.statistics import Statistics
from mvkubric.postprocess.verify.dataset_checks import Fault, VerificationResult
from mvkubric.worker.jobs import SceneResult

HEADER = """\
# Python API

`make docs` generates this page from the docstrings. Every function raises `MvkubricError` for bad input.
"""
RESULT_CLASSES = [
    *(AssetImportResult, Check, Estimate, ExportResult, Fault, FetchResult, GenerationResult, ImportResult),
    *(Metrics, SceneResult, Score, Statistics, Status, VerificationResult),
]
# The other members of these classes serve mvkubric itself, and may change.
TRIAL_MEMBERS = "select metadata views frames cameras images depths tracks evaluation_tracks surface_tracks project"
PUBLIC_MEMBERS = {
    "Trial": [*TRIAL_MEMBERS.split(), "segmentation", "flow", "normals", "objects"],
    "Trials": ["keys", "__getitem__"],
    "Tracks": ["queries"],
    "Samples": ["__getitem__"],
}


def format_docstring(documented: object) -> str:
    """Return a Google-style docstring as Markdown, with each section as a list."""
    text = inspect.getdoc(documented) or ""
    text = re.sub(r"\n {8,}", " ", text)  # Continuation lines.
    text = re.sub(r"^ {4}(\w+):", r"- `\1`:", text, flags=re.MULTILINE)
    text = re.sub(r"^ {4}", "- ", text, flags=re.MULTILINE)
    return re.sub(r"^(Args|Attributes|Returns|Yields|Raises):$", r"\1:\n", text, flags=re.MULTILINE)


def format_signature(function: object) -> str:
    """Return a function's parameters and defaults as they are written, and its return type."""
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    parameters = definition.args
    for parameter in (*parameters.args, *parameters.kwonlyargs):
        parameter.annotation = None
    text = ast.unparse(parameters).removeprefix("self").removeprefix(", ")
    return f"({text}) -> {ast.unparse(definition.returns)}"


def describe_class(documented_class: type) -> Iterator[str]:
    """Yield the paragraphs for a class and its public members."""
    class_name = documented_class.__name__
    yield f"### `{class_name}`"
    yield format_docstring(documented_class)
    for name in PUBLIC_MEMBERS.get(class_name, ()):
        member = inspect.getattr_static(documented_class, name)
        is_property = isinstance(member, property | cached_property)
        yield f"#### `{class_name}.{name}{'' if is_property else format_signature(member)}`"
        yield format_docstring(member)


def list_paragraphs() -> Iterator[str]:
    """Yield the page's paragraphs."""
    exported = [getattr(mvkubric, name) for name in sorted(mvkubric.__all__)]
    yield HEADER.strip()
    yield "## Functions"
    for function in filter(inspect.isfunction, exported):
        yield f"### `{function.__name__}`"
        signature = textwrap.fill(function.__name__ + format_signature(function), 110, subsequent_indent="    ")
        yield f"```text\n{signature}\n```"
        yield format_docstring(function)
    yield "## Classes"
    for exported_class in filter(inspect.isclass, exported):
        yield from describe_class(exported_class)
    yield "## Results"
    for result_class in RESULT_CLASSES:
        yield from describe_class(result_class)


print("\n\n".join(list_paragraphs()))
