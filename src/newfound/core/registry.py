"""Registries of names, whose entries are imported only when they are used."""

import pkgutil

from newfound.core.errors import not_one_of


class Registry[T]:
    """Maps a user's word to `module:attribute` inside `package`."""

    def __init__(self, what: str, package: str, entries: dict[str, str]) -> None:
        self.what = what
        self.package = package
        self.entries = entries

    def __contains__(self, name: str) -> bool:
        return name in self.entries

    def __getitem__(self, name: str) -> T:
        if name not in self.entries:
            raise not_one_of(self.what, name, self.entries)
        return pkgutil.resolve_name(f"{self.package}.{self.entries[name]}")
