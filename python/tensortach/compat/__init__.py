"""The interfaces of four other benchmark tools, each in a subfolder. See docs/interfaces.md."""
