"""Decides whether a node is healthy, for every command. This package gathers the evidence, and `checks` judges it."""
