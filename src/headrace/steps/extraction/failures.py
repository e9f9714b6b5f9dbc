"""An error in reading one table stops only that table."""

from collections.abc import Iterator
from contextlib import contextmanager

from headrace.model.errors import HeadraceError, TransientError
from headrace.sources.base import NotInLogError, TableMovedError
from headrace.steps.extraction.recorder import Recorder
from headrace.steps.extraction.selection import Target


@contextmanager
def stopping_only(target: Target, recorder: Recorder) -> Iterator[None]:
    try:
        yield
    except TableMovedError:
        recorder.lose(target.name, "it was altered while it was read")
    except NotInLogError as reason:
        recorder.lose(target.name, str(reason))
    except TransientError:
        raise
    except HeadraceError as error:
        recorder.pass_by(target.name, "it could not be read", f"{target.table} could not be read. {error}")
