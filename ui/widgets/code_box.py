"""A script that the user can read and copy."""

from qgis.PyQt.QtGui import QFontDatabase
from qgis.PyQt.QtWidgets import QApplication, QPlainTextEdit, QWidget

from .basic import button, row, set_column_layout, tr


class CodeBox(QWidget):
    """It is hidden while empty."""

    def __init__(self) -> None:
        super().__init__()
        self._code, self._view = "", QPlainTextEdit()
        self._view.setReadOnly(True)
        self._view.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        self._view.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self._view.setAccessibleName(tr("Script"))
        self.copy_button = button(tr("Copy Script"), self._copy, "mActionEditCopy")
        set_column_layout(self, row(self.copy_button, None), self._view, margin=0)
        self.hide()

    def set_code(self, code: str = "") -> None:
        self._code = code
        self._view.setPlainText(code)
        self.setVisible(bool(code))

    def _copy(self) -> None:
        if clipboard := QApplication.clipboard():
            clipboard.setText(self._code)
