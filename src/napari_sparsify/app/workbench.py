"""The state behind the notebook and the window, with no toolkit.

What is shown, scored, measured, saved and copied as code is always the one `chosen` run.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..core.errors import AmbiguousFileError, InputError, in_plain_words
from ..core.runtime import Progress, running
from ..io.atom_store import ENDING, names_atoms
from ..regions.background import Background
from ..regions.table import Measurement, require_csv
from .calls import Call, as_code
from .jobs import Job, Queue, describe_progress
from .operation import Operation
from .outcomes import Outcome
from .registry import TOOLS, review, summary_of
from .runs import Run, Runs
from .saving import SaveOption, saving
from .sparse_codes import at_sparsity
from .subjects import Subject
from .tasks import Latest, Loop, Task
from .tools.denoise import DENOISE_TO_DISK

OFFER_HELP = "Run again with the same settings, and this one change."
# A result of up to so many values is measured in a few seconds.
_QUICK_VALUES = 2**25


@dataclass(frozen=True)
class Question:
    """About a file. Each answer's call reads it that way."""

    text: str
    answers: Mapping[str, Call]


@dataclass(frozen=True, eq=False)
class Regions:
    """What `measure` takes as labels, and the code for that if it has no literal form."""

    labels: Any
    code: Callable[[], str] | None = None


