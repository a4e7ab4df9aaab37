"""`ControlProblem`: its definition, its scales and its fingerprint."""
