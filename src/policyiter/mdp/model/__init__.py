"""`MDP`, its validation and its readers."""
