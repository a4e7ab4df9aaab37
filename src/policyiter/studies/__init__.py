"""Sweeps over problems, methods and seeds, and the two papers' experiments."""

from .sweep import study
from .table import Table

__all__ = ["Table", "study"]
