"""Where a deployment is called. Only the provider layer reads this, and no repr shows it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True, repr=False)
class DnsRecord:
    host: str
    family: Literal["auto", "ipv4", "ipv6"] = "auto"
    nameservers: tuple[tuple[str, int], ...] = ()  # address and port; none is the system's


@dataclass(frozen=True, slots=True, repr=False)
class Address:
    base_url: str  # with no slash at its end
    headers: Mapping[str, str]  # by names in lower case, and with the key
    query: str = ""  # with its question mark
    chat_url: str | None = None
    is_declared: bool = True  # false if all of it is the provider's default

    def url(self, path: str) -> str:
        """`path` is one of ours, such as `/embeddings`. Nothing that a caller sends is ever part of a URL."""
        is_chat = path in ("/chat/completions", "/messages")
        return (self.chat_url if is_chat and self.chat_url else self.base_url + path) + self.query
