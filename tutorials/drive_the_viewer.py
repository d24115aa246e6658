"""Open napari and run the three jobs on the samples: reconstruct, learn and denoise."""

import argparse

import napari
from qtpy.QtTest import QTest

import napari_sparsify as nsp

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--screenshot", help="save a picture of the window here, and quit")
screenshot = parser.parse_args().screenshot

viewer = napari.Viewer()
viewer.window.resize(1380, 860)
viewer.window.add_plugin_dock_widget("napari-sparsify", "Denoise")
scan = viewer.open_sample("napari-sparsify", "head")[0]

# submit returns at once, and result() waits with the window alive.
reconstruction = nsp.submit(viewer, nsp.reconstruct, scan)
print(reconstruction.result())
clean, noisy = viewer.open_sample("napari-sparsify", "tissue")
learning = nsp.submit(viewer, nsp.learn, clean)
print(learning.result())
denoising = nsp.submit(viewer, nsp.denoise, noisy, reference=clean)
print(denoising.result())

shown = [scan, reconstruction.layers[0], learning.layers[0], noisy, denoising.layers[0]]
for layer in viewer.layers:
    layer.visible = layer.name_overlay.visible = layer in shown or layer.name.endswith("residual")
    layer.name_overlay.font_size = 7
for layer in shown:
    # The same place and size for all, so that each fills its cell of the grid.
    layer.translate, layer.scale = (0, 0), [512 / size for size in layer.data.shape]
viewer.canvas.grid.enabled = True
QTest.qWait(500)  # the grid has to be laid out before it can be fitted
viewer.fit_to_view(layers=shown)
QTest.qWait(500)

if screenshot:
    viewer.screenshot(screenshot, canvas_only=False, flash=False)
    print(f"Saved {screenshot}")
    viewer.close()
else:
    napari.run()
