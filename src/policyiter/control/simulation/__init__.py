"""Closed-loop simulation of a policy."""
