"""Each panel as data: a function of the workbench that gives its items. A `Renderer` draws them."""
