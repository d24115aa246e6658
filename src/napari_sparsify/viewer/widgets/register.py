"""The Register widget."""

from napari.components import ViewerModel
from napari.layers import Labels, Layer, Shapes

from ...app.calls import Call
from ...app.tools.register import MASK_HELP, REGISTER, TEMPLATE_HELP
from ...core.errors import InputError
from ..layers import channel_layers
from .controls import AxesBox, LayerBox, is_new_input
from .tools import ToolPanel


class RegisterWidget(ToolPanel):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer, REGISTER)
        viewer = self.viewer
        self.image = LayerBox(
            viewer, "Movie", "The layer to register, with its other channels.", follows=is_new_input
        )
        self.axes = AxesBox(self.image)
        self.region = LayerBox(
            viewer, "Follow", MASK_HELP, lambda x: isinstance(x, Shapes | Labels), "The whole frame"
        )
        self.template = LayerBox(viewer, "Template", TEMPLATE_HELP, none="The movie itself")
        self.lay_out(
            [self.image, self.axes], [self.controls["channel"], self.region, self.template]
        )
        self.methods_button.visible = False

    def _with_channels(self, layer: Layer) -> Layer | list[Layer]:
        layers = channel_layers(self.viewer.layers, layer)
        return layers if len(layers) > 1 else layer

    def calls(self) -> list[Call]:
        if (layer := self.image.value) is None:
            raise InputError("Open a movie first.")
        keywords = REGISTER.keywords(self.values()) | self.axes.settings(layer)
        if self.region.value is not None:
            keywords["mask"] = self.region.value
        if self.template.value is not None:
            keywords["template"] = self._with_channels(self.template.value)
        return [Call(REGISTER.function, [self._with_channels(layer)], keywords)]
