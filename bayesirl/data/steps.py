"""Episodes from a table with a row per step, with only what was seen and done as features."""

import logging
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesirl.data.boundaries import Layout, find_episodes
from bayesirl.data.episodes import Episodes, Origin
from bayesirl.data.roles import FLAGS, Role, find_roles, named
from bayesirl.data.tables import Table

log = logging.getLogger(__name__)

NEVER_FEATURES = Role.REWARD, Role.OUTCOME, Role.STEP, Role.TIMEOUT, Role.SOURCE, Role.BOOKKEEPING
# These are left out if they hold words. Words elsewhere, such as yes and no, may matter to the fit.
MAY_BE_TEXT = r"obs[._].*|observations?[._].*|info.*|(remark|note|comment)s?|description"


def episodes_from_table(table: Table) -> Episodes:
    table = _spread_vectors(table)
    roles = find_roles(table.frame.columns)
    # Rankings may call episodes by such a column, so they are not numbered behind its back.
    called = any(column in table for column in ("id", "name", "trial", "run", "run_id"))
    if not named(roles, Role.EPISODE) and (called or not named(roles, *FLAGS)):
        table.find("episode")

    def observe() -> np.ndarray:
        seen = [
            c for c in table.frame.columns if roles.get(c, Role.OBSERVATION) is Role.OBSERVATION
        ]
        return np.array([np.zeros(len(table)), *(table.try_numbers(c)[0] for c in seen)]).T

    layout = find_episodes(table, roles, observe)
    names = [c for c in table.frame.columns if _is_feature(table, c, roles.get(c), layout)]
    # With nothing else to go on, rankings can only be explained by the reward.
    names = names or named(roles, Role.REWARD, Role.OUTCOME)[:1]
    if not names:
        raise table.error(f"there are no feature columns, only {', '.join(table.frame.columns)}")
    true = [column for column in named(roles, Role.REWARD) if column not in names][:1]
    rest = table.frame.columns.difference([*names, "episode", "step"], sort=False).tolist()
    _say_what_is_set_aside(table, rest, true, layout)

    aside = {column: table.try_numbers(column)[0][layout.order] for column in rest}
    return Episodes(
        layout.ids,
        layout.first_step,
        np.column_stack([table.numbers(name)[layout.order] for name in names]),
        names,
        terminated=layout.terminated,
        rewards=table.numbers(true[0])[layout.order] if true else None,
        origin=Origin(f"{table.name}, {table.unit}", table.rows[layout.order]),
        aside={name: values for name, values in aside.items() if np.isfinite(values).all()},
        actions=[name for name in names if name.lower().startswith("action")],
    )


def _is_feature(table: Table, column: str, role: Role | None, layout: Layout) -> bool:
    if column in layout.columns or role in NEVER_FEATURES:
        return False
    if role is Role.LENGTH:
        return len(layout.ids) == len(table)
    if role in (Role.LABEL, Role.EPISODE) and not layout.changes(_codes(table, column)).any():
        return False
    if re.fullmatch(MAY_BE_TEXT, column) or role is Role.CLOCK:
        values, text = table.try_numbers(column)
        words = np.isnan(values).all() and (text.any() or not column.startswith("obs"))
        if role is Role.CLOCK:
            changes = layout.changes(values)
            return not words and not (changes.any() and (changes >= 0).all())
        # Numbers that are badly written are refused, not left out.
        return not words or table.text(column).str.match(r"\W*\d").any()
    return True


def _codes(table: Table, column: str) -> np.ndarray:
    return pd.factorize(table.text(column))[0]


def _say_what_is_set_aside(table: Table, rest: list[str], true: list[str], layout: Layout) -> None:
    for column in true:
        log.info("%s: %r is kept as the true reward, and is not a feature", table.name, column)
    if marks := [column for column in rest if column in layout.columns]:
        log.info("%s: the episodes are marked out by %s", table.name, _listed(marks))
    if others := [column for column in rest if column not in true + marks]:
        message = "%s: set aside as rewards, bookkeeping or text: %s. Rename any that is a feature"
        log.warning(message, table.name, _listed(others))


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names))


def _spread_vectors(table: Table) -> Table:
    """Parquet files hold an observation in one cell, which becomes `obs_0`, `obs_1`, ..."""
    if all(dtype.kind != "O" or dtype == "str" for dtype in table.frame.dtypes):
        return table
    columns = {}
    for name, cells in table.frame.items():
        if not isinstance(cells.iloc[0], np.ndarray | list):
            columns[name] = cells
            continue
        sizes = cells.map(np.size).to_numpy()
        table.refuse(sizes != sizes[0], name, f"does not have {sizes[0]} entries, as others do")
        entries = np.array([np.ravel(cell) for cell in cells]).T
        parts = [name] if len(entries) == 1 else [f"{name}_{i}" for i in range(len(entries))]
        if clash := [part for part in parts if part != name and part in table]:
            raise table.error(f"two columns would be named {clash[0]!r}")
        columns |= dict(zip(parts, entries, strict=True))
    return replace(table, frame=pd.DataFrame(columns, copy=False))
