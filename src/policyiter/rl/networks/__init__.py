"""The actor and critic networks."""
