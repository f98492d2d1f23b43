"""Prints the lowest version that we declare of each dependency, as arguments for pip."""

import re
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    print(*(re.sub(r">=([\d.]+).*", r"==\1", needed) for needed in project["dependencies"]))
