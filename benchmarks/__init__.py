"""Measurements of speed, memory and quality. Run each module with python -m; see docs/."""
