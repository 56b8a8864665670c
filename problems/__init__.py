"""The registered corpora, one file a family. Installed as t2t_sbd.problems."""
