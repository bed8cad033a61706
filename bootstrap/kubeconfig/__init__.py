"""`bootstrap kubeconfig`. Start at command.py."""
