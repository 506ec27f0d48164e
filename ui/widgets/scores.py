"""The scores of an evaluation, as tables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtWidgets import QLabel, QWidget

from ...core.evaluation.run import ScoresText
from .basic import MessageLabel, PlainLabel, set_column_layout

MAX_COLUMNS = 5  # of the scores by class; the counts after them would not fit


class ScoresView(QWidget):
    """It is hidden while it has no scores."""

    def __init__(self) -> None:
        super().__init__()
        self.warning, self.summary, self.notes = MessageLabel(), PlainLabel(), PlainLabel()
        self.tables = QLabel()
        self.tables.setTextFormat(Qt.TextFormat.RichText)
        self.tables.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.tables.setWordWrap(True)
        self.tables.setMinimumWidth(1)
        set_column_layout(self, self.warning, self.summary, self.tables, self.notes, margin=0)
        self.hide()

    def set_scores(self, text: ScoresText | None) -> None:
        self.setVisible(bool(text))
        if text:
            self.summary.setText(text.summary)
            headline = [
                [title, value, limits and f"({limits})"]
                for title, value, limits in text.headline_rows
            ]
            tables = (
                _table(headline, bold_column=1),
                _table((row[:MAX_COLUMNS] for row in text.class_rows), bold_row=0),
            )
            self.tables.setText("<br>".join(filter(None, tables)))
            self.notes.setText(" ".join(text.notes))


def _table(rows: Iterable[Sequence[str]], bold_row: int = -1, bold_column: int = -1) -> str:
    """Return HTML, with the first column flush left and the others flush right."""

    def cell(row: int, column: int, text: str) -> str:
        tag = "th" if row == bold_row or column == bold_column else "td"
        # In a narrow dock Qt would break a number at its decimal point, even inside <nobr>.
        style = " style='white-space: pre'" if column and row != bold_row else ""
        return f"<{tag} align='{'right' if column else 'left'}'{style}>{escape(text)}</{tag}>"

    lines = (
        f"<tr>{''.join(cell(row, column, text) for column, text in enumerate(texts))}</tr>"
        for row, texts in enumerate(rows)
    )
    body = "".join(lines)
    return body and f"<table cellspacing='0' cellpadding='2'>{body}</table>"
