"""Finite Markov decision processes: the model, its readers, and methods with proved bounds."""

from .model.model import MDP
from .solution import MDPSolution
from .solvers.approximate import ApproximatePI
from .solvers.howard import Howard, select_default_method
from .solvers.reliable import ReliablePI

__all__ = ["MDP", "ApproximatePI", "Howard", "MDPSolution", "ReliablePI", "select_default_method"]
