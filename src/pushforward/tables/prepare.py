"""From a model, a table and the user's choices to a job."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pushforward import methods
from pushforward.analysis.problem import check_seed, check_tolerance
from pushforward.errors import TableError
from pushforward.frontends.load import with_residuals
from pushforward.graph.network import Network
from pushforward.names import Names, listed
from pushforward.needs import check_need
from pushforward.tables.blankness import seeing_blanks
from pushforward.tables.features import (
    feature_names,
    match_features,
    reading_also,
)
from pushforward.tables.job import Job, Settings
from pushforward.tables.labelling import matched_units, with_output_names
from pushforward.tables.missing import check_blank_model
from pushforward.tables.model_check import checked_job
from pushforward.tables.noise_matching import match_noise
from pushforward.tables.questions import (
    Classification,
    Regression,
    any_failure,
    choose_question,
    output_names,
)
from pushforward.tables.reading import Table, open_table
from pushforward.tables.spec import Spec
from pushforward.tables.totals.groups import passing_labels
from pushforward.tables.training import learn_blanks


def prepare(
    net: Network, rows: Any, train: Any, settings: Settings, *, one_chance: bool = False
) -> tuple[Job, Table]:
    """Open a table and match it to the model. Faults that go beyond single rows are refused here.

    With `one_chance`, several limits and events become the one event that any of them happens.
    """
    check_settings(settings)
    spec, dialect = settings.spec, settings.dialect
    net = _with_residuals(with_output_names(net, spec.output_names), spec)
    table = open_table(rows, dialect, feature_names(net, spec) or list(spec.columns))
    if settings.total and not net.feature_names:
        spec = passing_labels(spec, settings.total.by, list(table.header), net.input_size)
    features = match_features(net, spec, table)
    question = checked_question(net, settings, features.names)
    if one_chance and len(question.chances) > 1:
        events = {"any_failure": any_failure(question.net, spec, features.names)}
        spec = replace(spec, above=None, below=None, events=events)
        question = checked_question(net, replace(settings, spec=spec), features.names)
    features = reading_also(features, question.unread, table)
    names = [*features.names, *output_names(net), *spec.outputs]
    settings = replace(settings, spec=matched_units(spec, names, table))
    noise = match_noise(spec, features, table)
    notation = table.notation(features.numeric_columns + noise.columns, dialect.decimal)
    job = Job(
        settings,
        table.header,
        features,
        noise,
        notation,
        question,
        learn_blanks(train, table, features, settings),
    )
    job = seeing_blanks(checked_job(job, net, table), net)
    _mention_surprises(job)
    return job, table


def _with_residuals(net: Network, spec: Spec) -> Network:
    if not isinstance(spec.residual, Mapping):
        return with_residuals(net, spec.residual)
    outputs, std = Names(output_names(net), "output"), np.zeros(net.outputs.size)
    for name, value in spec.residual.items():
        std[outputs.require(name, "to give a residual")] = value
    return with_residuals(net, std)


def check_settings(settings: Settings) -> None:
    check_tolerance(settings.tol)
    check_seed(settings.seed)
    check_need(settings.need)
    if settings.method != "auto":
        methods.resolve(settings.method)
    check_blank_model(settings.blanks)


def checked_question(
    net: Network, settings: Settings, inputs: tuple[str, ...]
) -> Regression | Classification:
    """What the settings ask of the model, whose `inputs` have these names."""
    question = choose_question(net, settings.spec, inputs)
    if settings.need == "classes" and isinstance(question, Regression):
        raise TableError(
            "need='classes' is for a classifier. Name its classes with --classes, or leave need out."
        )
    return question


def _mention_surprises(job: Job) -> None:
    log = logging.getLogger("pushforward")
    if not job.varying and not any(own.net.is_random for own in (job.question, *job.question.events)):
        log.warning("No input is uncertain. Give --std NAME=VALUE, NAME_std columns, --spec or --train.")
    renamed = [new for old, new in zip(job.schema.names, job.added_header, strict=True) if old != new]
    if renamed and not job.settings.total:
        log.warning("The table's own columns keep their names, so some answers are in %s.", listed(renamed))
