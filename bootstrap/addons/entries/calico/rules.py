from bootstrap.addons.pod_network import context, problems, remember, warnings

__all__ = ["context", "problems", "remember", "warnings"]
