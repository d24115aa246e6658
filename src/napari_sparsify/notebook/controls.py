"""The kinds of control that the notebook's tools are made of."""

from collections.abc import Mapping
from typing import Any

import ipywidgets as widgets

from ..app.settings import Choice, Count, Factor, Flag, Setting

WIDE = {"width": "auto"}


def slider_style() -> dict[str, str]:
    return {"description_width": "84px"}


def dropdown(label: str, tooltip: str, options: Mapping[str, Any]) -> Any:
    return widgets.Dropdown(
        options=list(options.items()),
        index=0 if options else None,
        description=label,
        tooltip=tooltip,
        layout=WIDE,
        style=slider_style(),
    )


def checkbox(label: str, tooltip: str, value: bool = False) -> Any:
    return widgets.Checkbox(value, description=label, tooltip=tooltip, indent=False, layout=WIDE)


def control_for(setting: Setting) -> Any:
    if isinstance(setting, Choice):
        return dropdown(setting.label, setting.help, setting.options)
    if isinstance(setting, Flag):
        return checkbox(setting.label, setting.help, setting.default)
    common = {"description": setting.label, "layout": WIDE, "style": slider_style()}
    if isinstance(setting, Count):
        return widgets.BoundedIntText(
            0, max=setting.most, tooltip=f"{setting.help} 0 is automatic.", **common
        )
    kind = widgets.FloatSlider if isinstance(setting, Factor) else widgets.BoundedFloatText
    unset = (
        f" 0: {setting.unset.lower()}." if not isinstance(setting, Factor) and setting.unset else ""
    )
    limits = {"min": setting.least, "max": setting.most, "step": setting.step}
    return kind(setting.default, tooltip=setting.help + unset, **limits, **common)


def set_visible(widget: Any, visible: object) -> None:
    widget.layout.display = None if visible else "none"
