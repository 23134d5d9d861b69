"""What the converters share: a call as a feed describes it, and its translation into our names."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from selector.feeds.attempts import Attempts
from selector.model.error_details import ErrorDetails
from selector.model.events import Completion
from selector.model.failures import report_fields
from selector.model.parsing import InvalidEvent, describe
from selector.model.specs import Model

# A gateway that asked us can put these in a span's attributes, or in LiteLLM's metadata.
_OURS = ("request_id", "attempt", "model", "deployment", "completion_partition")
# Spans or payloads. An OpenTelemetry collector sends 8,192 at a time by default.
MAX_ITEMS_PER_RECORD = 16_384


def check_count(count: int) -> None:
    if count > MAX_ITEMS_PER_RECORD:
        raise InvalidEvent(
            "too_large", f"The record has more than {MAX_ITEMS_PER_RECORD:,} items, which is the limit."
        )


@dataclass
class ForeignCall:
    id: str
    names: list[Any]  # whatever could identify the deployment, most telling first
    fields: dict[str, Any]  # of a completion
    ours: dict[str, Any] = field(default_factory=dict)
    feed: str = ""


def our_keys(attributes: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """The values may be kept, so one that no completion would accept is cut down to a small one that it refuses too."""
    given = {name: value for name in _OURS if (value := attributes.get(prefix + name)) is not None}
    return {
        name: value[:257] if isinstance(value, str) else value if isinstance(value, int | float) else ""
        for name, value in given.items()
    }


def failure(details: ErrorDetails) -> dict[str, Any]:
    """A failed call's fields. A feed only tells of calls to a model, so an unknown error is the deployment's."""
    return report_fields(details.outcome("server_error"), details.http_status)


class Names:
    """Finds our model and deployment behind the names that another system uses."""

    def __init__(
        self,
        models: Mapping[str, Model],
        mapped: Mapping[str, tuple[str, str | None]],
        attempts: Attempts | None = None,
    ) -> None:
        self._attempts = attempts or Attempts()
        places: dict[str, list[tuple[str, str]]] = {}
        for model in models.values():
            for spec in model.deployments:
                places.setdefault(spec.provider_model_id, []).append((model.name, spec.name))
        self._known: dict[str, tuple[str, str | None]] = {
            served_as: found[0] if len(found) == 1 else (found[0][0], None)
            for served_as, found in places.items()
            if len({model for model, _ in found}) == 1
        }
        self._known |= {
            name: (name, None) for name in models if name not in self._known or self._known[name][0] != name
        }
        self._mapped = mapped
        self._models = models

    def find(self, names: Iterable[Any]) -> tuple[str | None, str | None]:
        texts = [name for name in names if isinstance(name, str)]
        model, deployment = next(
            (table[t] for table in (self._mapped, self._known) for t in texts if t in table), (None, None)
        )
        if model is not None and deployment is None:
            deployment = next(
                (spec.name for spec in self._models[model].deployments if spec.name in texts), None
            )
        return model, deployment

    def completion(self, call: ForeignCall) -> Completion | None:
        """None for a call to a model that the policy does not have. Raises InvalidEvent."""
        model, deployment = self.find(call.names)
        identity = {"request_id": call.id[:256], "foreign": True} if "request_id" not in call.ours else {}
        fields = call.fields | {"model": model, "deployment": deployment} | identity | call.ours
        if fields["model"] is None and identity:
            return None
        try:
            completion = Completion.model_validate(fields)
        except ValidationError as error:
            raise InvalidEvent("invalid_field", describe(error)) from None
        if identity or (attempt := self._attempts.number(call.feed, call.id, completion)) == (
            completion.attempt or 0
        ):
            return completion
        # The gateway retried by itself. Our keys were set for its first try, and may name another place.
        retry: dict[str, Any] = {"attempt": attempt}
        if model is not None and (deployment is not None or model != completion.model):
            retry |= {"model": model, "deployment": deployment}
        return completion.model_copy(update=retry)
