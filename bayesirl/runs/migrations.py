"""What formats 1 and 2 kept as text, turned into the structure that format 3 keeps."""

import ast
import re
from typing import Any

import pandas as pd
import xarray as xr

from bayesirl.runs.posterior_tree import params_group
from bayesirl.runs.tree import untied
from bayesirl.runs.trip_model import PRIORS


def to_format_3(tree: xr.DataTree, info: dict[str, Any], tables: dict[str, pd.DataFrame]) -> None:
    settings = info["settings"]
    settings["asked"] = {
        "inference": None if settings["inference"] == "laplace" else settings["inference"]
    }
    untied(tree["log_likelihood"].to_dataset())
    if info["kind"] == "ranks":
        _rankings(info, tables)
        if "alpha" in tree["posterior"]:  # ArviZ's sensitivity plots need that name.
            tree["posterior"] = tree["posterior"].to_dataset().rename(alpha="rater_alpha")
        return
    if info.get("scales"):
        tree["params"] = params_group(info["scales"])
    settings["reward_prior"] = {"family": None}
    settings["learns_scale"] = "reward_scale" in info.get("scales", {})
    # A prior on β that the user gave was not recorded, so this takes it for the default one.
    settings["beta_prior"] = None
    if settings["rewards"].partition("(")[0] in PRIORS and settings["rewards"].endswith(")"):
        call: Any = ast.parse(settings["rewards"].replace("np.float64", ""), mode="eval").body
        if all(isinstance(option.value, ast.Constant | ast.UnaryOp) for option in call.keywords):
            options = {option.arg: ast.literal_eval(option.value) for option in call.keywords}
            settings["reward_prior"] = {"family": call.func.id} | options


def _rankings(info: dict[str, Any], tables: dict[str, pd.DataFrame]) -> None:
    """From text such as `a > b = c`. The steps, and where snippets were cut, were not kept."""
    position, rows = {name: i for i, name in enumerate(tables["episodes"].index)}, []
    for ranking, text in enumerate(tables["rankings"]["order"]):
        name, rank, pieces = "", 1, re.split("( > | = )", text)
        for piece, sign in zip(pieces[::2], [*pieces[1::2], ""], strict=True):
            # An id may hold one of the signs.
            if (name := name + piece) not in position:
                name += sign
                continue
            rows.append((ranking, position[name], rank))
            name, rank = "", rank + (sign == " > ")
    tables["items"] = pd.DataFrame(rows, columns=["ranking", "episode", "rank"])
    ids, settings = tables["rankings"].index, info["settings"]
    info["snippets"] = all(name.endswith(f"/{i}") for i, name in enumerate(ids))
    smooth = info.get("may_curve") or settings["reward"] == "smooth"
    settings["asked"] |= {"smooth": bool(smooth), "raters": "raters" in tables}
