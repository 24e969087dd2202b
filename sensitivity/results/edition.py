"""Put one result's files into a folder that may hold those of earlier runs.

Files of the same run stay. Those of another make way, all at once, when the new ones are ready.
"""

from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from priors.errors import StudyError
from sensitivity.results import seal, stamps, storage
from sensitivity.results.csv_files import write_csv
from sensitivity.results.folder import PAGE, Folder, read_json
from sensitivity.results.record import Record
from sensitivity.results.stamps import Stamp
from sensitivity.results.thinning import for_a_file


class Edition:
    def __init__(self, record: Record, folder: Folder) -> None:
        self.record, self._folder = record, folder
        self._stamp, self._path = stamps.stamp_of(record), folder.state / "stamps.json"
        self._own = folder.own_files()
        self._by_fingerprint: dict[str, Stamp] = read_json(self._path)
        self.found = self._find_stamps()
        """The stamp of each file that is there."""
        self.stale = [n for n in self._own if not stamps.are_one_run(self._stamp, self.found[n])]
        """The files of other runs."""

    def write_result(self, only: Iterable[str] | None = None) -> None:
        """The tables and the stored result, or `only` some tables."""
        record = self.record
        tables = {f"{name}.csv": name for name in only or record.tables}
        files = [*tables, *([] if only else [storage.FILE_NAME])]
        files = [file for file in files if not self._is_up_to_date(file)]
        self._folder.claim(files)
        for file in files:
            with self.writing(file) as path:
                if file in tables:
                    write_csv(record.table(tables[file], plain=False), path)
                else:
                    storage.write(path, for_a_file(record))

    def writing(self, name: str) -> AbstractContextManager[Path]:
        return self._folder.writing(name)

    def place_of(self, name: str) -> Path:
        return self._folder.place_of(name)

    def has_fuller(self, name: str) -> bool:
        """Whether that file is of the whole run, while this result has only its summary."""
        return self._is_up_to_date(name) and stamps.is_lighter(self._stamp, self.found[name])

    def publish(self) -> None:
        """Give the files that were written their places."""
        # Stamps go by fingerprint, so they are right on either side of the renaming.
        self._by_fingerprint = {mark: self.found[name] for name, mark in self._own.items()}
        self._by_fingerprint |= dict.fromkeys(self._folder.staged.values(), self._stamp)
        self._folder.write_json(self._path, self._by_fingerprint)
        self._own = {n: mark for n, mark in self._own.items() if n not in self.stale}
        self._own |= self._folder.staged
        self.found |= dict.fromkeys(self._folder.staged, self._stamp)
        self._folder.publish(self.stale)
        self.stale = []

    def _is_up_to_date(self, name: str) -> bool:
        old = self.found.get(name, {})
        return stamps.are_one_run(self._stamp, old) and self._stamp.keys() <= old.keys()

    def _find_stamps(self) -> dict[str, Stamp]:
        """Files with no stamp, as the first release left them, belong to the result beside them."""
        beside: dict[str, Stamp] = {}
        path = self._folder.path / storage.FILE_NAME
        if path.exists() and self._own.get(storage.FILE_NAME) not in self._by_fingerprint:
            with suppress(StudyError):
                beside[storage.FILE_NAME] = stamps.stamp_of(Record(*storage.read(path)))
        default = beside.get(storage.FILE_NAME, {})
        own = {name: self._by_fingerprint.get(mark, default) for name, mark in self._own.items()}
        if PAGE in own and (stamp := seal.stamp_in(self._folder.path / PAGE)) is not None:
            own[PAGE] = stamp
        return beside | own
