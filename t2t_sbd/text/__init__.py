"""What happens to text on its way into and out of a model.

It is all TensorFlow ops, so that Python, validation and the SavedModel run the same code. Patterns
are RE2's, which takes time in proportion to the text, and has no look-around.
"""
