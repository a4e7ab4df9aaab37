"""PINN-PI: policy iteration with a value network."""
