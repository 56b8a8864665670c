"""One file a model: its wiring and its training objective."""
