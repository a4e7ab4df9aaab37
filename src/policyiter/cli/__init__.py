"""The command line: a thin layer over the Python interface."""

from .commands import main

__all__ = ["main"]
