"""From text to batches: problems, corpus files, vocabularies, shards. No model is known here."""
