"""Figures of solutions. They are Matplotlib `Figure` objects, and pyplot is not used."""

from .files import plot

__all__ = ["plot"]
