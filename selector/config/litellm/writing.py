"""Writes the policy: the models of each group, and a route for each name that a request may give."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from copy import deepcopy
from itertools import count

from selector.config.litellm.fallbacks import Fallbacks
from selector.config.litellm.groups import Groups
from selector.config.litellm.models import GroupModel, Strategy, backends_of, tier_of, tiers_of
from selector.config.litellm.notes import Notes
from selector.config.litellm.proxy import Data, Proxy
from selector.config.upstreams import LIMITS

_STRATEGIES: dict[str, Strategy] = {
    "simple-shuffle": "shares",
    "least-busy": "load",
    "cost-based-routing": "cost",
    "latency-based-routing": "latency",
    "usage-based-routing": "evenly",
    "usage-based-routing-v2": "evenly",
}
_ALGORITHMS: dict[Strategy, Data] = {
    "shares": {"type": "shuffle"},
    "evenly": {"type": "shuffle"},
    "load": {"type": "multi_factor", "multi_factor": {"weights": {"load": 1}}},
    "cost": {"type": "multi_factor", "multi_factor": {"weights": {"cost": 1}}},
    "latency": {"type": "adaptive", "adaptive": {"cost_weight": 0}},
}
Tiers = Sequence[Sequence[GroupModel]]


def write_policy(proxy: Proxy, groups: Groups, fallbacks: Fallbacks, notes: Notes) -> Data:
    strategy = _strategy(proxy, notes)
    default = proxy.general_settings.completion_model
    if default and groups.find(default) is None:
        notes.add("general_settings.completion_model is no group in model_list, and was left out.")
    tiers = {group: tiers_of(members, strategy) for group, members in groups.members.items()}
    models = _name_models(tiers, groups.aliases)
    _note_differences(proxy, groups, strategy, notes)

    routes: list[Data] = []
    by_content: dict[tuple[str, str], Data] = {}
    for name in dict.fromkeys([*tiers, *groups.aliases]):
        group = groups.aliases.get(name, name)
        chain = [group, *fallbacks.after_failure(name)]
        if longer := fallbacks.when_too_long(name):
            if not all(_has_size_limit(model) for model in tiers[group][0]):
                notes.add(
                    "context_window_fallbacks act only once the group's own window is known."
                    " Import with a --catalog, or set model_info.max_input_tokens.",
                    name,
                )
            # With these checks LiteLLM first looks for a deployment of the group that has room.
            if proxy.router_settings.enable_pre_call_checks and len(tiers[group]) > 1:
                longer.insert(0, group)
        content = _route(_joined(chain, tiers), _joined(longer, tiers), strategy)
        # An alias with its group's fallbacks is only another name of that route.
        if (route := by_content.get((group, repr(content)))) is None:
            route = by_content[group, repr(content)] = {"name": name, "model_names": []} | content
            routes.append(route)
        route["model_names"].append(name)
        if name == default:
            routes.append({"name": _unused("default", {*tiers, *groups.aliases})} | deepcopy(content))
            notes.add("general_settings.completion_model serves only the requests that name no model.")

    entries, names = _provider_models(models, strategy, notes)
    cards = [{"name": model.name} | deepcopy(card) for model in models if (card := model.members[0].card)]
    return {
        "version": "v0.3",
        "limits": {"scope": "cluster"},
        "providers": {"models": entries},
        "routing": {"modelCards": cards, "decisions": routes},
    } | ({"telemetry": {"names": names}} if names else {})


def _strategy(proxy: Proxy, notes: Notes) -> Strategy:
    strategy = _STRATEGIES.get(proxy.router_settings.routing_strategy)
    if strategy is None:
        notes.add("routing_strategy is not one that is known here, and was taken as simple-shuffle.")
    elif strategy == "evenly":
        notes.add("routing_strategy goes by usage; here requests are spread evenly within rpm and tpm.")
    elif strategy == "latency":
        notes.add("routing_strategy became `adaptive`, which also weighs load and errors, and sends probes.")
    return strategy or "shares"


def _note_differences(proxy: Proxy, groups: Groups, strategy: Strategy, notes: Notes) -> None:
    is_enforced = strategy not in ("shares", "load") or proxy.router_settings.enable_pre_call_checks
    for group, members in groups.members.items():
        if strategy != "shares" and any(member.shares[0] for member in members):
            notes.add("weight was left out, since LiteLLM reads it only under simple-shuffle.", group)
        if not is_enforced and any(member.backend.keys() & {"rpm", "tpm"} for member in members):
            notes.add("rpm and tpm are limits here, while LiteLLM enforces them only when told to.", group)
        if len({tier_of(member, strategy) for member in members}) > len({member.order for member in members}):
            notes.add(
                "only some entries have a weight, rpm or tpm. As in LiteLLM, the others serve only when those cannot.",
                group,
            )


def _has_size_limit(model: GroupModel) -> bool:
    return bool(model.members[0].card.keys() & {"context_window_size", "max_input_tokens"})


def _unused(name: str, taken: Container[str]) -> str:
    return name if name not in taken else next(new for n in count(1) if (new := f"{name}-{n}") not in taken)


def _name_models(tiers: dict[str, list[list[GroupModel]]], aliases: Iterable[str]) -> list[GroupModel]:
    """A group's only model has the group's name. Several are numbered."""
    taken, models = {*tiers, *aliases}, []
    for group, its_tiers in tiers.items():
        own = [model for tier in its_tiers for model in tier]
        numbered = (name for n in count(1) if (name := f"{group}-{n}") not in taken)
        for model in own:
            model.name = group if len(own) == 1 else next(numbered)
            taken.add(model.name)
        models += own
    return models


def _joined(chain: Iterable[str], tiers: dict[str, list[list[GroupModel]]]) -> Tiers:
    return [tier for group in dict.fromkeys(chain) for tier in tiers[group]]


def _route(tiers: Tiers, longer: Tiers, strategy: Strategy) -> Data:
    """With nothing to choose within any tier, the route needs no algorithm."""
    is_ranked = any(_offers_choice(tier, strategy) for tier in (*tiers, *longer))

    def references(its_tiers: Tiers) -> list[Data]:
        is_ordered = len(its_tiers) > 1
        return [
            {"model": model.name} | model.members[0].reasoning | ({"order": order} if is_ordered else {})
            for order, tier in enumerate(its_tiers, 1)
            for model in tier
        ]

    route = {
        "modelRefs": references(tiers),
        "context_fallbacks": references(longer),
        "algorithm": deepcopy(_ALGORITHMS[strategy]) if is_ranked else None,
    }
    return {key: value for key, value in route.items() if value}


def _offers_choice(tier: Sequence[GroupModel], strategy: Strategy) -> bool:
    if len(tier) > 1 or strategy in ("load", "cost"):  # within one model, placement goes by load already
        return len(tier) > 1
    members = tier[0].members
    return len({tier_of(member, strategy) for member in members}) < len(members)


def _provider_models(
    models: Sequence[GroupModel], strategy: Strategy, notes: Notes
) -> tuple[list[Data], dict[str, str]]:
    """The entries of `providers.models`, and what LiteLLM's logs call each deployment."""
    entries: list[Data] = []
    names: dict[str, str] = {}
    upstreams: dict[int, list[tuple[str, Data]]] = {}
    for model in models:
        backends, pricing = backends_of(model, strategy), deepcopy(model.members[0].pricing)
        entries.append(
            {"name": model.name, **({"pricing": pricing} if pricing else {}), "backend_refs": backends}
        )
        for member, backend in zip(model.members, backends, strict=True):
            upstreams.setdefault(member.upstream, []).append((model.name, backend))
            if member.litellm_id:
                names.setdefault(member.litellm_id, f"{model.name}/{backend['name']}")
    counts: Counter[str] = Counter()
    for places in (each for each in upstreams.values() if len(each) > 1):
        counts[provider := places[0][1]["provider"]] += 1
        for _, backend in places:
            backend["upstream"] = f"{provider}-upstream-{counts[provider]}"
        _share_limits(places, notes)
    return entries, names


def _share_limits(places: Sequence[tuple[str, Data]], notes: Notes) -> None:
    """The highest, since the upstream is known to take that much, and a lower one would refuse what was served."""
    for key in LIMITS:
        if not (limits := {backend[key] for _, backend in places if key in backend}):
            continue
        for name, backend in places:
            backend[key] = max(limits)
            notes.add(
                f"one upstream under several names has one {key}, the highest that any of them gives.", name
            )
