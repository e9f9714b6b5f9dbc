"""Which files are worth rewriting."""

from collections import defaultdict
from collections.abc import Sequence

from headrace.lake.iceberg.data_writer import TARGET_FILE_BYTES
from headrace.lake.iceberg.files import StoredFile

_SMALL_FILE_BYTES = TARGET_FILE_BYTES * 3 // 4
_DELETED_SHARE = 0.3
_FEW_DELETES = 1000
# Files are merged with others of about their size, so that each row is rewritten a few times at most.
# Each tier is the size that its files stay under, and how many of them it takes.
_TIERS = ((256 << 10, 6), (4 << 20, 10), (_SMALL_FILE_BYTES, 16))


def files_to_compact(files: Sequence[StoredFile], thorough: bool = False) -> list[StoredFile]:
    """What slows readers enough to be worth it or, if `thorough`, all that can be improved."""
    tiers = ((_SMALL_FILE_BYTES, 2),) if thorough else _TIERS
    chosen = []
    groups: dict[tuple[object, ...], list[StoredFile]] = defaultdict(list)
    for file in files:
        tier = next((tier for tier in tiers if file.data.file_size_in_bytes < tier[0]), (0, len(files) + 1))
        groups[file.data.spec_id, file.data.partition, tier[1]].append(file)
    for (*_, enough), group in groups.items():
        assert isinstance(enough, int)
        chosen += group if len(group) >= enough else [file for file in group if _has_many_deletes(file, thorough)]
    return chosen


def _has_many_deletes(file: StoredFile, thorough: bool) -> bool:
    return file.deleted_count > (0 if thorough else max(_FEW_DELETES, file.data.record_count * _DELETED_SHARE))
