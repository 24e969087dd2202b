"""The cache of compiled programs is used, heals, and keeps to its size."""

import os

import jax
import numpy as np
import pytest

from runners import cache

pytestmark = pytest.mark.filterwarnings("error:Error .* persistent compilation cache")


def compile_all(*factors):
    with cache.programs_on_disk():
        for factor in factors:
            assert jax.jit(lambda x, factor=factor: factor * x)(np.float32(1)).item() == factor


@pytest.fixture
def entry(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path))
    compile_all(2)
    [entry] = tmp_path.glob("programs/*lambda*-cache")
    return entry


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: b"",
        lambda whole: whole[:-9],
        lambda whole: whole[:99] + bytes(len(whole) - 99),
    ],
    ids=["empty", "cut short", "zeroed"],
)
def test_a_damaged_entry_is_compiled_again(entry, damage):
    entry.write_bytes(damaged := damage(entry.read_bytes()))
    compile_all(2)
    assert entry.read_bytes() != damaged


def test_an_entry_of_an_older_release_blocks_no_other(entry):
    entry.with_name(entry.name.replace("-cache", "-atime")).write_bytes(b"")
    compile_all(3, 2)
    assert len(list(entry.parent.glob("*lambda*-cache"))) == 2


def test_a_whole_entry_stays(entry):
    os.utime(entry, (1e9, 1e9))
    file = entry.stat().st_ino
    compile_all(2)
    assert entry.stat().st_ino == file and entry.stat().st_mtime > 1e9


def test_the_longest_unused_entries_make_way_now_and_then(entry, monkeypatch):
    compile_all(3)
    [unused] = set(entry.parent.glob("*lambda*-cache")) - {entry}
    os.utime(entry, (1e9, 1e9))
    os.utime(unused, (1.1e9, 1.1e9))
    compile_all(2, 4)
    kept = set(entry.parent.iterdir()) - {unused}
    monkeypatch.setattr(cache, "MAX_BYTES", sum(file.stat().st_size for file in kept))
    monkeypatch.setattr(cache, "TRIM_EVERY_SECONDS", 0)
    compile_all(5)
    assert not unused.exists() and all(file.exists() for file in kept)


def test_adding_an_entry_does_not_list_the_others(entry, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 0)
    compile_all(3)
    assert len(list(entry.parent.glob("*lambda*-cache"))) == 2


def test_an_entry_that_cannot_be_written_leaves_nothing(entry):
    entry.unlink()
    entry.mkdir()
    before = set(entry.parent.iterdir())
    compile_all(2)
    assert set(entry.parent.iterdir()) == before
