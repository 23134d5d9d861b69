"""Finds personal data and keys by their shape and checksum, with no model.

The time is linear in the text. Keys are matched by RE2. The other patterns need to look behind, so they run on `re`:
each begins with a rare character, which `re` skips to quickly, and has only bounded repeats.
"""

import re
from collections.abc import Callable
from functools import cache
from itertools import accumulate, pairwise

from selector.schema.patterns import Pattern, pattern
from selector.signals.learned.number_labels import names_a_phone, names_another_number
from selector.signals.learned.plain_text import plain_text

# Fixed grades of evidence, not measured probabilities.
_CHECKSUM = 1.0
_SHAPE = 0.95
_CONTEXT = 0.9

_EMAIL = re.compile(
    # Chinese, Japanese and Korean put no space before an @mention.
    r"@(?<=[\w+-]@)(?<![\u2e80-\ud7ff]@)(?!self\.)(?:[\w-]{1,63}+\.){1,8}([A-Za-z]{2,24}+|[\u0430-\u044f]{2,6}+)(?![0-9_(\[])"
)
_FILE_ENDINGS = frozenset(
    [
        "png",
        "jpg",
        "jpeg",
        "gif",
        "svg",
        "webp",
        "avif",
        "js",
        "css",
        "json",
        "yaml",
        "yml",
        "txt",
        "service",
        "socket",
    ]
)
_LOGIN = re.compile(r"(?:://[^\s/@,\"']*|\bgit|\b(?:ssh|scp|sftp) (?:-\S+ (?:\S+ )?)?[\w.-]+)\Z")

_CARD = re.compile(
    r"[2-6](?<![0-9A-Za-z].)(?<![0-9]\..)[0-9]{3}"
    r"(?:[0-9]{9,15}|( {1,2}|[-.\n]| - )(?:[0-9]{4}\1[0-9]{4}\1[0-9]{3,4}(\1[0-9]{3}(?![0-9]))?|[0-9]{6}\1[0-9]{4,5}))"
    r"(?![0-9A-Za-z])"
)
_ISSUED = re.compile(
    r"4.{12}(?:.{3}|.{6})?"  # Visa
    r"|(?:5[0-8]|2[2-7]).{14}"  # Mastercard, Maestro and Mir
    r"|3[47].{13}"  # American Express
    r"|3[0689].{12}(?:..)?"  # Diners Club
    r"|(?:35|6.).{14,17}"  # JCB, Discover, UnionPay and RuPay
)
_DOUBLED = str.maketrans("0123456789", "0246813579")
# What precedes the rest of a tracking number or of an IBAN.
_EARLIER_GROUPS = re.compile(
    r"(?<![0-9])(?:[0-9]{4}[ -][0-9]{4}|[A-Za-z]{2}[0-9]{2}(?: [0-9A-Za-z]{4})?)[ -]\Z"
)

_IBAN_START = re.compile(
    r"[0-9](?:(?<=[A-Za-z]{2}.)(?:(?<![0-9A-Za-z]...)|(?<=IBAN...))|(?<=[A-Z]{2} .)(?<![0-9A-Za-z]....))[0-9]"
)
_IBAN_COUNTRIES = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
IBAN_LENGTHS = {country: length for length, names in _IBAN_COUNTRIES.items() for country in names.split()}

_INTERNATIONAL = re.compile(
    r"[+0](?<![0-9+].)(?:(?<=\+) ?|(?<![A-Za-z.-].)0 ?(?=[1-9][0-9]{0,2}[ (-]))[1-9](?:[ ()./-]{0,3}+[0-9]){6,17}+"
)
# Domain registries write a phone number as +1.2025550143, so nine or ten decimals may be one.
_SIGNED_FRACTION = re.compile(r"\+ ?[0-9]+\.(?:[0-9]{1,8}|[0-9]{11,})(?![0-9.])")
_NATIONAL = re.compile(
    r"[0-9(](?<![0-9A-Za-z_+#$£€¥].)(?<![0-9A-Za-z][-/].)(?<![0-9]\..)(?:(?:\) ?|[ ./-]| ?\(| [/-] )?[0-9]){6,24}+"
)
_DISTINCTIVE = re.compile(
    r"(?:1[ .-])?(?:\([2-9][0-9]{2}\) ?[2-9][0-9]{2}[ .-]|[2-9][0-9]{2}([ .-])[2-9][0-9]{2}\1)[0-9]{4}"  # North America
    r"|\([1-9]{2}\) ?9?[0-9]{4}-[0-9]{4}"  # Brazil
    r"|8 ?\([0-9]{3}\) ?[0-9]{3}-[0-9]{2}-[0-9]{2}"  # Russia
    r"|1[3-9][0-9]([ -])[0-9]{4}\2[0-9]{4}"  # China
)
_DISTINCTIVE_WORDS = re.compile(rf"(?<![^ ])(?:{_DISTINCTIVE.pattern})(?![^ ])")
_TRUNK_PREFIXED = re.compile(r"\(?0[1-9][0-9]{0,3}(?:(?:\) ?|[ ./-]| [/-] )[0-9]{2,8}){1,4}")
_NOT_A_PHONE = re.compile(
    r"(?:[0-3]?[0-9]([./-])[0-3]?[0-9]\1(?:19|20)[0-9]{2}|(?:19|20)[0-9]{2}([./-])[01]?[0-9]\2[0-3]?[0-9])(?![0-9])"  # a date
    r"|(?:19|20)[0-9]{2} ?[/-] ?(?:19|20)[0-9]{2}\Z"  # a span of years
    r"|[0-9]{1,3}(?:\.[0-9]{1,3}){3}\Z|[0-9]+\.[0-9]+\Z"  # an IP address, or a fraction
)
_GOES_ON = re.compile(r"(?![xX][0-9]|ext)[0-9A-Za-z_]|[-:][0-9A-Za-z]|,[0-9]{2}(?![0-9])| ?[%€$£₽円元원]")
_DIGITS = re.compile(r"[0-9]+")

