"""The page of configuration keys, from the models that read a policy and a scenario."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from harness.reference.fields import Field, block_in, fields_of, type_in_words, value_in_words
from harness.reference.markdown import anchor, code, document, link, listed, sentences, table
from selector.algorithms import ALGORITHMS
from selector.analysis.simulation.scenario import Scenario
from selector.config import plugins, schema, shared
from selector.config.access import _Backend, _Tenant
from selector.config.dialect import OLD_KEYS
from selector.config.plugins import _LooperSettings
from selector.loopers import LOOPERS
from selector.loopers.settings import LooperIntegration
from selector.signals.base import Complexity
from selector.signals.learned import catalog
from selector.signals.schema import Rule, Signals

_INTRODUCTION = """
This page lists every key of a policy, and then every key of a scenario for `selector simulate`.
[Configuration](../configuration.md) explains how the parts work together, and [Concepts](../concepts.md) defines the
terms.

Each section describes one block, and begins with that block's path. In a path, `[]` stands for each item of a list. The
key `rpm` in the section for `providers.models[].backend_refs[]` is therefore written like this:

```yaml
providers:
  models:
    - name: small
      backend_refs:
        - {name: frankfurt, rpm: 600}
```

A *name* is a text of 1 to 256 characters, and a *block* is a group of further keys. A default of "none" means that the
key is unset. `selector config validate FILE` checks a policy, and reports a misspelt key as a fault.
"""
# Each chapter has the blocks whose path begins with one of its prefixes. The longest prefix wins.
_ALGORITHM = "routing.decisions[].algorithm"
_CHAPTERS = {
    "The policy file": ("",),
    "Models and deployments": ("providers", "routing.modelCards"),
    "Routes": ("routing", "recipes", "entrypoints"),
    "Algorithms": (_ALGORITHM, "global.router.model_selection"),
    "Loopers": (*(f"{_ALGORITHM}.{name}" for name in LOOPERS), "global.integrations"),
    "Signals": ("routing.signals", "routing.projections"),
    "Models for learned signals": ("global.model_catalog",),
    "Guards and tenants": ("guards", "tenants", "limits"),
    "Sessions and adaptation": ("global.router.learning", "routing.decisions[].adaptations"),
    "Quality evidence": ("evaluation",),
}
# The blocks of `algorithm` are made from the registries, so no docstring can stand under them.
_ALGORITHMS = {
    "static": "It takes the first candidate that can serve.",
    "shuffle": "It draws a deployment at random, in proportion to the weights.",
    "latency_aware": "It takes the candidate with the lowest measured latency.",
    "multi_factor": "It weighs quality, latency, cost and load.",
    "adaptive": "It takes the best value among the deployments that are likely to meet a latency target.",
    "knn": "It is trained, and goes by the outcomes of the most similar prompts.",
    "kmeans": "It is trained, and goes by the outcomes of the prompt's cluster.",
    "svm": "It is trained, and predicts outcomes with a support vector machine.",
    "mlp": "It is trained, and predicts outcomes with a small neural network.",
    "router_dc": "It takes the model whose description is most like the prompt.",
    "automix": "It weighs expected quality against price.",
    "hybrid": "It blends ratings from feedback with `router_dc` and `automix`.",
    "gmtrouter": "It goes by each user's own ratings.",
    "prompt": "It asks a helper model to choose.",
    "confidence": "This looper tries one candidate after another until an answer passes its checks.",
    "ratings": "This looper returns an answer from each candidate.",
    "remom": "This looper runs rounds of answers, each of which reads the round before.",
    "fusion": "This looper has a judge combine the answers of a panel.",
    "workflows": "This looper runs steps that you or a planner lay down.",
}
# Keys that another model reads from the same block, because they hold secrets.
_READ_APART = {schema.Backend: _Backend, schema.TenantEntry: _Tenant}
# Blocks that are typed only when a route needs them.
_TYPED_LATER = {
    (plugins.Plugin, "configuration"): _LooperSettings,
    (schema.RouterKeys, "model_selection"): shared.ModelSelection,
    (schema.Integrations, "looper"): LooperIntegration,
    (Complexity, "composer"): Rule,
}
_CATALOG = [
    Field(path, kind, False, None, text)
    for path, kind, text in (
        (
            "embeddings.semantic.embedding_config",
            catalog.EmbeddingConfig,
            "These are the settings for all `embedding` signals.",
        ),
        ("modules.complexity", catalog.Scored, "These are the settings for all `complexity` signals."),
        (
            "modules.classifier.preference",
            catalog.PreferenceModule,
            "These are the settings for all `preference` signals.",
        ),
        (
            "modules.classifier.domain",
            catalog.DomainModule,
            "This is the classifier for `domain` signals. Without one, the encoder is used.",
        ),
        (
            "modules.classifier.pii",
            catalog.Module,
            "This is the classifier for `pii` signals. Without one, only patterns are used.",
        ),
        ("modules.prompt_guard", catalog.PromptGuard, "This is the classifier for `jailbreak` signals."),
        (
            "modules.hallucination_mitigation.fact_check",
            catalog.Module,
            "This is the classifier for `fact_check` signals.",
        ),
        (
            "modules.feedback_detector",
            catalog.FeedbackModule,
            "This is the classifier for `user_feedback` signals.",
        ),
        (
            "modules.modality_detector",
            catalog.ModalityModule,
            "This says how `modality` signals are computed.",
        ),
        (
            "kbs",
            list[catalog.KbEntry],
            "These are the knowledge bases, which are files of labelled examples for `kb` signals.",
        ),
        (
            "system",
            dict[str, str],
            "This is another place to name classifiers, under `domain_classifier`, `pii_classifier`, "
            "`prompt_guard`, `fact_check_classifier` and `feedback_detector`.",
        ),
    )
]
_KB_NAME = Field("name", str, True, None, "This is the name by which signals refer to the knowledge base.")
_OLD_KEYS = {
    "evaluation_catalog": ("", "It is read as `evaluation`."),
    "default_model": ("providers.defaults.", "It is read as `model`."),
    "default_reasoning_effort": ("providers.defaults.", "It is read as `reasoning_effort`."),
    "reasoning_families": ("providers.defaults.", "It maps the name of each family to a `reasoning` block."),
    "reasoning_family": (
        "providers.models[].",
        "It names the family that gives the model its `reasoning` block.",
    ),
    "type": ("providers.models[].backend_refs[].", "It is read as `provider`."),
    "evaluations": ("routing.modelCards[].", "Its items are read as this model's `evaluation.records`."),
}
_RULES = "routing.decisions[].rules"
_MAX_INLINE_KEYS = 3


class _ModelCatalog:
    """Stands for `global.model_catalog`, which no one model reads."""


def _keys_of(kind: Any) -> list[Field]:
    if kind is _ModelCatalog:
        return _CATALOG
    keys = [_KB_NAME] if kind is catalog.KbEntry else []
    for key in (*fields_of(kind), *(fields_of(_READ_APART[kind]) if kind in _READ_APART else ())):
        if kind is schema.Algorithm and key.name in _ALGORITHMS:
            key = key._replace(text=f"These are the settings for `type: {key.name}`. {_ALGORITHMS[key.name]}")
        keys.append(key._replace(annotation=_TYPED_LATER.get((kind, key.name), key.annotation)))
    return keys


def _is_small(kind: Any) -> bool:
    keys = _keys_of(kind)
    return len(keys) <= _MAX_INLINE_KEYS and not any(block_in(key.annotation) for key in keys)


def _title(path: str) -> str:
    """Only words, so that a link to it is plain."""
    return (
        path.replace("[]", "")
        .replace("routing.decisions.algorithm.", "algorithm.")
        .replace("global.model_catalog.", "model_catalog.")
        .replace(".", " ")
    )


@dataclass
class Walk:
    """Describes each block once, where it is first met. A small one is described in its parent's table."""

    prefix: str = ""  # keeps the titles of one file apart from another's
    homes: dict[Any, str] = field(default_factory=lambda: {Rule: _RULES})
    sections: dict[str, list[str]] = field(default_factory=dict)
    ignored: list[tuple[str, str, str]] = field(default_factory=list)
    other_paths: dict[str, list[str]] = field(default_factory=dict)
    seen: set[Any] = field(default_factory=set)

    def add(self, kind: Any, path: str, text: str) -> None:
        self.sections[path] = []  # a parent comes before its children
        rows = list(self._rows(kind, path, ""))
        heading = f"### {self.prefix}{_title(path) or 'top level'}"
        where = f"{text} The block's path is {code(path)}." if path else text
        self.sections[path] = [heading, where, table(("Key", "Type", "Default", "Meaning"), rows)]

    def _rows(self, kind: Any, path: str, within: str) -> Iterator[tuple[str, ...]]:
        keys = _keys_of(kind)
        self._note_ignored(kind, path, {key.name for key in keys})
        for key in keys:
            here, name = f"{path}.{key.name}".lstrip("."), code(within + key.name)
            text = sentences(key.text, here)
            default = "required" if key.is_required else "none"
            found = (_ModelCatalog, "") if here == "global.model_catalog" else block_in(key.annotation)
            if found is None:
                if key.default not in (None, "", [], {}):
                    default = value_in_words(key.default)
                yield name, type_in_words(key.annotation), default, text
                continue
            block, step = found
            words, is_small = "list of blocks" if step else "block", _is_small(block)
            if not _keys_of(block):
                yield name, "block with no keys", default, text
            elif is_small and kind not in (schema.Document, schema.Algorithm, Signals):
                yield name, words, default, text
                yield from self._rows(block, here + step, f"{within}{key.name}{step}.")
            else:
                home = here + step if is_small else self.homes.setdefault(block, here + step)
                if home == here + step:
                    self.add(block, home, text)
                else:
                    self.other_paths.setdefault(home, []).append(here + step)
                yield name, f"[{words}](#{anchor(self.prefix + _title(home))})", default, text

    def _note_ignored(self, kind: Any, path: str, read: set[str]) -> None:
        self.seen |= {kind, _READ_APART.get(kind)}
        unused = [code(key) for key in getattr(kind, "unused_keys", "").split() if key not in read]
        if getattr(kind, "is_open", kind is _ModelCatalog):
            unused.append("any other key")
        unhonoured = getattr(kind, "unhonoured_keys", "").split()
        if unused or unhonoured:
            self.ignored.append(
                (code(path) if path else "The top level", ", ".join(unused), ", ".join(map(code, unhonoured)))
            )


