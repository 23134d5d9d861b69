"""Who is calling."""

from collections.abc import Mapping
from hashlib import sha256
from hmac import compare_digest

from selector import Policy
from selector.model.tenants import EVERY_OTHER
from streams.gateway.refusals import Refused


def presented_key(headers: Mapping[str, str]) -> bytes:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    key = headers.get("x-api-key") or (token if scheme.lower() == "bearer" else headers.get("api-key", ""))
    return key.strip().encode(errors="surrogateescape")


def tenant_of_caller(policy: Policy, headers: Mapping[str, str], allows_anonymous: bool) -> str | None:
    """Raises Refused."""
    if not policy.tenant_by_key:
        # Any page that is open in a browser can post to loopback, and would spend the providers' keys.
        if "origin" in headers and not allows_anonymous:
            raise Refused(403, "origin_not_allowed", "A gateway without keys takes no calls from a browser.")
        return headers.get("x-selector-tenant") or None
    # Only digests are compared, so the time that this takes says nothing about any key.
    digest = sha256(key := presented_key(headers)).digest()
    if not key or (name := policy.tenant_by_key.get(digest)) is None:
        raise Refused(401, "invalid_api_key", "The API key is missing or is not known.")
    return None if name == EVERY_OTHER else name


def check_token(token: str | None, headers: Mapping[str, str]) -> None:
    if token and not compare_digest(presented_key(headers), token.encode()):
        raise Refused(401, "invalid_api_key", "This route needs the gateway's HTTP token.")
