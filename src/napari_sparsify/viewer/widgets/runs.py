"""A window with the table of runs."""

from qtpy.QtWidgets import (
    QDialog,
    QPushButton,
    QTableWidget,
    QTableWidgetItem,
    QVBoxLayout,
    QWidget,
)

from ...app.runs import Runs
from .controls import ask_to_save, note


class RunsDialog(QDialog):
    def __init__(self, parent: QWidget, runs: Runs) -> None:
        super().__init__(parent)
        self.setWindowTitle("Sparsify runs")
        self.resize(860, 300)
        self._runs, self._status = runs, note()
        rows = runs.table()
        columns = list(rows[0]) if rows else []
        self.table = QTableWidget(len(rows), len(columns))
        self.table.setHorizontalHeaderLabels(columns)
        self.table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        for row, values in enumerate(rows):
            for column, value in enumerate(values.values()):
                self.table.setItem(row, column, QTableWidgetItem(str(value)))
        self.table.resizeColumnsToContents()
        self.save = QPushButton("Save as CSV…")
        self.save.setToolTip("Write this table to a file.")
        self.save.clicked.connect(self._save)
        layout = QVBoxLayout(self)
        for widget in (self.table, self.save, self._status.native):
            layout.addWidget(widget)

    def _save(self) -> None:
        if path := ask_to_save(self, "Save the runs", "runs", {"CSV": ".csv"}):
            try:
                self._runs.save(path)
                self._status.value = f"Saved {path}"
            except OSError as error:
                self._status.value = str(error)
            self._status.show()
