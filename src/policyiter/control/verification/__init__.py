"""Error estimates from simulated paths of the greedy policy."""
