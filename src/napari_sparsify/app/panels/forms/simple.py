"""The forms of the tools that add little to the common one: learning and registration."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...settings import Setting
from ...tools.register import MASK_HELP, TEMPLATE_HELP
from .base import Form

if TYPE_CHECKING:
    pass


class LearnForm(Form):
    """The form of Learn, which adds a region to learn in."""

    plain = ("method", "mask")

    def settings(self) -> dict[str, Setting]:
        text = "Learn only inside these regions."
        return super().settings() | {
            "mask": self.optional("Region", text, "The whole image", "regions")
        }


class RegisterForm(Form):
    """The form of Register, which adds a region to follow and a template."""

    @property
    def applies(self) -> bool:
        """Whether the input has an axis beyond its plane and channels, or there is none yet."""
        image = self.image
        return image is None or image.ndim - len(image.axes.having("channel", "colour")) > 2

    def settings(self) -> dict[str, Setting]:
        return super().settings() | {
            "mask": self.optional("Follow", MASK_HELP, "The whole frame", "regions"),
            "template": self.optional("Template", TEMPLATE_HELP, "The movie itself", "image"),
        }
