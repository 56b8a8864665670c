"""The kinds of work that a model can be trained for, and all that differs between them."""

from typing import NamedTuple


class Task(NamedTuple):
    """One value of --task."""

    name: str
    metric: str
    """The score that chooses the checkpoint."""
    max_length: int
    """Preparation keeps pairs of at least so many pieces."""
    says_it_all: bool
    """Whether a target renders all of its source. Only then are the two of similar length, can a
    text be taken sentence by sentence, and must every number and placeholder come through."""


TRANSLATION = Task("translation", "BLEU", 256, says_it_all=True)
SUMMARIZATION = Task("summarization", "ROUGE-L", 2048, says_it_all=False)
TASKS = {task.name: task for task in (TRANSLATION, SUMMARIZATION)}
