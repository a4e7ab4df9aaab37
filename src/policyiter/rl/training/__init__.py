"""The training loop, the replay buffer and the critic losses."""
