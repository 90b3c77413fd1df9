"""The local clock, for times that were written in UTC or as Unix times."""

import logging
from datetime import tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd

from bayesirl.data.network import RoadNetwork
from bayesirl.data.times import UNIX_EPOCH
from bayesirl.errors import InputError

log = logging.getLogger(__name__)


def named_zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise InputError(
            f"{name!r} is not a time zone; they are named like Europe/Lisbon"
        ) from None


def local_zone(network: RoadNetwork, name: str | None, written: tzinfo) -> tzinfo:
    """The zone of this name, or else the one where the network lies, or else the `written` one."""
    if name is None and network.in_degrees and network.points is not None:
        import tzfpy  # It takes a moment to load its map.

        if name := tzfpy.get_tz(*network.points.median()):
            log.info("local time is that of %s, where the network lies", name)
    if not name:
        log.warning("local time is taken to be %s; --timezone names another", written)
    return named_zone(name) if name else written


def on_the_clock(seconds: np.ndarray, zone: tzinfo) -> np.ndarray:
    """From UTC. Both are in seconds from the start of 1904."""
    utc = pd.to_datetime(np.floor(seconds - UNIX_EPOCH), unit="s", utc=True)
    ahead = utc.tz_convert(zone).tz_localize(None) - utc.tz_localize(None)
    return seconds + ahead.total_seconds().to_numpy()
