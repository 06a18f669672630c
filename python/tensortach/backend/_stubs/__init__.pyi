"""The types of the extension's submodules."""
