"""Tracing of user functions, and analysis of the traced programs."""
