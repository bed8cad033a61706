"""Running load tools on an idle host."""
