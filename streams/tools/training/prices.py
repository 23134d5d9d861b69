"""What each model costs, from a policy and from the command line."""

from collections.abc import Iterable, Mapping, Sequence

from selector import Policy
from selector.model.specs import Price
from selector.schema.diagnostics import suggest
from streams.errors import BadInput


def spellings(policy: Policy | None, given: Iterable[str]) -> dict[str, str]:
    """The name that the worker will know a model by, for each name that a file may use."""
    names = {name: name for name in given}
    if policy:
        names |= {theirs: ours for theirs, (ours, _) in policy.foreign_names.items()}
        names |= {name: name for name in policy.models}
    return names


def prices(
    labels: Sequence[str], policy: Policy | None, given: Mapping[str, Price]
) -> dict[str, Price] | None:
    """A price for every label, or None if none has one. An unknown price is never taken as free."""
    known = {theirs.casefold(): ours for theirs, ours in spellings(policy, given).items()}
    rates = {known[name.casefold()]: rate for name, rate in given.items()}
    for name in (name for name in rates if name not in labels):
        raise BadInput(f"--price names {name!r}, which has no scores{suggest(name, labels) or '.'}")
    if policy:
        rates |= _configured(labels, policy, rates)
    if rates and (lacking := [label for label in labels if label not in rates]):
        raise BadInput(
            f"There is no price for {', '.join(map(repr, lacking))}. Give each with --price MODEL=RATE."
        )
    return rates or None


def input_rate(price: Price) -> float:
    """Of one that `prices` gave. A model with only an output rate is taken at that."""
    return price.cost(0, 0) or 0.0


def _configured(labels: Sequence[str], policy: Policy, given: Mapping[str, Price]) -> dict[str, Price]:
    rates, currencies = {}, set()
    for label in labels:
        if label not in policy.models:
            hint = suggest(label, policy.models) or "."
            raise BadInput(
                f"The config has no model {label!r}{hint} To leave it out, name the others with --model."
            )
        price = policy.models[label].price
        if label not in given and price.cost(0, 0) is not None:
            rates[label] = price
            currencies.add(price.currency)
    if len(currencies) > 1:
        raise BadInput(
            f"The prices are in {' and '.join(sorted(currencies))}. Give them in one with --price."
        )
    return rates
