"""Denoising a registered series in plain arrays, and packing it for the store of atoms.

`prior.SeriesPrior` is the place to start. The frames are sorted into *scenes* that show one view
(`scenes`, `registered`). Each scene gets a denoised mean image and two estimates of what changes:
*atoms*, the components of a local low-rank model (`low_rank`), and a *union* of space-time
transforms (`union_learning`, `union_filter`). The two are blended in one share for the whole scene
(`comparison`, `balance`), and the onsets of responses are refitted to the raw frames (`responses`).

In shapes, ``*axes`` are the two or three spatial axes of a frame, and *components* are the real
arrays that are denoised together, such as the real and imaginary parts of a complex image. A *run*
is a slice of consecutive frames, and a *box* is a tuple of slices, one for each axis.
"""
