"""Cutting texts into sentences, and over-long sentences into parts. No character is lost."""

from collections.abc import Callable

import tensorflow as tf

from t2t_sbd.text.parts import Parts, has, is_all, join, put, remove, total, total_before, where
from t2t_sbd.text.patterns import EMOJI, SPACE, TAG

CountPieces = Callable[[tf.Tensor], tf.Tensor]

_BLOCK = (
    r"(?i:</?(?:p|br|hr|div|li|[uo]l|t[dhr]|table|h[1-6]|title|section|blockquote|option|d[dt])"
    r"(?:\s[^<>]*)?/?>)"
)
_CLOSERS = r"""["'”’“‘»«)\]」』）】》]*"""
_DECORATIONS = rf"(?:</[^<>]+>| ?(?:{EMOJI}))*"
_SPACED_END = rf"[.!?…‽؟۔।॥።։]+{_CLOSERS}(?:[\xa0\x{{202f}} ]»)?{_DECORATIONS}{SPACE}+"
_UNSPACED_END = rf"[。！？｡．]+[”’」』）】》]*{_DECORATIONS}{SPACE}*"
_BREAK = rf"(?:\n|{_BLOCK}){SPACE}*"

# Only abbreviations that a capital or a number often follows need listing, since no sentence begins
# in lower case. They are of English, German, the Romance languages, Dutch, Polish and Russian.
_TITLES = (
    "Mr|Mrs|Ms|Messrs|Dr|Prof|St|Mt|Ft|Rev|Hon|Gen|Col|Lt|Capt|Cmdr|Sgt|Cpl|Maj|Adm|Gov|Sen|Rep"
    "|Supt|Det|Insp|Hr|Fr|Frl|Dipl|Ing|Mag|Hl|Dt|Mme|Mlle|Mgr|Ste|Sr|Sra|Srta|Dra|Dña|Sig|Dott|Avv"
    "|Dhr|Mevr|Drs|Ir"
)
"""They count only with their capital, or all in capitals: some are words in other languages."""
_ABBREVIATIONS = (
    r"mrs?|dr|prof|vs|v|cf|approx|incl|e\.g|i\.e|bzw|ca|vgl|sog|ggf|evtl|inkl|zzgl|bspw|insb|ehem"
    r"|geb|gest|hrsg|mio|mrd|engl|kath|z\.b|u\.a|d\.h|dr\. med|bijv|np|tzw|ul|inż"
    r"|ул|проф|св|напр|см"
)
_BEFORE_NUMBERS = (
    "no|nos|nr|art|abs|fig|abb|tab|vol|bd|ch|kap|sec|p|pp|s|op|eq|tel|min|max|est|rs|pág|núm|стр|рис"
    "|jan|feb|mar|apr|jun|jul|aug|sep|sept|oct|okt|nov|dec|dez|chr"
)
_BEFORE_ORDINALS = (
    "am|im|vom|zum|zur|beim|ins|ab|bis|seit|als|der|die|das|den|dem|des|ein(?:e[mnrs]?)?"
    "|(?:sein|ihr|mein|unser|jed|dies)(?:e[mnrs]?)?|dnia|dne"
)
_AFTER_ORDINALS = (
    "januar|jänner|februar|märz|april|mai|juni|juli|august|september|oktober|november|dezember"
    "|jahrhunderts?|jh|minute|platz|spieltag|bundesliga|liga|klasse|auflage|geburtstag"
)
_OPENERS = (
    "The|A|An|He|She|It|They|We|I|You|This|That|These|There|But|And|However|In|If|When|As|His|Her"
    "|Der|Die|Das|Ein|Eine|Er|Sie|Es|Wir|Ich|Doch|Aber|Im|Auch|Diese[rs]?|Nach"
)
_WORD_START = r"(?:.*[^\p{L}\p{M}\p{N}'’])?"
_WORD_END = r"(?:[^\p{L}.].*)?"