_KEY_PREFIXES = (
    r"\b(?:sk-|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-|hf_|gsk_|xai-|pplx-|r8_"
    r"|nvapi-|npm_|pypi-|dop_v1_|shpat_|AIza|ya29\.|SG\.)[\w.-]{20,}"
    r"|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|\beyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{20,}"
)
_PRIVATE_KEY = r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----[^.]{0,160}?[A-Za-z0-9+/]{40}"
_NAMED_KEY = (
    r"(?:(?i:(?:api|access|secret|account|private|subscription)[ _-]?key|secret|(?:api|access|auth|refresh|bot)[ _-]?token)"
    r"|_TOKEN|\b[Tt]oken)(?:[\"']? {0,3}[:=] {0,3}| is )[\"'`]?[\w+/.~-]{20,}|\b[Bb]earer [\w+/.~-]{20,}"
)


def find_personal_data(text: str) -> dict[str, float]:
    """The confidence of each type that is in the text, from 0.9 to 1."""
    plain = plain_text(text)
    return {name: confidence for name, find in _FINDERS.items() if (confidence := find(plain))}


def _before(text: str, position: int, count: int) -> str:
    return text[max(0, position - count) : position]


def _email(text: str) -> float:
    for match in _EMAIL.finditer(text):
        if match[1].lower() not in _FILE_ENDINGS and not _LOGIN.search(_before(text, match.start(), 80)):
            return _SHAPE
    return 0.0


def _card(text: str) -> float:
    position = 0
    while match := _CARD.search(text, position):
        position = match.start() + 1  # a year before a card looks like its first group
        digits = "".join(_DIGITS.findall(match[0]))
        # Three more digits are the end of a long number, or else a security code.
        if not (_is_card(digits) or (match[2] and _is_card(digits[:16]))):
            continue
        # One number in ten passes the checksum by chance.
        if match[1]:
            is_other = bool(_EARLIER_GROUPS.search(_before(text, match.start(), 11)))
        else:
            is_other = names_another_number(text, match.start(), is_strict=True)
        if not is_other:
            return _CHECKSUM
    return 0.0


def _is_card(digits: str) -> bool:
    if not _ISSUED.fullmatch(digits):
        return False
    luhn_terms = digits[::-2] + digits[-2::-2].translate(_DOUBLED)
    return (sum(luhn_terms.encode()) - ord("0") * len(digits)) % 10 == 0


def _iban(text: str) -> float:
    for match in _IBAN_START.finditer(text):
        head = _before(text, match.start(), 3).rstrip(" ")[-2:] + match[0]
        length = IBAN_LENGTHS.get(head[:2].upper())
        if length and (account := _iban_account(length, head.isupper()).match(text, match.end())):
            number = "".join(str(int(each, 36)) for each in account[0] + head if each.isalnum())
            if int(number) % 97 == 1:
                return _CHECKSUM
    return 0.0


@cache
def _iban_account(length: int, is_upper_case: bool) -> re.Pattern[str]:
    # Lower case with hyphens is the start of a UUID.
    separator = r"[ \n.-]" if is_upper_case else " "
    return re.compile(rf"(?:{separator}{{0,2}}+[0-9A-Za-z]){{{length - 4}}}(?![0-9A-Za-z])")


