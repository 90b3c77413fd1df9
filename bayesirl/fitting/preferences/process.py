"""A Gaussian-process reward, which keeps every part so that it knows what it does not know."""

from dataclasses import replace

import numpy as np

from bayesirl.fitting.preferences.forms import Form
from bayesirl.fitting.preferences.last_layer import Prior
from bayesirl.models.process import shares

# At first, each part may move the return of an item by about this much, in log odds.
START_SD = 2.0


def shared_prior(part: np.ndarray, size: int, length: float, linear_sd: float | None) -> Prior:
    """All parts under one scale. A last weight beyond `part` is the reward's constant."""
    sd = np.append(shares(part), np.ones(size - len(part)))
    if linear_sd:
        return Prior(sd * linear_sd / sd[len(part) - 1], np.full(size, -1))
    return Prior(sd * START_SD / length, np.zeros(size, int))


def by_part(form: Form, part: np.ndarray) -> Form:
    """With a scale for each part. They are drawn toward the shared one, and so none vanishes."""
    mode = form.mode
    if mode.prior.group.max() < 0:
        return form
    group = np.append(part, np.full(len(mode.prior.sd) - len(part), -1))
    return replace(form, mode=form.layer.mode(mode.items, Prior(mode.items.prior_sd, group), mode))
