"""The state behind the notebook and the window, with no toolkit.

What is shown, scored, measured, saved and copied as code is always the one `chosen` run.

A *run* is a tool's result with the call that gave it. Its *rivals* are the other runs that it can
be compared with. A *detail* is something to show of it, such as its residual, and a detail's *role*
is its key in the tool's `details`. Work *off the loop* is done on a background thread.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..core.errors import AmbiguousFileError, InputError, NeedsTrajectoryError, in_plain_words
from ..regions.table import require_csv
from .calls import Call
from .details import COLORMAPS
from .jobs import Job, Queue, describe_progress
from .measuring import Measuring
from .outcomes import Outcome
from .preview import Preview
from .questions import Question
from .registry import TOOLS, review, summary_of
from .revising import Revising
from .runs import Run, Runs
from .saving import SaveOption, saving
from .subjects import Subject
from .tasks import Latest, Loop, Task
from .traces import series_of
from .words import NEEDS_TRAJECTORY, with_control_names

# Drawing that takes longer than this gets the progress bar and Cancel.
_SLOW_SECONDS = 0.5


class Workbench:
    """The runs of one viewer or explorer, and what is shown of them.

    A front end calls its actions, and draws its state again whenever it hears of a change.

    Attributes
    ----------
    subject
        What was opened, where no layer holds it.
    runs, chosen
        All runs, and the one that is shown, if any.
    comparing
        Whether something is shown beside the chosen run.
    against
        The rival run that is shown beside it, or None for its input.
    shown
        The role of the detail that is shown, or "" for the result. It may not be ready yet.
    pixel
        The registered position that the user has pointed at: an index for each axis of the plane.
    previewing
        Whether a preview covers the chosen run.
    preview
        The front end's `Preview`, if it has one.
    questions
        What the user is asked about the file that is being opened.
    measuring
        The regions, and their table in the chosen run.
    revising
        What changes a run's outcome, such as a model's sparsity.
    message
        The message from the last action, such as its error.
    """

    def __init__(
        self, loop: Loop | None = None, launch: Callable[[Call], Job] | None = None
    ) -> None:
        """Take the toolkit's event loop, and in napari the function that starts a job.

        A job from `launch` adds its run to `runs` itself. Such runs are layers, and are compared
        side by side in columns.
        """
        self.loop = loop
        self._has_layers = launch is not None
        self._launch = launch or partial(Job, loop=loop)
        self.runs = Runs()
        self.runs.announce = self._follow_runs
        self.subject: Subject | None = None
        self.chosen: Run | None = None
        self.against: Run | None = None
        self.comparing = launch is None
        self.previewing = False
        self.shown = self.message = ""
        self.pixel: dict[int, int] = {}
        self.questions: list[Question] = []
        self.preview: Preview | None = None
        self._listeners: list[weakref.WeakMethod[Callable[[], None]]] = []
        self._is_notifying = self._must_notify = False
        # The number of the newest run that `_follow_runs` has seen.
        self._newest = 0
        self._drawings: weakref.WeakSet[Latest] = weakref.WeakSet()
        # A job's tag is its call and what to do after it. Saving shares this queue, with no tag.
        self._jobs = Queue(self._look, self._fail, self.changed)
        # The queues of details and of measuring drop their work when other work is asked for.
        self._details = Queue(self._look, self._fail_to_show, self.changed)
        self.measuring = Measuring(self, Queue(self._look, self._fail_quietly, self.changed))
        self.revising = Revising(self)

    def listen(self, changed: Callable[[], None]) -> None:
        """Have a bound method called after every change, for as long as its object lives."""
        self._listeners.append(weakref.WeakMethod(changed))

    def changed(self) -> None:
        """Call the listeners. If one of them changes something, all are called once more.

        It first starts measuring the regions, if that is due and would be quick.
        """
        self._must_notify = True
        while self._must_notify and not self._is_notifying:
            self._must_notify, self._is_notifying = False, True
            try:
                self.measuring.measure_if_quick()
                for listener in filter(None, [reference() for reference in self._listeners]):
                    listener()
            finally:
                self._is_notifying = False

    def say(self, text: str) -> None:
        """Make `text` the `message`, and tell the listeners."""
        self.message = text
        self.changed()

    def attempt(self, act: Callable[[], object]) -> None:
        """Do a user's action and tell the listeners. Any error becomes the `message`."""
        self.message = ""
        try:
            act()
        except Exception as error:
            self.message = _explained(error)
        self.changed()

    def latest(self, show: Callable[[Any], None]) -> Latest:
        """Return a `Latest` for drawing off the loop, which gives each result to `show`.

        If its work takes long, the workbench shows its progress and can cancel it.
        """

        def looked(task: Task) -> None:
            if task.has_ended and (error := task.exception()) is not None:
                self._fail_quietly(error, None)
            if task.seconds > _SLOW_SECONDS:
                self.changed()

        self._drawings.add(latest := Latest(show, looked, self.loop))
        return latest

    @property
    def tasks(self) -> list[Task]:
        """All tasks that are under way, with the most important first."""
        queues = (self._jobs, self._details, self.measuring.queue, self.preview, *self._drawings)
        return [queue.task for queue in queues if queue and queue.task and not queue.task.has_ended]

    @property
    def busy_with(self) -> Task | None:
        """The task whose progress is shown, or None. Quick drawing does not count."""
        drawing = (latest.task for latest in self._drawings)
        quick = [task for task in drawing if task and task.seconds <= _SLOW_SECONDS]
        return next((task for task in self.tasks if task not in quick), None)

    @property
    def is_running(self) -> bool:
        """Whether a job is under way, whose result will be the next to be chosen."""
        return isinstance(self._jobs.task, Job)

    @property
    def status(self) -> str:
        """The text of the status line: the progress of any task, and the `message`."""
        task = self.busy_with
        return "\n".join(filter(None, [describe_progress(task) if task else "", self.message]))

    def cancel(self) -> None:
        """Cancel all jobs, details and measuring, and the drawing too if that has become slow.

        It also turns the preview off, and cancels any saving.
        """
        self.message = "Cancelled." if self.busy_with and self._jobs.task is None else self.message
        self.previewing = False
        for queue in (self._jobs, self._details, self.measuring.queue):
            queue.cancel()
        if any(latest.task and latest.task.seconds > _SLOW_SECONDS for latest in self._drawings):
            for drawing in self._drawings:
                drawing.cancel()
            getattr(self.chosen and self.chosen.result, "abandon", lambda: None)()
        self._show_what_is_ready()

    # Starting runs.

    def take(self, subject: Subject) -> None:
        """Start to work on a subject. Earlier runs are kept.

        A result becomes the chosen run, and its input the `subject`. It is scored on this thread.
        Anything else becomes the `subject` itself, and no run is then chosen.
        """
        value = subject.value
        is_result = _is_result(value)
        self.subject = subject.input if subject.input is not subject or not is_result else None
        if is_result:
            outcome = review(value)
            if hasattr(value, "model"):  # an approximation
                outcome = Outcome(
                    value.model, {"method": value.model.kind}, value.metrics, rebuilt=value
                )
                subject = subject.made(value.model, "{}.model")
                self.shown = "approximation"
            shown = self.shown
            self.runs.add(Run(outcome, given=subject))
            self.show(shown)
        else:
            self.choose(None)

    def start(self, call: Call, then: Callable[[], object] = lambda: None) -> None:
        """Run a call in the background, after any earlier jobs. If it succeeds, call `then`.

        It turns the preview off, and in napari ends any comparison.
        """
        self.previewing = False
        self._stop_comparing_layers()
        self._jobs.add(partial(self._launch, call), (call, then))

    def open(self, call: Call, then: Callable[[], object] = lambda: None) -> None:
        """Start a call that reads a file, and drop the questions about any earlier file."""
        self.questions = []
        self.start(call, then)

    def answer(self, question: Question, call: Call | None) -> None:
        """Read the file with the `call` that answers a question, and drop any later questions.

        None, which is the "Choose…" prompt, does nothing.
        """
        if call is not None:
            self.questions = self.questions[: self.questions.index(question) + 1]
            question.chosen = call
            self.start(call)

    def start_rival(self, call: Call) -> None:
        """Run one of the `offers`, and then compare it with the run that offered it."""
        self.start(call, partial(self.compare, self.chosen))

    @property
    def offers(self) -> dict[str, Call]:
        """The calls that repeat the chosen run with one change, by the label of their button."""
        if (run := self.chosen) is None or run.call is None or not run.can_be_repeated:
            return {}
        offers = run.tool.offers(run.result, run.call.kwargs)
        return {label: replace(run.call, kwargs=keywords) for label, keywords in offers.items()}

    def _look(self, task: Task) -> None:
        """Follow a task of any queue. When it is done, keep a job's result or show its text."""
        if task.done() and isinstance(task, Job):
            self._keep(task)
            _, then = self._jobs.tag
            then()
        elif task.done() and isinstance(task.result(), str):
            self.message = task.result()
        self.changed()

    def _keep(self, job: Job) -> None:
        """Make a finished job's result a run or the subject, unless the job has added it itself.

        The `message` then gets any trouble in showing it, and the summary of a result that is no
        run.
        """
        assert job.outcome is not None
        result, run = job.outcome.result, job.run
        if not self._has_layers and _is_result(result) and job.call.sources:
            self.runs.add(run := Run(job.outcome, job.call, job.seconds), job.call)
        elif not self._has_layers:
            path = Path(job.call.first)
            return self.take(Subject(result, path.name, lambda: job.call.code, path=path))
        lines = [
            self.message,
            "" if run in list(self.runs) else summary_of(job.outcome, job.seconds),
        ]
        if job.trouble is not None:
            lines.append(f"It could not be shown. {_explained(job.trouble)}")
        self.message = "\n".join(filter(None, lines))

    def _fail(self, error: BaseException, tag: tuple[Call, object] | None) -> None:
        """Turn a job's error into a question about its file, or else add it to the `message`.

        `tag` is what `start` queued the job with, or None for saving.
        """
        call = tag[0] if tag else None
        if isinstance(error, AmbiguousFileError) and call and error.keyword in call.parameters:
            self.questions.append(Question.of(error, call))
            return self.changed()
        if isinstance(error.__cause__, NeedsTrajectoryError) and self._has_layers:
            return self.say(f"This {NEEDS_TRAJECTORY}")
        first = call and (call.first[0] if isinstance(call.first, list) else call.first)
        name = "" if isinstance(error, CancelledError) else getattr(first, "name", "")
        prefix = f"{name}: " if name else ""
        self.say(f"{self.message}\n{prefix}{_explained(error)}".strip())

    def _fail_quietly(self, error: BaseException, _: object) -> None:
        """Report an error, unless it is only that the work was cancelled."""
        if not isinstance(error, CancelledError):
            self.say(_explained(error))

    def _fail_to_show(self, error: BaseException, _: object) -> None:
        """Report an error in computing a detail, and stop waiting to show that detail."""
        if not isinstance(error, CancelledError):
            self._show_what_is_ready()
        self._fail_quietly(error, _)

    # Choosing what is shown.

    @property
    def rivals(self) -> list[Run]:
        """The other runs that the chosen one can be compared with."""
        return [] if self.chosen is None else self.runs.rivals(self.chosen)

    def choose(self, run: Run | None) -> None:
        """Make `run` the chosen one, and turn the preview off.

        The same detail and rival stay shown, if they are ready. Choosing the rival swaps the two.
        The `pixel` is kept only between rivals.
        """
        if run is not self.chosen:
            self._details.cancel()
            self.measuring.leave_run()
            before, self.chosen = self.chosen, run
            self.against = before if self.against is run else self.against
            self.pixel = self.pixel if before in self.rivals else {}
        self.previewing = False
        self._show_what_is_ready()

    def _show_what_is_ready(self) -> None:
        """Stop showing any rival, detail or comparison that has gone or is not computed."""
        self.against = self.against if self.against in self.rivals else None
        if (
            self.chosen is None
            or self.shown not in self.chosen.offered
            or self._missing_details([self.shown])
        ):
            self.shown = ""
        if self._has_layers and (self.chosen is None or not self.is_ready):
            self.comparing, self.against = False, None
        self.changed()

    def _follow_runs(self) -> None:
        """React to an added or removed run. A new run is chosen, whoever started it.

        If the chosen run has gone, its newest rival is chosen, or else the newest run.
        """
        last = next(reversed(list(self.runs)), None)
        if last is not None and last.number > self._newest:
            self._newest = last.number
            self._choose_new_run(last)
        elif self.chosen is not None and self.chosen not in self.runs:
            self.choose(next(reversed(self.rivals), last))
        elif self.against not in (None, *self.rivals) or not (self.is_ready or self._details.task):
            self._show_what_is_ready()
        self.changed()

    def _choose_new_run(self, run: Run) -> None:
        """Choose a new run, with the calibration and sparsity of a rival that was chosen before.

        The two can then be compared on equal terms.
        """
        before = self.chosen
        self.choose(run)
        if before is not None and before in self.rivals:
            if before.calibration and series_of(before.result) == series_of(run.result):
                run.calibrate(**before.calibration)
            if before.outcome.rebuilt is not None:
                self.revising.rebuild_rivals(before, before.sparsity)

    def remove(self) -> None:
        """Remove the chosen run, and any layers that show it."""
        self._stop_comparing_layers()
        if (run := self.chosen) is not None:
            self.runs.remove(run)
            run.discard()

    def _stop_comparing_layers(self) -> None:
        """End a comparison in napari, whose columns have no place for new layers."""
        if self._has_layers:
            self.compare(None, comparing=False)

    def show(self, role: str) -> None:
        """Show the chosen run's detail with this `role`, or its result for "".

        A detail that is not ready is computed in the background. An unknown role is ignored.
        """
        if self.chosen is not None and role in ("", *self.chosen.offered):
            self.shown, self.previewing = role, False
            self.prepare()

    def compare(self, rival: Run | None, *, comparing: bool = True) -> None:
        """Show a `rival` beside the chosen run, or its input if that is None.

        With ``comparing=False``, nothing is shown beside it.

        A run that is not among the `rivals` counts as None.
        """
        self.against = rival if rival in self.rivals and comparing else None
        self.comparing = comparing
        self.previewing = self.previewing and not comparing
        self.prepare()

    @property
    def compared(self) -> list[str]:
        """The roles of the details that get a column each in a comparison, after the pictures.

        That is the shown detail, if it has a colour scale or is registered. Otherwise it is the
        tool's usual ones beside an input, and none beside a rival.
        """
        if (run := self.chosen) is None:
            return []
        detail = run.offered.get(self.shown)
        is_map = detail is not None and (detail.look in COLORMAPS or detail.is_registered)
        roles = [self.shown] if is_map else () if self.against else run.tool.compared
        return [role for role in roles if all(role in r.offered for r in self._shown_runs)]

    @property
    def _shown_runs(self) -> list[Run]:
        return list(filter(None, (self.against, self.chosen)))

    @property
    def _needed_roles(self) -> list[str]:
        """The roles of all details that are to be shown. It may include "".

        Only a comparison in napari needs more than the one that is `shown`.
        """
        if self.chosen is None or not self._has_layers or not self.comparing:
            return [self.shown]
        tool = self.chosen.tool
        return list(
            dict.fromkeys([self.shown, tool.input_detail, tool.result_detail, *self.compared])
        )

    @property
    def is_ready(self) -> bool:
        """Whether all that is to be shown has been worked out."""
        return not self._missing_details(self._needed_roles)

    def _missing_details(self, roles: Sequence[str]) -> dict[Run, list[str]]:
        """Return those of the `roles` that are offered but not computed, for each shown run."""
        wanted = {
            run: [role for role in roles if role in run.offered and role not in run.details]
            for run in self._shown_runs
        }
        return {run: missing for run, missing in wanted.items() if missing}

    def prepare(self) -> None:
        """Start computing the details that are to be shown, in place of any others."""
        self._details.cancel()
        for run, roles in self._missing_details(self._needed_roles).items():
            self._details.add(partial(run.preparing, roles, self.loop))
        self.changed()

    def set_previewing(self, previewing: bool) -> None:
        """Turn the live preview on or off. It stays off while a job is running."""
        if previewing:
            self._stop_comparing_layers()
        self.previewing = previewing and not self.is_running
        self.changed()

    # Saving and copying.

    @property
    def unsettled(self) -> str:
        """The reason why no run can be saved or copied now, or "" if one can."""
        if self.is_running:
            return "Wait for the run to end, or cancel it."
        if self.previewing:
            return "A preview is shown. Run it to get a result, or turn Live preview off."
        return "" if self.chosen else "There is no result yet."

    def settled(self) -> Run:
        """Return the chosen run, or raise an `InputError` if that is not what the user sees."""
        if self.unsettled:
            raise InputError(self.unsettled)
        assert self.chosen is not None
        return self.chosen

    def save(self, way: SaveOption, path: Path) -> None:
        """Save the chosen run in this `way`, in the background."""
        run = self.settled()
        result: Callable[[], Any] = (
            (lambda: run.outcome.pictured) if way.of_picture else run.to_save()
        )
        self.write(lambda: run.tool.save(result(), path, **way.options), f"“{run.name}”", path)

    def save_table(self, path: Path) -> None:
        """Save the chosen run's measurement as a .csv file, in the background."""
        run = self.settled()
        if (table := self.measuring.table) is None:
            raise InputError("Measure the regions first.")
        require_csv(path)
        self.write(partial(table.save, path), f"the table of “{run.name}”", path)

    def write(self, write: Callable[[], object], what: str, path: Path) -> None:
        """Call `write` in the background, after any job. The message then says `what` was saved."""
        self._jobs.add(partial(saving, write, what, path, self.loop))

    @property
    def code(self) -> str:
        """Python code that gives the chosen run, and its table if that has been measured.

        It raises an `InputError` if there is no such code.
        """
        if self.chosen is None or not (code := self.chosen.code.rstrip()):
            raise InputError("This result was made by your own code.")
        return code + self.measuring.code


def _is_result(value: object) -> bool:
    """Return whether `value` is the result of a tool, as opposed to an image or a scan."""
    return any(isinstance(value, tool.result_types) for tool in TOOLS)


def _explained(error: BaseException) -> str:
    """Return an error's message for the user, with controls' labels in place of keywords."""
    return with_control_names(in_plain_words(error))
