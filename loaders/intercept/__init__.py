"""Run the user's own loading code as it is, and stand in for the library calls that it makes.

    their code draws and decides --> Pillow's own Python --> a deferred core records --> one call of our C

The stand-ins are in place only while a batch is loaded, and act only in the thread that loads it.
"""

from .interception import Interception, reading_files, why_not
from .tally import Tally, user_line

__all__ = ["Interception", "Tally", "reading_files", "user_line", "why_not"]
