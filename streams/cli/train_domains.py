"""`selector train --domains`"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from selector.signals.learned.domains import DomainModel, DomainRule
from streams.cli.output import open_output, print_json, print_table
from streams.errors import BadInput
from streams.tools.training import domains
from streams.tools.training.evaluation import Estimate, Mean
from streams.tools.training.features import embed
from streams.tools.training.outcomes import LEAST_HELD_OUT, Prompt
from streams.tools.training.progress import on_stderr
from streams.tools.training.report import spell


def train_domains(
    files: Sequence[str],
    tests: Sequence[str],
    test_share: float,
    encoder_name: str | None,
    seed: int,
    output: Path,
    path_in_config: str,
    as_json: bool,
) -> None:
    reader, leaked = domains.LabelReader(), 0
    fitted = domains.shuffled(reader.read(files), seed)
    if tests:
        offered, keys = domains.shuffled(reader.read(tests), seed), {each.key for each in fitted}
        held = [each for each in offered if each.key not in keys]
        leaked = len(offered) - len(held)
    else:
        fitted, held = domains.split(fitted, test_share)
    domains.check_enough(fitted)
    labels = sorted({each.label for each in fitted}, key=str.casefold)
    if strangers := sorted({each.label for each in held}.difference(labels)):
        raise BadInput(f"--test has the label {strangers[0]!r}, which the training files lack.")
    if len(held) < LEAST_HELD_OUT:
        raise BadInput(
            f"The report needs {LEAST_HELD_OUT} held-out prompts that are not trained on, and has {len(held)}. "
            "Raise --test-share, or give more with --test."
        )
    click.echo(f"Training on {len(fitted):,} prompts; {len(held):,} more are held out.", err=True)

    with open_output(output) as file:
        prompts = [Prompt(each.key, each.text, None) for each in (*fitted, *held)]
        embeddings, encoder = embed(prompts, encoder_name, on_stderr)
        assert encoder is not None
        artifact = domains.fit(
            embeddings[: len(fitted)], [each.label for each in fitted], encoder, encoder.name
        )
        file.write(content := artifact.to_bytes())
    click.echo(f"Wrote {output}", err=True)

    rules, truth = [DomainRule(label) for label in labels], [each.label for each in held]
    trained, untrained = (
        domains.matches(DomainModel(rules, encoder, each), embeddings[len(fitted) :])
        for each in (content, None)
    )
    accuracies = {"accuracy": _accuracy(trained, truth, seed), "by_names": _accuracy(untrained, truth, seed)}
    by_label = _by_label(labels, trained, truth)
    config = (
        f"global: {{model_catalog: {{modules: {{classifier: {{domain: {{artifact: {path_in_config}}}}}}}}}}}"
    )
    if as_json:
        counts = {"train": len(fitted), "test": len(held), "dropped_from_test": leaked}
        figures = {key: each and each._asdict() for key, each in accuracies.items()}
        print_json(
            {"encoder": encoder.name, "prompts": counts, **figures, "labels": by_label, "config": config}
        )
    else:
        print_table(
            ("Label", "Prompts", "Precision", "Recall"),
            (
                (label, str(each["prompts"]), _percent(each["precision"]), _percent(each["recall"]))
                for label, each in by_label.items()
            ),
            f"On {len(held):,} held-out prompts",
        )
        if leaked:
            click.echo(f"Left out {leaked:,} test prompts that are also in the training files.")
        click.echo(
            f"Accuracy, with its 95% interval: {spell(accuracies['accuracy'], '.1%')}. "
            f"From the names of the labels alone: {spell(accuracies['by_names'], '.1%')}.\n"
            f"Merge this into the policy. The path is relative to the config file.\n\n{config}"
        )
    reader.check_lines()


def _accuracy(found: Sequence[str | None], truth: Sequence[str], seed: int) -> Estimate | None:
    is_right = np.array([ours == theirs for ours, theirs in zip(found, truth, strict=True)], float)
    return Mean(is_right, np.ones(len(truth))).estimate(seed)


def _by_label(
    labels: Sequence[str], found: Sequence[str | None], truth: Sequence[str]
) -> dict[str, dict[str, Any]]:
    right = Counter(theirs for ours, theirs in zip(found, truth, strict=True) if ours == theirs)
    matched, given = Counter(found), Counter(truth)
    return {
        label: {
            "prompts": given[label],
            "precision": right[label] / matched[label] if matched[label] else None,
            "recall": right[label] / given[label] if given[label] else None,
        }
        for label in labels
    }


def _percent(share: float | None) -> str:
    return "unknown" if share is None else f"{share:.1%}"
