"""The policy iteration methods for finite MDPs."""
