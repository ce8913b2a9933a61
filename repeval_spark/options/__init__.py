"""What the user asks for: datasets, settings and checks, from keywords, YAML or flags."""