def _phone(text: str) -> float:
    for match in _INTERNATIONAL.finditer(text):
        if _is_international(match[0]) and not names_another_number(text, match.start()):
            return _SHAPE
    for match in _NATIONAL.finditer(text):
        if _is_national(text, match) and not names_another_number(text, match.start()):
            return _CONTEXT
    return 0.0


def _is_national(text: str, match: re.Match[str]) -> bool:
    number, start = match[0], match.start()
    count = _count_digits(number)
    if count < 7 or _NOT_A_PHONE.match(number):
        return False
    # A postcode, a time or a second phone number may stand beside it, after a space.
    if (
        count > 10
        and (inner := _DISTINCTIVE_WORDS.search(number))
        and not inner[0].replace(" ", "").isdigit()
    ):
        return inner.end() < len(number) or not _GOES_ON.match(text, match.end())
    if count > 13 or _GOES_ON.match(text, match.end()):
        half = len(number) // 2
        return (
            number[half] == " "
            and _is_trunk_prefixed(number[:half])
            and _is_trunk_prefixed(number[half + 1 :])
        )
    if _DISTINCTIVE.fullmatch(number) or _is_trunk_prefixed(number):
        return not _EARLIER_GROUPS.search(_before(text, start, 11))
    # A round number near the word "phone" is a price or a count.
    return not number.endswith("000") and names_a_phone(text, start, match.end())


def _is_trunk_prefixed(number: str) -> bool:
    return bool(_TRUNK_PREFIXED.fullmatch(number)) and 10 <= _count_digits(number) <= 12


def _count_digits(number: str) -> int:
    return len(number) if number.isdigit() else sum(map(str.isdigit, number))


def _is_international(number: str) -> bool:
    if _SIGNED_FRACTION.match(number):
        return False
    groups = _DIGITS.findall(number.replace("(0)", "").lstrip("0"))
    digits = "".join(groups)
    # No calling code is the start of another.
    size = next((size for size in (1, 2) if _numbering_plans(digits[:size])), 3)
    start = size + (digits[size : size + 1] == "0")  # people often leave the trunk prefix in
    # Another number may follow, so each group of digits is tried as the last.
    ends = [end for end in accumulate(map(len, groups)) if end >= 8]
    return any(
        end - begin in lengths and plan.fullmatch(digits, begin, end)
        for lengths, plan in _numbering_plans(digits[:size])
        for begin in {size, start}
        for end in ends
    )


@cache
def _numbering_plans(calling_code: str) -> list[tuple[frozenset[int], re.Pattern[str]]]:
    """The outline of a plan, and not its ranges in use: those grow with each release, and are slow to check."""
    from phonenumbers import COUNTRY_CODE_TO_REGION_CODE, PhoneMetadata

    code = int(calling_code)
    regions = (
        PhoneMetadata.metadata_for_region_or_calling_code(code, region)
        for region in COUNTRY_CODE_TO_REGION_CODE.get(code, ())
    )
    by_lengths: dict[frozenset[int], list[str]] = {}
    for region in regions:
        if region and (outline := region.general_desc) and outline.national_number_pattern:
            by_lengths.setdefault(frozenset(outline.possible_length), []).append(
                outline.national_number_pattern
            )
    return [(lengths, re.compile("|".join(plans))) for lengths, plans in by_lengths.items()]


def _key(text: str) -> float:
    prefixed, private, named = _key_patterns()
    data = text.encode(errors="replace")
    if private.search(data) or any(_looks_random(each[0].decode(), 0.15) for each in prefixed.finditer(data)):
        return _SHAPE
    for match in named.finditer(data):
        value = re.split(r"[ :=\"'`]", match[0].decode())[-1]
        if _looks_random(value, 0.25) and _DIGITS.search(value):
            return _CONTEXT
    return 0.0


@cache
def _key_patterns() -> tuple[Pattern, ...]:
    return tuple(pattern(each, case_sensitive=True) for each in (_KEY_PREFIXES, _PRIVATE_KEY, _NAMED_KEY))


def _looks_random(value: str, least_share: float) -> bool:
    """Words and placeholders seldom change between capitals, small letters and digits. Keys do."""
    sample = [each for each in value[:128] if each.isalnum()]
    kinds = [(each.isdigit(), each.isupper()) for each in sample]
    changes = sum(left != right for left, right in pairwise(kinds))
    return len(set(sample)) >= 10 and changes >= least_share * len(sample)


_FINDERS: dict[str, Callable[[str], float]] = {
    "EMAIL_ADDRESS": _email,
    "PHONE_NUMBER": _phone,
    "CREDIT_CARD": _card,
    "IBAN_CODE": _iban,
    "API_KEY": _key,
}
PATTERN_TYPES = frozenset(_FINDERS)
