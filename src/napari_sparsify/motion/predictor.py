"""How a series is followed: by shifts or by a flow, and with a fixed layer or without."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..core.types import Array
from .evidence import accepted, across_halves, evidence, is_one_sided, is_simpler_registered
from .optical_flow import Flow, as_seen, at_rest, strain_of
from .warping import shifts_of

# In standard errors: the mean evidence for a flow over shifts alone or for two layers over a flow,
# and for shifts across the halves of the frames.
_BENDS = 1.8
_CONFIRMED = 0.8
# A flow that stretches the frames by more than this leaves their noise far from white.
_MOST_STRAIN = 0.15
# Of the frames' energy. A fixed layer with more may be a part of the specimen that bends.
_MUCH_FIXED = 0.05
# In a scene that changes, distant frames share less than this of what neighbours do.
_LASTING = 0.8
# Of the frames that are corrected, so many are enough to try the halves on.
_FRAMES_IN_HALVES = 48


@dataclass(frozen=True)
class Predictor:
    """It follows copies of frames, and tests what it finds. It is learned from the `members`.

    `fixed` is what stays with the detector, and `still` the members' mean without that and with no
    correction; both are (channels, *axes). `whole_frame` is as in `evidence`.
    """

    flow: Flow
    members: Array
    fixed: Array
    still: Array
    whole_frame: bool

    def followed(self, copies: Array, numbers: Array, fields: Array) -> tuple[Array, Array, Array]:
        """Better `fields` for the frames with these `numbers`, a draw of their errors, and each
        one's evidence."""
        copies = copies - self.fixed
        fields, errors = self.flow.followed(copies, fields)
        corrected = self.predicted(copies, numbers, fields, errors)
        return fields, errors, self.tested(copies, numbers, corrected)

    def predicted(self, copies: Array, numbers: Array, fields: Array, errors: Array) -> Array:
        """Copies without the fixed layer, as the other frames and the other half predict them."""
        moved = as_seen(self.flow.held_out(errors), fields)
        return np.asarray(moved - self._own_part(copies, numbers) * (moved != 0))

    def tested(self, copies: Array, numbers: Array, corrected: Array) -> Array:
        """The `evidence` for such a prediction, against that with no correction."""
        uncorrected = self.still - self._own_part(copies, numbers)
        return evidence(copies, corrected, uncorrected, whole_frame=self.whole_frame)

    def _own_part(self, copies: Array, numbers: Array) -> Array:
        """What a member has put into the means itself, and must not be predicted by."""
        shares = np.isin(numbers, self.members) / np.float32(len(self.members))
        return np.asarray(copies * shares.reshape(-1, *[1] * (copies.ndim - 1)))


class _Fit(NamedTuple):
    """A predictor, with its members' `fields`, their copies at rest and its `prediction`."""

    predictor: Predictor
    fields: Array
    resting: Array
    prediction: Array
    bends: bool


def predictor_for(
    sample: Array, members: Array, fields: Array, fixed: Array, least: Array, *, whole_frame: bool
) -> Predictor | None:
    """The one that predicts a `sample` of copies best; None if none is worth using.

    The sample has the frames numbered `members`, whose `fields` are roughly known. Motion whose RMS
    is under the `least`, which is given for each axis in the copies' pixels, is none.
    """
    if (fit := _fitted(sample, members, fields, fixed, whole_frame)) is None:
        return None
    if np.mean(fixed**2) > _MUCH_FIXED * np.mean(sample**2):
        rival = _fitted(sample, members, fields, 0 * fixed, whole_frame)
        if rival is not None and rival.bends:
            both = (fit.prediction + fixed) * (fit.prediction != 0) * (rival.prediction != 0)
            gain = evidence(sample, both, rival.prediction, whole_frame=True).mean()
            fit = fit if gain > _BENDS else rival
    predictor, shifts = fit.predictor, shifts_of(fit.fields)
    sample = sample - predictor.fixed
    used = accepted(predictor.tested(sample, members, fit.prediction), shifts, np.zeros((), bool))
    sizes = np.moveaxis(fit.fields[used], 1, -1) / least
    if not used.any() or np.sum(sizes**2, axis=-1).mean() < 1:
        return None
    if not is_simpler_registered(sample, (fit.fields.T * used).T):
        return None
    # A flow around no shifts has had no search to be misled by, and a mask leaves no halves.
    if whole_frame or (fit.bends and np.abs(shifts).max() < 1) or not _changes(fit.resting):
        return predictor
    some = np.flatnonzero(used)[:: -(-used.sum() // _FRAMES_IN_HALVES)]
    some = np.union1d(some, np.flatnonzero(~used)[:: -(-len(used) // _FRAMES_IN_HALVES)])
    confirmed = across_halves(sample[some], members[some])[used[some]].mean()
    return predictor if confirmed > _CONFIRMED else None


def _fitted(
    sample: Array, members: Array, fields: Array, fixed: Array, whole_frame: bool
) -> _Fit | None:
    """Shifts, or a flow if that clearly predicts better. None if the sample can place nothing."""
    sample = sample - fixed
    resting, seen = at_rest(sample, fields)
    if is_one_sided(resting):
        return None
    fits = []
    for bends, rounds in ((False, 1), (True, 2)):
        for _ in range(rounds):
            flow = Flow.fit(resting, seen, fields, rigid=not bends)
            fields, errors = flow.stepped(resting, seen, fields)
            resting, seen = at_rest(sample, fields)
        flow = replace(flow, template=resting.sum(axis=0) / np.maximum(seen.sum(axis=0), 1))
        predictor = Predictor(flow, members, fixed, sample.mean(axis=0), whole_frame)
        prediction = predictor.predicted(sample, members, fields, errors)
        fits.append(_Fit(predictor, fields, resting, prediction, bends))
    shifted, bent = fits
    gain = evidence(sample, bent.prediction, shifted.prediction, whole_frame=whole_frame).mean()
    return bent if gain > _BENDS and strain_of(fields, sample.shape[2:]) < _MOST_STRAIN else shifted


def _changes(resting: Array) -> bool:
    rows = resting.reshape(len(resting), -1)
    near, far = (np.vecdot(rows[lag:], rows[:-lag]).mean() for lag in (1, len(rows) // 2))
    return bool(far < _LASTING * near)
