"""Policy evaluation: by collocation, and by multi-step targets."""
