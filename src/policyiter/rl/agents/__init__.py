"""The agents, one module for each algorithm."""
