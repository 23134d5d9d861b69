"""The providers' HTTP APIs that can be called."""

from typing import NamedTuple


class Api(NamedTuple):
    name: str
    path: str  # below a base URL


CHAT = Api("chat", "/chat/completions")
RESPONSES = Api("responses", "/responses")
EMBEDDINGS = Api("embeddings", "/embeddings")
MESSAGES = Api("messages", "/messages")
APIS = (CHAT, RESPONSES, EMBEDDINGS, MESSAGES)
