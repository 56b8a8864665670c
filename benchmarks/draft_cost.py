"""The share of a two-stage update that goes to the greedy draft, for a trained run.

python -m benchmarks.draft_cost RUN
"""

import itertools
import statistics
import sys
import time
from pathlib import Path

from t2t_sbd.cli.quiet import import_tensorflow
from t2t_sbd.run_folder import RunFolder


def main() -> None:
    import_tensorflow()
    from t2t_sbd.data.batching import BatchStream, Buckets, Position
    from t2t_sbd.data.prepared import PreparedData
    from t2t_sbd.models.loading import load_model
    from t2t_sbd.training.replicas import Replicas
    from t2t_sbd.training.update import Updater

    run, replicas = RunFolder(sys.argv[1]), Replicas()
    with replicas.strategy.scope():
        models = [load_model(run), load_model(run)]
    # The source stands in for the draft: it has about its length, and costs nothing.
    models[1]._draft = lambda source, encoded: source
    updaters = [Updater(model, replicas) for model in models]
    data = PreparedData.open(Path(run.record.data["data_dir"], run.record.data["folder"]))
    stream = BatchStream(data, Buckets(run.hparams.batch_size, run.hparams.max_length), seed=1)
    shares = []
    for batch, _ in itertools.islice(stream.read(Position(0, 0)), 40):
        seconds = []
        for updater in updaters:
            start = time.perf_counter()
            updater([batch] * replicas.count, (1, 1), models[0].schedule(1, 0), 0.0)
            seconds.append(time.perf_counter() - start)
        shares.append(1 - seconds[1] / seconds[0])
    print(f"The draft takes {statistics.median(shares[10:]):.0%} of an update")


if __name__ == "__main__":
    main()
