"""Search, and the Translator built on it."""