def walks() -> tuple[Walk, Walk]:
    policy, scenario = Walk(), Walk("scenario ")
    names = listed(map(code, (*ALGORITHMS, *LOOPERS)))
    policy.add(schema.Document, "", "A policy is one YAML file with these keys.")
    policy.sections[_ALGORITHM][1] += f" Its `type` is {names}."
    scenario.add(
        Scenario, "", "A scenario is a YAML file of its own, which describes simulated traffic and servers."
    )
    for home, others in policy.other_paths.items():
        policy.sections[home].append(f"The same keys go in {listed(map(code, others), 'and')}.")
    return policy, scenario


def _chapter_of(path: str) -> str:
    return max(
        (len(prefix), title)
        for title, prefixes in _CHAPTERS.items()
        for prefix in prefixes
        if path.startswith(prefix)
    )[1]


def _blocks() -> Iterator[str]:
    policy, scenario = walks()
    last = ("Keys that are accepted and ignored", "Older spellings", "Simulation scenarios")
    yield _INTRODUCTION
    yield "\n".join(f"- {link(title)}" for title in (*_CHAPTERS, *last))
    for title in _CHAPTERS:
        yield f"## {title}"
        for path, section in policy.sections.items():
            yield from section if _chapter_of(path) == title else ()
    yield f"## {last[0]}"
    yield (
        "A policy may hold the keys below, so that a file that was written for vLLM Semantic Router loads as it is. The unused"
        " keys have no bearing on routing here. The keys that are not honoured would change routing there, so each gives a"
        " warning. Where any other key is accepted, one that looks like a misspelling of a real key can still be reported."
    )
    yield table(("Block", "Unused", "Not honoured"), policy.ignored)
    yield f"## {last[1]}"
    yield "These keys of an older form of the format are still read. The current key wins where both are given."
    old = [key for keys in OLD_KEYS.values() for key in keys]
    yield table(("Key", "Meaning"), ((code(_OLD_KEYS[key][0] + key), _OLD_KEYS[key][1]) for key in old))
    yield f"## {last[2]}"
    for section in scenario.sections.values():
        yield from section


def page() -> str:
    return document("Configuration keys", "the docstring under each key in selector/", _blocks())
