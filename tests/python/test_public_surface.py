"""Public names are kept for good, so none may appear, change or go unnoticed."""

import public_surface

_REMEDY = "if the change is meant, run: python tests/python/support/public_surface.py"


def test_the_surface_is_the_listed_one():
    listed, found = set(public_surface.LIST.read_text().splitlines()), set(public_surface.surface())
    changes = [f"- {line}" for line in listed - found] + [f"+ {line}" for line in found - listed]
    assert not changes, "\n".join([_REMEDY, *sorted(changes, key=lambda line: line[2:])])
