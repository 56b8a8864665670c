"""Translation quality: tables of settings and seeds, from training to the results page."""
