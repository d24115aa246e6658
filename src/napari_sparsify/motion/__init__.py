"""Registration on plain arrays: estimating the motion of a series, testing it, and undoing it.

Motion is estimated in *copies* of the frames, which are downsampled and band-pass filtered. A
*field* holds one frame's displacements at a coarse grid of *nodes*, as (axes, *nodes): what lies at
a node in the template's coordinates is seen that much further along each axis in the frame.

`reading` makes the copies, `estimation` finds their fields, and `warping` resamples frames by
those. `motion` has the public `Motion`.
"""
