"""Speed and dev BLEU of one run under the pruning rules and other search settings.

python -m benchmarks.search_settings RUN
"""

import statistics
import sys
import time

from t2t_sbd.cli.quiet import import_tensorflow
from t2t_sbd.evaluation.bleu import make_bleu
from t2t_sbd.run_folder import RunFolder

ROUNDS = 3
RULES = {"prune_relative": 0.6, "prune_absolute": 2.5, "prune_local": 0.02, "prune_per_parent": 3}
SETTINGS = {
    "default": {},
    "lookahead=0": {"lookahead": 0},
    **{f"{name}={value}": {name: value} for name, value in RULES.items()},
    "all four rules": RULES,
}


def main() -> None:
    import_tensorflow()
    from t2t_sbd import Translator

    run = RunFolder(sys.argv[1])
    sources, references = zip(*run.dev, strict=True)
    translators = {name: Translator.load(run.path, **keys) for name, keys in SETTINGS.items()}
    outputs = {name: translator.translate(sources) for name, translator in translators.items()}
    seconds: dict[str, list[float]] = {name: [] for name in SETTINGS}
    for _ in range(ROUNDS):
        for name, translator in translators.items():
            start = time.perf_counter()
            translator.translate(sources)
            seconds[name].append(time.perf_counter() - start)
    print("| setting | speed to default | dev BLEU | lines changed |\n|---|---|---|---|")
    for name, output in outputs.items():
        ratios = (a / b for a, b in zip(seconds["default"], seconds[name], strict=True))
        bleu = make_bleu(**run.record.bleu).corpus_score(output, [references]).score
        changed = sum(a != b for a, b in zip(output, outputs["default"], strict=True))
        print(f"| {name} | {statistics.median(ratios):.2f} | {bleu:.2f} | {changed} |")


if __name__ == "__main__":
    main()
