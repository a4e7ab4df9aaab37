"""`GridPI`: policy iteration on a Markov chain approximation."""
