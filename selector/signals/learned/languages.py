"""The `language` signal, by Lingua. Its package is an extra, imported only when a rule needs it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from selector.signals.base import Learned
from selector.signals.facts import NO, Reading
from selector.signals.learned.build import Build
from selector.signals.learned.prompts import SUMMARY_CHARACTERS
from selector.signals.learned.scorer import Lacking, Model, Piece, Readings, Scorer, rounded

# The models of all 75 languages take a gigabyte. These always compete with those that the rules name.
COMMON = frozenset({"ar", "de", "en", "es", "fr", "hi", "it", "ja", "ko", "pt", "ru", "zh"})


def language(rules: Sequence[Learned], build: Build) -> None:
    try:
        from lingua import Language
    except ImportError:
        raise Lacking("it needs the language extra: pip install 'route-selector[language]'") from None
    known = {each.iso_code_639_1.name.lower() for each in Language.all()}

    def prepare(rule: Learned) -> tuple[str, float]:
        if rule.name.lower() not in known:
            raise Lacking("its name is not the ISO 639-1 code of a language that Lingua knows, such as `de`")
        return rule.name.lower(), rule.threshold or 0.0

    wanted = build.each(rules, prepare)
    floor = min((threshold for _, threshold in wanted.values() if threshold > 0), default=0.3)

    def read(piece: Piece) -> Readings:
        found, confidence = piece.output if piece.output[1] >= floor else ("en", 0.5)
        return {
            key: Reading(confidence >= threshold, confidence) if code == found else NO
            for key, (code, threshold) in wanted.items()
        }

    if wanted:
        build.scorers.append(Scorer(wanted, _lingua(COMMON | {code for code, _ in wanted.values()}), read))


@lru_cache(maxsize=16)
def _lingua(codes: frozenset[str]) -> Model:
    from lingua import IsoCode639_1, LanguageDetectorBuilder

    builder = LanguageDetectorBuilder.from_iso_codes_639_1(*map(IsoCode639_1.from_str, codes))
    detector = builder.with_preloaded_language_models().build()

    def detect(text: str) -> tuple[str, float]:
        best: Any = detector.compute_language_confidence_values(text)[0]
        return best.language.iso_code_639_1.name.lower(), rounded(best.value)

    def windows(text: str) -> list[str]:
        return [text[start : start + SUMMARY_CHARACTERS] for start in range(0, len(text), SUMMARY_CHARACTERS)]

    return Model(f"Lingua, among {len(codes)} languages", lambda texts: list(map(detect, texts)), windows)
