"""A damaged cache of compiled programs heals."""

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


def test_an_entry_without_its_time_blocks_no_other(entry):
    next(entry.parent.glob("*lambda*-atime")).unlink()
    compile_all(3, 2)
    assert len(list(entry.parent.glob("*lambda*-cache"))) == 2


def test_a_whole_entry_stays(entry):
    os.utime(entry, (1e9, 1e9))
    compile_all(2)
    assert entry.stat().st_mtime == 1e9
