"""Time zones: how a model keeps one, and the time on its clock."""

import datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

Zone = str | datetime.tzinfo  #: a name such as "Europe/Paris" or "+05:30", or the zone itself

_EPOCH = np.datetime64(0, "s")
_QUARTER_HOUR = np.timedelta64(15, "m")


def stored_zone(clock: datetime.tzinfo) -> Zone:
    """Return a form that needs no other library, if there is one.

    A zone's text will not do: "CET" may be a fixed offset's, and dateutil's is a file's path.
    """
    if (offset := clock.utcoffset(None)) is not None:
        return datetime.timezone(offset) if offset else "UTC"
    name = clock.key if isinstance(clock, ZoneInfo) else getattr(clock, "zone", None)  # pytz's
    return name or clock


def on_clock(title: str, utc: NDArray[Any], zone: Zone) -> NDArray[Any]:
    """Shift times to a zone's clock. Its offset changes only on a quarter of an hour."""
    clock = _named(title, zone) if isinstance(zone, str) else zone
    known = np.where(np.isnat(utc), _EPOCH, utc)
    quarters, positions = np.unique((known - _EPOCH) // _QUARTER_HOUR, return_inverse=True)
    offsets = [
        datetime.datetime.fromtimestamp(900 * q, clock).utcoffset() for q in quarters.tolist()
    ]
    return utc + np.array(offsets, dtype="m8[s]")[positions]


def _named(title: str, zone: str) -> datetime.tzinfo | None:
    try:
        return datetime.datetime.strptime(zone[-6:], "%z").tzinfo if ":" in zone else ZoneInfo(zone)
    except (KeyError, ValueError) as error:
        raise ValueError(
            f"{title} has the unknown time zone {zone!r}. Convert it to one such as "
            "'Europe/Paris' or 'UTC'."
        ) from error