class Workbench:
    """A view calls its actions, and draws its state again whenever it hears of a change.

    Attributes
    ----------
    subject
        What was opened, where no layer holds it.
    chosen, against
        A run of one of the `tools`, and the rival that it is compared with.
    shown
        The role of the detail that is shown, or "" for the result. It may not be ready yet.
    previewing
        Whether a preview covers the chosen run.
    news
        What the last action came to.
    """

    def __init__(
        self,
        changed: Callable[[], None] = lambda: None,
        loop: Loop | None = None,
        runs: Runs | None = None,
        tools: Sequence[Operation] = TOOLS,
        launch: Callable[[Call], Job] | None = None,
    ) -> None:
        """Several workbenches may share their `runs`. A job from `launch` adds its own to those."""
        self._changed, self._loop, self._tools, self._launch = changed, loop, tools, launch
        self.all_runs = Runs() if runs is None else runs
        self.subject: Subject | None = None
        self.chosen: Run | None = next(reversed(self.runs), None)
        self.against: Run | None = None
        self.shown = self.news = ""
        self.previewing = self.dff = self.bleaching = False
        self.background: Background = None
        self.question: Question | None = None
        self._answered: Question | None = None
        self._offered_by: tuple[Call | None, Run | None] = (None, None)
        self.regions: Regions | None = None
        self._newest = self.chosen.number if self.chosen else 0
        self._jobs = Queue(self._look, self._fail, self._changed)
        # These two drop their work when other work is asked for.
        self._details = Queue(self._look, self._fail_to_show, self._changed)
        self._measuring = Queue(self._look, self._fail_quietly, self._changed)
        self._rebuilding = Latest(self._rebuilt, self.say, loop)
        self._measured_unasked: object = None
        # A view may name its own buttons in place of an error's keywords.
        self.explain: Callable[[BaseException], str] = in_plain_words
        self.all_runs.listen(self._follow_runs)

    @property
    def runs(self) -> list[Run]:
        return [run for run in self.all_runs if run.tool in self._tools]

    @property
    def rivals(self) -> list[Run]:
        return [] if self.chosen is None else self.all_runs.rivals(self.chosen)

    @property
    def tasks(self) -> list[Task]:
        queues = (self._jobs, self._details, self._measuring, self._rebuilding)
        return [own.task for own in queues if own.task is not None]

    @property
    def is_running(self) -> bool:
        """Whether a job is under way, whose result will be the next to be chosen."""
        return isinstance(self._jobs.task, Job)

    @property
    def status(self) -> str:
        return "\n".join(filter(None, [self.news, *map(describe_progress, self.tasks[:1])]))

    @property
    def unsettled(self) -> str:
        """Why there is no run to save or copy now, if there is none."""
        if self.is_running:
            return "Wait for the run to end, or cancel it."
        if self.previewing:
            return "A preview is shown. Run it to get a result, or turn Live preview off."
        return "" if self.chosen else "There is no result yet."

    def _settled(self) -> Run:
        if self.unsettled:
            raise InputError(self.unsettled)
        assert self.chosen is not None
        return self.chosen

    def say(self, text: str) -> None:
        self.news = text
        self._changed()

    def attempt(self, act: Callable[[], object]) -> None:
        """A user's action, whose error becomes the news."""
        self.news = ""
        try:
            act()
        except Exception as error:
            self.news = in_plain_words(error)
        self._changed()

    def take(self, subject: Subject) -> None:
        """Work on it. A result becomes the first run, and its input the subject."""
        value = subject.value
        is_result = any(isinstance(value, tool.result_types) for tool in self._tools)
        self.subject = subject.input if subject.input is not subject or not is_result else None
        if is_result:
            outcome = review(value)
            if hasattr(value, "model"):  # an approximation
                outcome = Outcome(
                    value.model, {"method": value.model.kind}, value.metrics, rebuilt=value
                )
                subject = subject.made(value.model, "{}.model")
            self.all_runs.add(run := Run(outcome, given=subject))
            self.choose(run)
        self._changed()

    def ask(self, error: AmbiguousFileError, call: Call) -> None:
        labels = error.labels or [f"{error.keyword} = {option}" for option in error.choices]
        answers = {
            label: replace(call, kwargs={**call.kwargs, error.keyword: option})
            for label, option in zip(labels, error.choices, strict=True)
        }
        self.question = Question(f"{error.path.name}: {error.question}", answers)
        self._changed()

    def start(self, call: Call) -> None:
        """Now, or after the jobs that it already has."""
        self._answered, self.question, self.previewing = self.question, None, False
        self._jobs.add(partial(self._launch or partial(Job, loop=self._loop), call), call)

    def start_rival(self, call: Call) -> None:
        """Run one of the `offers`, and then compare it with the run that offered it."""
        self._offered_by = (call, self.chosen)
        self.start(call)

    def cancel(self) -> None:
        self.news = "Cancelled." if self.tasks and self._jobs.task is None else self.news
        for queue in (self._jobs, self._details, self._measuring):
            queue.cancel()
        self._show_what_is_ready()

    def _look(self, task: Task) -> None:
        if task.done() and isinstance(task, Job):
            self._keep(task)
        elif task.done() and isinstance(task.result(), str):
            self.news = task.result()
        self._changed()

    def _keep(self, job: Job) -> None:
        assert job.outcome is not None
        result, run, self._answered = job.outcome.result, job.run, None
        if (
            self._launch is None
            and any(isinstance(result, t.result_types) for t in self._tools)
            and job.call.sources
        ):
            self.all_runs.add(run := Run(job.outcome, job.call, job.seconds), job.call)
        elif self._launch is None:
            return self.take(Subject(result, Path(job.call.first).name, lambda: job.call.code))
        lines = [self.news, "" if run in self.runs else summary_of(job.outcome, job.seconds)]
        if job.trouble is not None:
            lines.append(f"It could not be shown. {in_plain_words(job.trouble)}")
        self.news = "\n".join(filter(None, lines))
        if run in self.runs:
            self.choose(run)
            if job.call is self._offered_by[0]:
                self.compare(self._offered_by[1])
        self._offered_by = (None, None)

    def _fail(self, error: BaseException, call: Call | None) -> None:
        if isinstance(error, AmbiguousFileError) and call and error.keyword in call.parameters:
            return self.ask(error, call)
        if self._answered and any(call is own for own in self._answered.answers.values()):
            self.question = self._answered
        first = call and (call.first[0] if isinstance(call.first, list) else call.first)
        name = "" if isinstance(error, CancelledError) else getattr(first, "name", "")
        self.say(f"{self.news}\n{f'{name}: ' * bool(name)}{self.explain(error)}".strip())

    def _fail_quietly(self, error: BaseException, _: object) -> None:
        if not isinstance(error, CancelledError):
            self.say(in_plain_words(error))

    def _fail_to_show(self, error: BaseException, _: object) -> None:
        if not isinstance(error, CancelledError):
            self._show_what_is_ready()
        self._fail_quietly(error, _)

    def choose(self, run: Run | None) -> None:
        """It goes on showing the same detail and rival, as far as those are ready."""
        if run is not self.chosen:
            self._details.cancel()
            self._measuring.cancel()
            before, self.chosen, self._measured_unasked = self.chosen, run, None
            self.against = before if self.against is run else self.against
        self.previewing = False
        self._show_what_is_ready()

    def _show_what_is_ready(self) -> None:
        self.against = self.against if self.against in self.rivals else None
        missing = (
            self.chosen is None
            or self.shown not in self.chosen.offered
            or self._missing([self.shown])
        )
        self.shown = "" if missing else self.shown
        self._changed()

    def _follow_runs(self) -> None:
        """A new run is chosen, whoever started it."""
        last = next(reversed(self.runs), None)
        is_new = last is not None and last.number > self._newest
        if is_new or (self.chosen not in self.runs and (self.chosen or last)):
            self._newest = max(self._newest, last.number if last else 0)
            self.choose(last)
        elif self.against not in (None, *self.rivals):
            self.compare(None)
        self._changed()

    def remove(self) -> None:
        if self.chosen is not None:
            self.all_runs.remove(self.chosen)

    def show(self, role: str, then: Callable[[], object] = lambda: None) -> None:
        """`then` is called once it is ready."""
        if self.chosen is not None and role in ("", *self.chosen.offered):
            self.shown, self.previewing = role, False
            self.prepare([role], then)

    def compare(self, rival: Run | None) -> None:
        self.against = rival if rival in self.rivals else None
        self.previewing &= rival is None
        self.prepare([self.shown])

    def _missing(self, roles: Sequence[str]) -> dict[Run, list[str]]:
        wanted = {
            run: [role for role in roles if role in run.offered and role not in run.details]
            for run in filter(None, (self.against, self.chosen))
        }
        return {run: own for run, own in wanted.items() if own}

    def prepare(self, roles: Sequence[str], then: Callable[[], object] = lambda: None) -> None:
        """Make these details of the chosen run and its rival ready, and then call `then`."""
        self._details.cancel()
        missing = self._missing(roles)

        def finish(task: Task) -> None:
            if task.done() and not task.was_stopped and not self._missing(roles):
                then()

        def begin(run: Run) -> Task:
            return run.preparing(missing[run], self._loop).watch(finish)

        for run in missing:
            self._details.add(partial(begin, run))
        if not missing:
            then()
        self._changed()

    def preview(self, previewing: bool) -> None:
        self.previewing = previewing and not self.is_running
        self._changed()

    def rebuild(self, sparsity: int) -> None:
        """The chosen model's image, from so many coefficients a patch."""
        if (run := self.chosen) is not None and (outcome := run.outcome).rebuilt is not None:
            self._rebuilding.request(lambda: run.changing_to(at_sparsity(outcome, sparsity)))

    def _rebuilt(self, change: Callable[[], None]) -> None:
        change()
        self._changed()

    @property
    def offers(self) -> dict[str, Call]:
        """Runs that differ from the chosen one in one choice, by the label of their button."""
        if (run := self.chosen) is None or run.call is None or not run.can_be_repeated:
            return {}
        found = run.tool.offers(run.result, run.call.kwargs)
        return {label: replace(run.call, kwargs=own) for label, own in found.items()}

    @property
    def needs_a_store(self) -> bool:
        run = self.chosen
        return bool(run and run.can_be_repeated and getattr(run.result, "rough", None) is not None)

    def store(self, path: Path) -> None:
        """Repeat the chosen run straight into a store of atoms."""
        call = self._settled().call
        assert call is not None
        if not names_atoms(path):
            raise InputError(f"Give the file a name that ends in {ENDING}.")
        kwargs = {name: value for name, value in call.kwargs.items() if name != "reference"}
        self.start(Call(DENOISE_TO_DISK.function, [*call.args, str(path)], kwargs))

    @property
    def ways(self) -> list[SaveOption]:
        return [] if self.chosen is None else self.chosen.tool.ways(self.chosen.result)

    def save(self, way: SaveOption, path: Path) -> None:
        run = self._settled()
        result: Callable[[], Any] = (
            (lambda: run.outcome.pictured) if way.of_picture else run.to_save()
        )
        save = run.tool.save
        self._write(lambda: save(result(), path, **way.options), f"“{run.name}”", path)

    def _write(self, write: Callable[[], object], what: str, path: Path) -> None:
        self._jobs.add(partial(saving, write, what, path, self._loop))

    @property
    def code(self) -> str:
        self._settled()
        return self.code_of_chosen

    @property
    def code_of_chosen(self) -> str:
        """Python that gives it, and its table if that has been measured."""
        if self.chosen is None or not (code := self.chosen.code.rstrip()):
            raise InputError("This result was made by your own code.")
        if self.measurement is None or self.regions is None:
            return code
        regions = self.regions
        labels = regions.code() if regions.code else as_code(regions.labels, "labels")
        keywords = {"dff": True, "bleaching": self.bleaching or None} if self._is_relative else {}
        given = {**keywords, "background": self.background}
        named = "".join(f", {name}={value!r}" for name, value in given.items() if value is not None)
        return f"{code}\ntable = result.measure({labels}{named})"

    @property
    def methods(self) -> str:
        return str(self._settled().result.methods_text())

    def set_regions(self, regions: Regions | None) -> None:
        self._measuring.cancel()
        self.regions = regions
        self._changed()

    def set_dff(self, dff: bool) -> None:
        self.dff = dff
        self._changed()

    def set_bleaching(self, bleaching: bool) -> None:
        self.bleaching = bleaching
        self._changed()

    def set_background(self, text: str) -> None:
        """As a user types it. A number is never a label, which is written as in "label 3"."""
        try:
            background: Background = float(text)
        except ValueError:
            background = text.strip() or None
        if background != self.background:
            self.background, self.news = background, ""
            self.set_regions(self.regions and replace(self.regions))
            self.measure_if_quick()

    @property
    def can_measure(self) -> bool:
        return self.chosen is not None and hasattr(self.chosen.result, "measurement")

    def measure(self) -> None:
        if (run := self.chosen) is None or not self.can_measure:
            raise InputError("Denoise or reconstruct first: regions are measured in a result.")
        if (regions := self.regions) is None:
            raise InputError("Draw or load some regions first.")
        background = self.background

        def work(report: Callable[[Progress], None]) -> None:
            with running(report):
                run.measured = regions, run.result.measurement(regions.labels, False, background)

        self._measuring.cancel()
        self._measuring.add(partial(Task, work, self._loop))

    def measure_if_quick(self) -> None:
        """Unasked, and once for each run and set of regions."""
        state, run = (self.chosen, self.regions), self.chosen
        is_due = self.can_measure and self.regions and not self.measurement
        if run and is_due and state != self._measured_unasked:
            self._measured_unasked, image = state, run.result.image
            if image.size <= _QUICK_VALUES and not getattr(
                run.result, "is_computed_on_demand", False
            ):
                self.measure()

    @property
    def measurement(self) -> Measurement | None:
        """Of the present regions in the chosen run, without ΔF/F."""
        measured = self.chosen and self.chosen.measured
        return measured[1] if measured and measured[0] is self.regions else None

    @property
    def _is_relative(self) -> bool:
        return (
            self.dff and self.measurement is not None and self.measurement.rois.series is not None
        )

    @property
    def table_state(self) -> tuple[object, ...]:
        """It changes whenever the `table` does."""
        return self.measurement, self.dff, self.bleaching

    @property
    def table(self) -> Measurement | None:
        """The `measurement`, with ΔF/F if that is asked for and it has a series."""
        return self.measurement and self.measurement.with_dff(self._is_relative, self.bleaching)

    def save_table(self, path: Path) -> None:
        run = self._settled()
        if (table := self.table) is None:
            raise InputError("Measure the regions first.")
        require_csv(path)
        self._write(partial(table.save, path), f"the table of “{run.name}”", path)
