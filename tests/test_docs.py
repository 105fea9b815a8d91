"""Run each documentation page's code samples in order, and compare their output with what the page shows.

docs/contributing.md describes how a sample declares its expected output.
"""

import ast
import doctest
import io
import re
import runpy
import shlex
import shutil
import sys
from contextlib import redirect_stdout
from itertools import takewhile
from typing import NamedTuple

import pytest
from synthetic_data import ROOT

from hybridtc import TextClassifier
from hybridtc.data.corpus import Corpus
from hybridtc.embeddings.sources import ENGLISH_TEACHER, ENGLISH_VECTORS
from hybridtc.training import recipe

_SAMPLE_PATTERN = re.compile(
    r"""
    (?P<skip_marker><!--\ not\ run:\ [^\n]+\ -->\n)?
    ^```(?P<language>sh|python)\n(?P<code>.*?)^```\n
    (?:\n```text\n(?P<output>.*?)^```)?
    """,
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)


class Sample(NamedTuple):
    language: str
    code: str
    expected_output: str | None  # the `text` block that follows the code, if any


def parse_samples(markdown):
    """Return the runnable samples. One that is included from a file with `--8<--` is tested with that file."""
    return [
        Sample(match["language"], match["code"], match["output"])
        for match in _SAMPLE_PATTERN.finditer(markdown)
        if not match["skip_marker"] and "--8<--" not in match["code"]
    ]


def read_samples(page):
    return parse_samples(page.read_text(encoding="utf-8"))


def assert_output_matches(actual, expected, code):
    is_match = doctest.OutputChecker().check_output(expected, actual, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert is_match, f"Sample:\n{code}\nExpected output:\n{expected}\nActual output:\n{actual}"


def run_python_sample(code, filename, namespace):
    """Return the standard output of `code`, checking each statement against the comment lines directly below it."""
    lines = code.splitlines(keepends=True)
    outputs = []
    for statement in ast.parse(code, filename).body:
        comments = takewhile(lambda line: line.startswith("#"), lines[statement.end_lineno :])
        expected = "".join(comment.removeprefix("#") for comment in comments)
        # The "single" mode prints the value of an expression, as the REPL does.
        tree, mode = (ast.Interactive([statement]), "single") if expected else (ast.Module([statement]), "exec")
        with redirect_stdout(io.StringIO()) as stdout:
            exec(compile(tree, filename, mode), namespace)
        if expected:
            assert_output_matches(stdout.getvalue(), expected, ast.unparse(statement))
        outputs.append(stdout.getvalue())
    return "".join(outputs)


def run_shell_sample(code, cli, monkeypatch):
    """Return the standard output of the commands in `code`, which run in this process."""
    outputs = []
    for line in code.splitlines():
        program, *arguments = shlex.split(line, comments=True)
        assert program in ("hybridtc", "python")
        if program == "hybridtc":
            outputs.append(cli(*arguments).stdout)
        else:
            monkeypatch.setattr(sys, "argv", arguments)
            with redirect_stdout(io.StringIO()) as stdout:
                runpy.run_path(arguments[0], run_name="__main__")
            outputs.append(stdout.getvalue())
    return "".join(outputs)


PAGES = [page for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))] if read_samples(page)]


@pytest.fixture(scope="module")
def ticket_classifier():
    corpus = Corpus.read(str(ROOT / "examples/tickets/train.csv"))
    return TextClassifier(vectors="none", epochs=5).fit(corpus.texts, corpus.labels)


@pytest.fixture
def working_directory(cli, publish_defaults, ticket_classifier):
    """Provide what the pages assume: examples/, the default sources on the mock Hub, and a model in out/tickets."""
    shutil.copytree(ROOT / "examples", "examples")
    publish_defaults(*ENGLISH_VECTORS, ENGLISH_TEACHER)
    ticket_classifier.save_pretrained("out/tickets")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_samples_run_and_produce_documented_output(page, cli, working_directory, monkeypatch):
    if page.stem != "tutorial":  # the other pages skip cross-validation, which would triple their time
        derive_settings = recipe._derive_hyperparameters
        monkeypatch.setattr(recipe, "_derive_hyperparameters", lambda *values: derive_settings(*values) | {"folds": 1})
    namespace = {"__name__": "__main__"}
    for sample in read_samples(page):
        if sample.language == "python":
            output = run_python_sample(sample.code, page, namespace)
        else:
            output = run_shell_sample(sample.code, cli, monkeypatch)
        if sample.expected_output is not None:
            assert_output_matches(output, sample.expected_output, sample.code)


def test_parser_attaches_output_block_and_skips_marked_samples():
    markdown = "```sh\na\n```\n\n```text\nb\n```\n\n<!-- not run: reason -->\n```sh\nc\n```\n\n```python\nd\n```\n"
    assert parse_samples(markdown) == [Sample("sh", "a\n", "b\n"), Sample("python", "d\n", None)]


@pytest.mark.parametrize("statement", ["['billing', 0.97]", "print(['billing', 0.97])"])
def test_output_comment_is_compared_with_actual_output(statement):
    run_python_sample(f"{statement}  # not an output\n# ['billing', ...]\n", "sample", {})
    with pytest.raises(AssertionError, match="Expected output"):
        run_python_sample(f"{statement}\n# ['shipping', ...]\n", "sample", {})
