"""Writing a run for other runtimes, and talking to them."""
