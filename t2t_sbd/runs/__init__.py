"""Run folders: their stored format, their checkpoints, and the models that they hold."""
