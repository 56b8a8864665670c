"""The choice of a search for a model."""

from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.decoding.constraints import Constraints
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.search import Search
from t2t_sbd.decoding.two_way import TwoWaySearch
from t2t_sbd.models.base import Searchable


def make_search(model: Searchable, options: DecodeOptions, vocabulary: Vocabulary) -> Search:
    """Return the search that a model needs, which has constraints if text is processed."""
    constraints = Constraints.of(vocabulary) if options.process_text else None
    kind = TwoWaySearch if model.two_way else Search
    return kind(model, options, vocabulary.blank, constraints)
