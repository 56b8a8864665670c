"""t2t-sbd-bleu: score translations with sacreBLEU, and print the score with its signature."""

import json
from collections.abc import Sequence
from pathlib import Path

from t2t_sbd.cli.command import Flags, execute
from t2t_sbd.data.lines import aligned
from t2t_sbd.data.sentence_files import read_sentences
from t2t_sbd.errors import UserError
from t2t_sbd.evaluation.bleu import default_tokenizer, make_bleu

_LEFT_OUT = {
    "bleu_variant": "scores are cased unless you give --lowercase; --tokenize=intl is t2t-bleu's",
    "translations_dir": "the trainer writes each checkpoint's dev BLEU to TensorBoard",
}


def define(flags: Flags) -> None:
    flags.add_path("translation", "The system's output, one sentence a line.", required=True)
    flags.add("multi_string", "reference", None, "A reference; repeat it for more.", required=True)
    flags.add(
        "string",
        "tokenize",
        None,
        "13a, intl (tensor2tensor's), zh, none, or Moses' for a language, as in moses-de. "
        "Default: zh for Chinese references, else 13a.",
    )
    flags.add("bool", "lowercase", False, "Ignore case.")
    flags.add("bool", "json", False, "Print one JSON object, whose `bleu` is the score.")


def run(flags: Flags) -> None:
    paths = [flags.translation, *(Path(path).expanduser() for path in flags.reference)]
    rows = list(aligned(paths, [read_sentences(path) for path in paths]))
    if not rows:
        raise UserError(f"{flags.translation} is empty.")
    translations, *references = zip(*rows, strict=True)
    metric = make_bleu(flags.tokenize or default_tokenizer(references[0]), flags.lowercase)
    score = metric.corpus_score(translations, references)
    signature = str(metric.get_signature())
    if flags.json:
        print(json.dumps({"bleu": score.score, "signature": signature}))
    else:
        print(score, signature, sep="\n")


def main(arguments: Sequence[str] | None = None) -> int:
    return execute(__doc__, define, run, arguments, _LEFT_OUT)
