import subprocess
import sys

import pytest


@pytest.fixture
def python(pytestconfig):
    """Runs a new interpreter in the repository's root, and returns what it printed."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, *map(str, arguments)]
        options = {"cwd": pytestconfig.rootpath, "capture_output": True, "text": True, **options}
        done = subprocess.run(command, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr if status else done.stdout

    return run
