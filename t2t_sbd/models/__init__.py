"""One file a model: its settings, its wiring and its training objective.

Importing this package registers them all, with Keras too, so that `keras.saving.load_model` works.
"""

from t2t_sbd import registry
from t2t_sbd.runtime import start_tensorflow

start_tensorflow()
registry.models.names()
