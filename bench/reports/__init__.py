"""Reports, built from results alone. A report is a Document, which each format then writes in its own way."""

from .document import Document, Table
from .folder import PAGE, RunFolder, check_folder, keep_reports, new_folder, rebuild, show, write, write_document
from .terminal import show_document

__all__ = [
    "PAGE",
    "Document",
    "RunFolder",
    "Table",
    "check_folder",
    "keep_reports",
    "new_folder",
    "rebuild",
    "show",
    "show_document",
    "write",
    "write_document",
]
