"""The registered hyperparameter sets, one file a family. Installed as t2t_sbd.hparams."""
