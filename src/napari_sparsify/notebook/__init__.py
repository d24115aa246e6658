"""The tools as widgets in a notebook, with no display and no OpenGL."""
