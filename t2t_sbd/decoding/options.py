"""The settings of --decode_hparams."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from t2t_sbd.errors import UserError
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class DecodeOptions(Settings):
    """How to search for a translation."""

    KIND: ClassVar[str] = "decode_hparams key"
    REMEDIES: ClassVar[Mapping[str, str]] = {
        "delimiter": "records are lines; from Python, Translator takes any strings",
        "force_decode_length": "set min_length",
        "log_results": "translations go to standard output unless you give --decode_to_file",
        "num_samples": "pass the first lines of a file through head",
    }

    beam_size: int = setting(
        4, "Hypotheses kept; 1 is greedy search.", least=1, below=257, remembered=True
    )
    alpha: float = setting(
        0.6, "Exponent of the length penalty ((5 + n) / 6)^alpha.", least=0, remembered=True
    )
    length_ratio: float = setting(
        1.0,
        "The most pieces that a translation may have for each of its source's.",
        least=0.01,
        below=33,
        remembered=True,
    )
    extra_length: int = setting(
        100,
        "Pieces that a translation may have beyond that.",
        least=0,
        below=2049,
        remembered=True,
    )
    lookahead: int = setting(
        2,
        "Search ends when no hypothesis could win with so many more pieces at no cost; "
        "0 looks as far as the length limit, as tensor2tensor does.",
        least=0,
        below=2**30,
        remembered=True,
    )
    min_length: int = setting(
        1, "Visible pieces before a translation may end.", least=0, below=2**30, remembered=True
    )
    max_input_size: int = setting(
        256, "Pieces of a source, with its end token, that are read at once.", least=2, below=2049
    )
    batch_size: int = setting(
        64, "The most sentences searched together; it changes no result.", least=1, below=2**20
    )
    precision: str = setting(
        "float32",
        "Of search's matrix products. bfloat16 is faster on hardware that has it, and far slower "
        "elsewhere. It changes some translations, which may then also vary with the batch.",
        choices=("float32", "bfloat16"),
    )
    process_text: bool = setting(
        True,
        "Use the text pipeline. False sends each line to the model as it is.",
        remembered=True,
    )
    mbr: bool = setting(False, "Choose the hypothesis that agrees best with the others, by chrF.")
    return_beams: bool = setting(False, "Give all `beam_size` hypotheses, best first.")
    write_beam_scores: bool = setting(False, "Write each hypothesis's score after it.")

    sampling_temp: float = setting(
        0.0,
        "Above 0, sample at this temperature; `return_beams` gives `beam_size` samples.",
        least=0,
    )
    sampling_keep_top_k: int = setting(0, "Sample among so many tokens; 0 is all.", least=0)
    seed: int = setting(0, "With the sentence, it decides the samples.", least=0, below=2**31)

    prune_relative: float = setting(
        0.0, "Drop candidates at or under this share of the best's probability.", least=0, below=1
    )
    prune_absolute: float = setting(0.0, "Drop those so far below it in log-probability.", least=0)
    prune_local: float = setting(
        0.0, "As `prune_relative`, but of the last token alone.", least=0, below=1
    )
    prune_per_parent: int = setting(0, "The most candidates that continue one hypothesis.", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sampling_temp and self.prunes:
            raise UserError("Samples are not pruned. Drop sampling_temp or the prune_ keys.")
        if not self.sampling_temp and (self.sampling_keep_top_k or self.seed):
            raise UserError("seed and sampling_keep_top_k are for sampling. Add sampling_temp=1.")

    @property
    def prunes(self) -> bool:
        """Whether any pruning rule is on."""
        return any(value for name, value in vars(self).items() if name.startswith("prune_"))

    @property
    def results(self) -> int:
        """How many translations of each text are wanted."""
        return self.beam_size if self.return_beams else 1

    @property
    def batch_tokens(self) -> int:
        """A cap on a batch's source pieces, so that wide beams and long texts fit in memory too."""
        return 256 * self.batch_size // max(4, self.beam_size)

    def length_penalty(self, length: Any) -> Any:
        """Return Eq. 14 of Wu et al. (2016) for a length with EOS. Greedy search has none."""
        return ((5.0 + length) / 6.0) ** (self.alpha if self.beam_size > 1 else 0.0)

    @classmethod
    def for_run(cls, run: RunFolder, **changes: Any) -> "DecodeOptions":
        """Return the run's defaults, with the given changes."""
        longest = {"max_input_size": min(2048, max(cls.max_input_size, run.hparams.max_length))}
        stored = {k: v for k, v in run.record.decode_defaults.items() if k in cls.declared()}
        return cls.of(**longest | stored | changes)
