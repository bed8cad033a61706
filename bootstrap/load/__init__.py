"""Load checks, for `validate --level load` and `upgrade --gate load`. Start at runner.py."""
