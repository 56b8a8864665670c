"""How close in held-out gold trees the syntax head looks, with and without its loss.

    python -m benchmarks.syntax_head FOLDER

FOLDER has the Parallel UD treebanks as text.en, text.de and de.conllu.gz. The first 800 pairs
train, and the last 200 are measured.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.process import measure, ours
from t2t_sbd.cli.quiet import import_tensorflow
from t2t_sbd.data import parses
from t2t_sbd.data.batch import Batch, pad
from t2t_sbd.data.lines import read_lines, write_lines
from t2t_sbd.run_folder import RunFolder
from t2t_sbd.tokens import EOS

TRAIN, UPDATES = 800, 200


def mean_distances(run: RunFolder, texts: list[list[str]], trees: list) -> list[float]:
    """Of the forward and the backward head, then of attention spread evenly in each direction."""
    import_tensorflow()
    import tensorflow as tf

    from t2t_sbd.layers.context import Context
    from t2t_sbd.layers.order import teacher_forcing
    from t2t_sbd.layers.syntax import by_key, tree_distances
    from t2t_sbd.models.loading import load_model

    model, vocabulary, context = load_model(run, f"update-{UPDATES}"), run.vocabulary, Context()
    sides = [vocabulary.encode(side) for side in texts]
    parents = [
        [*parses.piece_parents(words, vocabulary.piece_ends(text, ids)), 0]
        for words, text, ids in zip(trees, texts[1], sides[1], strict=True)
    ]
    fields = [*([[*ids, EOS] for ids in side] for side in sides), parents]
    batch = Batch(*(tf.constant(pad(field)) for field in fields))
    model.objective(batch, model.schedule(1, 0), context)
    distances, heads, even = tree_distances(batch.parents, batch.parents.shape[1]), [], []
    for decoder, right_to_left in [(model.decoder, False), (model.backward_decoder, True)]:
        forcing = teacher_forcing(batch.target, right_to_left)
        to_keys, counts = (x.numpy() for x in by_key(distances, batch.parents > 0, forcing))
        rows = counts.any(axis=2)
        for results, weights in [(heads, model.syntax_head(decoder, context).numpy()), (even, 1)]:
            shares = (weights * counts)[rows]
            results.append(np.mean((shares * to_keys[rows]).sum(axis=1) / shares.sum(axis=1)))
    return [*heads, *even]


def main() -> None:
    folder = Path(sys.argv[1])
    texts = [
        [line.strip() for line in read_lines(folder / f"text.{side}")] for side in ("en", "de")
    ]
    trees = list(parses.parse(texts[1], str(folder / "de.conllu.gz")))
    blocks = "\n".join(read_lines(folder / "de.conllu.gz")).split("\n\n")
    print("| set | forward head | backward head | even, forward | even, backward |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        write_lines(work / "en", texts[0][:TRAIN])
        write_lines(work / "de", texts[1][:TRAIN])
        write_lines(work / "de.conllu", (f"{block}\n" for block in blocks[:TRAIN]))
        data = {"source": work / "en", "target": work / "de", "data_dir": work / "data"}
        for name in ("transformer_cpu_bd", "transformer_cpu_bd_de"):
            flags = {"hparams": f"{name},learning_rate_warmup_steps=100,learning_rate_constant=0.4"}
            measure(ours("trainer", **data, **flags, output_dir=work / name, train_steps=UPDATES))
            found = mean_distances(
                RunFolder(work / name), [t[TRAIN:] for t in texts], trees[TRAIN:]
            )
            print(f"| `{name}` |", *(f"{value:.2f} |" for value in found), flush=True)


if __name__ == "__main__":
    main()
