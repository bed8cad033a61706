"""Load checks, for `validate --load` and `upgrade --gate load`. Start at runner.py."""
