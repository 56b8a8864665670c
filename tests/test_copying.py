"""The made-up pairs that teach a model to carry placeholders over."""

from tiny import GENERATED, write_corpus

from t2t_sbd.api import prepare
from t2t_sbd.data.copying import copy_examples
from t2t_sbd.data.prepared import PreparedData


def test_a_corpus_own_codes_are_also_seen_as_the_pipeline_will_show_them():
    coded = [
        ("Put <b>{0}</b> into %s.", "Lege in %s <b>{0}</b>."),
        ("Swap {0} and {0}.", "Tausche {0} und {0}."),
        ("Press <b>here</b>.", "Drücke hier."),  # The translator lost the tags.
    ]
    plain = list(GENERATED.train_pairs(None))[:97]
    (folder,) = prepare(**write_corpus(coded + plain), **write_corpus(plain[:2], "dev"))
    data = PreparedData.open(folder)
    _, (pairs, share) = copy_examples(data, 0.05, seed=1)
    assert sorted(data.vocabulary.decode([ids[:-1] for ids in pair]) for pair in pairs) == [
        ["Put \x01\x02\x03 into \x04.", "Lege in \x04 \x01\x02\x03."],
        ["Swap \x01 and \x02.", "Tausche \x01 und \x02."],
    ]
    assert share == 0.02
