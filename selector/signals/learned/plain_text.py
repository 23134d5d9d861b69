"""Undoes the escapes and the typography that would hide a number or an address from a pattern."""

import re

# Arabic, Persian, Devanagari, Bengali and Thai.
_ZEROS = (0x660, 0x6F0, 0x966, 0x9E6, 0xE50)
_SPACES = (0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000)
# The last is the Japanese long vowel mark, which keyboards give for a hyphen.
_HYPHENS = (*range(0x2010, 0x2016), 0x2212, 0xFE63, 0x30FC)
_INVISIBLE = (0xD, 0xAD, *range(0x200B, 0x2010), *range(0x202A, 0x202F), *range(0x2060, 0x206A), 0xFEFF)
# Not NFKC, which makes digits of superscripts and fractions, and leaves other scripts' digits alone.
_PLAIN: dict[int, str] = {
    **{full_width: chr(full_width - 0xFEE0) for full_width in range(0xFF01, 0xFF5F)},
    **{zero + digit: str(digit) for zero in _ZEROS for digit in range(10)},
    **dict.fromkeys(_SPACES, " "),
    **dict.fromkeys(_HYPHENS, "-"),
    **dict.fromkeys(_INVISIBLE, ""),
}
_UNUSUAL = re.compile("[{0}][{0}]*".format("".join(map(chr, _PLAIN))))
# JSON inside JSON doubles the backslashes.
_JSON_ESCAPE = re.compile(r'\\\\{0,7}+(u[0-9A-Fa-f]{4}|[nrt"/])')
_JSON_LETTERS = {"n": "\n", "r": "", "t": "\t", '"': '"', "/": "/"}
_WEB_ESCAPES = {"%40": "@", "%2B": "+", "%20": " ", "&nbsp;": " ", "&#160;": " ", "&#64;": "@", "&#43;": "+"}
_SPELT_OUT = re.compile(r" ?[\[(](at|dot)[\])] ?")


def plain_text(text: str) -> str:
    if "\\" in text:
        text = _JSON_ESCAPE.sub(_unescaped, text)
    if "%" in text or "&" in text:
        for escape, character in _WEB_ESCAPES.items():
            text = text.replace(escape, character)
    if "at]" in text or "at)" in text:
        text = _SPELT_OUT.sub(lambda match: "@" if match[1] == "at" else ".", text)
    if text.isascii():
        return text.replace("\r", "")
    return _UNUSUAL.sub(lambda match: match[0].translate(_PLAIN), text)


def _unescaped(match: re.Match[str]) -> str:
    escape = match[1]
    return chr(int(escape[1:], 16)) if escape[0] == "u" else _JSON_LETTERS[escape]
