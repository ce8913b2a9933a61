"""Choose the passes that the metrics need, run each once, and apply the formulas."""
