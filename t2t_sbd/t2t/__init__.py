"""Importing the checkpoints and hyperparameters that tensor2tensor wrote."""
