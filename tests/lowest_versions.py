"""Prints pip constraints that pin each dependency to the lower bound in pyproject.toml."""

from pathlib import Path

import tomllib
from packaging.requirements import Requirement

pyproject = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
project = pyproject["project"]
groups = [project["dependencies"], *project["optional-dependencies"].values()]
for group in (*groups, pyproject["build-system"]["requires"]):
    for wanted in map(Requirement, group):
        if wanted.name != project["name"]:
            (lowest,) = (each.version for each in wanted.specifier if each.operator == ">=")
            print(f"{wanted.name}=={lowest}" + (f"; {wanted.marker}" if wanted.marker else ""))
