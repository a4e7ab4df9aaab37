"""The state space, the action sets, the dynamics and the greedy step."""
