"""What a stream is charged when its provider gives no token counts."""

from types import SimpleNamespace

import pytest

from streams.gateway.relay import Relay
from streams.providers.apis import CHAT
from streams.providers.http import HttpCall
from streams.providers.meter import Meter


@pytest.mark.parametrize(
    ("limit", "fields", "reserved", "charged"),
    [
        (4, {}, 4, None),  # so what was reserved stands
        (4, {"n": 2}, 4, 8),
        (4, {"n": 3}, 4, 10),
        (None, {}, 5, 10),
        (None, {}, 50, None),
    ],
)
def test_ten_events_never_count_for_more_than_the_calls_limit(limit, fields, reserved, charged):
    decision = {"lease": {"output_tokens": reserved}} | ({"max_output_tokens": limit} if limit else {})
    asked = SimpleNamespace(api=CHAT, body={"stream": True}, fields=fields)
    meter = Meter(CHAT)
    meter.feed(b'data: {"choices": [{"delta": {"content": "a"}}]}\n\n' * 9 + b"data: [DONE]\n\n")
    relay = Relay(None, asked, decision, {}, None, None, None)
    assert relay._completion({"request_id": "r"}, "ok", HttpCall(), meter).output_tokens == charged
