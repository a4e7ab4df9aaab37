"""The value network, and the HJB equations that it must satisfy."""
