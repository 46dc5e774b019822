"""Runs the Python examples of a Markdown page, so that the docs cannot drift from the code.

A page's `python` blocks run in order and share one namespace, as a reader would type them. They may
use `await` at the top level. A block fenced as `python no-run` is left out.
"""

import ast
import asyncio
import inspect
import re
import textwrap
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]

_PYTHON_BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)


def python_examples(page):
    """The source of each example on `page`, which is a path from the repository's root."""
    text = (REPOSITORY / page).read_text(encoding="utf-8")
    # The leading blank lines make a traceback point at the right line of the page.
    return [
        "\n" * text.count("\n", 0, block.start(2)) + textwrap.dedent(block[2])
        for block in _PYTHON_BLOCK.finditer(text)
    ]


def run_examples(page, **names):
    """Runs the examples with `names` already defined, and returns their namespace."""
    examples = python_examples(page)
    assert examples, f"{page} has no Python examples"
    namespace = {"__name__": "__main__", **names}
    with asyncio.Runner() as runner:
        for source in examples:
            code = compile(source, REPOSITORY / page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if inspect.iscoroutine(result := eval(code, namespace)):
                runner.run(result)
    return namespace
