"""One module a command. Each imports TensorFlow only after its flags are checked."""