def split_sentences(texts: tf.Tensor, whole: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the sentences, each with the space that follows it, and the text that each is from.

    A text for which `whole` is true is cut only at line breaks and block tags.
    """
    parts = Parts.of(texts, f"{_BREAK}|{TAG}|{_SPACED_END}|{_UNSPACED_END}")
    at = parts.matches
    left, mark, right = (tf.gather(parts.values, at + offset) for offset in (-1, 0, 1))
    rows = tf.gather(parts.rows, at)
    has_capitals = tf.gather(has(texts, r"\p{Lu}"), rows)
    is_end = (
        ~is_all(mark, TAG) & ~tf.gather(whole, rows) & ~_goes_on(left, mark, right, has_capitals)
    )
    is_end |= has(mark, r"\n[^>]*$") | is_all(mark, _BREAK)
    begins = put(parts.rows != tf.concat([[-1], parts.rows], 0)[:-1], at + 1, is_end)
    ids, first = tf.cumsum(tf.cast(begins, tf.int32)) - 1, where(begins)
    return join(parts.values, ids, tf.size(first)), tf.gather(parts.rows, first)


def _goes_on(left: tf.Tensor, mark: tf.Tensor, right: tf.Tensor, cased: tf.Tensor) -> tf.Tensor:
    """Return whether a sentence continues past a mark, given the text on either side of it."""
    before_digit = is_all(right, r"\d.*")
    initial = is_all(left, _WORD_START + r"\p{L}") & ~is_all(right, f"(?:{_OPENERS}){_WORD_END}")
    ordinal = is_all(left, r"(?:.*[^\d.,:])?(?:\d{1,3}|[IVX]{1,4})") & (
        is_all(left, rf"{SPACE}*\w+|{_WORD_START}(?i:{_BEFORE_ORDINALS}){SPACE}+\w+")
        | is_all(right, rf"(?i:{_AFTER_ORDINALS}){_WORD_END}|\d{{1,2}}\..*")
    )
    abbreviated = is_all(
        left, f"{_WORD_START}(?:{_TITLES}|{_TITLES.upper()}|(?i:{_ABBREVIATIONS}))"
    ) | (is_all(left, f"{_WORD_START}(?i:{_BEFORE_NUMBERS})") & before_digit)
    by_period = is_all(mark, rf"\.{SPACE}+") & (initial | ordinal | abbreviated)
    is_pause = is_all(mark, r"(?:\.\.|…).*")
    by_case = (cased | is_pause) & is_all(
        right, r"""(?:[–—-] )?["“„‘'(\[]*\p{Ll}+(?:[^\p{Lu}].*)?|[,;:)].*"""
    )
    quoted = is_all(mark, ".*[」』]") & is_all(right, "(?:と|って).*")
    decimal = is_all(mark, "．") & is_all(right, r"\p{Nd}.*")
    return by_period | (by_case & ~is_all(mark, _UNSPACED_END)) | quoted | decimal


def peel(sentences: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return what stands before each sentence's words, the words, and what stands after them.

    The outer two are spaces, tags, emoji and a list item's mark, which no model needs to see.
    """
    edge = f"(?:{SPACE}|{TAG}|{EMOJI})*"
    item = rf"(?:(?:[•◦▪‣·*>–-]|#{{1,6}}|\d{{1,2}}\)){SPACE}{edge})?"
    rest = remove(sentences, f"^{edge}{item}")
    core = remove(rest, f"{edge}$")
    whole, kept, used = map(tf.strings.length, (sentences, rest, core))
    before = tf.strings.substr(sentences, 0 * whole, whole - kept)
    return before, core, tf.strings.substr(rest, used, kept - used)


def split_long(texts: tf.Tensor, count_pieces: CountPieces, limit: int) -> tuple[tf.Tensor, ...]:
    """Cut each text of `limit` pieces or more into even parts of about half that, between words.

    Return the parts, and the text that each is from.
    """
    count = tf.size(texts)
    may_be_long = tf.strings.length(texts) + 1 >= limit  # No piece is shorter than a byte.
    is_long = count_pieces(tf.where(may_be_long, texts, "")) >= limit
    # A run of characters without a space is cut too, into bits that are small beside the limit.
    words = Parts.of(tf.where(is_long, texts, ""), rf"[^ ]{{1,{max(1, min(24, limit // 8))}}} *")
    values = words.values + tf.where(
        tf.gather(is_long, words.rows), "", tf.gather(texts, words.rows)
    )
    sizes = count_pieces(remove(words.values, " +$"))
    pieces = total(sizes, words.rows, count)
    size = tf.gather(pieces // (pieces // max(1, limit // 2) + 1) + 1, words.rows)
    number = tf.maximum(0, total_before(sizes, words.rows) + sizes - 1) // size
    keys, ids = tf.unique(tf.cast(words.rows, tf.int64) * 2**31 + tf.cast(number, tf.int64))
    return join(values, ids, tf.size(keys)), tf.cast(keys // 2**31, tf.int32)
