"""What happens to text on its way into and out of a model."""
