"""The state behind the notebook and the window, with no toolkit.

What is shown, scored, measured, saved and copied as code is always the one `chosen` run.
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
from .runs import Run, Runs
from .saving import SaveOption, saving
from .sparse_codes import at_sparsity
from .subjects import Subject
from .tasks import Latest, Loop, Task
from .traces import series_of
from .words import NEEDS_TRAJECTORY, for_the_mouse

# In seconds. Drawing that takes longer gets the progress bar and Cancel.
_SLOW = 0.5


class Workbench:
    """A front end calls its actions, and draws its state again whenever it hears of a change.

    Attributes
    ----------
    subject
        What was opened, where no layer holds it.
    chosen, comparing, against
        A run, whether something is shown beside it, and that rival; or None for its input.
    shown
        The role of the detail that is shown, or "" for the result. It may not be ready yet.
    pixel
        The place in the plane at rest that the user has pointed at, by its axes.
    previewing
        Whether a preview covers the chosen run.
    news
        What the last action came to.
    """

    def __init__(
        self, loop: Loop | None = None, launch: Callable[[Call], Job] | None = None
    ) -> None:
        """A job from `launch` adds its own run. Such runs are layers, compared in columns."""
        self.loop, self._launch = loop, launch
        self.runs = Runs()
        self.runs.announce = self._follow_runs
        self.subject: Subject | None = None
        self.chosen: Run | None = None
        self.against: Run | None = None
        self.comparing, self.previewing = launch is None, False
        self.shown = self.news = ""
        self.pixel: dict[int, int] = {}
        self.questions: list[Question] = []
        self.preview: Preview | None = None
        self._listeners: list[weakref.WeakMethod[Callable[[], None]]] = []
        self._is_telling = self._has_more_to_tell = False
        self._newest = 0
        self._drawings: weakref.WeakSet[Latest] = weakref.WeakSet()
        self._jobs = Queue(self._look, self._fail, self.changed)
        # These drop their work when other work is asked for.
        self._details = Queue(self._look, self._fail_to_show, self.changed)
        self.measuring = Measuring(self, Queue(self._look, self._fail_quietly, self.changed))
        self._revising = self.latest(self._revise)

    def listen(self, changed: Callable[[], None]) -> None:
        """Call a method after every change, for as long as its object lives."""
        self._listeners.append(weakref.WeakMethod(changed))

    def changed(self) -> None:
        """Tell the listeners. If one of them changes something, they are all told once more."""
        self._has_more_to_tell = True
        while self._has_more_to_tell and not self._is_telling:
            self._has_more_to_tell, self._is_telling = False, True
            try:
                self.measuring.measure_if_quick()
                for listener in filter(None, [own() for own in self._listeners]):
                    listener()
            finally:
                self._is_telling = False

    def say(self, text: str) -> None:
        self.news = text
        self.changed()

    def attempt(self, act: Callable[[], object]) -> None:
        """A user's action, whose error becomes the news."""
        self.news = ""
        try:
            act()
        except Exception as error:
            self.news = _explained(error)
        self.changed()

    def latest(self, show: Callable[[Any], None]) -> Latest:
        """For drawing off the loop. If that takes long, it has progress and can be cancelled."""

        def looked(task: Task) -> None:
            if task.has_ended and (error := task.exception()) is not None:
                self._fail_quietly(error, None)
            if task.seconds > _SLOW:
                self.changed()

        self._drawings.add(latest := Latest(show, looked, self.loop))
        return latest

    @property
    def tasks(self) -> list[Task]:
        """All that are under way, with the weightiest first."""
        queues = (self._jobs, self._details, self.measuring.queue, self.preview, *self._drawings)
        return [own.task for own in queues if own and own.task and not own.task.has_ended]

    @property
    def busy_with(self) -> Task | None:
        """The task whose progress is shown."""
        quick = [own.task for own in self._drawings if own.task and own.task.seconds <= _SLOW]
        return next((task for task in self.tasks if task not in quick), None)

    @property
    def is_running(self) -> bool:
        """Whether a job is under way, whose result will be the next to be chosen."""
        return isinstance(self._jobs.task, Job)

    @property
    def status(self) -> str:
        task = self.busy_with
        return "\n".join(filter(None, [describe_progress(task) if task else "", self.news]))

    def cancel(self) -> None:
        self.news = "Cancelled." if self.busy_with and self._jobs.task is None else self.news
        self.previewing = False
        for queue in (self._jobs, self._details, self.measuring.queue):
            queue.cancel()
        if any(own.task and own.task.seconds > _SLOW for own in self._drawings):
            for drawing in self._drawings:
                drawing.cancel()
            getattr(self.chosen and self.chosen.result, "abandon", lambda: None)()
        self._show_what_is_ready()

    # Starting runs.

    def take(self, subject: Subject) -> None:
        """Work on it. A result becomes the first run, and its input the subject."""
        value = subject.value
        is_result = any(isinstance(value, tool.result_types) for tool in TOOLS)
        self.subject = subject.input if subject.input is not subject or not is_result else None
        if is_result:
            outcome = review(value)
            if hasattr(value, "model"):  # an approximation
                outcome = Outcome(
                    value.model, {"method": value.model.kind}, value.metrics, rebuilt=value
                )
                subject, self.shown = subject.made(value.model, "{}.model"), "approximation"
            shown = self.shown
            self.runs.add(Run(outcome, given=subject))
            self.show(shown)
        else:
            self.choose(None)

    def start(self, call: Call, then: Callable[[], object] = lambda: None) -> None:
        """Now, or after the jobs that it already has. `then` is called once it has succeeded."""
        self.previewing = False
        self._end_columns()
        begin = self._launch or partial(Job, loop=self.loop)
        self._jobs.add(partial(begin, call), (call, then))

    def open(self, call: Call, then: Callable[[], object] = lambda: None) -> None:
        """Start a call that reads a file. The questions about an earlier file go."""
        self.questions = []
        self.start(call, then)

    def answer(self, question: Question, call: Call | None) -> None:
        """Read the file that way, for the first time or once more."""
        if call is not None:
            question.chosen, self.questions = (
                call,
                self.questions[: self.questions.index(question) + 1],
            )
            self.start(call)

    def start_rival(self, call: Call) -> None:
        """Run one of the `offers`, and then compare it with the run that offered it."""
        self.start(call, partial(self.compare, self.chosen))

    @property
    def offers(self) -> dict[str, Call]:
        """Runs that differ from the chosen one in one choice, by the label of their button."""
        if (run := self.chosen) is None or run.call is None or not run.can_be_repeated:
            return {}
        found = run.tool.offers(run.result, run.call.kwargs)
        return {label: replace(run.call, kwargs=own) for label, own in found.items()}

    def _look(self, task: Task) -> None:
        if task.done() and isinstance(task, Job):
            self._keep(task)
            self._jobs.tag[1]()
        elif task.done() and isinstance(task.result(), str):
            self.news = task.result()
        self.changed()

    def _keep(self, job: Job) -> None:
        assert job.outcome is not None
        result, run = job.outcome.result, job.run
        is_result = any(isinstance(result, tool.result_types) for tool in TOOLS)
        if self._launch is None and is_result and job.call.sources:
            self.runs.add(run := Run(job.outcome, job.call, job.seconds), job.call)
        elif self._launch is None:
            path = Path(job.call.first)
            return self.take(Subject(result, path.name, lambda: job.call.code, path=path))
        lines = [self.news, "" if run in list(self.runs) else summary_of(job.outcome, job.seconds)]
        if job.trouble is not None:
            lines.append(f"It could not be shown. {_explained(job.trouble)}")
        self.news = "\n".join(filter(None, lines))

    def _fail(self, error: BaseException, tag: tuple[Call, object] | None) -> None:
        call = tag[0] if tag else None
        if isinstance(error, AmbiguousFileError) and call and error.keyword in call.parameters:
            self.questions.append(Question.of(error, call))
            return self.changed()
        if isinstance(error.__cause__, NeedsTrajectoryError) and self._launch is not None:
            return self.say(f"This {NEEDS_TRAJECTORY}")
        first = call and (call.first[0] if isinstance(call.first, list) else call.first)
        name = "" if isinstance(error, CancelledError) else getattr(first, "name", "")
        self.say(f"{self.news}\n{f'{name}: ' * bool(name)}{_explained(error)}".strip())

    def _fail_quietly(self, error: BaseException, _: object) -> None:
        if not isinstance(error, CancelledError):
            self.say(_explained(error))

    def _fail_to_show(self, error: BaseException, _: object) -> None:
        if not isinstance(error, CancelledError):
            self._show_what_is_ready()
        self._fail_quietly(error, _)

    # Choosing what is shown.

    @property
    def rivals(self) -> list[Run]:
        return [] if self.chosen is None else self.runs.rivals(self.chosen)

    def choose(self, run: Run | None) -> None:
        """It goes on showing the same detail and rival, as far as those are ready."""
        if run is not self.chosen:
            self._details.cancel()
            self.measuring.leave_run()
            before, self.chosen = self.chosen, run
            self.against = before if self.against is run else self.against
            self.pixel = self.pixel if before in self.rivals else {}
        self.previewing = False
        self._show_what_is_ready()

    def _show_what_is_ready(self) -> None:
        self.against = self.against if self.against in self.rivals else None
        if (
            self.chosen is None
            or self.shown not in self.chosen.offered
            or self._missing([self.shown])
        ):
            self.shown = ""
        if self._launch is not None and (self.chosen is None or not self.is_ready):
            self.comparing, self.against = False, None
        self.changed()

    def _follow_runs(self) -> None:
        """A new run is chosen, whoever started it."""
        last = next(reversed(list(self.runs)), None)
        if last is not None and last.number > self._newest:
            self._newest = last.number
            self._welcome(last)
        elif self.chosen is not None and self.chosen not in self.runs:
            self.choose(next(reversed(self.rivals), last))
        elif self.against not in (None, *self.rivals) or not (self.is_ready or self._details.task):
            self._show_what_is_ready()
        self.changed()

    def _welcome(self, run: Run) -> None:
        """It is given what the user has set for the run before it, so that they can be compared."""
        before = self.chosen
        self.choose(run)
        if before is not None and before in self.rivals:
            if before.calibration and series_of(before.result) == series_of(run.result):
                run.calibrate(**before.calibration)
            if before.outcome.rebuilt is not None:
                self._rebuild(before, before.sparsity)

    def remove(self) -> None:
        self._end_columns()
        if (run := self.chosen) is not None:
            self.runs.remove(run)
            run.discard()

    def _end_columns(self) -> None:
        """New layers have no place in them."""
        if self._launch is not None:
            self.compare(None, comparing=False)

    def show(self, role: str) -> None:
        if self.chosen is not None and role in ("", *self.chosen.offered):
            self.shown, self.previewing = role, False
            self._prepare()

    def compare(self, rival: Run | None, *, comparing: bool = True) -> None:
        """With a rival, or with None for its input; or not at all."""
        self.against = rival if rival in self.rivals and comparing else None
        self.comparing, self.previewing = comparing, self.previewing and not comparing
        self._prepare()

    @property
    def compared(self) -> list[str]:
        """The details that get a column each, after the pictures."""
        if (run := self.chosen) is None:
            return []
        detail = run.offered.get(self.shown)
        is_map = detail is not None and (detail.look in COLORMAPS or detail.is_registered)
        roles = [self.shown] if is_map else () if self.against else run.tool.compared
        return [role for role in roles if all(role in own.offered for own in self._shown_runs)]

    @property
    def _shown_runs(self) -> list[Run]:
        return list(filter(None, (self.against, self.chosen)))

    @property
    def _needed(self) -> list[str]:
        if self.chosen is None or self._launch is None or not self.comparing:
            return [self.shown]
        tool = self.chosen.tool
        return list(
            dict.fromkeys([self.shown, tool.input_detail, tool.result_detail, *self.compared])
        )

    @property
    def is_ready(self) -> bool:
        """Whether all that is to be shown has been worked out."""
        return not self._missing(self._needed)

    def _missing(self, roles: Sequence[str]) -> dict[Run, list[str]]:
        wanted = {
            run: [role for role in roles if role in run.offered and role not in run.details]
            for run in self._shown_runs
        }
        return {run: own for run, own in wanted.items() if own}

    def _prepare(self) -> None:
        self._details.cancel()
        for run, roles in self._missing(self._needed).items():
            self._details.add(partial(run.preparing, roles, self.loop))
        self.changed()

    def set_previewing(self, previewing: bool) -> None:
        if previewing:
            self._end_columns()
        self.previewing = previewing and not self.is_running
        self.changed()

    # Changing what a run shows.

    def rebuild(self, sparsity: int) -> None:
        """The images of the chosen model and of its rivals, from so many coefficients a patch."""
        if (run := self.chosen) is not None and run.outcome.rebuilt is not None:
            self._rebuild(run, sparsity, "error" if self.shown == "error" else "approximation")

    def _rebuild(self, run: Run, sparsity: int, role: str | None = None) -> None:
        outcomes: dict[Run, Callable[[], Outcome]] = {}
        for own in (own for own in (run, *self.runs.rivals(run)) if own.outcome.rebuilt):
            # A patch of another size gets as many coefficients for each of its pixels.
            scaled = round(sparsity * own.result.matrix.shape[1] / run.result.matrix.shape[1])
            wanted = min(max(scaled, 1), *own.result.matrix.shape)
            if wanted != own.sparsity or self._revising.task:
                outcomes[own] = partial(at_sparsity, own.outcome, wanted)
        self._change(outcomes, role)

    def respond(self, atom: int) -> None:
        """Show the response of one of the chosen model's atoms."""
        if (run := self.chosen) is not None and run.outcome.rebuilt is not None:
            self._change({run: partial(replace, run.outcome, atom=atom)}, "response")

    def complete(self) -> None:
        """Denoise all frames of a series that is still rough."""
        if (run := self.chosen) is not None:
            self._change({run: partial(review, run.result, run.result.source)})

    def _change(self, outcomes: dict[Run, Callable[[], Outcome]], role: str | None = None) -> None:
        """Off the loop. The detail of that `role` is shown afterwards."""
        self._revising.request(
            lambda: ({run: run.changing_to(make()) for run, make in outcomes.items()}, role)
        )

    def _revise(self, found: tuple[dict[Run, Callable[[], None]], str | None]) -> None:
        for run, change in found[0].items():
            change()
            self.runs.revise(run)
        self._prepare() if found[1] is None else self.show(found[1])

    # Saving and copying.

    @property
    def unsettled(self) -> str:
        """Why there is no run to save or copy now, if there is none."""
        if self.is_running:
            return "Wait for the run to end, or cancel it."
        if self.previewing:
            return "A preview is shown. Run it to get a result, or turn Live preview off."
        return "" if self.chosen else "There is no result yet."

    def settled(self) -> Run:
        """The chosen run, if that is what the user sees."""
        if self.unsettled:
            raise InputError(self.unsettled)
        assert self.chosen is not None
        return self.chosen

    def save(self, way: SaveOption, path: Path) -> None:
        run = self.settled()
        result: Callable[[], Any] = (
            (lambda: run.outcome.pictured) if way.of_picture else run.to_save()
        )
        self.write(lambda: run.tool.save(result(), path, **way.options), f"“{run.name}”", path)

    def save_table(self, path: Path) -> None:
        run = self.settled()
        if (table := self.measuring.table) is None:
            raise InputError("Measure the regions first.")
        require_csv(path)
        self.write(partial(table.save, path), f"the table of “{run.name}”", path)

    def write(self, write: Callable[[], object], what: str, path: Path) -> None:
        """In the background, after any job. The news then says `what` was saved."""
        self._jobs.add(partial(saving, write, what, path, self.loop))

    @property
    def code(self) -> str:
        """Python that gives the chosen run, and its table if that has been measured."""
        if self.chosen is None or not (code := self.chosen.code.rstrip()):
            raise InputError("This result was made by your own code.")
        return code + self.measuring.code


def _explained(error: BaseException) -> str:
    return for_the_mouse(in_plain_words(error))
