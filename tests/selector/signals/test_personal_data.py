import json
import random
import re
import string

import phonenumbers
import pytest
from stdnum import iban, luhn, numdb

from selector.signals.learned.personal_data import IBAN_LENGTHS, PATTERN_TYPES, find_personal_data

# Built here, so that no secret scanner finds a key in the source.
RANDOM = "".join(random.Random(0).choices(string.ascii_letters + string.digits, k=64))
FOUND = {
    "EMAIL_ADDRESS": [
        "Write to jo.ann+x@mail.example.com.",
        "連絡はtaro@example.comまで",
        "josé@example.org",
        "jo [at] example [dot] com",
        "https://example.com/?to=jo%40example.com",
        "jo\uff20example.com",
    ],
    "PHONE_NUMBER": [
        "+1 202 555 0143",
        "+44 (0)20 7946 0958 24 hours a day",
        "0044 20 7946 0958",
        "(202) 555-0143",
        "Washington DC 20001 202-555-0143",
        "020 7946 0018 020 7946 0019",
        "202-555-0143 202-555-0144",
        "01\u00a099\u00a000\u00a012\u00a034",
        "电话2025550143谢谢",
        '{"phone": "2025550143"}',
    ],
    "CREDIT_CARD": [
        "4111111111111111",
        "Pay for the order with 4111 1111 1111 1111 123",
        "For the order: 4111111111111111",
        "5555-5555-5555-4444 12/29",
        "3782 822463 10005",
        "2029 4111 1111 1111 1111",
        "卡号" + "\uff14" + "\uff11" * 15 + "です",
        "card:\n4111\u200b1111\u200b1111\u200b1111",
    ],
    "IBAN_CODE": ["DE89 3704 0044 0532 0130 00 BIC", "gb82west12345698765432", "账户NL91ABNA0417164300。"],
    "API_KEY": [
        "sk-" + RANDOM,
        "密钥是ghp_" + RANDOM[:36],
        "AKIA" + RANDOM[:16].upper(),
        f'api_key = "{RANDOM[:32]}"',
        "Authorization: Bearer " + RANDOM,
        "-----BEGIN " + "PRIVATE KEY-----\n" + RANDOM,
    ],
}
NEAR_MISSES = [
    "",
    "\ud800 \\ud800",
    "git@example.com:a/b.git logo@2x.png react@18.2.0 postgres://app:pw@db.example.com/x",
    "Call on 2026-03-04 10:30 or 04.03.2026",
    "Order no. 202-555-0143",
    "The call returned 4294967295. The phone costs 1299000.",
    "order_id: 4111111111111111",
    "4111 1111 1111 1112",
    "0.4111111111111111",
    "9400 1000 4111 1111 1111 1111 00",
    "ISBN 0-306-40615-2, 978-0-306-40615-7",
    "1767225600 1767225600000 +1.2345678 192.0.2.144",
    "DE88 3704 0044 0532 0130 00",
    "sk-" + "x" * 48 + " sk-learn-is-a-library-for-learning api_key=YOUR_API_KEY_GOES_RIGHT_HERE",
]


@pytest.mark.parametrize(("kind", "text"), [(kind, text) for kind, texts in FOUND.items() for text in texts])
def test_found_as_written_and_inside_json(kind, text):
    for form in (text, json.dumps("a\n" + text), json.dumps(json.dumps("a\n" + text))):
        found = find_personal_data(form)
        assert list(found) == [kind]
        assert 0.9 <= found[kind] <= 1


@pytest.mark.parametrize("text", NEAR_MISSES)
def test_near_misses(text):
    assert find_personal_data(text) == {}


def test_the_end_of_a_long_text_is_read():
    text = "7" * 100_000 + " 12 @ + \\" * 10_000 + "; ".join(["", *(texts[0] for texts in FOUND.values())])
    assert set(find_personal_data(text)) == PATTERN_TYPES


def test_the_card_checksum_agrees_with_stdnum():
    for number in map(str, range(4111111111111100, 4111111111111300)):
        assert ("CREDIT_CARD" in find_personal_data(number)) == luhn.is_valid(number)


def test_ibans_agree_with_the_registry_in_stdnum():
    for _, country, _, entry, _ in numdb.get("iban").prefixes:
        account = "1" * sum(map(int, re.findall(r"\d+", entry["bban"])))
        assert IBAN_LENGTHS[country] == 4 + len(account)
        check = int(iban.calc_check_digits(f"{country}00{account}"))
        assert "IBAN_CODE" in find_personal_data(iban.format(f"{country}{check:02}{account}"))
        assert "IBAN_CODE" not in find_personal_data(f"{country}{check + 1:02}{account}")


@pytest.mark.parametrize(
    "form", [phonenumbers.PhoneNumberFormat.E164, phonenumbers.PhoneNumberFormat.INTERNATIONAL]
)
def test_the_example_number_of_every_region_is_found(form):
    examples = map(phonenumbers.example_number, sorted(phonenumbers.SUPPORTED_REGIONS))
    written = [phonenumbers.format_number(number, form) for number in examples]
    long_enough = [text for text in written if sum(map(str.isdigit, text)) >= 8]
    assert len(long_enough) > 200
    assert [text for text in long_enough if "PHONE_NUMBER" not in find_personal_data(text)] == []
