"""The pointwise terms of a likelihood: what each is of, and the units that hold it."""

from typing import Any

import numpy as np
import pandas as pd


def term_table(
    ids: Any, term: np.ndarray, parts: dict[str, Any], units: dict[str, Any]
) -> pd.DataFrame:
    """A row for each term, with its `id`, a `key` to its content, and its label in some `units`.

    Two fits saw the same data if their terms have the same keys, in whatever order. Terms of the
    same content differ in key by how many came before them.

    Args:
        term: [parts], the term that each row of the columns `parts` belongs to.
    """
    content = np.zeros(len(ids), np.uint64)
    np.add.at(content, term, _hashes(parts))
    repeat = pd.Series(content).groupby(content).cumcount()
    columns = {"id": ids, "key": _hashes({"content": content, "repeat": repeat})}
    known = {name: labels for name, labels in units.items() if labels is not None}
    return pd.DataFrame(known | columns).rename_axis("term")


def labelled(codes: np.ndarray, labels: Any) -> np.ndarray:
    """A hash of `labels[codes]` that reads each label once."""
    return pd.util.hash_array(np.asarray(labels, object))[codes]


def _hashes(columns: dict[str, Any]) -> np.ndarray:
    return pd.util.hash_pandas_object(pd.DataFrame(columns), index=False).to_numpy()
