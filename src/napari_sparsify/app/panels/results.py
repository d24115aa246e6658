"""The panels that choose a run, follow the work, and save, copy and list what it gave."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from ..calls import Call
from ..registry import operation_of
from ..runs import Run
from ..saving import TABLE_ENDINGS
from ..settings import Choice, Factor
from ..tools.denoise import is_rough
from ..tools.learn import sparsity_label
from ..words import with_control_names
from ..workbench import Workbench
from .front import Front
from .items import Ask, Bar, Button, Field, Group, Item, Note, Table, when

# The value of "Compare with" for no comparison. None stands for the run's input.
_ALONE = "alone"
_OFFER_HELP = "Run again with the same settings, and this one change."


def questions(bench: Workbench) -> Group:
    """Return a field for each question about a file. An answer reads it, and can be changed."""
    items: list[Item] = []
    for question in bench.questions:
        prompt = {} if question.chosen else {"Choose…": None}
        setting = Choice(question.label, question.text, {**prompt, **question.answers})
        items.append(Note(f"question {question.label}", "" if question.chosen else question.text))
        items.append(
            Field(setting, question.chosen, partial(bench.answer, question), not bench.is_running)
        )
    return Group("questions", items)


def progress(bench: Workbench) -> Group:
    """Return the progress bar and Cancel. They are always shown, so that the layout never jumps."""
    task = bench.busy_with
    cancel = Button("Cancel", "Stop computing.", bench.cancel, task is not None)
    return Group("busy", [Bar(round(task.progress.fraction, 3) if task else 0), cancel], "row")


def status(bench: Workbench) -> Note:
    """Return the note with the workbench's progress and message."""
    return Note("status", bench.status)


def run_field(front: Front) -> Field:
    """Return the field that chooses a run, and puts its settings back into its tool's form."""
    bench = front.bench

    def choose(run: Run) -> None:
        shown = bench.shown
        bench.choose(run)
        bench.show(shown)
        front.restore(run)

    runs = {run.title: run for run in bench.runs}
    setting = Choice(
        "Run", "The run that is shown, measured, saved and copied.", runs or {"None yet": None}
    )
    return Field(setting, bench.chosen, choose, bool(runs))


def show_field(bench: Workbench) -> Field:
    """Return the field that chooses between the run's result and its details."""
    run = bench.chosen
    details = {
        detail.title.capitalize(): role for role, detail in (run.offered if run else {}).items()
    }
    main = "Atoms" if run is not None and run.tool.result_detail else "Result"
    shown = Choice("Show", "What is shown of the run.", {main: "", **details})
    return Field(shown, bench.shown, bench.show, run is not None and not bench.previewing)


def viewing(front: Front) -> Group:
    """Return the fields that choose the run, what is shown of it, and what is shown beside it."""
    bench, run = front.bench, front.bench.chosen
    rivals = {"Nothing": _ALONE, "Its input": None, **{r.title: r for r in bench.rivals}}
    beside = Choice("Compare with", "What is shown beside it, on one scale.", rivals)

    def compare(rival: Run | str | None) -> None:
        bench.compare(None if isinstance(rival, str) else rival, comparing=rival != _ALONE)

    is_shown = run is not None and not bench.previewing
    against = bench.against if bench.comparing else _ALONE
    both = [show_field(bench), Field(beside, against, compare, is_shown)]
    return Group("viewing", [run_field(front), Group("looking", both, "row")])


def offers(front: Front) -> Group:
    """Return the controls that follow up the chosen run, such as a rerun with one change.

    These are a model's sparsity, the button that finishes a long series of which only approximate
    frames are shown, and a button for each of the workbench's `offers`.
    """
    bench, run = front.bench, front.bench.chosen
    items: list[Item] = []

    def start(call: Call) -> None:
        front.forms[operation_of(call.function)].restore(call.kwargs, call.first)
        bench.start_rival(call)

    if run is None or bench.previewing:
        return Group("offers", items)
    if run.outcome.rebuilt is not None:
        text = "Rebuild the image at this sparsity. Other models of it get the same."
        setting = Factor(sparsity_label(run.result), text, 1, min(run.result.matrix.shape), 1)
        items.append(
            Field(setting, run.sparsity, lambda value: bench.revising.rebuild(round(value)))
        )
    if is_rough(run.result):
        text = "Denoise every frame, and show the exact result."
        items.append(
            Button("Denoise all frames", text, bench.revising.complete, not bench.busy_with, True)
        )
    for label, call in bench.offers.items():
        items.append(Button(label, _OFFER_HELP, partial(start, call), not bench.is_running))
    return Group("offers", items)


def summary(bench: Workbench) -> Note:
    """Return the note that sums up the chosen run. It is empty during a preview."""
    run = None if bench.previewing else bench.chosen
    return Note("summary", "" if run is None else with_control_names(run.summary))


def saving(front: Front) -> Group:
    """Return the controls that save the chosen run, and copy its code and its methods paragraph."""
    bench, run = front.bench, front.bench.chosen
    if run is None or not (ways := {way.label: way for way in run.tool.save_options(run.result)}):
        return Group("saving", [Note("unsettled", "")])
    way = ways.get(front.way, next(iter(ways.values())))
    is_settled = not bench.unsettled
    what = Choice("What to save", "What the file holds.", {label: label for label in ways})
    ask = Ask("File", "save", way.endings, way.file_name(run.image_name), run.folder, way.beside)
    text = "Write the run that is shown. The name's ending chooses the format."
    methods = Button(
        "Copy methods",
        "A paragraph for a paper, with what to cite.",
        lambda: front.copy(bench.settled().result.methods_text()),
        is_settled,
    )
    copying = [code_button(front), *when(hasattr(run.result, "methods_text"), methods)]
    items = [
        *when(len(ways) > 1, Field(what, way.label, partial(setattr, front, "way"))),
        Button("Save", bench.unsettled or text, partial(bench.save, way), is_settled, True, [ask]),
        Group("copying", copying, "row"),
    ]
    return Group("saving", items)


def code_button(front: Front) -> Button:
    """Return the button that copies the Python code for the chosen run."""

    def copy() -> None:
        front.bench.settled()
        front.copy(front.code)

    return Button(
        "Copy as code", "The Python that repeats the run.", copy, not front.bench.unsettled
    )


def listing(front: Front) -> list[Item]:
    """Return the table of all runs and their scores, removed ones too, with its buttons."""
    bench, run = front.bench, front.bench.chosen
    rows, kept = bench.runs.table(), bench.runs.by_row()

    def pick(row: int) -> None:
        if row in kept:
            run_field(front).set(kept[row])

    picked = next((row for row, listed in kept.items() if listed is run), None)
    ask = Ask("List", "save", TABLE_ENDINGS, "runs", run.folder if run else None)

    def save(path: Path) -> None:
        bench.write(partial(bench.runs.save, path), "the list of runs", path)

    return [
        Table("runs", "Click a run to choose it.", rows, picked, pick),
        Button(
            "Save the list", "Write all runs' settings and scores.", save, bool(rows), asks=[ask]
        ),
        Button("Remove this run", "Forget the run that is shown.", bench.remove, run is not None),
    ]
