"""Choosing the model of a series's motion: shifts or a flow, with a fixed layer or without.

The models are compared on copies of the frames, which are downsampled and band-pass filtered.
Fields (frames, axes, *nodes) are in a copy's pixels.

The *fixed layer* is what stays with the detector, such as dust or a lens's rim. A *flow* is a
non-rigid motion, which *bends* the frames. The *halves* of a copy are the two colours of a
chessboard, and the *members* are the frames that a model was learned from.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..core.types import Array
from .evidence import accepted, across_halves, evidence, is_simpler_registered, is_unidirectional
from .optical_flow import Flow, register_frames, strain_of, unregister_frames
from .warping import shifts_of

# In standard errors: the mean evidence needed to prefer a flow to shifts, or two layers to a flow.
_LEAST_EVIDENCE_FOR_MODEL = 1.8
# In standard errors: the mean evidence that shifts need from `across_halves`.
_LEAST_EVIDENCE_ACROSS_HALVES = 0.8
# A flow that stretches the frames by more than this leaves their noise far from white.
_MOST_STRAIN = 0.15
# A fixed layer with over this share of the frames' energy may be a part of the specimen that bends.
_LARGE_FIXED_SHARE = 0.05
# In a scene that changes, distant frames share less than this of what neighbouring frames do.
_STEADY_SHARE = 0.8
# `across_halves` is run on at most so many frames that are corrected, and as many that are not.
_FRAMES_IN_HALVES = 48


@dataclass(frozen=True)
class Predictor:
    """A model that refines the fields of copies (frames, channels, *axes), and tests them.

    Attributes
    ----------
    flow
        The solver, whose template is the mean of the registered members.
    members
        The numbers of the frames that it was learned from.
    fixed
        (channels, *axes): the layer that stays with the detector.
    still
        (channels, *axes): the mean of the unregistered members, without the fixed layer.
    whole_frame
        Whether `evidence` counts all pixels. Otherwise it leaves out the spot that matches best.
    """

    flow: Flow
    members: Array
    fixed: Array
    still: Array
    whole_frame: bool

    def followed(self, copies: Array, numbers: Array, fields: Array) -> tuple[Array, Array, Array]:
        """Refine the `fields` of the `copies` of the frames with these `numbers`.

        Returns the new fields, a random draw of their errors, and each frame's `evidence`.
        """
        copies = copies - self.fixed
        fields, errors = self.flow.followed(copies, fields)
        corrected = self.predicted(copies, numbers, fields, errors)
        return fields, errors, self.tested(copies, numbers, corrected)

    def predicted(self, copies: Array, numbers: Array, fields: Array, errors: Array) -> Array:
        """Predict each half of each copy from the other frames and from its other half's motion.

        `copies` and the result lack the fixed layer. The result is 0 where it has no prediction.
        `fields` and `errors` are from `Flow.followed`. The result has the copies' shape, and lies
        where they were recorded.
        """
        moved = unregister_frames(self.flow.held_out(errors), fields)
        return np.asarray(moved - self._part_in_means(copies, numbers) * (moved != 0))

    def tested(self, copies: Array, numbers: Array, corrected: Array) -> Array:
        """Return each frame's `evidence` for the prediction `corrected` over no correction.

        `corrected` is from `predicted`, and `copies` lack the fixed layer. The result is (frames,),
        in standard errors.
        """
        uncorrected = self.still - self._part_in_means(copies, numbers)
        return evidence(copies, corrected, uncorrected, whole_frame=self.whole_frame)

    def _part_in_means(self, copies: Array, numbers: Array) -> Array:
        """Return what each member adds to the means, which must not help to predict that frame."""
        shares = np.isin(numbers, self.members) / np.float32(len(self.members))
        return np.asarray(copies * shares.reshape(-1, *[1] * (copies.ndim - 1)))


class _Fit(NamedTuple):
    """A predictor with its members' `fields`, `registered` copies and held-out `prediction`.

    Those lack the fixed layer. `bends` is True for a flow, and False for shifts alone.
    """

    predictor: Predictor
    fields: Array
    registered: Array
    prediction: Array
    bends: bool


def predictor_for(
    sample: Array, members: Array, fields: Array, fixed: Array, least: Array, *, whole_frame: bool
) -> Predictor | None:
    """Return the predictor that suits a `sample` best, or None if no correction is worth making.

    `sample` has the copies (frames, channels, *axes) of the frames numbered `members`, whose
    `fields` are roughly known. `fixed` is the `Template.fixed` layer. Motion counts as none if its
    RMS is under `least`, which is given for each axis in a copy's pixels. `whole_frame` is as in
    `evidence`.
    """
    if (fit := _fitted(sample, members, fields, fixed, whole_frame)) is None:
        return None
    if np.mean(fixed**2) > _LARGE_FIXED_SHARE * np.mean(sample**2):
        rival = _fitted(sample, members, fields, 0 * fixed, whole_frame)
        if rival is not None and rival.bends:
            both = (fit.prediction + fixed) * (fit.prediction != 0) * (rival.prediction != 0)
            gain = evidence(sample, both, rival.prediction, whole_frame=True).mean()
            fit = fit if gain > _LEAST_EVIDENCE_FOR_MODEL else rival
    predictor, shifts = fit.predictor, shifts_of(fit.fields)
    sample = sample - predictor.fixed
    used = accepted(predictor.tested(sample, members, fit.prediction), shifts, np.zeros((), bool))
    sizes = np.moveaxis(fit.fields[used], 1, -1) / least
    if not used.any() or np.sum(sizes**2, axis=-1).mean() < 1:
        return None
    if not is_simpler_registered(sample, (fit.fields.T * used).T):
        return None
    # A flow around no shifts has had no search to be misled by, and a mask leaves no halves.
    if (
        whole_frame
        or (fit.bends and np.abs(shifts).max() < 1)
        or not _scene_changes(fit.registered)
    ):
        return predictor
    picks = np.flatnonzero(used)[:: -(-used.sum() // _FRAMES_IN_HALVES)]
    picks = np.union1d(picks, np.flatnonzero(~used)[:: -(-len(used) // _FRAMES_IN_HALVES)])
    confirmed = across_halves(sample[picks], members[picks])[used[picks]].mean()
    return predictor if confirmed > _LEAST_EVIDENCE_ACROSS_HALVES else None


def _fitted(
    sample: Array, members: Array, fields: Array, fixed: Array, whole_frame: bool
) -> _Fit | None:
    """Fit shifts, or a flow if that clearly predicts better.

    Returns None if the sample has detail along one direction only. The arguments are as for
    `predictor_for`. A flow that stretches the frames too much is not chosen.
    """
    sample = sample - fixed
    registered, in_view = register_frames(sample, fields)
    if is_unidirectional(registered):
        return None
    fits = []
    for bends, rounds in ((False, 1), (True, 2)):
        for _ in range(rounds):
            flow = Flow.fit(registered, in_view, fields, rigid=not bends)
            fields, errors = flow.stepped(registered, in_view, fields)
            registered, in_view = register_frames(sample, fields)
        flow = replace(flow, template=registered.sum(axis=0) / np.maximum(in_view.sum(axis=0), 1))
        predictor = Predictor(flow, members, fixed, sample.mean(axis=0), whole_frame)
        prediction = predictor.predicted(sample, members, fields, errors)
        fits.append(_Fit(predictor, fields, registered, prediction, bends))
    shifted, bent = fits
    gain = evidence(sample, bent.prediction, shifted.prediction, whole_frame=whole_frame).mean()
    return (
        bent
        if gain > _LEAST_EVIDENCE_FOR_MODEL and strain_of(fields, sample.shape[2:]) < _MOST_STRAIN
        else shifted
    )


def _scene_changes(registered: Array) -> bool:
    """Return whether distant frames are clearly less alike than neighbours, once registered."""
    rows = registered.reshape(len(registered), -1)
    near, far = (np.vecdot(rows[lag:], rows[:-lag]).mean() for lag in (1, len(rows) // 2))
    return bool(far < _STEADY_SHARE * near)
