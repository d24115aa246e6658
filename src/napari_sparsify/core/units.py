"""Units of length and time: one spelling for each, and the factors between them."""

from dataclasses import dataclass
from functools import cache
from math import isclose
from typing import Literal, TypeAlias

Quantity: TypeAlias = Literal["length", "time"]


@dataclass(frozen=True)
class Unit:
    """A unit, with its `name` in pint and OME-Zarr, and its `size` in metres or seconds."""

    name: str
    quantity: Quantity
    size: float


# The keys are the units' symbols in OME-XML.
UNITS = {
    "pm": Unit("picometer", "length", 1e-12),
    "Å": Unit("angstrom", "length", 1e-10),
    "nm": Unit("nanometer", "length", 1e-9),
    "µm": Unit("micrometer", "length", 1e-6),
    "mm": Unit("millimeter", "length", 1e-3),
    "cm": Unit("centimeter", "length", 1e-2),
    "in": Unit("inch", "length", 0.0254),
    "m": Unit("meter", "length", 1.0),
    "km": Unit("kilometer", "length", 1e3),
    "fs": Unit("femtosecond", "time", 1e-15),
    "ps": Unit("picosecond", "time", 1e-12),
    "ns": Unit("nanosecond", "time", 1e-9),
    "µs": Unit("microsecond", "time", 1e-6),
    "ms": Unit("millisecond", "time", 1e-3),
    "s": Unit("second", "time", 1.0),
    "min": Unit("minute", "time", 60.0),
    "h": Unit("hour", "time", 3600.0),
    "d": Unit("day", "time", 86400.0),
}
# Spellings which mean that an axis has no physical unit.
_UNITLESS = {"", "px", "pixel", "pixels", "voxel", "frame", "frames", "dimensionless", "unknown"}
_UNITLESS |= {"reference frame"}


@cache
def parse_unit(spelling: str | None) -> tuple[float, str | None]:
    """Return (factor, symbol), such that one unit of this spelling is `factor` times `symbol`.

    For a length or a time, the symbol is a key of `UNITS`. It is None for pixels, frames and no
    unit. Any other unit stays as it is spelled, with a factor of 1.
    """
    text = (spelling or "").strip()
    if text in UNITS or text.lower() in _UNITLESS:
        return 1.0, text if text in UNITS else None
    import pint  # slow to import, and the usual symbols do without it

    try:
        measure = pint.Quantity(1.0, text if len(text) < 4 else text.lower()).to_base_units()
    except Exception:  # pint's parser raises errors of many kinds
        return 1.0, text
    if (base := {"meter": "m", "second": "s"}.get(str(measure.units))) is None:
        return 1.0, text
    for symbol, unit in UNITS.items():
        if unit.quantity == UNITS[base].quantity and isclose(unit.size, measure.magnitude):
            return 1.0, symbol
    return float(measure.magnitude), base


def quantity_of(unit: str | None) -> Quantity | None:
    """Return "length" or "time" for a symbol in `UNITS`, and None for anything else."""
    return UNITS[unit].quantity if unit in UNITS else None


def convert(value: float, unit: str | None, into: str | None) -> float:
    """Convert a value from the symbol `unit` to the symbol `into`.

    It is returned unchanged unless both are lengths or both are times.
    """
    if unit == into or unit not in UNITS or into not in UNITS:
        return value
    if UNITS[unit].quantity != UNITS[into].quantity:
        return value
    # Twelve digits drop what the factors' own rounding adds: 100 nm is 0.1 µm.
    return float(f"{value * UNITS[unit].size / UNITS[into].size:.12g}")
