"""Tables and probability bars for a terminal."""

from collections.abc import Sequence

from offhand.wire import ChoiceAnswer, NoulAnswer, Response

BAR_WIDTH = 24
SHOWN_OPTIONS = 10


def plain(value: object, most: int = 120) -> str:
    """One short line with no control characters, which a terminal would obey."""
    text = "-" if value is None else f"{value:.3f}" if isinstance(value, float) else " ".join(str(value).split())
    text = text if len(text) <= most else text[: most - 3] + "..."
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [list(map(plain, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def print_answers(response: Response) -> None:
    for key, answer in response.answers.items():
        if isinstance(answer, NoulAnswer):
            verdict, bars = "yes" if answer.noul >= 0.5 else "no", [("yes", answer.noul)]
        elif isinstance(answer, ChoiceAnswer):
            verdict, bars = answer.choice, sorted(answer.probabilities.items(), key=lambda pair: -pair[1])
        else:
            bars = [(str(answer.legend[level]), share) for level, share in answer.probabilities.items()]
            verdict = f"{answer.score:.2f} ({bars[round(answer.score)][0]})"
        print(f"{plain(key)}: {plain(verdict)}")
        labels = [plain(label, 40) for label, _ in bars[:SHOWN_OPTIONS]]
        for label, (_, share) in zip(labels, bars, strict=False):
            print(f"  {label:<{max(map(len, labels))}}  {'█' * round(share * BAR_WIDTH):·<{BAR_WIDTH}}  {share:.2f}")
        if len(bars) > SHOWN_OPTIONS:
            print(f"  and {len(bars) - SHOWN_OPTIONS} less likely options")
