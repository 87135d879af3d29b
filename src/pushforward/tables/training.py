"""The training table, from which a job learns what blank cells may hold."""

from dataclasses import replace
from typing import Any

import numpy as np

from pushforward.arrays import Floats
from pushforward.errors import TableError
from pushforward.tables.features import (
    Features,
    columns_named,
    refuse_stray_cells,
)
from pushforward.tables.job import Settings
from pushforward.tables.missing import BlankModel, fit_blanks
from pushforward.tables.names import quoted
from pushforward.tables.reading import Dialect, Table, open_table


def learn_blanks(train: Any, rows: Table, features: Features, settings: Settings) -> BlankModel | None:
    if train is None:
        return None
    values = read_training(train, rows, features, replace(settings.dialect, sheet=None))
    categorical = list(features.labels)
    return fit_blanks(
        values, features.names, categorical=categorical, kind=settings.blanks, seed=settings.seed
    )


def read_training(source: Any, like: Table, features: Features, dialect: Dialect) -> Floats:
    """The features [rows, inputs] of a training table, matched by name. NaN stands for a blank."""
    table = open_table(source, dialect, features.names)
    columns = columns_named(
        features.names, features.ignored, table, "The training table needs every feature, by name."
    )
    for k in columns.keys() & features.columns.keys():
        there, here = table.units.get(columns[k]), like.units.get(features.columns[k])
        if there and here and there != here:
            raise TableError(
                f"Cannot train on {table.name}: {quoted(features.names[k])} is in {quoted(there)} there, but in "
                f"{quoted(here)} in {like.name}. Convert it, and write both units alike."
            )
    own = replace(features, columns=columns)
    notation = table.notation(own.numeric_columns, dialect.decimal)
    rows = []
    for number, row in enumerate(table.rows(), 1):
        try:
            refuse_stray_cells(row, len(table.header))
            rows.append(np.array(own.read(row, notation)))
        except TableError as cause:
            raise TableError(f"Cannot train on {table.name}: row {number}, {cause}.") from None
    values = np.reshape(rows, (-1, len(features.names)))
    values[:, list(features.whole)] = values[:, list(features.whole)].round()
    return values
