"""Installing add-ons and watching their pods, from a control plane."""
