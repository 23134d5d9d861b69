"""Input and output files of `selector batch`."""

import json

from harness.builders import document
from harness.model_server import Say


def line(custom_id, text=None, url="/v1/chat/completions", **body):
    asked = {"model": "auto", "messages": [{"role": "user", "content": text or custom_id}]} | body
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": asked}


def write(path, lines):
    path.write_text("".join((each if isinstance(each, str) else json.dumps(each)) + "\n" for each in lines))
    return path


def read(path):
    return [json.loads(each) for each in path.read_text().splitlines()]


def texts(path):
    """Each answer's text by its custom_id, which must come only once."""
    found = {
        each["custom_id"]: each["response"]["body"]["choices"][0]["message"]["content"] for each in read(path)
    }
    assert len(found) == len(read(path))
    return found


def policy(url="http://127.0.0.1:9", **limits):
    """One model, at 1 for a million tokens."""
    return document({"A": {"price": 1, "backend_refs": [{"name": "a", "base_url": f"{url}/v1"} | limits]}})


def prompt_of(body):
    return body["messages"][0]["content"]


def echo(body):
    return Say(prompt_of(body))
