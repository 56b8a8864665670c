"""The flags that name a corpus, shared by t2t-sbd-datagen and t2t-sbd-trainer."""

import dataclasses
from pathlib import Path

from t2t_sbd import registry
from t2t_sbd.cli.command import Flags
from t2t_sbd.data.parses import SPACY
from t2t_sbd.data.sentence_files import extension
from t2t_sbd.data.store import Origin
from t2t_sbd.errors import UserError

DEFAULT_DATA_DIR = Path("t2t_data")


def define(flags: Flags) -> None:
    flags.add("string", "problem", None, "A registered corpus; the suffix _rev swaps its sides.")
    flags.add_path("source", "Training sentences, one a line.")
    flags.add_path("target", "Their translations, line for line.")
    flags.add_path("dev_source", "Dev sentences. Without them, a small dev set is held out.")
    flags.add_path("dev_target", "Their translations.")
    flags.add_path("corpus", "Both sides in one file: TSV, JSON Lines (.jsonl) or .tmx.")
    flags.add_path("dev_corpus", "A dev set in one such file.")
    flags.add("list", "languages", [], "Source and target, as in en,de, for a TMX file with more.")
    flags.add(
        "integer",
        "vocab_size",
        None,
        "Pieces in the joint vocabulary. By default the problem or the corpus's size decides.",
        lower_bound=1,
    )
    flags.add_path(
        "target_parses",
        "CoNLL-U of the training targets, for a set that learns syntax. "
        "Default: the target file's name and .conllu, if that exists.",
    )
    flags.add("string", "spacy_model", None, "Parse them with this instead, as de_core_news_sm.")
    flags.add_path("data_dir", f"Where prepared data is kept. Default: {DEFAULT_DATA_DIR}.")
    flags.add_path("tmp_dir", "Where a problem's raw files go. Default: <data_dir>/downloads.")
    flags.add_path("t2t_usr_dir", "A Python package to import for its registrations.")


def origin(flags: Flags) -> Origin | None:
    """The corpus that the flags name, if they name one."""
    if flags.t2t_usr_dir:
        registry.import_user_directory(flags.t2t_usr_dir)
    train, dev = _files(flags, ""), _files(flags, "dev_")
    if flags.problem and (train or dev):
        raise UserError("Give --problem or files of your own, not both.")
    if dev and not train:
        raise UserError("Dev files need training files too: give --source and --target.")
    is_tmx = any(extension(Path(path)) == ".tmx" for path in train + dev)
    if flags.languages and not (is_tmx and len(set(flags.languages)) == 2):
        raise UserError("--languages takes two codes, as in en,de, and is for TMX files.")
    if flags.problem:
        return Origin(problem=flags.problem)
    return Origin("", train, dev, tuple(flags.languages)) if train else None


def with_parses(flags: Flags, origin: Origin, wanted: bool | None = None) -> Origin:
    """Adds the parses that are named or lie beside the target. None: if there are any."""
    if flags.target_parses and flags.spacy_model:
        raise UserError("Give --target_parses or --spacy_model, not both.")
    named = f"{SPACY}{flags.spacy_model}" if flags.spacy_model else flags.target_parses
    if wanted is False:
        if named:
            raise UserError("This set does not learn syntax. Choose transformer_cpu_bd_de or such.")
        return origin
    beside = (Path(f"{p}.conllu{gz}") for p in origin.train[-1:] for gz in ("", ".gz"))
    found = named or origin.parses or next(filter(Path.is_file, beside), "")
    if wanted and not found:
        raise UserError("Learning syntax needs parses. Give --target_parses or --spacy_model.")
    return dataclasses.replace(
        origin, parses=str(found.absolute() if isinstance(found, Path) else found)
    )


def _files(flags: Flags, prefix: str) -> tuple[str, ...]:
    paths = [getattr(flags, f"{prefix}{side}") for side in ("source", "target")]
    if any(paths) and not all(paths):
        raise UserError(f"--{prefix}source and --{prefix}target go together. Give both.")
    corpus = getattr(flags, f"{prefix}corpus")
    if corpus and any(paths):
        raise UserError(f"Give --{prefix}corpus or --{prefix}source and its target, not both.")
    return tuple(str(path.absolute()) for path in [*paths, corpus] if path)
