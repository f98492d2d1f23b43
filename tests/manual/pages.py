"""Finds the manual's code blocks, and runs them as a reader would.

A comment on the line above a block changes who runs it: `<!-- needs a GPU -->` leaves it to a GPU
run, and `<!-- tested in tests/x/test_y.py -->` to a test that makes the files it needs.
"""

import doctest
import os
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *(str(page.relative_to(ROOT)) for page in sorted(ROOT.glob("docs/*.md")))]
NEEDS_A_GPU = "needs a GPU"

_BLOCK = re.compile(r"^(?: *<!-- ([^\n]*) -->\n+)?( *)```(\w*)\n(.*?)^\2```$", re.M | re.S)


@dataclass
class Block:
    page: str
    line: int
    note: str
    language: str
    text: str

    @property
    def tested_in(self):
        return self.note.removeprefix("tested in ") if self.note.startswith("tested in ") else None

    def run(self, names=None, folder=None, **settings):
        """Python runs in `names`. A shell runs in `folder`, with `settings` in its environment."""
        if self.language == "python":
            exec(compile("\n" * self.line + self.text, self.page, "exec"), names)
        elif self.language == "pycon":
            parser = doctest.DocTestParser()
            run_doctest(
                parser.get_doctest(self.text, names, self.page, self.page, self.line), names
            )
        elif self.language == "sh":
            done = shell(self.text, folder, **settings)
            assert done.returncode == 0, f"{self.page}:{self.line}\n{done.stdout}"
            return done.stdout
        elif self.language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", self.text, re.M):
                assert_shows(shell(command, folder, **settings).stdout, shown)
        else:
            assert self.language == "text", f"{self.page}:{self.line}: no test runs this block"
        return None


def blocks_of(page):
    text = (ROOT / page).read_text()
    blocks = [
        Block(page, text.count("\n", 0, m.start(4)), m[1] or "", m[3], textwrap.dedent(m[4]))
        for m in _BLOCK.finditer(text)
    ]
    assert 2 * len(blocks) == len(re.findall("^ *```", text, re.M)), f"{page} has an odd fence"
    return blocks


def block_with(page, words):
    (block,) = (block for block in blocks_of(page) if words in block.text)
    return block


def run_doctest(test, names=None):
    runner, report = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS), []
    runner.run(test, out=report.append, clear_globs=False)
    assert runner.tries, "there is no example"
    assert not runner.failures, "".join(report)
    if names is not None:
        names.update(test.globs)


def assert_shows(output, shown):
    """In what a page shows, `...` stands for any text, and lines may break elsewhere."""
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(shown, output, flags), output


def shell(script, folder, **settings):
    """Runs in bash, with this Python's environment active, until a command fails."""
    paths = [
        str(Path(path).resolve()) for path in os.environ.get("PYTHONPATH", "").split(":") if path
    ]
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": ":".join(paths),
        **settings,
    }
    # The tests may be run on a checkout that was never installed, and so has no `upsweep` command.
    script = f'upsweep() {{ "{sys.executable}" -m upsweep "$@"; }}\n{script}'
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, **options)
