"""The workbench's states, with no screen, under random sequences of actions."""

import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scenes import noisy, picture

import napari_sparsify as nsp
from napari_sparsify.app.calls import Call
from napari_sparsify.app.inputs import FileInput
from napari_sparsify.app.measuring import Regions
from napari_sparsify.app.subjects import Subject
from napari_sparsify.app.workbench import Workbench
from napari_sparsify.mri.fourier import to_kspace

IMAGE = noisy(picture(24))
MASK = Call(nsp.sampling_mask, [IMAGE.shape], {"acceleration": 2})


def settle(bench):
    while tasks := bench.tasks:
        if not all(task.done() for task in tasks):
            time.sleep(0.002)


class Checked(Workbench):
    def check(self):
        """What holds whenever a view is told of a change."""
        assert self.chosen in self.runs or self.chosen is None
        assert self.against is None or self.against in self.rivals
        assert self.shown == "" or self.shown in self.chosen.offered
        assert self.unsettled or not (self.is_running or self.previewing)


def check_when_idle(bench):
    assert (bench.chosen is None) == (not list(bench.runs)) and "unexpectedly" not in bench.message
    for run in filter(None, (bench.chosen, bench.against)):
        if bench.shown in run.offered:
            values = run.offered[bench.shown].values(run.outcome.pictured)
            assert values is run.details[bench.shown] or np.array_equal(
                values, run.details[bench.shown]
            )


@pytest.mark.parametrize("seed", range(4))
def test_what_is_shown_is_what_is_saved_measured_and_copied(seed, tmp_path):
    rng, saved = np.random.default_rng(seed), {}
    bench = Checked()
    bench.listen(bench.check)
    bench.take(Subject(IMAGE, "image", lambda: "image"))

    def any_of(items):
        return items[rng.integers(len(items))] if items else None

    def denoise():
        images = [run.subject for run in bench.runs if run.tool.title == "Reconstruct"]
        models = [run.subject for run in bench.runs if run.tool.title == "Learn"]
        settings = {"method": "orthonormal", "strength": any_of([0.5, 1.5, -1]), "sigma": 15}
        settings["model"] = any_of(models)
        bench.start(Call(nsp.denoise, [any_of([bench.subject, *images])], settings))

    def learn():
        settings = {"n_iter": 2, "patch_size": any_of([3, 6])}
        bench.start(Call(nsp.learn, [bench.subject], settings))

    def reconstruct():
        settings = {"mask": MASK, "method": "square", "n_iter": any_of([1, 2])}
        bench.start(Call(nsp.reconstruct, [bench.subject.as_scan], settings))

    def save():
        path, run = tmp_path / f"{len(saved)}.npy", bench.chosen
        if run and run.tool.title != "Learn":
            bench.save(run.tool.save_options(run.result)[0], path)
            saved[path] = run.result.image

    def draw():
        bench.measuring.set_regions(
            Regions([nsp.Outline([(2, 2), (2, 9), (int(rng.integers(6, 20)), 9)])])
        )

    actions = [
        *(denoise, denoise, learn, reconstruct, save, draw),
        *(bench.cancel, bench.remove, bench.measuring.measure),
        lambda: bench.choose(any_of(list(bench.runs))),
        lambda: bench.compare(any_of([None, *bench.runs])),
        lambda: bench.show(any_of(["", "residual", "error", "noise", "mask", "approximation"])),
        lambda: bench.show(any_of(["residual", "error"])),
        lambda: bench.set_previewing(bool(rng.integers(2))),
        lambda: bench.revising.rebuild(int(rng.integers(1, 9))),
    ]
    compared = 0
    for _ in range(120):
        bench.attempt(any_of(actions))
        assert "unexpectedly" not in bench.message
        if rng.random() < 0.4:
            continue
        settle(bench)
        check_when_idle(bench)
        if not bench.unsettled and rng.random() < 0.2:
            exec(bench.code, scope := {"nsp": nsp, "image": IMAGE})
            own = (getattr(r, "matrices", r) for r in (scope["result"], bench.chosen.result))
            assert_array_equal(*own)
            compared += 1
            if bench.measuring.table is not None:
                pd.testing.assert_frame_equal(scope["table"], bench.measuring.table.table())
    settle(bench)
    assert compared
    for path in filter(lambda path: path.exists(), saved):
        assert_allclose(np.abs(np.load(path)), np.abs(saved[path]))


def test_nothing_is_saved_or_copied_while_another_picture_is_coming_or_shown(tmp_path):
    bench = Workbench()
    bench.take(Subject(nsp.denoise(IMAGE, method="dct"), "", lambda: "first"))
    way, call = (
        bench.chosen.tool.save_options(bench.chosen.result)[0],
        Call(nsp.learn, [bench.subject], {"n_iter": 100_000}),
    )
    for unsettle, said in (
        (lambda: bench.set_previewing(True), "preview"),
        (lambda: bench.start(call), "Wait"),
    ):
        unsettle()
        for act in (lambda: bench.save(way, tmp_path / "a.nii"), bench.settled):
            with pytest.raises(ValueError, match=said):
                act()
    bench.cancel()
    settle(bench)
    assert bench.code == "result = first" and bench.message == "Cancelled."


def test_a_detail_that_is_cancelled_is_no_longer_said_to_be_shown():
    bench = Workbench()
    bench.take(Subject(nsp.denoise(noisy(picture(128))), "", lambda: ""))
    bench.show("uncertainty")
    assert bench.shown == "uncertainty" and bench.tasks
    bench.cancel()
    assert bench.shown == ""
    settle(bench)


def test_a_click_on_an_atom_keeps_the_sparsity_that_is_being_computed():
    bench = Workbench()
    bench.take(Subject(IMAGE, "image", lambda: "image"))
    bench.start(Call(nsp.learn, [bench.subject], {"n_iter": 2, "patch_size": 4, "sparsity": 2}))
    settle(bench)
    bench.revising.rebuild(7)
    bench.revising.respond(3)
    settle(bench)
    assert (bench.chosen.sparsity, bench.chosen.outcome.atom, bench.shown) == (7, 3, "response")


def test_a_raw_file_as_the_reference_is_taken_for_a_scan(tmp_path):
    np.save(path := tmp_path / "full.npy", to_kspace(IMAGE.astype("c8"), (0, 1)))
    bench, settings = Workbench(), {"mask": MASK, "method": "square", "n_iter": 1}
    bench.start(
        Call(nsp.reconstruct, [FileInput(path)], {**settings, "reference": FileInput(path)})
    )
    settle(bench)
    assert_allclose(abs(bench.chosen.result.reference), abs(IMAGE), atol=0.01)
