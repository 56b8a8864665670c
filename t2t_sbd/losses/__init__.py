"""Loss terms. Each is a sum over tokens, which the training loop divides once."""
