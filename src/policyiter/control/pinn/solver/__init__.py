"""The `PinnPI` method and its iteration loops."""
