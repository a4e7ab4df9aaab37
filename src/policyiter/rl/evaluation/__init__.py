"""A trained agent, its evaluation episodes and its lower bound."""
