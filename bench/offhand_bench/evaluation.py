"""`offhand eval`: what a model does on a user's labels, question by question."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from offhand.labelled import outcomes
from offhand.render import state_text
from offhand.scoring import Graded, Summary, coverage, reliability, summarise
from offhand.terminal import plain, print_table
from offhand.wire import Score
from offhand_bench.plot import line_plot

LISTED = 10  # confusions and mistakes, for each question
_STYLE = (
    "body{font:15px/1.5 system-ui,sans-serif;max-width:64rem;margin:2rem auto;padding:0 1rem}"
    "table{border-collapse:collapse;margin:1rem 0}"
    "td,th{border-bottom:1px solid #ddd;padding:.3rem .7rem;text-align:left}"
    "td{overflow-wrap:anywhere}svg{max-width:100%}"
)

Rows = list[list[object]]


@dataclass(frozen=True)
class Threshold:
    top_probability: float
    coverage: float
    precision: float


@dataclass(frozen=True)
class Confusion:
    expected: str
    given: str
    count: int


@dataclass(frozen=True)
class Mistake:
    row: str
    expected: str
    given: str
    probability: float
    state: str


@dataclass(frozen=True)
class QuestionReport:
    summary: Summary
    threshold: Threshold | None  # the lowest that reaches the wanted precision
    confusions: list[Confusion]
    worst_mistakes: list[Mistake]
    reliability: list[tuple[float, float]]
    coverage: list[tuple[float, float, float]]


def report(graded: Sequence[Graded], precision: float) -> dict[str, QuestionReport]:
    by_question = defaultdict(list)
    for each in graded:
        by_question[each.key].append(each)
    return {key: _report(group, precision) for key, group in by_question.items()}


def print_report(reports: dict[str, QuestionReport], precision: float) -> None:
    print_table(*_overview(reports, precision))
    for key, each in reports.items():
        if each.worst_mistakes:
            print(f"\n{plain(key)}")
            for header, rows in _details(each):
                print_table(header, [[plain(cell, 60) for cell in row] for row in rows[:3]])


def html_report(title: str, reports: dict[str, QuestionReport], precision: float) -> str:
    parts = [f"<h1>{escape(title)}</h1>", _html_table(*_overview(reports, precision))]
    for key, each in reports.items():
        parts += [
            f"<h2>{escape(key)}</h2>",
            line_plot(
                "Reliability",
                "top probability",
                "accuracy",
                {"measured": each.reliability, "perfect": [(0, 0), (1, 1)]},
            ),
            line_plot(
                "Coverage",
                "share of rows above the threshold",
                "their accuracy",
                {
                    "measured": [point[1:] for point in each.coverage],
                    "wanted": [(0, precision), (1, precision)],
                },
            ),
            *(_html_table(header, rows) for header, rows in _details(each) if rows),
        ]
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"<title>{escape(title)}</title><style>{_STYLE}</style>"
    return f'<!doctype html><html lang="en"><head>{head}</head><body>{"".join(parts)}</body></html>\n'


def with_interval(value: float, interval: tuple[float, float]) -> str:
    return f"{value:.3f} ({interval[0]:.3f}-{interval[1]:.3f})"


def _report(graded: list[Graded], precision: float) -> QuestionReport:
    wrong = sorted((each for each in graded if not each.right), key=lambda each: -each.top_probability)
    mistakes = [
        Mistake(
            each.row.id,
            _name(each, int(each.wanted.argmax())),
            _name(each, int(each.given.argmax())),
            each.top_probability,
            state_text(each.row.state),
        )
        for each in wrong
    ]
    pairs = Counter((mistake.expected, mistake.given) for mistake in mistakes)
    curve = coverage(graded)
    threshold = next((Threshold(*point) for point in reversed(curve) if point[2] >= precision), None)
    confusions = [Confusion(*pair, count) for pair, count in pairs.most_common()]
    return QuestionReport(summarise(graded), threshold, confusions, mistakes[:LISTED], reliability(graded), curve)


def _name(graded: Graded, outcome: int) -> str:
    question = graded.question
    return str(question.criteria[outcome]) if isinstance(question, Score) else outcomes(question)[outcome]


def _overview(reports: dict[str, QuestionReport], precision: float) -> tuple[list[str], Rows]:
    header = [
        "question",
        "labels",
        "accuracy (95% interval)",
        "calibration error",
        f"threshold for {precision * 100:g}% precision",
        "covers",
    ]
    return header, [
        [
            key,
            each.summary.count,
            with_interval(each.summary.accuracy, each.summary.accuracy_interval),
            each.summary.calibration_error,
            *(
                [f"{each.threshold.top_probability:g}", f"{each.threshold.coverage:.0%}"]
                if each.threshold
                else ["not reached", None]
            ),
        ]
        for key, each in reports.items()
    ]


def _details(each: QuestionReport) -> list[tuple[list[str], Rows]]:
    return [
        (
            ["expected", "confused with", "times"],
            [list(vars(confusion).values()) for confusion in each.confusions[:LISTED]],
        ),
        (
            ["worst mistakes", "expected", "given", "probability", "state"],
            [list(vars(mistake).values()) for mistake in each.worst_mistakes],
        ),
    ]


def _html_table(header: list[str], rows: Rows) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(plain(cell, 600))}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"
