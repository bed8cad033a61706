"""The decisions of a rollout: order, steps, drain and gate. No I/O."""
