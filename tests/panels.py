"""Working a front end's real widgets by the words that a user sees on them."""

from napari_sparsify.app.panels.items import Field, Group, Note


def flattened(items):
    for item in items:
        yield item
        yield from flattened(item.items) if isinstance(item, Group) else ()


class Panels:
    """A subclass gives the `renderer`, the keys of the `groups` that are drawn, and `wait`."""

    @property
    def items(self):
        views = self.renderer.views
        return list(
            flattened(views[Group, key].item for key in self.groups if (Group, key) in views)
        )

    def has(self, key):
        return any(item.key == key and not isinstance(item, Group) for item in self.items)

    def view(self, key):
        item = next(own for own in self.items if own.key == key and not isinstance(own, Group))
        return self.renderer.views[type(item.setting if isinstance(item, Field) else item), key]

    def options(self, label):
        return list(self.view(label).item.setting.options)

    def index(self, label, option):
        """Of the option of that name, or else of the first that has it in its name."""
        names = self.options(label)
        return (
            names.index(option)
            if option in names
            else next(n for n, own in enumerate(names) if option.lower() in own.lower())
        )

    def text(self, key):
        return next(own.text for own in self.items if isinstance(own, Note) and own.key == key)

    def rows(self, key):
        return self.view(key).item.rows

    def chart(self, key):
        self.wait()
        return self.view(key).drawing.chart

    def set_all(self, **values):
        for label, value in values.items():
            self.set(label.replace("_", " "), value)

    @property
    def status(self):
        return self.bench.status

    @property
    def result(self):
        return self.bench.chosen.result
