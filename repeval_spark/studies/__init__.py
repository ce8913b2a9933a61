"""The public functions. Each is one run over a list of subjects."""
